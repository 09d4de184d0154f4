"""An explanation is the score taken apart, under the right names; `rank` has a minimum score."""

import math
import random
import re
from concurrent.futures import ThreadPoolExecutor

import orjson
import pytest

from stream_ctr import ConfigError, Explanation, RequestError, Scorer
from stream_ctr.errors import InputError
from tests.events import impression, write_log
from tests.logs import cli, cli_json, labelled_rows, learn, write_table
from tests.store_tools import ITEMS, SMALL, USER, teaching
from tests.test_scorer_fields import FEATURES, some_context, some_item


def train(path, features):
    chance = random.Random(0)
    events = [
        impression(
            f"i{n}", context=some_context(chance), item=some_item(chance), position=4 + n % 3
        )
        for n in range(600)
    ]
    with teaching(path, features={**SMALL, **features}) as teacher:
        teacher.learn(events, [chance.random() < 0.3 for _ in events])
        teacher.commit()
    return events


@pytest.fixture(scope="module")
def scorer(tmp_path_factory):
    path = tmp_path_factory.mktemp("explain") / "store.db"
    with teaching(path) as teacher:
        teacher.teach(2000)
    with Scorer.open(path) as opened:
        yield opened


@pytest.mark.parametrize("features", FEATURES)
def test_contributions_sum_to_the_logit_of_the_score(features):
    events, chance, by_name = train("stream-ctr.db", FEATURES[features]), random.Random(1), {}
    with Scorer.open("stream-ctr.db") as scorer:
        for _ in range(30):
            context, item = some_context(chance) | {"new": [1, "x"]}, some_item(chance)
            why = scorer.explain(context, item)
            values = list(why.contributions.values())
            assert why.score == scorer.score(context, [item])[0]
            assert sum(values) == pytest.approx(math.log(why.score / (1 - why.score)), abs=1e-9)
            assert sum(values) == pytest.approx(why.logit, abs=1e-12)
            assert values == sorted(values, key=abs, reverse=True)
            assert (why.unknown, why.position) == (("context.new",), 4)
            assert {"bias", "position=4", "position in [4, 5.657)"} <= why.contributions.keys()
            for name, value in why.contributions.items():
                assert "context.new" not in name
                assert "linear" in name or by_name.setdefault(name, value) == value
        logged = cli_json("explain", write_log("log.jsonl", events), "--rows", 20)["explanations"]
        assert [found["contributions"] for found in logged] == [
            scorer.explain(event["context"], event["item"]).contributions for event in events[:20]
        ]


@pytest.mark.parametrize(
    ("features", "price", "plain", "crossed"),
    [
        ("default", 19.9, [" in [16, 22.63)"], " in [16, 22.63)"),
        ("default", -3.5, [" in (-4, -2.828]"], " in (-4, -2.828]"),
        ("default", "42", ["=42", " in [32, 45.25)"], "=42"),
        ("category", 19.9, ["=19.9"], "=19.9"),
        ("edges", 10, [" in [10, 50)"], " in [10, 50)"),
        ("edges", -1, [" < 0"], " < 0"),
        ("edges", 50, [" >= 50"], " >= 50"),
        ("linear", 3, [" (linear, per 9 above 30)"], " in [2.828, 4)"),
        ("linear", "free", ["=free"], "=free"),
        ("missing", None, [" is missing"], " is missing"),
    ],
)
def test_features_are_named_as_the_model_sees_them(features, price, plain, crossed):
    train("store.db", FEATURES[features])
    with Scorer.open("store.db") as scorer:
        why = scorer.explain({"geo": {"City": "東京"}}, {"price": price})
    assert {name for name in why.contributions if "price" in name} == {
        *(f"item.price{ending}" for ending in plain),
        f"context.geo.city=東京 x item.price{crossed}",
    }
    assert why.missing == ("context.user", "context.visits", "item.id")


def test_the_liked_item_is_explained_readably(scorer):
    why = scorer.explain({"user": "u1", "\x1b[2J": 1}, {"id": ["a", "a"]})
    assert isinstance(why, Explanation)
    single = scorer.explain(USER, {"id": "a"}).contributions["item.id=a"]
    assert why.contributions["item.id=a"] == 2 * single > 0
    assert re.search(r"\+\d\.\d{4}  item\.id=a\n", repr(why))
    assert repr(why).endswith(r"never saw them: context.\x1b[2j")
    with pytest.raises(RequestError, match="one candidate"):
        scorer.explain(USER, ITEMS)


def test_threads_explain_while_others_score_and_names_crowd_the_table(scorer):
    def work(number):
        context = USER | {f"{number}-{n}": 1 for n in range(4500 * (number % 50 == 0))}
        scorer.score(USER, ITEMS)
        return scorer.explain(context, ITEMS[number % 4]).contributions

    expected = [scorer.explain(USER, item).contributions for item in ITEMS]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(200))) == expected * 50


def test_a_minimum_score_keeps_those_at_or_above_it(scorer):
    everything = scorer.rank(USER, ITEMS)
    for least, k, kept in [(0, None, 4), (everything[1].score, None, 2), (0.01, 1, 1), (1, 3, 0)]:
        assert scorer.rank(USER, ITEMS, k, min_score=least) == everything[:kept]
        items = [item | {"min_score": 1} for item in ITEMS]
        body = orjson.dumps({"min_score": least, "context": USER, "items": items, "k": k})
        order = scorer.score_json(body, ranking=True).order.indexes
        assert order.tolist() == [ranked.index for ranked in everything[:kept]]


@pytest.mark.parametrize("least", [-0.1, 5, "0.5", True, [], {}])
def test_a_bad_minimum_score_is_refused(scorer, least):
    with pytest.raises(RequestError, match="min_score should be"):
        scorer.rank(USER, ITEMS, min_score=least)
    with pytest.raises(RequestError, match="min_score should be") as refusal:
        scorer.score_json(orjson.dumps({"items": ITEMS, "min_score": least}), ranking=True)
    assert refusal.value.where == "min_score"


def test_the_command_takes_json_or_an_id():
    events = train("stream-ctr.db", {})
    log, event = write_log("log.jsonl", [b"{broken", *events]), events[77]
    flags = [(f"--{side}", orjson.dumps(event[side]).decode()) for side in ("context", "item")]
    heading, _, table = cli("explain", log, "--id", "i77").partition("\n")
    assert heading == "log.jsonl, line 79 (shown in position 6, scored for position 4)"
    assert table == cli("explain", *flags[0], *flags[1])
    with pytest.raises(InputError, match="no impression with the id 'i600', among 600"):
        cli("explain", log, "--id", "i600")
    for wrong in ([], ["--item", "{"], ["--item", "[]"], [log, *flags[1]]):
        with pytest.raises(ConfigError):
            cli("explain", *wrong)


def test_a_table_needs_no_label_id_or_time():
    rows = labelled_rows(400)
    learn(write_table("all.csv", rows), events={"label": "y", "item": ["sku"]})
    write_table("new.csv", [{"user": row["user"], "sku": row["sku"]} for row in rows])
    with Scorer.open("stream-ctr.db") as scorer:
        scores = [scorer.score({"user": row["user"]}, [{"sku": row["sku"]}])[0] for row in rows[:3]]
    for given in (["new.csv"], ["all.csv", "--label", "y"]):
        found = cli_json("explain", *given, "--item", "sku")["explanations"]
        assert [(why["score"], why["unknown"]) for why in found] == [(each, []) for each in scores]

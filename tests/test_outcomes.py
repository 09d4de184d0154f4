"""Several outcomes: from a click's type to a ranking by expected value."""

import random
from decimal import Decimal
from pathlib import Path

import numpy as np
import orjson
import pytest

from stream_ctr import ConfigError, RequestError, Scorer
from stream_ctr.config import Config, LearnerSettings
from stream_ctr.learner.formulas import WIDTH, table_rows
from stream_ctr.learner.learner import Learner
from tests.events import (
    START_MS,
    assert_all_accounted_for,
    click,
    impression,
    replay_events,
    traffic,
    write_log,
)
from tests.http_tools import serving
from tests.live_tools import HOUR_MS, Site, now_ms
from tests.logs import cli, cli_json
from tests.reference.ftrl import Ftrl, softmax_step, vectors
from tests.test_learner import BITS, as_arrays, random_examples

NAMES = ["click", "cart", "purchase"]
SETTINGS = {"learner": {"outcomes": NAMES}, "features": {"bits": 14}}
CONFIG = '[learner]\noutcomes = ["click", "cart", "purchase"]\n[features]\nbits = 14\n'
# Each item's chance of ending in nothing, a click, a cart and a purchase.
TRUTH = {
    "bait": (0.6, 0.38, 0.015, 0.005),
    "good": (0.8, 0.05, 0.05, 0.1),
    "dull": (0.97, 0.01, 0.01, 0.01),
}
ITEMS = [{"id": name} for name in TRUTH]


def funnel(count, start_ms=START_MS):
    """Every step of the funnel is an event. Also returns each impression's furthest."""
    chance, shown, clicks, reached = random.Random(1), [], [], []
    for number in range(count):
        item, ts = chance.choice(ITEMS), start_ms + 10 * number
        shown.append(impression(f"i{number}", ts, context={"user": chance.randrange(4)}, item=item))
        reached += chance.choices(range(4), TRUTH[item["id"]])
        steps = [click(f"i{number}", ts + 5) | {"type": name} for name in NAMES[: reached[-1]]]
        clicks += chance.sample(steps, len(steps))
    return shown, clicks, reached


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder, (shown, clicks, _) = tmp_path_factory.mktemp("outcomes"), funnel(100_000)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        return folder / "store.db", replay_events(shown, clicks, folder / "store.db", **SETTINGS)


@pytest.fixture(scope="module")
def scorer(trained):
    with Scorer.open(trained[0]) as opened:
        yield opened


def test_the_learner_agrees_with_a_plain_softmax_ftrl():
    chance, examples, settings = random.Random(0), random_examples(1500), LearnerSettings()
    reached = [one.label and chance.randint(1, 3) for one in examples]
    arrays = as_arrays(examples)
    arrays.rows["outcome"] = reached
    learner = Learner(settings, np.zeros((table_rows(BITS), 3 * WIDTH)), (0, 0, 0))
    clicks, chances = learner.learn_outcomes(arrays)
    plain = [Ftrl(**settings.model_dump()) for _ in NAMES]
    expected = [softmax_step(plain, *pair) for pair in zip(vectors(examples), reached, strict=True)]
    np.testing.assert_allclose(chances, expected, rtol=1e-7)
    np.testing.assert_allclose(clicks, chances.sum(axis=1))


def test_each_outcome_is_calibrated_in_training_and_in_serving(trained, scorer):
    figures, reached = trained[1], funnel(100_000)[2]
    assert figures["outcomes_reached"] == {
        name: reached.count(n) for n, name in enumerate(NAMES, 1)
    }
    assert figures["outcome_calibration"] == pytest.approx(dict.fromkeys(NAMES, 1), abs=0.02)
    assert (figures["matched"], figures["late"]) == (figures["positives"], 0)
    chances = scorer.outcomes({"user": 1}, ITEMS)
    assert list(chances) == ["none", *NAMES]
    np.testing.assert_allclose(np.array([*chances.values()]).T, [*TRUTH.values()], atol=0.02)
    np.testing.assert_allclose(sum(chances.values()), 1)
    np.testing.assert_allclose(scorer.score({"user": 1}, ITEMS), 1 - chances["none"])


def test_items_rank_by_expected_value(scorer):
    def ranked(**options):
        return [each.item["id"] for each in scorer.rank({"user": 1}, ITEMS, **options)]

    assert ranked() == ["bait", "good", "dull"]
    assert ranked(worth={"click": 0.01, "purchase": 10}) == ["good", "dull", "bait"]
    assert ranked(worth={"purchase": [1, 1, Decimal(100)]}) == ["dull", "good", "bait"]
    assert ranked(bids=np.array([1, 4, 1])) == ["good", "bait", "dull"]
    assert ranked(bids=[1, 1, 100], min_score=0.1, k=1) == ["bait"]
    options = {"worth": {"cart": 2, "none": -0.1}, "bids": [1, 3, 1]}
    best, chances = (
        scorer.rank({"user": 1}, ITEMS, **options)[0],
        scorer.outcomes({"user": 1}, ITEMS),
    )
    assert best.value == pytest.approx(3 * (2 * chances["cart"][1] - 0.1 * chances["none"][1]))
    assert best.score == pytest.approx(1 - chances["none"][1])
    body = orjson.dumps({**options, "context": {"user": 1}, "items": ITEMS})
    order = scorer.score_json(body, ranking=True).order
    assert (order.indexes[0], order.values[1]) == (1, best.value)


def test_exploring_moves_the_chance_of_a_click_and_keeps_the_outcomes_shares_of_it(scorer):
    items, options = [{"id": "new"}], {"explore": True, "seed": 1}
    [drawn], chances = (
        scorer.rank({"user": 1}, items, **options),
        scorer.outcomes({"user": 1}, items),
    )
    [cart] = scorer.rank({"user": 1}, items, worth={"cart": 1}, **options)
    assert drawn.value != drawn.score == cart.score
    assert cart.value / drawn.value == pytest.approx(chances["cart"][0] / drawn.score)


def test_the_service_gives_the_librarys_outcomes_and_values(trained, scorer):
    request = {"context": {"user": 1}, "items": [*ITEMS, {"id": "new"}]}
    amounts = {"worth": {"cart": 2, "purchase": [9, 8, 7, 6]}, "bids": [1, 3, 1, 2.5]}
    with serving(trained[0]) as server:
        chances = {name: each.tolist() for name, each in scorer.outcomes(**request).items()}
        assert server.ok("/v1/score", request)["outcomes"] == chances
        for options in (
            {"worth": amounts["worth"]},
            {"bids": amounts["bids"], "explore": False},
            {"explore": True, "seed": -(2**63)},
            amounts | {"explore": 2.5, "seed": 2**64 - 1, "k": 2, "min_score": 0.1},
        ):
            assert server.ok("/v1/rank", options | request)["ranked"] == [
                {"index": each.index, "score": each.score, "value": each.value}
                for each in scorer.rank(**request, **options)
            ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"worth": {"purchse": 1}}, "Did you mean 'purchase'"),
        ({"worth": [1, 2, 3]}, "by outcome"),
        ({"worth": {"cart": "1"}}, "finite number"),
        ({"bids": [1, 2]}, "each of the 3 items"),
        ({"bids": [1, True, 2]}, "finite number"),
        ({"worth": {"cart": (0.5, np.True_, 2)}}, "finite number"),
        ({"bids": [1, None, 2]}, "finite number"),
        ({"bids": [1, [2], 3]}, "finite number"),
        ({"bids": [1, float("inf"), 3]}, "finite number"),
    ],
)
def test_bad_amounts_are_named(scorer, options, message):
    with pytest.raises(RequestError, match=message):
        scorer.rank({"user": 1}, ITEMS, **options)


def test_an_explanation_is_of_one_outcomes_odds_against_none(scorer):
    chances = scorer.outcomes({"user": 1}, ITEMS[:1])
    why = scorer.explain({"user": 1}, ITEMS[0], "cart")
    assert why.logit == pytest.approx(np.log(chances["cart"][0] / chances["none"][0]))
    assert "of cart against none" in why.lines()[0]
    assert scorer.explain({"user": 1}, ITEMS[0]).outcome == "click"


def test_the_furthest_outcome_in_the_window_counts_and_a_further_one_after_it_is_late():
    shown, clicks = traffic(300)
    shown += [impression(name, START_MS + 500) for name in ("slow", "direct", "odd")]
    before, soon, late = len(clicks), START_MS + 600, START_MS + HOUR_MS
    clicks += [
        click("slow", soon) | {"type": "cart"},
        click("slow", late) | {"type": "purchase"},
        click("slow", late) | {"type": "click"},
        click("direct", soon) | {"type": "purchase"},
        click("odd", soon) | {"type": "refund"},
    ]
    figures = replay_events(shown, clicks, **SETTINGS)
    assert figures["outcomes_reached"] == {"click": before, "cart": 1, "purchase": 1}
    assert [figures[name] for name in ("late", "repeated", "rejected_clicks")] == [1, 1, 1]
    assert "'click', 'cart', 'purchase'" in Path("stream-ctr.rejects.jsonl").read_text()
    assert_all_accounted_for(figures)


def test_every_form_of_the_same_events_gives_the_same_model(services):
    shown, clicks, reached = funnel(2000, now_ms() - 48 * HOUR_MS)
    expected = replay_events(shown, clicks, **SETTINGS)["digest"]
    Path("c.toml").write_text(CONFIG)
    for name, spelt in (("names", ["none", *NAMES]), ("numbers", range(4))):
        rows = [
            f"{each['context']['user']},{each['item']['id']},{spelt[step]}\n"
            for each, step in zip(shown, reached, strict=True)
        ]
        Path("rows.csv").write_text("".join(["user,id,end\n", *rows]))
        flags = "--label", "end", "--item", "id", "--config", "c.toml", "--model", name
        assert cli_json("replay", "rows.csv", *flags)["digest"] == expected
    Path("c.toml").write_text(CONFIG + '[events]\ntype = "type"\n')
    write_log("both.jsonl", [*(each | {"type": "impression"} for each in shown), *clicks])
    assert (
        cli_json("replay", "both.jsonl", "--config", "c.toml", "--model", "b")["digest"] == expected
    )

    site = Site(services, partitions=(1, 2))
    site.click(clicks)
    site.show(shown[:900])
    site.catch_up(learner_outcomes=NAMES)
    site.show(shown[900:])
    assert site.catch_up()["digest"] == expected  # with the outcomes of clicks that were stored


def test_a_model_of_clicks_alone_takes_any_type_as_a_click_and_has_bids_too():
    shown, clicks, reached = funnel(2000)
    assert replay_events(shown, clicks)["positives"] == np.count_nonzero(reached)
    with Scorer.open("stream-ctr.db") as plain:
        assert list(plain.outcomes({"user": 1}, ITEMS)) == ["none", "click"]
        assert plain.rank({"user": 1}, ITEMS, worth={"click": [1, 1, 99]})[0].index == 2


def test_a_model_that_lacks_a_served_outcome_is_not_promoted():
    shown, clicks, _ = funnel(500)
    replay_events(shown, clicks, **SETTINGS)
    replay_events(shown, clicks, model="plain")
    with pytest.raises(ConfigError, match="outcome 'cart'"):
        cli("promote", "plain")


@pytest.mark.parametrize("names", [["click", "click"], ["none"], [""], list("abcdefghi")])
def test_impossible_outcomes_are_refused(names):
    with pytest.raises(ValueError, match="outcomes"):
        Config.model_validate({"learner": {"outcomes": names}})

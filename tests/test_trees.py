"""`stream-ctr trees`, and a model with trees in every other part of the product."""

import os
import random
import shlex
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from unittest import mock

import numba
import numpy as np
import pytest

from stream_ctr import ConfigError, ModelNotFoundError, Scorer
from stream_ctr.analysis.dataset import load_dataset
from stream_ctr.analysis.explanation.served import load_served
from stream_ctr.analysis.reading import Logs
from stream_ctr.analysis.trees.study import Wanted
from stream_ctr.config import Config
from stream_ctr.errors import InputError
from stream_ctr.features.plan import make_plan
from stream_ctr.features.shapes import REQUEST
from stream_ctr.scoring.kernel import score_request
from tests.events import traffic, write_log
from tests.http_tools import serving
from tests.live_tools import HOUR_MS, Site, now_ms
from tests.logs import cli, cli_json, write_table, write_text
from tests.store_tools import wait_until
from tests.tree_tools import grown_from, log_arguments, three_way

USER = {"age": 30, "hour": 20.5, "serial": 1, "user_id": 1}
ITEMS = [{"id": "sku1", "price": 40.0}, {"id": "sku1", "price": 9.0}]
IN_EARLY = ("--store", "early.db", "--model", "leafy")


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    with (
        chdir(folder := tmp_path_factory.mktemp("planted")),
        mock.patch.dict(os.environ, clear=True),
    ):
        arguments = log_arguments(*three_way(5000))
        cli("trees", *arguments, "--model", "leafy", "--leaves", 8, *small_table())
        cli("export", "early.db", "--model", "leafy")
        cli("replay", *arguments, "--model", "leafy")
    return folder, arguments


@pytest.fixture
def logs(planted):
    """With the model `leafy`, which has learned them, and in early.db, has not yet."""
    shutil.copytree(planted[0], ".", dirs_exist_ok=True)
    return planted[1]


def small_table():
    return "--config", write_text("small.toml", "features.bits = 18")


def test_trees_learn_a_three_way_interaction_that_lr_cannot():
    arguments = log_arguments(*three_way(12_000))
    report = cli_json("trees", *arguments, "--model", "leafy", *small_table())
    entropy = {name: figures["normalized_entropy"] for name, figures in report["test"].items()}
    assert max(entropy["both"], entropy["trees_alone"]) < 0.85 * entropy["lr_alone"]
    assert (report["verdict"], report["trees"]) == ("helps", 50)
    assert report["gain"].keys() == {"context.age", "context.hour", "item.price"}
    assert report["left_out"] == {
        "context.serial": "a serial number or a time",
        "context.user_id": "an id",
        "item.id": "an id",
    }
    with pytest.raises(ModelNotFoundError, match="has learned 0"):
        Scorer.open("stream-ctr.db")

    # The stored model earns it too, through the printed commands, on logs that no tree has seen.
    for command in report["next"]:
        cli(*shlex.split(command)[1:])
    cli("replay", *arguments, "--model", "plain")
    later = log_arguments(*three_way(16_000, seed=1))
    ours, plain = (frozen_loss(model, later) for model in ("leafy", "plain"))
    assert ours < 0.85 * plain


def frozen_loss(model, arguments):
    served = load_served("stream-ctr.db", model)
    data, _ = load_dataset(Logs(Config(), arguments[:1], arguments[2:]), served.state.settings)
    chances = served.frozen.predict(data.examples)
    return -np.log(np.where(data.labels, chances, 1 - chances)).mean()


def test_it_says_when_trees_do_not_help():
    impressions, clicks = traffic(5000)
    printed = cli("trees", *log_arguments(impressions, clicks), "--model", "leafy", *small_table())
    assert "The trees do not" in printed
    assert "stream-ctr delete leafy" in printed


def test_heavy_items_gain_by_trees_of_their_own():
    chance, rows = random.Random(0), []
    for _ in range(12_000):
        sku = chance.randrange(6 if chance.random() < 0.9 else 3000)
        context = {name: chance.random() for name in "abcdef"}
        one, other = ("abcdef"[(sku + step) % 6] for step in (0, 1))
        is_liked = sku < 6 and context[one] > 0.6 and context[other] < 0.6
        label = chance.random() < (0.7 if is_liked else 0.05)
        rows.append({"context": context, "item": {"id": f"s{sku}"}, "y": label})
    shared, own = (grown_from(rows, Wanted(10, 6, *more)).report for more in ((), ("item.id", 9)))
    assert own["per_item"]["heavy"] == 6
    assert {each["item"] for each in own["per_item"]["own_trees"]} == {f"s{n}" for n in range(6)}
    assert own["test"]["both"]["log_loss"] < 0.95 * shared["test"]["both"]["log_loss"]


def test_scores_are_those_of_training_and_are_explained_by_leaves(logs):
    with Scorer.open("stream-ctr.db") as scorer:
        ranked = scorer.rank(USER, ITEMS)
        explained = scorer.explain(USER, ITEMS[1])
    assert [each.index for each in ranked] == [1, 0]
    served = load_served("stream-ctr.db", None)
    shown = {"y": 0, "position": served.state.reference_position, "context": USER}
    rows = write_log("rows.jsonl", [shown | {"item": item} for item in reversed(ITEMS)])
    config = Config.model_validate({"events": {"label": "y"}})
    data, _ = load_dataset(Logs(config, [rows], ()), served.state.settings)
    assert [each.score for each in ranked] == pytest.approx(served.frozen.predict(data.examples))
    assert 1 / (1 + np.exp(-explained.logit)) == pytest.approx(ranked[0].score)
    leaves = {name: part for name, part in explained.contributions.items() if name[:5] == "tree "}
    assert len(leaves) == 50

    listed = cli_json("weights", *logs, "--field", "trees", "--top", 1000, "--min-support", 1)
    weights = {row["name"]: row["weight"] for row in listed["weights"]}
    assert {name: weights.get(name, 0) for name in leaves} == pytest.approx(leaves)
    assert not listed["numbers"]


def test_a_scratch_stand_in_learns_as_the_model_does_and_owns_up_to_its_trees(logs):
    cli("replay", write_log("early.jsonl", three_way(3000)[0]), *logs[1:], *IN_EARLY)
    scratch, early = (cli_json("evaluate", *logs, *where) for where in ((), IN_EARLY))
    assert (scratch["scratch"], early["scratch"]) == (True, False)
    assert scratch["log_loss"] == pytest.approx(early["log_loss"])
    assert "same trees, which flatter it" in scratch["notes"][0]


def test_a_backfill_that_would_starve_the_trees_is_refused_or_pointed_out(caplog):
    impressions, clicks = three_way(3000)
    clicked = {click["impression_id"] for click in clicks}
    rows = [
        {**row["context"], "price": row["item"]["price"], "y": int(row["id"] in clicked)}
        for row in impressions
    ]
    table = write_table("rows.csv", rows), "--label", "y", "--model", "leafy", *small_table()
    cli("trees", *table, "--item", "price", "--trees", 5)
    with pytest.raises(InputError, match=r"'item.price', but .* 'context.price'"):
        cli("replay", *table)
    assert cli_json("status")["impressions"] == 0
    cli("export", "early.db", "--model", "leafy")
    cli("replay", *table, "--item", "price")
    assert "trees split on" not in caplog.text
    cli("replay", *table, "--item", "price", "--ignore", "hour", "--store", "early.db")
    assert "trees split on 'context.hour', which no impression has had" in caplog.text


def test_a_scorer_needs_no_lightgbm_and_http_agrees(logs):
    script = (
        "import sys; sys.modules['lightgbm'] = None; from stream_ctr import Scorer\n"
        f"with Scorer.open('stream-ctr.db') as s: print(s.rank({USER}, {ITEMS})[0].score)"
    )
    with Scorer.open("stream-ctr.db") as scorer:
        wanted = scorer.rank(USER, ITEMS)[0].score
    assert float(subprocess.check_output([sys.executable, "-c", script])) == wanted
    with serving(Path("stream-ctr.db").absolute()) as server:
        assert (
            server.ok("/v1/rank", {"context": USER, "items": ITEMS})["ranked"][0]["score"] == wanted
        )


def test_promotion_between_models_with_and_without_trees_compiles_nothing(logs):
    cli("replay", *logs, "--model", "plain")
    cli("export", "copy.db", "--model", "leafy")
    scores = {}
    for model, store in (("plain", "stream-ctr.db"), ("leafy", "copy.db")):
        with Scorer.open(store, model) as scorer:
            scores[model] = scorer.rank(USER, ITEMS)[0].score
    assert scores["plain"] != scores["leafy"]
    with Scorer.open("stream-ctr.db") as scorer:
        for model in ("plain", "leafy", "plain"):
            cli("promote", model)
            wait_until(lambda model=model: scorer.rank(USER, ITEMS)[0].score == scores[model])
    features = (load_served("stream-ctr.db", model).state.settings.features for model in scores)
    plans = [make_plan(each, REQUEST) for each in features]
    assert [bool(len(plan.nodes)) for plan in plans] == [False, True]
    assert numba.typeof(plans[0]) == numba.typeof(plans[1])
    assert len(score_request.signatures) == 1


def test_live_training_learns_what_replay_does(services):
    impressions, clicks = three_way(4000, start_ms=now_ms() - 48 * HOUR_MS)
    site, arguments = Site(services, features_bits=22), log_arguments(impressions, clicks)
    cli("trees", *arguments, *site.model_arguments())
    cli("export", "copy.db", *site.model_arguments())
    site.send(impressions[:2000], clicks)
    site.catch_up()
    site.show(impressions[2000:])
    live = site.catch_up()
    replayed = cli_json("replay", *arguments, "--store", "copy.db", "--model", site.model)
    assert (live["learned"], live["digest"]) == (4000, replayed["digest"])
    assert live["digest"] != cli_json("replay", *arguments)["digest"]


def test_what_cannot_work_is_refused_and_changes_nothing(logs, monkeypatch):
    before = cli_json("models")
    for error, message, arguments in (
        (ConfigError, "has a model 'leafy' already", ("--model", "leafy")),
        (ConfigError, "kept version", ("--model", "new@1")),
        (ConfigError, "--heavy needs", ("--model", "new", "--heavy", 3)),
        (ConfigError, "item.id", ("--model", "new", "--per-item", "item.idd")),
        (ConfigError, "learned in ranges", ("--model", "new", "--per-item", "item.price")),
        (InputError, "neither", ("--model", "new", "--ignore", "age,hour,price")),
        (InputError, "nothing to split on", ("--model", "new", "--rows", 100)),
    ):
        with pytest.raises(error, match=message):
            cli("trees", *logs, *arguments)
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    with pytest.raises(ConfigError, match=r"\.\[trees\]"):
        cli("trees", *logs, "--model", "new")
    assert cli_json("models") == before

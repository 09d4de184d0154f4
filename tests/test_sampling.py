"""Sampled negatives and weighted rows give the scores and figures of the whole stream."""

import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from benchmarks import sampling
from benchmarks.data.encoded_shop import EncodedShop
from stream_ctr import ConfigError, FTRLClassifier, RequestError, Scorer
from stream_ctr.config import LearnerSettings, ModelSettings
from stream_ctr.errors import InputError
from stream_ctr.examples import NO_SCORE
from stream_ctr.learner.formulas import WIDTH, table_rows
from stream_ctr.learner.learner import Learner
from stream_ctr.learner.sampling import is_sampled
from stream_ctr.store.state import State
from stream_ctr.training.model import Model
from tests.events import replay_events, traffic, write_log
from tests.live_tools import Site, past_traffic, pick
from tests.logs import (
    cli,
    cli_json,
    labelled_rows,
    learn,
    learn_afresh,
    read_rejects,
    write_table,
    write_text,
)
from tests.reference.ftrl import Ftrl, softmax_step, vectors
from tests.test_learner import BITS, as_arrays, random_examples

BOTH = {"negative_rate": 0.3, "half_life": 200}
FIGURES = ("digest", "learned", "sampled_out", "log_loss", "auc", "click_rate", "recent", "curve")


@pytest.mark.parametrize("outcomes", [1, 3])
@pytest.mark.parametrize("given", [{}, {"negative_rate": 0.3}, {"half_life": 100}, BOTH], ids=str)
def test_weights_sampling_and_forgetting_agree_with_the_reference(given, outcomes):
    chance, examples, settings = random.Random(0), random_examples(600), LearnerSettings(**given)
    arrays = as_arrays(examples)
    rows = arrays.rows
    rows["outcome"] = [one.label and chance.randint(1, outcomes) for one in examples]
    rows["weight"] = [chance.choice([0, 0.25, 1, 3.5]) for _ in examples]
    rows["id"] = [chance.choice([0, chance.getrandbits(63)]) for _ in examples]
    plain, expected = [Ftrl(**settings.model_dump()) for _ in range(outcomes)], []
    for place, (x, row) in enumerate(zip(vectors(examples), rows, strict=True), 1):
        is_learned = row["label"] or is_sampled(int(row["id"]), place, settings.negative_rate)
        weight = float(row["weight"] or 1)
        expected.append(softmax_step(plain, x, int(row["outcome"]), weight, is_learned=is_learned))
    learner = Learner(settings, np.zeros((table_rows(BITS), outcomes * WIDTH)), (0, 0, 0))
    np.testing.assert_allclose(learner.learn_outcomes(arrays)[1], expected, rtol=1e-7)


def test_served_and_reported_calibration_hold_at_every_rate():
    rows = sampling.compare(EncodedShop(users=60, items=30, log_odds=-1), 1_000_000)
    by_way = {(row["way"], row["rate"]): row for row in rows}
    for way in [*(("negative_rate", rate) for rate in sampling.RATES), ("weighted log", 0.1)]:
        assert by_way[way]["served_calibration"] == pytest.approx(1, abs=0.03), way
        assert by_way[way]["reported_calibration"] == pytest.approx(1, abs=0.03), way
    losses = [by_way[way, 0.01]["excess_loss_percent"] for way in ("negative_rate", "weighted log")]
    assert losses[0] < losses[1]


def test_figures_and_predictions_are_of_every_impression():
    rows = labelled_rows(20_000)
    config = write_text("c.toml", "[features]\nbits = 14\n[learner]\nnegative_rate = 0.1")
    flags = "--label", "y", "--config", config, "--predictions", "p.txt"
    printed = cli("replay", write_table("log.csv", rows), *flags)
    figures, scores, labels = cli_json("status"), np.loadtxt("p.txt"), [row["y"] for row in rows]
    assert figures["sampled_out"] == pytest.approx(0.9 * labels.count(0), rel=0.01)
    assert f"{figures['learned']:,} learned, {figures['sampled_out']:,} sampled out" in printed
    assert f"{np.mean(labels):.2%}" in printed
    assert figures["log_loss"] == pytest.approx(log_loss(labels, scores))
    assert sum(point["examples"] for point in figures["curve"]) == len(rows)
    assert figures["recent"]["click_rate"] == pytest.approx(np.mean(labels))
    assert figures["calibration"] == pytest.approx(1, abs=0.03)


def test_the_id_decides_wherever_the_impression_stands():
    impressions, clicks = traffic(3000)
    counts = {
        replay_events(
            order, clicks, f"{number}.db", features={"bits": 10}, learner={"negative_rate": 0.5}
        )["sampled_out"]
        for number, order in enumerate(
            (impressions, impressions[::-1], impressions[1::2] + impressions[::2])
        )
    }
    assert len(counts) == 1
    assert counts.pop() == pytest.approx((3000 - len(clicks)) / 2, rel=0.08)


def test_restarts_change_nothing_even_without_ids_and_with_fractional_weights():
    chance = random.Random(0)
    rows = [row | {"w": chance.uniform(0.01, 5)} for row in labelled_rows(5000)]
    events = {"label": "y", "weight": "w"}
    learner = BOTH | {"outcomes": ["click", "cart"]}
    whole = learn_afresh(write_table("all.csv", rows), events=events, learner=learner)
    learn(write_table("a.csv", rows[:777]), events=events, learner=learner)
    parts = learn(write_table("b.csv", rows[777:]), events=events)
    names = *FIGURES, "outcome_calibration"
    assert pick(parts, *names) == pick(whole, *names)
    assert whole["sampled_out"] > 0


def test_live_training_samples_and_forgets_as_a_replay_does(services):
    site, (impressions, clicks) = Site(services), past_traffic(3000)
    replayed = replay_events(impressions, clicks, features={"bits": 14}, learner=BOTH)
    site.send(impressions, clicks)
    live = site.catch_up(**{f"learner_{name}": value for name, value in BOTH.items()})
    assert pick(live, *FIGURES) == pick(replayed, *FIGURES)
    assert live["sampled_out"] > 1000


def test_label_checks_see_the_impressions_that_are_sampled_out():
    rows = [row | {"y": 0} for row in labelled_rows(6000)]
    with pytest.raises(InputError, match="All 6,000 rows have the same label"):
        learn(write_table("log.csv", rows), events={"label": "y"}, learner={"negative_rate": 0.01})


def test_every_figure_is_weighted():
    random, examples = np.random.default_rng(0), as_arrays(random_examples(3000))
    rows = examples.rows
    rows["weight"], rows["position"] = random.uniform(0.01, 3, 3000) * (1 + rows["label"]), -1
    rows["outcome"], rows["served"] = rows["label"], random.choice([NO_SCORE, 0.25], 3000)
    settings = ModelSettings(features={"bits": BITS}, learner={"outcomes": ["click"]})
    model, seen = Model(State(model="", lineage="", settings=settings)), []
    model.start_training()
    model.learn(examples, lambda *pair: seen.extend(pair))
    (scores, labels), weights, figures = seen, rows["weight"].astype(float), model.report()
    served = weights * (rows["served"] >= 0)
    expected = {
        "log_loss": log_loss(labels, scores, sample_weight=weights),
        "auc": roc_auc_score(labels, scores, sample_weight=weights),
        "calibration": scores @ weights / (labels @ weights),
        "served_calibration": 0.25 * served.sum() / (labels @ served),
        "click_rate": np.average(labels, weights=weights),
    }
    for among in (figures, figures["recent"]):
        assert {name: among[name] for name in expected} == pytest.approx(expected, rel=1e-3)
    assert figures["outcome_calibration"]["click"] == pytest.approx(expected["calibration"])
    assert sum(point["examples"] for point in figures["curve"]) == pytest.approx(weights.sum())


def test_a_log_with_sampled_and_weighted_negatives_comes_out_calibrated():
    rows = labelled_rows(80_000)
    kept = [r | {"W": "" if r["y"] else 4} for n, r in enumerate(rows) if r["y"] or n % 4 == 0]
    figures = cli_json("replay", write_table("log.csv", kept), "--label", "y", "--weight", "w")
    assert figures["fields"] == ["context.sku", "context.user"]
    assert (figures["click_rate"], figures["calibration"]) == pytest.approx((0.2, 1), rel=0.03)
    with Scorer.open("stream-ctr.db") as scorer:
        scores = [scorer.score({"user": r["user"], "sku": r["sku"]}, [{}]) for r in rows[:500]]
    assert np.mean(scores) == pytest.approx(0.2, abs=0.02)


@pytest.mark.parametrize(("write", "name"), [(write_table, "log.csv"), (write_log, "log.jsonl")])
def test_a_missing_column_of_weights_is_an_error(write, name):
    log = write(name, [row | {"weight": 2} for row in labelled_rows(50)])
    with pytest.raises(ConfigError, match=r"'wieght' of weights.*Did you mean 'weight'"):
        cli("replay", log, "--label", "y", "--weight", "wieght")
    assert not Path("stream-ctr.db").exists()


def test_bad_weights_are_rejected():
    rows = [row | {"w": 1} for row in labelled_rows(300)]
    for row, weight in zip(rows, [0, -1, "heavy", 1e9], strict=False):
        row["w"] = weight
    figures = learn(write_table("log.csv", rows), events={"label": "y", "weight": "w"})
    assert figures["rejected"] == 4
    assert "should be a number from 0.001 to 10,000" in read_rejects()[0]["reason"]


@pytest.mark.parametrize("study", ["tune", "select", "evaluate", "threshold --min-recall 0.9"])
def test_studies_refuse_weights(study):
    log = write_table("log.csv", [row | {"w": 2} for row in labelled_rows(500)])
    with pytest.raises(ConfigError, match=r"cannot honour events\.weight"):
        cli(
            *study.split(),
            log,
            "--config",
            write_text("c.toml", '[events]\nlabel = "y"\nweight = "w"'),
        )


def test_the_estimator_weighs_rows_as_a_replay_does():
    chance = random.Random(0)
    rows = [row | {"w": chance.choice([0.1, 1, 7])} for row in labelled_rows(500)]
    replayed = learn_afresh(write_table("log.csv", rows), events={"label": "y", "weight": "w"})
    model = FTRLClassifier(bits=14)
    for row in rows:
        model.learn_one({"user": row["user"], "sku": row["sku"]}, row["y"], w=row["w"])
        model.learn_one({"user": "nobody"}, True, w=0)
    model.save("stream-ctr.db")
    assert pick(cli_json("status"), *FIGURES) == pick(replayed, *FIGURES)
    for bad in (-1, float("nan"), "2", None):
        with pytest.raises(RequestError, match="A weight is 0, or from"):
            model.learn_one({}, True, w=bad)


def test_the_estimator_takes_a_frames_weights():
    frame, labels, weights = pd.DataFrame({"a": [*"xyx"]}), [1, 0, 0], [0.5, 3, 1]
    many, single = FTRLClassifier(bits=8), FTRLClassifier(bits=8)
    many.learn_many(frame, labels, pd.Series(weights))
    for value, label, weight in zip("xyx", labels, weights, strict=True):
        single.learn_one({"a": value}, label, weight)
    assert many.predict_proba_one({"a": "x"}) == single.predict_proba_one({"a": "x"})
    with pytest.raises(RequestError, match="3 rows, but 2 weights"):
        many.learn_many(frame, labels, [1, 2])


def test_tuning_and_the_report_honour_sampling():
    log = write_table("log.csv", labelled_rows(3000))
    config = write_text("c.toml", "[features]\nbits = 10\n[learner]\nnegative_rate = 0.05")
    plain, sampled = (
        cli_json("tune", log, "--label", "y", "--trials", 4, *more)["trials"]
        for more in ((), ("--config", config))
    )
    assert min(trial["log_loss"] for trial in sampled) > min(trial["log_loss"] for trial in plain)
    figures = cli_json("replay", log, "--label", "y", "--config", config)
    cli("report")
    page = next(Path().glob("*.html")).read_text()
    assert "Over 3,000 impressions" in page
    assert f"{figures['positives'] / 3000:.2%}" in page

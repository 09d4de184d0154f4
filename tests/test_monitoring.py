"""A model's recent figures, its drift alarms, and the metrics made of them."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import orjson
import pytest

from stream_ctr import Scorer
from stream_ctr.config import EventSettings, FeatureSettings
from stream_ctr.examples import EXAMPLE, NO_SCORE
from stream_ctr.features.encoder import Encoder
from stream_ctr.features.records import pack
from stream_ctr.features.shapes import impression_shape
from stream_ctr.learner.metrics import Metrics
from stream_ctr.monitoring import drift
from stream_ctr.monitoring.curve import POINTS, RECENT_BLOCKS, Curve
from stream_ctr.monitoring.exposition import model_metrics
from stream_ctr.monitoring.table import ALERT_KINDS, METRICS, SCORE_BOUNDS
from stream_ctr.scoring.usage import Usage, add_up
from stream_ctr.simulation.shop import Shop
from stream_ctr.simulation.traffic import Traffic
from stream_ctr.store import open_store
from stream_ctr.store.state import Counters
from stream_ctr.training.status import status
from tests.encoding import unpack
from tests.events import START_MS, click, impression, replay_events, run, traffic
from tests.store_tools import teaching

ROOT = Path(__file__).parent.parent


def draws(count, mean_logit=-2.0, seed=0):
    chance = np.random.default_rng(seed)
    probabilities = 1 / (1 + np.exp(-chance.normal(mean_logit, 1, count)))
    return probabilities, chance.random(count) < probabilities


def extend(curve, probabilities, labels, batch=10**9):
    rows = np.zeros(len(labels), EXAMPLE)
    rows["label"], rows["ts"], rows["served"] = labels, 1 + np.arange(len(rows)), NO_SCORE
    for at in range(0, len(rows), batch):
        part, predicted = rows[at : at + batch], probabilities[at : at + batch]
        curve.add(part, predicted, Metrics().add(predicted, part["label"]))
    return curve


def test_the_curve_is_the_same_at_any_batch_size():
    whole, *others = (extend(Curve(), *draws(90_000), batch) for batch in (90_000, 20_000, 77))
    for other in others:
        for name, array in whole.arrays.items():
            assert (array == other.arrays[name]).all(), name


@pytest.mark.parametrize("count", [1, 20_000, 20_001, 333_333])
def test_the_curve_is_bounded_and_each_point_sums_its_own_examples(count):
    probabilities, labels = draws(count)
    points = extend(Curve(), probabilities, labels).points()
    assert min(count // 100, POINTS // 2) < len(points) <= POINTS
    losses, start = -np.log(np.where(labels, probabilities, 1 - probabilities)), 0
    for point in points:
        span = slice(start, start := start + point["examples"])
        sums = [column[span].sum() for column in (labels, losses, probabilities)]
        assert [point["positives"], point["loss"], point["predicted"]] == pytest.approx(sums, 1e-5)
        assert point["time"] == start
    assert start == count


def test_recent_figures_are_those_of_the_latest_examples_however_long_the_life():
    probabilities, labels = draws(80_000, seed=1)
    probabilities /= 2
    recent = extend(extend(Curve(), *draws(1_000_000, -1)), probabilities, labels).recent()
    latest = slice(-recent["examples"], None)
    exact = Metrics()
    exact.add(probabilities[latest], labels[latest].astype(np.int8))
    assert {name: recent[name] for name in exact.figures()} == pytest.approx(exact.figures(), 1e-3)
    assert recent["calibration"] == pytest.approx(0.5, abs=0.03)
    assert recent["scores"]["p90"] == pytest.approx(np.quantile(probabilities[latest], 0.9), 0.04)


@pytest.mark.parametrize(("mean_logit", "alarms"), [(-2, 0), (-1.2, 1), (-2.8, 1)])
def test_a_shift_of_scores_either_way_raises_one_alarm_that_clears(mean_logit, alarms):
    curve, drifts = extend(Curve(), *draws(500_000)), {}
    assert not drift.judge(curve, drifts)
    drift.judge(extend(curve, *draws(20_000, mean_logit, seed=1)), drifts)
    assert bool(drift.standing_alarm(drifts["score_drift"], curve)) == bool(alarms)
    drift.judge(extend(curve, *draws(100_000, mean_logit, seed=2)), drifts)
    assert drifts["score_drift"].alarms == alarms
    assert drift.standing_alarm(drifts["score_drift"], curve) is None


def test_only_the_shops_change_of_taste_raises_an_alarm_which_outlives_a_restart_and_clears():
    shop = Traffic(Shop(taste_change_at=600_000), duplicate_share=0)

    def alerts_over(count):
        """Each call is a new session, with nothing but the store from the last."""
        seen = []
        with teaching("model.db", features={"bits": 20}) as teacher:
            model = teacher.model
            encoder = Encoder(model.state.settings.features, impression_shape(EventSettings()))
            for _ in range(count // 10_000):
                shown = shop.show(np.full(10_000, START_MS))
                (encoded,) = encoder.encode_all(pack(shown.events))
                encoded.examples.rows["label"] = shown.clicked
                model.learn(encoded.examples, None)
                drift.judge(model.curve, model.state.drift)
                model.has_changed = True
                teacher.commit()
                seen.append([*model.state.alerts])
        return seen, model.report()

    assert not any(alerts_over(600_000)[0])
    assert alerts_over(10_000)[0] == [["loss_drift"]]
    seen, figures = alerts_over(RECENT_BLOCKS * 5000)
    assert (seen[0], seen[-1]) == (["loss_drift"], [])
    assert figures["drift_alarms"] == {"loss_drift": 1, "score_drift": 0}


def served_scores(events, **settings):
    shape = impression_shape(EventSettings(**settings))
    encoder = Encoder(FeatureSettings(), shape)
    (encoded,) = encoder.encode_all(pack([*map(orjson.dumps, events)]))
    features = {repr(example[-3:]) for _, example in unpack(encoded.examples)}
    assert not encoded.problems.any() and len(features) == 1
    return encoded.examples.rows["served"].tolist()


def test_a_served_score_is_never_a_feature_nor_a_reason_to_reject():
    good = [0, 0.25, "0.5", 1, 0.0712345678912, 3e-7, orjson.Fragment(b"0.5E-1")]
    bad = [-0.1, 7, 1e300, "high", "", True, None, [0.5], {"a": 1}]
    served = [*({"score": score} for score in good + bad), {}, None, 0.5, "x"]
    events = [impression("a", item={"id": 1}, served=value) for value in served]
    wanted = [0, 0.25, 0.5, 1, 0.0712345678912, 3e-7, 0.05] + [NO_SCORE] * (len(served) - len(good))
    assert served_scores(events) == pytest.approx(wanted)


def test_a_served_score_may_be_elsewhere_or_on_each_item_of_a_page():
    events = [impression("a", item={"id": 1, "pctr": score}) for score in (0.5, 0.25)]
    assert served_scores(events, served_score="item.pctr") == [0.5, 0.25]
    items = [{"id": 1, "position": 1, "served": {"score": s, "version": s}} for s in (0.5, None)]
    page = {"items": "items", "id": ["id", "items.id"], "click_id": ["a", "b"]}
    assert served_scores([impression("a", items=items)], **page) == [0.5, NO_SCORE]


def test_served_scores_are_judged_in_the_position_that_they_are_for():
    shown = [
        impression(f"i{n}", item={"id": n % 3}, position=1 + n % 2, served={"score": 0.25})
        for n in range(4000)
    ]
    clicks = [click(f"i{n}") for n in range(4000) if n % 8 == 0 or n % 40 == 1]
    assert replay_events(shown, clicks)["served_calibration"] == pytest.approx(1)


def test_status_and_a_scorer_give_the_same_figures_and_a_restart_changes_none():
    impressions, clicks = traffic(9000)
    for event in impressions[::2]:
        event["served"] = {"score": 0.4}
    clicked = [int(click["impression_id"][1:]) for click in clicks]
    settings = {"features": {"bits": 12}}
    whole = replay_events(impressions, clicks, "whole.db", **settings)
    for start, end in ((0, 3333), (3333, 9000)):
        own = [click for click, at in zip(clicks, clicked, strict=True) if start <= at < end]
        replay_events(impressions[start:end], own, "parts.db", **settings)
    with open_store("parts.db") as store, Scorer.open("parts.db") as scorer:
        stored, stats = status(store, None), scorer.stats()
    shared = (stored.keys() & stats.keys()) - {"age"}
    assert {"recent", "auc", "occupancy", "click_delay_seconds", *Counters.model_fields} <= shared
    assert {name: stats[name] for name in shared} == {name: stored[name] for name in shared}
    assert [stored[name] for name in ("curve", "recent")] == [whole["curve"], whole["recent"]]
    assert stored["served_calibration"] == pytest.approx(1800 / sum(at % 2 == 0 for at in clicked))
    # 20 users, 4 items, their crosses and the bias, less a few collisions.
    assert 100 <= stored["used_slots"] == whole["used_slots"] <= 105


def test_a_scorer_counts_every_call_from_every_thread_and_its_metrics_say_so():
    replay_events(*traffic(500), features={"bits": 12})
    context, items = {"user": "u1"}, [{"id": "a"}, {"id": "b"}]
    with Scorer.open("stream-ctr.db") as scorer, ThreadPoolExecutor(4) as pool:
        scores = np.array([*pool.map(lambda _: scorer.score(context, items), range(2000))])
        stats = scorer.stats()
    stats["usage"] = add_up([stats["usage"]] * 2)
    samples = {
        (sample.name.removeprefix("stream_ctr_"), *sample.labels.values()): sample.value
        for metric in model_metrics(stats)
        for sample in metric.samples
    }
    assert samples["scorer_calls_total",] == samples["scorer_latency_seconds_count",] == 4000
    assert samples["scorer_items_total",] == 8000
    assert samples["scorer_score_sum",] / 4000 == pytest.approx(scores.mean(), 0.02)
    assert samples["learned_total", "default"] == 500
    assert samples["held", "default"] == samples["store_problem", "default"] == 0
    assert ("served_calibration", "default") not in samples


def test_a_score_on_a_bound_is_in_that_bucket():
    usage = Usage()
    usage.record(np.array([0.1]), 5.0)
    figures = usage.figures()
    assert figures["scores"]["counts"].index(1) == SCORE_BOUNDS.index(0.1)
    assert figures["latency_seconds"]["counts"][-1] == 1


def test_every_counter_has_a_metric_and_the_docs_list_every_metric_and_alert():
    assert set(Counters.model_fields) <= {metric.key for metric in METRICS}
    page = (ROOT / "docs" / "monitoring.md").read_text()
    rows = [
        f"| `{m.name}` | {m.kind} | {', '.join(m.labels)} | `{m.key}` | {m.help} |" for m in METRICS
    ]
    assert re.findall(r"^\| `stream_ctr_(?!http).*", page, re.MULTILINE) == rows
    assert all(f"`{kind}`" in page for kind in ALERT_KINDS)


def test_neither_a_scorer_nor_the_drift_detector_loads_what_is_slow():
    replay_events(*traffic(500), features={"bits": 12})
    program = """
import sys, stream_ctr
stream_ctr.Scorer.open("stream-ctr.db").stats()
print(*{"kafka", "river", "pyarrow", "prometheus_client", "typer"} & sys.modules.keys())
from stream_ctr.monitoring import drift
print(drift._page_hinkley().__name__, "scipy.stats" in sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed == "\nPageHinkley False\n"


def test_a_final_error_is_a_json_line_on_request_and_an_unknown_format_is_refused():
    failed = run("status", env={**os.environ, "STREAM_CTR_LOG_FORMAT": "json"})
    entry = orjson.loads(failed.stderr)
    assert (failed.returncode, entry["level"]) == (1, "error")
    assert "has no model" in entry["message"]
    refused = run("status", "--log-format", "xml")
    assert refused.returncode == 2 and "text or json" in refused.stderr

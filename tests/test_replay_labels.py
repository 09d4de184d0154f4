"""Labels that cannot be right are kept out of the model, and healthy ones never are."""

import pytest

from stream_ctr import Scorer
from stream_ctr.errors import InputError, ModelNotFoundError
from tests.events import START_MS, click, traffic, write_log
from tests.logs import labelled_rows, learn, learn_afresh, native_digest, write_table

LABELLED = {"events": {"label": "y", "item": ["sku"]}}


def logs(impressions, clicks):
    return write_log("shown.jsonl", impressions), write_log("clicked.jsonl", clicks)


@pytest.mark.parametrize("count", [100, 3000])
def test_clicks_that_name_other_ids_are_refused_and_the_mended_replay_starts_clean(count):
    impressions, clicks = traffic(count)
    with pytest.raises(InputError, match=r"No click matches.*impression_id"):
        learn(*logs(impressions, traffic(count, prefix="other")[1]))
    with pytest.raises(ModelNotFoundError):
        Scorer.open("stream-ctr.db")
    assert learn(*logs(impressions, clicks))["digest"] == native_digest(impressions, clicks)


def test_clicks_that_are_all_hours_late_are_refused_with_their_delay():
    impressions, clicks = traffic(300)
    shifted = [event | {"ts": event["ts"] + 9 * 3_600_000} for event in clicks]
    with pytest.raises(InputError, match=r"usual delay is 9(\.\d)?h"):
        learn(*logs(impressions, shifted))


@pytest.mark.parametrize("clicked_first", [True, False])
def test_a_table_sorted_by_label_is_refused_unless_the_guard_is_off(clicked_first):
    rows = sorted(labelled_rows(1000), key=lambda row: row["y"], reverse=clicked_first)
    with pytest.raises(InputError, match=r"sorted by label.*--no-guard"):
        learn(write_table("log.csv", rows), **LABELLED)
    with pytest.raises(ModelNotFoundError):
        Scorer.open("stream-ctr.db")
    assert learn("log.csv", guard={"enabled": False}, **LABELLED)["learned"] == 1000


def test_a_missing_click_log_in_the_middle_is_refused_with_its_span():
    impressions, clicks = traffic(6000, step_ms=1000)
    kept = [event for event in clicks if not 2000_000 < event["ts"] - START_MS < 4000_000]
    with pytest.raises(InputError, match=r"from 2026-01-01T00:33:.* to 2026-01-01T01:06:"):
        learn(*logs(impressions, kept))
    span = (START_MS + 2000_000) * 1000, (START_MS + 4000_000) * 1000
    figures = learn(*logs(impressions, kept), options={"leave_out": [span]})
    assert (figures["learned"], figures["skipped"]) == (4000, 2000)


def test_a_later_day_without_a_click_is_refused():
    learn(*logs(*traffic(1000)))
    with pytest.raises(InputError, match="No click has been read"):
        learn(*logs(traffic(1000, prefix="next")[0], []))


@pytest.mark.parametrize(
    "labels",
    [[1], [0, 1], [0] * 900, [0] * 3000 + [1], [1, 1] + [0] * 3000, [1] * 300 + [0] + [1] * 300],
    ids=["one row", "two rows", "no click yet", "last", "first", "nearly all"],
)
def test_small_and_lopsided_tables_are_learned(labels):
    log = write_table("log.csv", [{"sku": n % 5, "y": y} for n, y in enumerate(labels)])
    figures = learn(log, **LABELLED)
    assert (figures["learned"], figures["positives"]) == (len(labels), sum(labels))
    assert ("not served" in "".join(figures["warnings"])) == (len(set(labels)) == 1)


def test_a_tiny_first_log_does_not_set_the_click_rate_for_the_next():
    learn(write_table("first.csv", [{"sku": "a", "y": 1}, {"sku": "b", "y": 0}]), **LABELLED)
    log = write_table("next.csv", [{"sku": n % 5, "y": 0} for n in range(300)])
    assert learn(log, **LABELLED)["learned"] == 302


def test_many_late_clicks_are_counted_with_their_delays_and_a_window_that_takes_them():
    impressions, clicks = traffic(1000)
    clicks = [event | {"ts": event["ts"] + n % 2 * 1_200_000} for n, event in enumerate(clicks)]
    figures = learn(*logs(impressions, clicks))
    [alert] = figures["alerts"]
    assert (figures["late"], "p90" in alert) == (len(clicks) // 2, True)
    window = alert.rpartition("--window ")[2].rstrip(".")
    assert learn_afresh(*logs(impressions, clicks), join={"window": window})["late"] == 0


class TestADayAtATime:
    impressions, early = traffic(1200, step_ms=1000)
    clicks = tuple(click(event["impression_id"], event["ts"] + 60_000) for event in early)

    @pytest.fixture(autouse=True)
    def _days(self):
        midnight = START_MS + 600_000
        for name, events in (("shown", self.impressions), ("clicked", self.clicks)):
            write_log(f"{name}-1", [event for event in events if event["ts"] < midnight])
            write_log(f"{name}-2", [event for event in events if event["ts"] >= midnight])

    def test_clicks_after_midnight_count_once_when_the_next_days_log_is_given(self):
        assert learn("shown-1", ["clicked-1", "clicked-2"])["warnings"] == []
        figures = learn("shown-2", "clicked-2")
        assert figures["digest"] == native_digest(self.impressions, self.clicks)
        assert figures["clicks"] == figures["matched"] == len(self.clicks)

    def test_without_it_the_uncovered_span_is_reported(self):
        [warning] = learn("shown-1", "clicked-1")["warnings"]
        assert "up to 2026-01-01T00:19:59Z" in warning
        assert learn("shown-2", "clicked-2")["late"] > 0


def test_a_leaking_and_a_unique_column_are_pointed_out_before_learning(caplog):
    rows = [
        row | {"read_time": row["y"] * (n + 1), "trace": f"t{n}"}
        for n, row in enumerate(labelled_rows(500))
    ]
    said = []
    options = {"on_learned": lambda *_: said.append(caplog.text)}
    learn(write_table("log.csv", rows), options=options, **LABELLED)
    assert "leaks the label. Leave it out: --ignore read_time" in said[0]
    assert "--ignore trace" in said[0]

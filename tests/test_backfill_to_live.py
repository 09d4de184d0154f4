"""Logs first, then Kafka; ranges of Kafka as logs; and other shapes of event in Kafka."""

from datetime import UTC, datetime

import pytest

from stream_ctr import ConfigError
from stream_ctr.backfill.replay import replay
from stream_ctr.errors import InputError
from tests.events import assert_all_accounted_for, replay_events, run, run_json, write_log
from tests.kafka_tools import delete_records
from tests.live_tools import Site, past_traffic, pick

SMALL = {"features": {"bits": 14}}


def backfill(site, impressions, clicks, **settings):
    logs = write_log("shown.jsonl", impressions), write_log("clicked.jsonl", clicks)
    return replay(site.config(**settings), [logs[0]], [logs[1]])


def iso(ms):
    return datetime.fromtimestamp(ms / 1000, UTC).isoformat()


@pytest.mark.parametrize("remembered", [1_000_000, 300])
def test_kafka_takes_over_from_logs_across_an_overlap(services, remembered):
    impressions, clicks = past_traffic(6000, step_ms=1000)
    site = Site(services, join_remembered_ids=remembered)
    site.send(impressions[1000:], clicks)
    assert backfill(site, impressions[:3000], clicks)["learned"] == 3000

    figures = site.catch_up()
    assert pick(figures, "learned", "positives") == (6000, len(clicks))
    assert figures["alerts"] == []
    assert (
        figures["duplicates"] == 2000 if remembered > 3000 else 300 <= figures["duplicates"] < 500
    )
    assert figures["digest"] == replay_events(impressions, clicks, **SMALL)["digest"]


def test_kafka_takes_over_from_labelled_rows_without_ids(services):
    impressions, clicks = past_traffic(3000, step_ms=1000)
    clicked = {click["impression_id"] for click in clicks}
    rows = [{**event, "id": None, "y": event["id"] in clicked} for event in impressions[:1500]]
    site = Site(services)
    site.send(impressions, clicks)
    replay(site.config(events_label="y"), [write_log("rows.jsonl", rows)], [])
    assert site.catch_up()["digest"] == replay_events(impressions, clicks, **SMALL)["digest"]


@pytest.mark.parametrize("minutes_ahead", [30, 24 * 60])
def test_a_stray_time_in_the_logs_does_not_move_the_handover(services, minutes_ahead):
    impressions, clicks = past_traffic(3000, step_ms=1000)
    stray = {
        **impressions[0],
        "id": "stray",
        "ts": impressions[1499]["ts"] + minutes_ahead * 60_000,
    }
    site = Site(services, join_remembered_ids=100)
    site.send(impressions, clicks)
    backfill(site, [stray, *impressions[:1500]], clicks)
    assert pick(site.catch_up(), "learned", "positives") == (3001, len(clicks))


def test_logs_from_the_future_do_not_skip_the_backlog(services):
    impressions, clicks = past_traffic(3000, hours_ago=1, step_ms=1000)
    site = Site(services, join_window="1s")
    site.send(impressions, clicks)
    ahead = [
        [{**e, "ts": e["ts"] + 9 * 3_600_000} for e in log] for log in (impressions[:1500], clicks)
    ]
    backfill(site, *ahead)
    assert pick(site.catch_up(), "learned", "positives") == (3000, len(clicks))


def test_a_gap_between_the_logs_and_kafka_stops_training_until_it_is_skipped(services):
    impressions, clicks = past_traffic(3000, step_ms=1000)
    site = Site(services)
    site.send(impressions, clicks)
    delete_records(site.servers, site.shown, 0, 2000)
    backfill(site, impressions[:1000], clicks)
    with pytest.raises(InputError, match=r"a gap of 16\.7m.*--skip-gap"):
        site.catch_up()
    assert site.catch_up(skip_gap=True)["learned"] == 2000


def test_a_range_of_kafka_is_replayed_once_and_training_goes_on_from_it(services):
    impressions, clicks = past_traffic(4000, step_ms=1000)
    site = Site(services, partitions=(3, 2))
    site.send(impressions, clicks)

    def replay_range(first, last, *others):
        times = "--from", iso(impressions[first]["ts"]), "--to", iso(impressions[last]["ts"])
        figures = run_json("replay", *site.train_arguments()[1:], *times, *others)
        assert_all_accounted_for(figures)
        return figures

    bad_span = f"{iso(impressions[1500]['ts'])}/{iso(impressions[1900]['ts'])}"
    figures = replay_range(500, 2000, "--leave-out", bad_span)
    kept = impressions[500:1500] + impressions[1900:2000]
    assert pick(figures, "learned", "skipped", "duplicates") == (1100, 400, 0)
    assert figures["digest"] == replay_events(kept, clicks, "first.db")["digest"]
    assert pick(replay_range(1000, 2500), "learned", "duplicates") == (1600, 0)

    caught_up = run_json(*site.train_arguments(), "--until-caught-up")
    expected = replay_events(kept + impressions[2000:], clicks, "second.db")
    assert caught_up["digest"] == expected["digest"]
    refused = run("replay", *site.train_arguments()[1:], "--from", iso(impressions[0]["ts"]))
    assert (refused.returncode, "--model NAME" in refused.stderr) == (2, True)


def test_pages_and_clicks_on_one_topic_give_the_native_digest(services):
    impressions, clicks = past_traffic(1800)
    events = []
    for start in range(0, len(impressions), 3):
        page = impressions[start : start + 3]
        for position, event in enumerate(page, 1):
            event.update(ts=page[0]["ts"], context=page[0]["context"], position=position)
        results = [{"n": event["id"], "product": event["item"]} for event in page]
        events.append(
            {"kind": "view", "ts": page[0]["ts"], "who": page[0]["context"], "results": results}
        )
    events += [{"kind": "tap", "ts": click["ts"], "on": click["impression_id"]} for click in clicks]
    events += [{"kind": "scroll", "ts": events[0]["ts"], "who": 5}, {"ts": events[0]["ts"]}]
    events.sort(key=lambda event: event["ts"])
    mapping = {
        "events_type": "kind",
        "events_impression_type": "view",
        "events_click_type": "tap",
        "events_items": "results",
        "events_id": "results.n",
        "events_click_id": "on",
        "events_context": "who",
        "events_item": "results.product",
    }
    site = Site(services)
    site.clicked = site.shown
    site.show(events[:600])
    with pytest.raises(ConfigError, match="tells them apart"):
        site.catch_up()
    site.show(events[600:])
    figures = site.catch_up(**mapping)
    assert pick(figures, "learned", "clicks", "rejected") == (1800, len(clicks), 1)
    assert figures["digest"] == replay_events(impressions, clicks, **SMALL)["digest"]


def test_a_restart_without_the_config_keeps_the_mapping(services):
    impressions, clicks = past_traffic(1000)
    renamed = [{"key": event.pop("id"), **event} for event in impressions]
    site = Site(services)
    site.send(renamed[:500], clicks)
    site.catch_up(events_id="key")
    site.show(renamed[500:])
    assert pick(site.catch_up(), "learned", "positives", "rejected") == (1000, len(clicks), 0)


def test_check_samples_the_topics(services):
    impressions, clicks = past_traffic(1000, hours_ago=0.05)
    site = Site(services, partitions=(2, 1))
    site.send(impressions, clicks)
    report = run_json("check", *site.train_arguments()[1:7])
    assert pick(report, "impressions", "clicks", "click_match_rate") == (1000, len(clicks), 1.0)
    assert {field["name"] for field in report["fields"]} == {"context.user", "item.id", "id", "ts"}
    assert site.status() is None

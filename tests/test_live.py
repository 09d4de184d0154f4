"""The live trainer on a real Kafka and a real Redis: what it learns, and what it sets aside."""

import base64
import random
import signal
import subprocess
from pathlib import Path

import orjson
import pytest

from stream_ctr.errors import ConfigError, InputError
from stream_ctr.join import merge
from stream_ctr.join.joiner import Joiner
from stream_ctr.sources.kafka import confluent_reader, kafka_python_reader
from stream_ctr.training.live import intake, ripening
from tests import kafka_tools
from tests.events import click, command, impression, replay_events, traffic
from tests.live_tools import (
    CLIENTS,
    HOUR_MS,
    MINUTE_MS,
    QUICK,
    Site,
    now_ms,
    past_traffic,
    pick,
    transactional_producer,
)


def test_one_partition_gives_the_digest_of_a_replay_at_any_batch_size(services, monkeypatch):
    site = Site(services, (1, 3))
    impressions, clicks = past_traffic(3000)
    impressions[2000:2000] = impressions[100:110]
    site.send(impressions, clicks)
    replayed = replay_events(impressions, clicks, features={"bits": 14})
    names = "digest", "learned", "positives", "duplicates"
    for records in (10_000, 37):
        monkeypatch.setattr(kafka_python_reader, "POLL_RECORDS", records)
        monkeypatch.setattr(confluent_reader, "POLL_RECORDS", records)
        monkeypatch.setattr(ripening, "CAPACITY", 10 * records)
        for client in CLIENTS:
            site.start_new_model()
            assert pick(site.catch_up(kafka_client=client), *names) == pick(replayed, *names)


def test_several_partitions_give_the_same_digest_live_as_from_a_backlog(services):
    site = Site(services, (3, 2), join_window="200ms", join_grace="4s")
    with site.training() as trainer:
        for burst in range(5):
            site.send(*traffic(400, seed=burst, prefix=f"{burst}-"), fresh=True)
            trainer.idle(0.1)
        live = trainer.wait_for(learned=2000)
    site.start_new_model()
    assert site.catch_up()["digest"] == live["digest"]


def test_the_window_includes_its_end_and_clicks_may_come_first_or_in_other_units(services):
    site, start = Site(services), now_ms() // 1000 * 1000 - HOUR_MS
    window = 10 * MINUTE_MS
    delays = {"first": 5, "seconds": 4000, "inside": window - 1, "end": window, "past": window + 1}
    site.show([impression(name, start) for name in delays])
    clicks = [click(name, start + delay) for name, delay in delays.items()]
    stamps_ms = [start - MINUTE_MS] + [event["ts"] for event in clicks[1:]]
    clicks[1]["ts"] //= 1000
    site.click(clicks, stamps_ms=stamps_ms)
    labels = []
    figures = site.catch_up(on_learned=lambda _, learned: labels.extend(learned))
    assert labels == [1, 1, 1, 1, 0]
    assert pick(figures, "matched", "late") == (4, 1)


def test_copies_on_both_sides_of_a_restart_make_one_positive(services):
    site, start = Site(services), now_ms() - HOUR_MS
    site.send([impression("a", start)], [click("a", start + 1), click("a", start + 2)])
    site.catch_up()
    site.send([impression("a", start)], [click("a", start + 3)])
    names = "learned", "positives", "duplicates", "matched", "repeated"
    assert pick(site.catch_up(), *names) == (1, 1, 1, 1, 2)


def test_a_click_without_an_impression_expires_as_impressions_move_on(services):
    site, start = Site(services), now_ms() - 5 * HOUR_MS
    site.send([impression("a", start)], [click("nothing", start)])
    assert pick(site.catch_up(), "pending", "unmatched") == (1, 0)
    site.show([impression("b", start + 2 * HOUR_MS)])
    assert pick(site.catch_up(), "pending", "unmatched") == (0, 1)


@pytest.mark.parametrize("client", CLIENTS)
def test_lone_events_are_learned_past_empty_quiet_and_added_partitions(services, client):
    site = Site(services, (3, 2), kafka_client=client, **QUICK)
    with site.training() as trainer:
        site.show([impression("a")], fresh=True, partition=1)
        trainer.wait_for(learned=1, positives=0)
        kafka_tools.add_partitions(site.servers, site.shown, 4)
        kafka_tools.add_partitions(site.servers, site.clicked, 4)
        site.send([impression("b")], [click("b")], fresh=True, partition=3)
        trainer.wait_for(learned=2, positives=1, health="ok")


def test_a_day_of_far_more_clicks_than_impressions_is_joined_in_bounded_memory(
    services, monkeypatch
):
    site = Site(services, (1, 2))
    impressions, clicks = past_traffic(1000, step_ms=86_400)
    start = impressions[0]["ts"]
    site.show(impressions)
    site.click(clicks, partition=0)
    site.click([click(f"x{index}", start + 864 * index) for index in range(100_000)], partition=1)
    monkeypatch.setattr(intake, "CLICKS_AHEAD", 2000)
    monkeypatch.setattr(merge, "_BUFFER_BYTES", 1 << 20)
    held, add_clicks = [], Joiner.add_clicks

    def add_and_measure(joiner, *arguments, **options):
        tally = add_clicks(joiner, *arguments, **options)
        held.append(len(joiner.clicks))
        return tally

    monkeypatch.setattr(Joiner, "add_clicks", add_and_measure)
    figures = site.catch_up()
    assert max(held) < 25_000  # an hour's clicks, a poll and a buffer
    assert figures["digest"] == replay_events(impressions, clicks, features={"bits": 14})["digest"]


def test_a_day_of_far_more_impressions_than_clicks_is_learned_whole(services):
    site = Site(services, (4, 1))
    impressions, clicks = past_traffic(60_000, step_ms=1440)
    site.send(impressions, clicks[::20])
    assert pick(site.catch_up(), "learned", "positives") == (60_000, len(clicks[::20]))


def test_times_a_year_ahead_or_in_1970_neither_block_nor_move_time(services):
    site, year_ms = Site(services), 365 * 24 * HOUR_MS
    impressions, clicks = past_traffic(1000)
    strays = [impression("ahead", now_ms() + year_ms), impression("behind", 5)]
    impressions[500:500] = strays
    clicks[50:50] = [click("x", now_ms() + year_ms), click("y", 5)]
    for send, events in ((site.show, impressions), (site.click, clicks)):
        stamps_ms = [event["ts"] for event in events]
        stamps_ms[0], stamps_ms[10], stamps_ms[20] = 1, now_ms() + year_ms, 1
        send(events, stamps_ms=stamps_ms)
    assert pick(site.catch_up(), "learned", "positives") == (1002, len(clicks) - 2)


def test_old_events_published_now_join_though_the_clicks_follow_all_impressions(services):
    site = Site(services, (2, 2), join_window="5s", join_grace="5s")
    impressions, clicks = past_traffic(1000)
    # Stamps say that they came just now: the impressions, and five seconds later the clicks.
    came_ms = now_ms() - 20_000
    site.show(impressions, stamps_ms=[came_ms] * len(impressions))
    site.click(clicks, stamps_ms=[came_ms + 5000] * len(clicks))
    assert pick(site.catch_up(), "learned", "positives") == (1000, len(clicks))


def test_many_late_clicks_are_counted_with_their_delays_and_a_better_window(services):
    site = Site(services)
    impressions, clicks = past_traffic(3000)
    for event in clicks[::3]:
        event["ts"] += 20 * MINUTE_MS
    site.send(impressions, sorted(clicks, key=lambda event: event["ts"]))
    figures = site.catch_up()
    assert pick(figures, "late", "health") == (len(clicks[::3]), "degraded")
    assert 1200 <= figures["click_delay_seconds"]["p99"] < 1320
    assert "too late for the 10m window" in figures["alerts"][0]
    assert "Try --window 22.9m" in figures["alerts"][0]


@pytest.mark.parametrize("client", CLIENTS)
def test_aborted_records_never_train_and_an_open_transaction_is_not_quiet(services, client):
    site = Site(services, kafka_client=client, **QUICK)
    producer = transactional_producer(site.servers)

    def begin(topic, event):
        producer.begin_transaction()
        producer.produce(topic, orjson.dumps(event))
        producer.flush()

    with site.training() as trainer:
        begin(site.clicked, click("a"))
        site.show([impression("a")], fresh=True)
        trainer.idle(0.8)
        assert site.status()["impressions"] == 0
        producer.commit_transaction()
        trainer.wait_for(learned=1, positives=1)
    begin(site.shown, impression("b"))
    producer.commit_transaction()
    for topic, event in ((site.shown, impression("aborted")), (site.clicked, click("b"))):
        begin(topic, event)
        producer.abort_transaction()
    assert pick(site.catch_up(), "impressions", "positives", "clicks") == (2, 1, 1)


def test_deleted_records_stop_training_until_the_gap_is_skipped(services):
    site = Site(services)
    impressions, clicks = past_traffic(300)
    site.send(impressions[:100], clicks)
    site.catch_up()
    site.show(impressions[100:])
    kafka_tools.delete_records(site.servers, site.shown, 0, 150)
    with pytest.raises(InputError, match=r"deleted 50 records .* --skip-gap"):
        site.catch_up()
    assert pick(site.catch_up(skip_gap=True), "learned", "lost_offsets") == (250, 50)


def test_a_recreated_topic_stops_training_until_the_gap_is_skipped(services):
    site = Site(services)
    site.send(*past_traffic(100))
    site.catch_up()
    kafka_tools.recreate_topic(site.servers, site.shown)
    site.send(*past_traffic(150, hours_ago=40, prefix="new"))
    with pytest.raises(InputError, match=r"deleted and made again.* --skip-gap"):
        site.catch_up()
    assert site.catch_up(skip_gap=True)["learned"] == 250


@pytest.mark.parametrize("destination", ["file", "topic"])
def test_bad_records_are_set_aside_with_their_place_and_reason(services, destination):
    site = Site(services, topic_config={"max_message_bytes": 5_000_000})
    impressions, clicks = past_traffic(20)
    huge = orjson.dumps(impression("huge", item={"text": "x" * (2 << 20)}))
    bad = [b"{no", b'{"id": "\xff"}', None, huge]
    site.show(impressions[:10])
    site.show(bad, stamps_ms=[impressions[9]["ts"]] * len(bad))
    site.send(impressions[10:], [*clicks, {"ts": clicks[-1]["ts"]}])
    if destination == "topic":
        letters = kafka_tools.make_topic(site.servers)
        figures = site.catch_up(kafka_dead_letter_topic=letters)
        lines = kafka_tools.read_all(site.servers, letters)
    else:
        figures = site.catch_up(rejects="bad.jsonl")
        lines = Path("bad.jsonl").read_bytes().splitlines()
    found = {
        pick(entry, "source", "partition", "offset"): entry for entry in map(orjson.loads, lines)
    }
    reasons = {
        (site.shown, 0, 10): "not valid JSON",
        (site.shown, 0, 11): "UTF-8",
        (site.shown, 0, 12): "empty",
        (site.shown, 0, 13): "over the limit",
        (site.clicked, 0, len(clicks)): '"impression_id" is missing',
    }
    assert len(lines) == len(reasons)
    for place, reason in reasons.items():
        assert reason in found[place]["reason"]
    assert base64.b64decode(found[site.shown, 0, 11]["record_base64"]) == bad[1]
    assert pick(figures, "learned", "rejected", "health") == (20, 5, "degraded")


def test_every_compression_is_read_by_both_clients(services):
    site, positives = Site(services), 0
    for hour, codec in enumerate(["gzip", "snappy", "lz4", "zstd"]):
        impressions, clicks = past_traffic(200, hours_ago=48 - hour, prefix=codec)
        site.send(impressions, clicks, compression=codec)
        positives += len(clicks)
    for client in CLIENTS:
        site.start_new_model()
        assert pick(site.catch_up(kafka_client=client), "learned", "positives") == (800, positives)


def test_no_negative_is_released_while_the_broker_is_away(services, caplog):
    site, other = (Site(services, kafka_client=client, **QUICK) for client in CLIENTS)
    with site.training() as trainer, other.training() as other_trainer:
        with trainer.waiting():
            site.send([impression("a")], [click("a")], fresh=True)
            trainer.idle(0.3)
            caplog.clear()
            services.kill("kafka")
            try:
                trainer.wait_for(lambda _: caplog.text.count("Trying again") >= 2)
                assert site.status()["impressions"] == 0
            finally:
                services.up()
        trainer.wait_for(learned=1, positives=1)
        other.send([impression("b")], [click("b")], fresh=True)
        other_trainer.wait_for(learned=1, positives=1)


def test_a_misspelt_topic_is_named_and_not_created(services):
    site = Site(services)
    for _ in range(2):
        advice = f"has no topic .* Did you mean '{site.clicked}'.* `stream-ctr topics`"
        with pytest.raises(ConfigError, match=advice):
            site.catch_up(kafka_clicks_topic=site.clicked[:-1])
    assert site.status() is None


def test_ctrl_c_and_sigterm_commit_and_a_restart_resumes(services):
    site = Site(services, features_bits=None)
    Path("quick.toml").write_text('[join]\nwindow = "200ms"\ngrace = "200ms"\n')
    impressions, clicks = traffic(2000)
    site.click(clicks, fresh=True)
    for number, end in ((signal.SIGINT, 1000), (signal.SIGTERM, 2000)):
        site.show(impressions[end - 1000 : end], fresh=True)
        arguments = command(*site.train_arguments(), "--config", "quick.toml", "--json")
        with subprocess.Popen(arguments, stdout=subprocess.PIPE) as trainer:
            try:
                site.wait_for(learned=end, is_running=lambda: trainer.poll() is None)
            finally:
                trainer.send_signal(number)
            printed = orjson.loads(trainer.stdout.read())
        assert trainer.returncode == 0
        assert pick(site.status(), "version", "trainer") == (printed["version"], None)
    assert printed["digest"] == replay_events(impressions, clicks)["digest"]


@pytest.mark.parametrize("in_clicks", [False, True])
def test_a_stray_record_time_that_the_clock_has_passed_does_not_move_time(services, in_clicks):
    site = Site(services)
    impressions, clicks = past_traffic(3000, hours_ago=400 * 24)
    stamps = [[event["ts"] for event in events] for events in (impressions, clicks)]
    stamps[in_clicks][300] += 365 * 24 * HOUR_MS
    site.click(clicks, stamps_ms=stamps[1])
    site.show(impressions, stamps_ms=stamps[0])
    assert pick(site.catch_up(), "learned", "positives") == (3000, len(clicks))


def test_a_backlog_of_clicks_out_of_order_is_joined(services):
    site = Site(services)
    impressions, clicks = past_traffic(3000, step_ms=10_000)
    site.send(impressions, random.Random(0).sample(clicks, len(clicks)))
    assert pick(site.catch_up(), "learned", "positives") == (3000, len(clicks))


def test_catching_up_beside_a_running_trainer_ends_when_that_one_has(services):
    site = Site(services)
    impressions, clicks = past_traffic(1000)
    site.send(impressions, clicks)
    with site.training():
        assert pick(site.catch_up(), "learned", "positives") == (1000, len(clicks))

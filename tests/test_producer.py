import socket
import subprocess
import sys
import threading
import time
import tracemalloc
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import orjson
import pytest
from kafka import KafkaConsumer, TopicPartition

from stream_ctr import ConfigError, EventError, Producer, Ranked, Scorer
from stream_ctr.config import Config, FeatureSettings, KafkaSettings
from stream_ctr.features.encoder import Encoder
from stream_ctr.features.epochs import YEAR_2200
from stream_ctr.features.problems import ACCEPTED, MAX_DEPTH, MAX_RECORD_BYTES
from stream_ctr.features.records import pack
from stream_ctr.features.shapes import REQUEST
from stream_ctr.features.to_json import to_json
from stream_ctr.sources.kafka.cluster import KafkaCluster
from stream_ctr.sources.kafka.topic_setup import Layout, ensure_topics
from tests.events import (
    IMPRESSION,
    START_MS,
    assert_all_accounted_for,
    replay_events,
    run_json,
    traffic,
)
from tests.kafka_tools import PATIENCE_SECONDS, make_topic, read_all
from tests.services import ROOT


@pytest.fixture
def topics(services):
    names = {name: f"{name}-{uuid.uuid4().hex}" for name in ("impressions_topic", "clicks_topic")}
    config = Config(kafka=KafkaSettings(servers=services.kafka, **names))
    ensure_topics(config, Layout(1, None, None))
    return {"servers": services.kafka, **names}


@pytest.fixture
def errors():
    return []


@pytest.fixture
def producer(topics, errors):
    with Producer(**topics, timeout=2 * PATIENCE_SECONDS, on_error=errors.append) as opened:
        yield opened


@pytest.fixture
def silent_address():
    """Takes connections and never answers, like a broker that has frozen."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"127.0.0.1:{server.getsockname()[1]}"


def logged(topics, which="impressions_topic"):
    return [orjson.loads(value) for value in read_all(topics["servers"], topics[which])]


def counts(producer):
    stats = producer.stats()
    return {
        name: stats[name] for name in ("delivered", "pending", "dropped", "failed") if stats[name]
    }


def page(*items):
    return [Ranked(index, 0.5 / (index + 1), item, "v1", 1.0) for index, item in enumerate(items)]


def nested(levels):
    return {"a": nested(levels - 1)} if levels else 1


def encode(shape, values):
    [encoded] = Encoder(FeatureSettings(), shape).encode_all(pack(values))
    assert set(encoded.problems) == {ACCEPTED}
    return encoded.examples


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def run_script(script, **arguments):
    start = f"from stream_ctr import Producer\nproducer = Producer(**{arguments!r})\n"
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", start + script]
    return subprocess.run(command, capture_output=True, text=True, cwd=ROOT, check=True)


def test_logged_rankings_and_clicks_teach_a_model_what_was_clicked(producer, topics):
    replay_events(*traffic(400, liked="a"), store="old.db")
    items = [{"id": name} for name in "abcd"]
    contexts = [{"user": f"u{request % 20}"} for request in range(100)]
    with Scorer.open("old.db") as scorer:
        rankings = [scorer.rank(context, items) for context in contexts]
    assert rankings[1][0].item == {"id": "a"}
    # Clicks go first, so that none is late for the short window, however busy the machine is.
    now = time.time()
    for request, ranked in enumerate(rankings):
        position = 1 + [entry.item["id"] for entry in ranked].index("c")
        producer.click(f"{request}-{position}", ts=now)
    assert producer.flush()
    for request, ranked in enumerate(rankings):
        producer.ranking(contexts[request], ranked, request_id=request, ts=now)
    assert producer.close()

    figures = run_json(
        *("train", "--kafka", topics["servers"], "--store", "new.db", "--until-caught-up"),
        *("--impressions-topic", topics["impressions_topic"]),
        *("--clicks-topic", topics["clicks_topic"], "--window", "1s", "--grace", "1s"),
    )
    assert (figures["impressions"], figures["learned"], figures["positives"]) == (400, 400, 100)
    assert_all_accounted_for(figures)
    with Scorer.open("new.db") as scorer:
        assert scorer.rank({"user": "u1"}, items)[0].item == {"id": "c"}


def test_a_ranking_is_logged_as_it_was_at_the_call(producer, topics):
    context, items = {"user": "u7"}, [{"id": "x"}, {"id": "y"}]
    assert producer.ranking(context, page(*items), request_id=81, ts=START_MS) == ["81-1", "81-2"]
    assert producer.ranking(None, page({}), request_id=81, first_position=3) == ["81-3"]
    assert producer.ranking(context, []) == []
    context["user"] = items[1]["id"] = "changed"
    assert producer.flush()
    events = logged(topics)
    assert [event["position"] for event in events] == [1, 2, 3]
    assert events[1] == {
        "id": "81-2",
        "ts": START_MS,
        "position": 2,
        "context": {"user": "u7"},
        "item": {"id": "y"},
        "served": {"score": 0.25, "version": "v1"},
    }


def test_both_events_are_keyed_by_the_impressions_id(producer, topics):
    assert producer.impression(np.int64(42), None, None)
    assert producer.click("42")
    assert producer.flush()
    with KafkaConsumer(bootstrap_servers=topics["servers"], auto_offset_reset="earliest") as reader:
        reader.assign([TopicPartition(topics[f"{n}_topic"], 0) for n in ("impressions", "clicks")])
        assert [next(reader).key, next(reader).key] == [b"42", b"42"]


def test_unusual_values_make_the_features_that_the_scorer_makes(producer, topics):
    context = {"huge": 2**70 + 1, "nan": float("nan"), "flag": np.bool_(True), 7: {"x"}}
    item = {"price": np.float32(19.9), "id": 2**64 - 1, "list": np.arange(3), "inf": np.inf}
    items = [item, {"exact": Decimal("1.50"), **item}]
    producer.ranking(context, page(*items))
    assert producer.flush()
    learned = encode(IMPRESSION, read_all(topics["servers"], topics["impressions_topic"]))
    request = to_json({"ts": 1, "context": context, "items": items})
    scored = encode(replace(REQUEST, ts="ts"), [request])
    assert sorted(scored.slots) == sorted(learned.slots)


def test_every_way_to_give_a_time_reaches_the_trainer_as_that_time(producer, topics):
    moment = datetime(2026, 1, 1, 9, 0, 0, 250_000, timezone(timedelta(hours=9)))
    ms = START_MS + 250
    times = [moment, moment.isoformat(), ms, ms / 1000, np.int64(ms * 1000), ms * 10**6]
    before = time.time_ns() // 10**6
    for ts in [*times, None]:
        producer.impression("a", {}, {}, ts=ts, position=np.float64(2))
    assert producer.flush()
    rows = encode(IMPRESSION, read_all(topics["servers"], topics["impressions_topic"])).rows
    assert rows["ts"][:-1].tolist() == [ms * 1000] * len(times)
    assert before <= rows["ts"][-1] // 1000 <= time.time_ns() // 10**6
    assert set(rows["position"]) == {2}


def test_events_at_the_limits_of_size_depth_and_time_reach_the_trainer(producer, topics):
    frame = b'{"id":"a","ts":1,"context":{"text":""},"item":{}}'
    producer.impression("a", {"text": "x" * (MAX_RECORD_BYTES - len(frame))}, {}, ts=1)
    producer.impression("b", nested(MAX_DEPTH - 1), {"text": '"[{\\' * 100})
    for unit in range(4):
        producer.impression("c", {}, {}, ts=(YEAR_2200 - 1) * 1000**unit)
    assert producer.flush()
    values = read_all(topics["servers"], topics["impressions_topic"])
    assert len(values[0]) == MAX_RECORD_BYTES
    assert len(encode(IMPRESSION, values).rows) == 6


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("id", ["", None, 1.0, True, b"a"], "id should be text"),
        ("id", ["\ud800"], "surrogates"),
        ("ts", [datetime(2026, 1, 1), "2026-01-01T00:00", np.datetime64("2026")], "time zone"),
        ("ts", [-1, 1e20, 10**400, np.nan, True, "now"], "ts should be"),
        ("ts", [datetime(year, 1, 1, tzinfo=UTC) for year in (1969, 2200)], "1970 to 2199"),
        ("ts", [YEAR_2200 * 1000**unit for unit in range(4)], "1970 to 2199"),
        ("position", [1.5, "top", True, float("inf")], "position should be a whole number"),
        ("context", [[], "user", 3], "context should be a dict"),
        ("item", [{"a": object()}, {"a": b"x"}], "Cannot log item: Type is not JSON serializable"),
        ("item", [nested(MAX_DEPTH), nested(300)], "nested over the limit"),
        ("item", [{"a": "x" * MAX_RECORD_BYTES}], "over the limit of 1,048,576 bytes"),
        ("score", ["high"], "score should be a number"),
        ("version", [3], "version should be text"),
    ],
)
def test_a_bad_impression_raises_and_is_not_logged(silent_address, name, values, message):
    producer = Producer(silent_address)
    for value in values:
        with pytest.raises(EventError, match=message):
            producer.impression(**{"id": "a", "context": {}, "item": {}, name: value})
    assert counts(producer) == {}


def test_a_ranking_with_one_bad_entry_logs_nothing(silent_address):
    producer = Producer(silent_address)
    with pytest.raises(ValueError, match=r"ranked\[1\].item should be a dict"):
        producer.ranking({}, page({"id": "x"}, "y"))
    with pytest.raises(EventError, match=r"a result of Scorer\.rank"):
        producer.ranking({}, [*page({}), {"id": "x"}])
    assert counts(producer) == {}


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("servers", None, "address is missing"),
        ("servers", "http://127.0.0.1", "should be HOST:PORT"),
        ("clicks_topic", "my clicks", "clicks_topic"),
        ("buffer_bytes", 0, "buffer_bytes"),
        ("timeout", float("nan"), "timeout"),
        ("on_error", "log", "on_error"),
    ],
)
def test_a_bad_setting_is_named_at_once(silent_address, name, value, message):
    with pytest.raises(ConfigError, match=message):
        Producer(**{"servers": silent_address, name: value})


def test_a_config_file_gives_what_the_arguments_leave_out(topics, tmp_path):
    settings = topics | {"clicks_topic": "other"}
    lines = [f'{name} = "{value}"' for name, value in settings.items()]
    (tmp_path / "config.toml").write_text("\n".join(["[kafka]", *lines]))
    with Producer(config="config.toml", clicks_topic=topics["clicks_topic"]) as producer:
        producer.impression("a", {}, {})
        producer.click("a")
        assert producer.flush(float("inf"))
    assert len(logged(topics)) == len(logged(topics, "clicks_topic")) == 1


def test_a_frozen_broker_costs_bounded_memory_and_every_loss_is_reported(
    silent_address, errors, caplog
):
    limit = 200_000
    producer = Producer(silent_address, buffer_bytes=limit, on_error=errors.append)
    ranked = page(*({"id": index} for index in range(7)))
    tracemalloc.start()
    try:
        for _ in range(300):
            producer.ranking({"user": "u7"}, ranked)
        snapshot = tracemalloc.take_snapshot()
    finally:
        tracemalloc.stop()
    ours = snapshot.filter_traces([tracemalloc.Filter(True, "*/stream_ctr/*")])
    assert limit / 2 < sum(trace.size for trace in ours.traces) < limit
    held = producer.stats()["pending"]
    assert held % 7 == 0
    assert counts(producer) == {"pending": held, "dropped": 2100 - held}
    assert not producer.impression("large", {"text": "x" * 5000}, {})
    assert producer.click("clicks have their own room")
    assert not producer.flush(0)
    assert not producer.close(0)
    assert counts(producer) == {"failed": held + 1, "dropped": 2101 - held}
    wait_until(lambda: sum(error.lost for error in errors) == 2102)
    assert "having lost 2102 of 2102 events" in caplog.text


def test_events_after_closing_are_dropped_and_logged_once(silent_address, caplog):
    producer = Producer(silent_address, on_error=lambda _: producer.click("again"))
    assert producer.close()
    assert [producer.click("a") for _ in range(50)] == [False] * 50
    assert counts(producer) == {"dropped": 100}
    assert caplog.text.count("The producer is closed") == 1


def test_a_refused_event_is_reported_and_its_neighbours_arrive(topics, errors, caplog):
    def failing_callback(error):
        errors.append(error)
        raise RuntimeError

    topics["impressions_topic"] = make_topic(topics["servers"], max_message_bytes=2000)
    items = [{"text": "x" * (3000 if index == 4 else 500)} for index in range(10)]
    with Producer(**topics, timeout=PATIENCE_SECONDS, on_error=failing_callback) as producer:
        ids = producer.ranking({}, page(*items))
        assert not producer.flush()
        producer.impression("later", {}, {})
        assert producer.flush()
    assert counts(producer) == {"delivered": 10, "failed": 1}
    assert {event["id"] for event in logged(topics)} == {*ids, "later"} - {ids[4]}
    [loss] = [error for error in errors if error.lost]
    assert (loss.lost, loss.topic) == (1, topics["impressions_topic"])
    assert "TooLarge" in str(loss)
    assert "on_error callback failed" in caplog.text


def test_a_missing_topic_holds_its_own_events_until_it_is_made(topics):
    topics["clicks_topic"] = f"late-{uuid.uuid4().hex}"
    with Producer(**topics, timeout=PATIENCE_SECONDS) as producer:
        producer.click("a")
        producer.impression("a", {}, {})
        wait_until(lambda: counts(producer) == {"delivered": 1, "pending": 1})
        with closing(KafkaCluster(KafkaSettings(**topics))) as cluster:
            cluster.create_topics([topics["clicks_topic"]], 1)
    assert [event["impression_id"] for event in logged(topics, "clicks_topic")] == ["a"]


def test_threads_that_share_a_producer_deliver_each_event_once(producer, topics):
    def request(_):
        return producer.ranking({}, page({}, {}, {}))

    with ThreadPoolExecutor(8) as pool:
        ids = [identity for ids in pool.map(request, range(500)) for identity in ids]
    assert producer.close()
    assert len(set(ids)) == 1500
    assert sorted(event["id"] for event in logged(topics)) == sorted(ids)
    assert producer.stats()["bytes"] == 0


def test_a_forgotten_producer_delivers_and_ends_its_threads(topics):
    before = set(threading.enumerate())
    Producer(**topics).click("a")
    wait_until(lambda: set(threading.enumerate()) <= before)
    assert len(logged(topics, "clicks_topic")) == 1


def test_forked_workers_and_their_parent_each_deliver_their_own_events_at_exit(topics):
    script = """
import multiprocessing, os, random, sys, types
assert "numba" not in sys.modules

def show(name):
    random.seed(0)
    producer.ranking({}, [types.SimpleNamespace(item={"by": name}, score=0.5, version="v")])

show("connected")
assert producer.flush()
show("pending")
if os.fork() == 0:
    show("fork")
    sys.exit(producer.stats()["logged"] - 1)
assert os.wait()[1] == 0
worker = multiprocessing.get_context("fork").Process(target=show, args=["multiprocessing"])
worker.start()
worker.join()
show("parent")
"""
    assert run_script(script, **topics, timeout=PATIENCE_SECONDS).stderr == ""
    events = logged(topics)
    names = sorted(event["item"]["by"] for event in events)
    assert names == ["connected", "fork", "multiprocessing", "parent", "pending"]
    assert len({event["id"] for event in events}) == 5


def test_exit_gives_up_on_a_frozen_broker_and_says_so(silent_address):
    finished = run_script('producer.click("a")', servers=silent_address, timeout=0.1)
    assert "having lost 1 of 1 events" in finished.stderr


def test_events_logged_during_an_outage_arrive_after_it(services, producer, topics, errors):
    producer.impression("before", {}, {})
    assert producer.flush()
    services.kill("kafka")
    try:
        newcomer = Producer(**topics)
        assert newcomer.impression("newcomer", {}, {})
        assert producer.impression("during", {}, {})
        assert producer.click("during")
        wait_until(lambda: errors)
        assert not producer.flush(0)
        assert services.kafka in producer.stats()["problem"]
    finally:
        services.up()
    assert producer.flush()
    assert newcomer.close(PATIENCE_SECONDS)
    assert {event["id"] for event in logged(topics)} == {"before", "during", "newcomer"}
    assert counts(producer) == {"delivered": 3}
    assert producer.stats()["problem"] is None
    assert {error.lost for error in errors} == {0}

"""One contract for both Kafka readers, and the cluster and publisher, on a real broker."""

import os
import random
import socket
import sys
import threading
import time
from collections import defaultdict
from contextlib import ExitStack, closing

import numpy as np
import pytest
from confluent_kafka import Producer

from stream_ctr.config import KafkaSettings
from stream_ctr.errors import ConfigError, InputError, UnavailableError
from stream_ctr.sources.kafka.cluster import KafkaCluster
from stream_ctr.sources.kafka.connection import server_addresses
from stream_ctr.sources.kafka.feed import Feed
from stream_ctr.sources.kafka.publisher import Publisher
from stream_ctr.sources.kafka.topics import OutOfRangeError
from tests.kafka_tools import (
    PATIENCE_SECONDS,
    add_partitions,
    delete_records,
    make_topic,
    producer_config,
    publish,
    read_all,
    recreate_topic,
)

CLIENTS = ["kafka-python", "confluent-kafka"]


class Reading:
    """Collects what a reader returns, and checks the contract on every poll."""

    def __init__(self, reader, positions):
        self.reader = reader
        self.seek(positions)

    def seek(self, positions):
        self.reader.seek(positions)
        self.positions = dict(positions)
        self.paused = set()
        self.offsets, self.stamps, self.values = (defaultdict(list) for _ in range(3))

    def pause(self, partitions):
        self.reader.pause(partitions)
        self.paused = set(partitions)

    def poll(self, timeout_seconds):
        polled = self.reader.poll(timeout_seconds)
        assert len({fetched.partition for fetched in polled}) == len(polled)
        assert sum(len(fetched.values) for fetched in polled) < 20_000
        for partition, offsets, stamps, values, position in polled:
            assert partition not in self.paused
            assert offsets.dtype == stamps.dtype == np.int64
            assert len(offsets) == len(stamps) == len(values)
            assert position > self.positions[partition]
            assert (np.diff([self.positions[partition] - 1, *offsets, position]) > 0).all()
            self.positions[partition] = position
            self.offsets[partition] += offsets.tolist()
            self.stamps[partition] += stamps.tolist()
            self.values[partition] += values
        return polled

    def until(self, positions):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while any(self.positions[partition] < end for partition, end in positions.items()):
            assert time.monotonic() < deadline, f"stuck at {self.positions}"
            self.poll(1)
        assert positions.items() <= self.positions.items()
        return self


@pytest.fixture
def servers(services):
    return services.kafka


@pytest.fixture
def cluster(servers):
    with closing(KafkaCluster(KafkaSettings(servers=servers))) as cluster:
        yield cluster


@pytest.fixture
def read_with(servers):
    with ExitStack() as stack:

        def start(client, topic, positions):
            with closing(KafkaCluster(KafkaSettings(servers=servers, client=client))) as cluster:
                assert cluster.client == client
                return Reading(stack.enter_context(closing(cluster.reader(topic))), positions)

        yield start


@pytest.fixture(params=CLIENTS)
def read(request, read_with):
    return lambda topic, positions: read_with(request.param, topic, positions)


def numbered(count, size=1):
    return [str(number).encode().rjust(size) for number in range(count)]


@pytest.fixture(scope="module")
def backlog(services):
    """Three partitions, each holding more than a reader keeps for a paused one."""
    topic, values = make_topic(services.kafka, 3), numbered(36_000, size=1000)
    publish(services.kafka, topic, values)
    return topic, {partition: values[partition::3] for partition in range(3)}


def test_records_come_in_order_with_offsets_and_stamps(servers, read):
    topic = make_topic(servers)
    publish(servers, topic, [b"a", b"b", b"c", b"d"], stamps_ms=[5, 1767225600123, 7, 2**62])
    reading = read(topic, {0: np.int64(1)}).until({0: 4})
    assert reading.values[0] == [b"b", b"c", b"d"]
    assert reading.offsets[0] == [1, 2, 3]
    assert reading.stamps[0][:2] == [1767225600123000, 7000]
    assert reading.stamps[0][2] > 2**61


def test_null_and_empty_values_are_empty(servers, read):
    topic = make_topic(servers)
    publish(servers, topic, [None, b"a", b"", {"id": 1}])
    assert read(topic, {0: 0}).until({0: 4}).values[0] == [b"", b"a", b"", b'{"id":1}']


def test_record_larger_than_a_fetch_is_read(servers, read, monkeypatch):
    monkeypatch.setattr("stream_ctr.sources.kafka.kafka_python_reader.FETCH_BYTES", 4 << 20)
    topic = make_topic(servers, 2, max_message_bytes=10_000_000)
    values = [b"a", b"b", b"x" * 3_000_000, b"y" * 6_000_000, b"c", b"d"]
    publish(servers, topic, values)
    reading = read(topic, {0: 0, 1: 0}).until({0: 3, 1: 3})
    assert reading.values == {0: values[::2], 1: values[1::2]}


def test_compressed_batches_are_read(servers, read):
    topic, values = make_topic(servers), numbered(100, size=200)
    for codec in ["gzip", "snappy", "lz4", "zstd"]:
        publish(servers, topic, values, compression=codec)
    assert read(topic, {0: 30}).until({0: 400}).values[0] == (values * 4)[30:]


def test_polls_that_never_wait_read_a_backlog(backlog, read):
    topic, values = backlog
    reading = read(topic, dict.fromkeys(values, 0))
    deadline = time.monotonic() + PATIENCE_SECONDS
    while min(reading.positions.values()) < 12_000 and time.monotonic() < deadline:
        reading.poll(0)
        time.sleep(0.02)
    assert reading.values == values


def test_seek_drops_prefetched_records_pauses_and_other_partitions(backlog, read):
    topic, values = backlog
    reading = read(topic, {0: 6000, 1: 6000})
    while not reading.poll(1):
        pass
    reading.pause([0])
    reading.seek({0: 5, 2: 11_990})
    assert reading.until({0: 12_000, 2: 12_000}).values == {0: values[0][5:], 2: values[2][-10:]}
    reading.seek({})
    assert reading.poll(0.01) == []


def test_long_pause_loses_and_repeats_nothing(backlog, read):
    topic, values = backlog
    reading = read(topic, {0: 0, 1: 7, 2: 0})
    reading.pause([0, 1])
    reading.until({2: 12_000})
    assert reading.poll(0.2) == []
    reading.pause([])
    reading.until({0: 12_000, 1: 12_000})
    assert reading.values == {**values, 1: values[1][7:]}


def test_frequent_pauses_lose_and_repeat_nothing(backlog, read):
    topic, values = backlog
    reading, chance = read(topic, dict.fromkeys(values, 0)), random.Random(0)
    deadline = time.monotonic() + PATIENCE_SECONDS
    while min(reading.positions.values()) < 12_000 and time.monotonic() < deadline:
        reading.pause(chance.sample(range(3), chance.randint(1, 3)))
        reading.poll(0.005)
    assert reading.values == values


def test_poll_waits_only_until_a_record_arrives(servers, read):
    topic = make_topic(servers)
    reading = read(topic, {0: 0})
    assert reading.poll(0.1) == []
    sender = threading.Timer(0.1, publish, [servers, topic, [b"a"]])
    sender.start()
    started = time.monotonic()
    assert [list(fetched.values) for fetched in reading.poll(20)] == [[b"a"]]
    assert time.monotonic() - started < 10
    sender.join()


def test_only_committed_records_are_read_and_markers_are_passed(servers, cluster, read):
    topic = make_topic(servers)
    producer = Producer({**producer_config(servers), "transactional.id": topic})
    producer.init_transactions(PATIENCE_SECONDS)
    producer.list_topics(topic, PATIENCE_SECONDS)

    def begin(*values):
        producer.begin_transaction()
        for value in values:
            producer.produce(topic, value)
        assert producer.flush(PATIENCE_SECONDS) == 0

    begin(b"a", b"b")
    producer.commit_transaction()
    reading = read(topic, {0: 0}).until({0: 3})

    begin(b"aborted", b"aborted")
    producer.abort_transaction()
    assert reading.until({0: 6}).values[0] == [b"a", b"b"]

    begin(b"c")
    publish(servers, topic, [b"d"])
    assert reading.poll(0.2) == []
    assert cluster.extent(topic).ends == {0: 8}
    producer.commit_transaction()
    assert reading.until({0: 9}).values[0] == [b"a", b"b", b"c", b"d"]

    reading.seek({0: 0})
    assert reading.until({0: 9}).offsets[0] == [0, 1, 6, 7]
    reading.seek({0: 4})
    assert reading.until({0: 9}).offsets[0] == [6, 7]


@pytest.mark.parametrize("position", [3, 11])
def test_position_outside_the_partition_is_refused(servers, cluster, read, position):
    topic = make_topic(servers)
    publish(servers, topic, numbered(10))
    delete_records(servers, topic, 0, 4)
    assert cluster.starts(topic) == {0: 4}
    reading = read(topic, {0: position})
    for _ in range(2):
        with pytest.raises(OutOfRangeError, match=topic):
            reading.poll(PATIENCE_SECONDS)
    reading.seek({0: 4})
    assert reading.until({0: 10}).values[0] == numbered(10)[4:]


def test_recreated_topic_has_a_new_id_and_is_read_after_a_seek(servers, cluster, read):
    topic = make_topic(servers)
    publish(servers, topic, [b"old", b"old"])
    reading = read(topic, {0: 0}).until({0: 2})
    old_id = cluster.extent(topic).topic_id
    assert cluster.extent(topic).topic_id == old_id
    recreate_topic(servers, topic)
    publish(servers, topic, [b"new"])
    assert cluster.extent(topic).topic_id != old_id
    reading.seek({0: 0})
    assert reading.until({0: 1}).values[0] == [b"new"]


def test_added_partitions_are_seen_and_read(servers, cluster, read):
    topic = make_topic(servers)
    publish(servers, topic, [b"a"])
    reading = read(topic, {0: 0}).until({0: 1})
    assert cluster.extent(topic).ends == {0: 1}
    add_partitions(servers, topic, 3)
    publish(servers, topic, [b"b", b"c"])
    assert cluster.extent(topic).ends == {0: 2, 1: 1, 2: 0}
    reading.seek({0: 1, 1: 0, 2: 0})
    assert reading.until({0: 2, 1: 1}).values == {0: [b"b"], 1: [b"c"]}


def test_misspelt_topic_is_named_and_not_created(servers, cluster, read):
    topic = make_topic(servers)
    misspelt = topic[:-1]
    assert read(misspelt, {0: 0}).poll(0.1) == []
    for ask in (cluster.extent, cluster.starts):
        with pytest.raises(ConfigError, match=f"no topic '{misspelt}'.*{topic}.*There are: "):
            ask(misspelt)


def test_topics_are_created_once_with_broker_time_and_deleted(servers, cluster, read_with):
    existing = make_topic(servers)
    new = f"{existing}-new"
    assert cluster.create_topics([existing, new, new], 2) == [new]
    assert cluster.create_topics([existing, new], 5) == []
    assert cluster.extent(new).ends == {0: 0, 1: 0}
    publish(servers, new, [b"a"], stamps_ms=[5])
    reading = read_with(cluster.client, new, {0: 0}).until({0: 1})
    assert reading.stamps[0] == [pytest.approx(time.time() * 1e6, abs=6e7)]
    cluster.delete_topics([new, "never-made"])
    with pytest.raises(ConfigError, match="no topic"):
        cluster.extent(new)
    with pytest.raises(ConfigError, match="refused to create"):
        cluster.create_topics([new], 0)


@pytest.mark.parametrize(
    "given", [None, "", "host:port", "host:99999", "a:1,,b:2", "a..b:1", "http://me:secret@a:1"]
)
def test_malformed_address_is_a_config_error(given):
    with pytest.raises(ConfigError, match="HOST:PORT") as caught:
        KafkaCluster(KafkaSettings(servers=given))
    assert "secret" not in str(caught.value)


def test_addresses_may_be_several():
    settings = KafkaSettings(servers="a.example:9092, [::1]:9093,kafka_1")
    assert server_addresses(settings) == ["a.example:9092", "[::1]:9093", "kafka_1"]


def test_client_is_the_fastest_one_installed(servers, cluster, monkeypatch):
    assert cluster.client == "confluent-kafka"
    monkeypatch.setitem(sys.modules, "confluent_kafka", None)
    with closing(KafkaCluster(KafkaSettings(servers=servers))) as plain:
        assert plain.client == "kafka-python"
    with pytest.raises(ConfigError, match=r"\[fast\]"):
        KafkaCluster(KafkaSettings(servers=servers, client="confluent-kafka"))


def test_silent_server_is_given_up_on_and_leaves_no_thread():
    threads = set(threading.enumerate())
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        started = time.monotonic()
        with pytest.raises(UnavailableError, match=address):
            KafkaCluster(KafkaSettings(servers=address))
    assert time.monotonic() - started < 8
    assert set(threading.enumerate()) <= threads


def test_publisher_flushes_as_it_goes_and_on_leaving(servers, cluster):
    topic, values = make_topic(servers, 2), numbered(100, size=100_000)
    with Publisher(KafkaSettings(servers=servers)) as publisher:
        for value in values:
            publisher.send(topic, value, key=b"same")
        assert sum(cluster.extent(topic).ends.values()) > 50
    assert read_all(servers, topic) == values


def test_publisher_reports_a_refused_record_and_carries_on(servers):
    topic = make_topic(servers, max_message_bytes=1000)
    with Publisher(KafkaSettings(servers=servers)) as publisher:
        publisher.send(topic, b"x" * 2000)
        with pytest.raises(UnavailableError, match="TooLarge"):
            publisher.flush()
        publisher.send(topic, b"small")
    assert read_all(servers, topic) == [b"small"]


def test_a_broker_restart_stops_only_those_whose_records_it_lost(
    services, servers, cluster, read_with, capfd
):
    topic, cut = make_topic(servers), make_topic(servers)
    publish(servers, cut, [b"kept"])
    [segment] = (services.folder / "kafka" / f"{cut}-0").glob("*.log")
    kept_bytes = segment.stat().st_size
    publish(servers, cut, [b"lost"])
    overtaken = [read_with(client, cut, {0: 0}).until({0: 2}).reader for client in CLIENTS]
    publish(servers, topic, [b"a"])
    publisher = Publisher(KafkaSettings(servers=servers))
    publisher.send(topic, b"b")
    publisher.flush()
    readings = [read_with(client, topic, {0: 0}).until({0: 2}) for client in CLIENTS]
    before = cluster.extent(topic)
    services.kill("kafka")
    try:
        os.truncate(segment, kept_bytes)
        with pytest.raises(KeyboardInterrupt), publisher:
            publisher.send(topic, b"abandoned")
            raise KeyboardInterrupt
        started = time.monotonic()
        with pytest.raises(UnavailableError, match=servers):
            cluster.extent(topic)
        assert time.monotonic() - started < 8
        assert [reading.poll(0.1) for reading in readings] == [[], []]
    finally:
        services.up()
    publish(servers, topic, [b"c"])
    assert cluster.extent(topic) == (before.topic_id, {0: 3})
    for reading in readings:
        assert reading.until({0: 3}).values[0] == [b"a", b"b", b"c"]
    with Publisher(KafkaSettings(servers=servers)) as fresh:
        fresh.send(cut, b"at the lost one's offset")
    for reader in overtaken:
        feed = Feed(cluster, cut, cluster.extent(cut).topic_id, 0, lambda: 0, None, reader)
        feed.offsets, deadline = {0: 2}, time.monotonic() + PATIENCE_SECONDS
        with pytest.raises(InputError, match=f"Kafka lost records of '{cut}'"):
            while time.monotonic() < deadline:
                assert feed.poll(()) == []
                time.sleep(0.01)
    assert capfd.readouterr().err == ""

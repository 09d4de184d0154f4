"""Small helpers that set up and inspect topics on a real broker."""

import logging
import time
import uuid
from contextlib import closing, suppress
from functools import cache

import orjson
from confluent_kafka import Producer
from kafka import KafkaAdminClient, TopicPartition
from kafka.admin import ConfigResource

from stream_ctr.config import KafkaSettings
from stream_ctr.errors import ConfigError, UnavailableError
from stream_ctr.sources.kafka.cluster import KafkaCluster

PATIENCE_SECONDS = 30


def make_topic(servers, partitions=1, **topic_config):
    """A new topic's name. Settings may use underscores: `max_message_bytes=5_000_000`."""
    topic = f"topic-{uuid.uuid4().hex[:12]}"
    configs = {name.replace("_", "."): str(value) for name, value in topic_config.items()}
    _create(servers, topic, partitions, configs)
    return topic


def add_partitions(servers, topic, total):
    with KafkaAdminClient(bootstrap_servers=servers) as admin:
        admin.create_partitions({topic: total})
    _await_partitions(servers, topic, total)


def delete_records(servers, topic, partition, before_offset):
    with KafkaAdminClient(bootstrap_servers=servers) as admin:
        admin.delete_records({TopicPartition(topic, partition): before_offset})


def recreate_topic(servers, topic):
    """Delete the topic, and make an empty one with the same name, partitions and settings."""
    with KafkaAdminClient(bootstrap_servers=servers) as admin:
        described = admin.describe_configs([ConfigResource("topic", topic)])["topic"][topic]
    with _cluster(servers) as cluster:
        partitions = len(cluster.extent(topic).ends)
        cluster.delete_topics([topic])
    _create(servers, topic, partitions, {name: found["value"] for name, found in described.items()})
    _producer.cache_clear()  # they remember the old topic's id and sequence numbers


def publish(servers, topic, values, *, partition=None, stamps_ms=None, compression=None):
    """Deliver bytes, None or dicts: to one partition, or round robin from partition 0."""
    producer = _producer(servers, compression)
    count = len(producer.list_topics(topic, PATIENCE_SECONDS).topics[topic].partitions)
    failures = []
    for index, value in enumerate(values):
        producer.produce(
            topic,
            orjson.dumps(value) if isinstance(value, dict) else value,
            partition=index % count if partition is None else partition,
            timestamp=0 if stamps_ms is None else int(stamps_ms[index]),  # 0 means now
            on_delivery=lambda error, _: error and failures.append(error),
        )
        if index % 50_000 == 49_999:
            producer.flush(PATIENCE_SECONDS)
    assert producer.flush(PATIENCE_SECONDS) == 0
    assert not failures


def read_all(servers, topic):
    """Every committed value that the topic holds, a partition after another."""
    with _cluster(servers) as cluster, closing(cluster.reader(topic)) as reader:
        positions, ends = cluster.starts(topic), cluster.extent(topic).ends
        values = {partition: [] for partition in positions}
        reader.seek(positions)
        deadline = time.monotonic() + PATIENCE_SECONDS
        while any(positions[partition] < ends[partition] for partition in positions):
            assert time.monotonic() < deadline, f"read {topic} to {positions}, not to {ends}"
            for fetched in reader.poll(0.1):
                values[fetched.partition] += fetched.values
                positions[fetched.partition] = fetched.position
    return [value for partition in sorted(values) for value in values[partition]]


def producer_config(servers):
    return {
        "bootstrap.servers": servers,
        "enable.idempotence": True,
        "message.max.bytes": 50_000_000,
        "batch.size": 500_000,
        "reconnect.backoff.max.ms": 200,
        "logger": logging.getLogger("kafka.librdkafka"),
    }


@cache
def _producer(servers, compression):
    return Producer({**producer_config(servers), "compression.type": compression or "none"})


def _cluster(servers):
    return closing(KafkaCluster(KafkaSettings(servers=servers)))


def _create(servers, topic, partitions, configs):
    with KafkaAdminClient(bootstrap_servers=servers) as admin:
        admin.create_topics({topic: {"num_partitions": partitions, "configs": configs}})
    _await_partitions(servers, topic, partitions)


def _await_partitions(servers, topic, total):
    deadline = time.monotonic() + PATIENCE_SECONDS
    with _cluster(servers) as cluster:
        while time.monotonic() < deadline:
            with suppress(ConfigError, UnavailableError):
                if len(cluster.extent(topic).ends) == total:
                    return
            time.sleep(0.01)
    raise TimeoutError(f"{topic} did not get its {total} partitions")

"""Each Kafka client at its fastest: batches of the values of a topic's first `count` records."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing

import confluent_kafka
import kafka

from benchmarks.broker import TIMEOUT_SECONDS, Topics
from benchmarks.report import BenchmarkError

BATCH = 2000
FETCH_BYTES = 4 << 20

Reader = Callable[[str, Topics, int], Iterator[list[bytes]]]


def read_with_confluent(servers: str, topics: Topics, count: int) -> Iterator[list[bytes]]:
    settings = {
        "bootstrap.servers": servers,
        "group.id": "bench",
        "enable.auto.commit": False,
        "enable.auto.offset.store": False,
        "max.partition.fetch.bytes": FETCH_BYTES,
        "fetch.wait.max.ms": 10,
        # By default a full queue stops fetching for a whole second.
        "fetch.queue.backoff.ms": 5,
    }
    with closing(confluent_kafka.Consumer(settings)) as consumer:
        consumer.assign(
            [
                confluent_kafka.TopicPartition(topics.impressions, number, 0)
                for number in range(topics.partitions)
            ]
        )
        yield from _batches(
            lambda limit: [record.value() for record in consumer.consume(limit, 1)], count
        )


def read_with_kafka_python(servers: str, topics: Topics, count: int) -> Iterator[list[bytes]]:
    with kafka.KafkaConsumer(
        bootstrap_servers=servers,
        enable_auto_commit=False,
        auto_offset_reset="earliest",
        max_partition_fetch_bytes=FETCH_BYTES,
        fetch_max_wait_ms=10,
        metrics_enabled=False,
    ) as consumer:
        consumer.assign(
            [
                kafka.TopicPartition(topics.impressions, number)
                for number in range(topics.partitions)
            ]
        )
        yield from _batches(
            lambda limit: [
                record.value for part in consumer.poll(1000, limit).values() for record in part
            ],
            count,
        )


def _batches(poll: Callable[[int], list[bytes]], count: int) -> Iterator[list[bytes]]:
    last_read = time.monotonic()
    while count:
        if values := poll(min(BATCH, count)):
            count -= len(values)
            yield values
            last_read = time.monotonic()
        elif time.monotonic() - last_read > TIMEOUT_SECONDS:
            raise BenchmarkError(f"The impressions ended {count:,} records early")


READERS: dict[str, Reader] = {
    "confluent-kafka": read_with_confluent,
    "kafka-python": read_with_kafka_python,
}

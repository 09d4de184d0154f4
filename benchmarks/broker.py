"""A Kafka and a Redis of the benchmark's own, and topics to train from."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import orjson
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic
from redis import Redis

from benchmarks.data.logs import Logs
from benchmarks.report import expect, progress
from benchmarks.timing import Argument, scratch
from tests.services import Services

IMPRESSIONS = "impressions"
CLICKS = "clicks"
PARTITIONS = 4
TIMEOUT_SECONDS = 60


class Topics(NamedTuple):
    logs: Logs  # what they hold
    impressions: str = IMPRESSIONS
    clicks: str = CLICKS
    partitions: int = PARTITIONS


@contextmanager
def own_services() -> Iterator[Services]:
    progress("  Starting Kafka and Redis")
    with scratch() as folder:
        services = Services(folder)
        try:
            services.up()
            yield services
        finally:
            services.down()


def create_topics(
    services: Services, names: Iterable[str], timestamp_type: str, partitions: int = PARTITIONS
) -> None:
    admin = AdminClient({"bootstrap.servers": services.kafka})
    # Generated events are stamped long ago, and must outlast the broker's next sweep.
    config = {"message.timestamp.type": timestamp_type, "retention.ms": "-1"}
    topics = [NewTopic(name, partitions, config=config) for name in names]
    for created in admin.create_topics(topics).values():
        created.result(TIMEOUT_SECONDS)


@contextmanager
def services_with_topics(timestamp_type: str) -> Iterator[Services]:
    with own_services() as services:
        create_topics(services, (IMPRESSIONS, CLICKS), timestamp_type)
        yield services


@contextmanager
def open_producer(services: Services, linger_ms: int) -> Iterator[Producer]:
    settings = {
        "bootstrap.servers": services.kafka,
        "enable.idempotence": True,
        # Errors only: a new broker makes the first request for a producer id warn and retry.
        "log_level": 3,
        "linger.ms": linger_ms,
        "message.timeout.ms": TIMEOUT_SECONDS * 1000,
    }
    with Producer(settings) as producer:
        yield producer
        expect("Records left unsent", producer.flush(TIMEOUT_SECONDS), 0)


def publish(producer: Producer, log: Path, topic: str, partitions: int = PARTITIONS) -> None:
    with log.open("rb") as lines:
        for number, line in enumerate(lines):
            partition, ts = number % partitions, orjson.loads(line)["ts"]
            while True:
                try:
                    producer.produce(topic, line.rstrip(), partition=partition, timestamp=ts)
                    break
                except BufferError:
                    producer.poll(0.05)


def publish_backlog(services: Services, topics: Topics) -> Topics:
    logs, impressions, clicks, partitions = topics
    create_topics(services, (impressions, clicks), "CreateTime", partitions)
    progress(f"  Publishing {logs.events:,} events")
    with open_producer(services, linger_ms=50) as producer:
        publish(producer, logs.impressions, impressions, partitions)
        publish(producer, logs.clicks, clicks, partitions)
    return topics


def forget_models(services: Services) -> None:
    with Redis.from_url(services.redis) as redis:
        redis.flushdb()


@contextmanager
def catching_up(services: Services, topics: Topics, client: str) -> Iterator[list[Argument]]:
    """The flags with which `train` or `join` takes the whole backlog, for a new model."""
    forget_models(services)
    with scratch() as folder:
        (config := folder / "config.toml").write_text(f'[kafka]\nclient = "{client}"\n')
        yield [
            *train_arguments(services)[1:],
            *("--impressions-topic", topics.impressions, "--clicks-topic", topics.clicks),
            *("--config", config, "--until-caught-up"),
        ]


def train_arguments(services: Services) -> list[Argument]:
    return ["train", "--kafka", services.kafka, "--store", services.redis]

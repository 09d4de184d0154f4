"""A Kafka and a Redis of the benchmark's own, and topics to train from."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

from benchmarks.report import expect, progress
from benchmarks.timing import Argument, scratch
from tests.services import Services

IMPRESSIONS = "impressions"
CLICKS = "clicks"
PARTITIONS = 4
TIMEOUT_SECONDS = 60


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


def create_topics(services: Services, names: Iterable[str], timestamp_type: str) -> None:
    admin = AdminClient({"bootstrap.servers": services.kafka})
    # Generated events are stamped long ago, and must outlast the broker's next sweep.
    config = {"message.timestamp.type": timestamp_type, "retention.ms": "-1"}
    topics = [NewTopic(name, PARTITIONS, config=config) for name in names]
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


def train_arguments(services: Services) -> list[Argument]:
    return ["train", "--kafka", services.kafka, "--store", services.redis]

"""Learning a backlog from Kafka into Redis, beside bare reading and beside Vowpal Wabbit."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import orjson
import pylibvw
from confluent_kafka import Producer
from redis import Redis
from vowpalwabbit import Workspace

from benchmarks import broker, product, vowpal
from benchmarks.data.criteo import CRITEO
from benchmarks.data.logs import Logs, generate
from benchmarks.readers import READERS
from benchmarks.report import Row, Table, expect, progress
from benchmarks.timing import REPEATS, Run, best_runs, scratch
from tests.services import Services

EVENTS = 1_000_000
VOWPAL_CLIENT = "confluent-kafka"


def publish(producer: Producer, log: Path, topic: str) -> None:
    with log.open("rb") as lines:
        for number, line in enumerate(lines):
            partition, ts = number % broker.PARTITIONS, orjson.loads(line)["ts"]
            while True:
                try:
                    producer.produce(topic, line.rstrip(), partition=partition, timestamp=ts)
                    break
                except BufferError:
                    producer.poll(0.05)


def train(services: Services, logs: Logs, client: str) -> Run:
    with Redis.from_url(services.redis) as redis:
        redis.flushdb()
    with scratch() as folder:
        config = folder / "config.toml"
        config.write_text(f'[kafka]\nclient = "{client}"\n')
        return product.learn(
            logs, *broker.train_arguments(services), "--config", config, "--until-caught-up"
        )


def read_only(services: Services, logs: Logs, client: str) -> Run:
    start = time.perf_counter()
    for _ in READERS[client](services.kafka, logs.events):
        pass
    return Run(time.perf_counter() - start)


def feed_vowpal(services: Services, logs: Logs, client: str) -> Run:
    """Its labels are at hand before the clock starts, and it uses the binding's internal calls."""
    with logs.clicks.open("rb") as clicks:
        clicked = {orjson.loads(click)["impression_id"] for click in clicks}
    start = time.perf_counter()
    with Workspace(arg_list=[*vowpal.FTRL, "--quiet"]) as workspace:
        learn, finish = pylibvw.vw.learn, workspace._finish_example
        for values in READERS[client](services.kafka, logs.events):
            for event in map(orjson.loads, values):
                features = " ".join([f"{name}={value}" for name, value in event["context"].items()])
                (example,) = workspace._parse(f"{1 if event['id'] in clicked else -1} | {features}")
                learn(workspace, example)
                finish(example)
        seconds = time.perf_counter() - start
        learned = round(workspace.get_weighted_examples())
        expect(f"Events learned by {vowpal.NAME}", learned, logs.events)
        return Run(seconds, log_loss=workspace.get_sum_loss() / learned)


Program = Callable[[Services, Logs, str], Run]

READING = "bare reading"
PROGRAMS: dict[str, tuple[Program, tuple[str, ...]]] = {
    product.NAME: (train, tuple(READERS)),
    READING: (read_only, tuple(READERS)),
    vowpal.NAME: (feed_vowpal, (VOWPAL_CLIENT,)),
}


def run(events: int) -> Table:
    logs = generate(CRITEO, events, joined=False)
    with broker.services_with_topics("CreateTime") as services:
        progress(f"  Publishing {events:,} events")
        with broker.open_producer(services, linger_ms=50) as producer:
            publish(producer, logs.impressions, broker.IMPRESSIONS)
            publish(producer, logs.clicks, broker.CLICKS)
        runs = best_runs(
            {
                (client, name): partial(program, services, logs, client)
                for client in READERS
                for name, (program, clients) in PROGRAMS.items()
                if client in clients
            }
        )
    rows: list[Row] = [
        {
            "client": client,
            "program": name,
            **best.cells(events),
            "vs_reading": runs[client, READING].seconds / best.seconds,
            "vs_vowpal": runs[VOWPAL_CLIENT, vowpal.NAME].seconds / best.seconds,
        }
        for (client, name), best in runs.items()
    ]
    return Table(
        f"Live backlog of {events:,} Criteo-shaped events, {broker.PARTITIONS} partitions",
        rows,
        f"Best of {REPEATS}; ratios are speeds. Kafka and Redis share the machine. {product.NAME} "
        "is a whole process;\nthe others are loops over impressions, with no start-up, join or "
        "store.",
    )

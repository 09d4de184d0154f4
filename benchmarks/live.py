"""Learning a backlog from Kafka into Redis, beside bare reading, Vowpal Wabbit and River."""

import time
from collections.abc import Callable
from functools import partial

import orjson
import pylibvw
from river import linear_model, optim
from vowpalwabbit import Workspace

from benchmarks import broker, product, vowpal
from benchmarks.broker import Topics
from benchmarks.data.criteo import CRITEO
from benchmarks.data.logs import Logs, generate
from benchmarks.readers import READERS
from benchmarks.report import Row, Table, expect
from benchmarks.timing import REPEATS, Run, best_runs
from tests.services import Services

EVENTS = 1_000_000
RIVER = "River's FTRL"
RIVER_SHARE = 20  # it learns one in so many of the events, as all would take minutes
PEERS = {"confluent-kafka": vowpal.NAME, "kafka-python": RIVER}


def train(services: Services, topics: Topics, client: str) -> Run:
    with broker.catching_up(services, topics, client) as arguments:
        return product.learn(topics.logs, "train", *arguments)


def read_only(services: Services, topics: Topics, client: str) -> Run:
    start = time.perf_counter()
    for _ in READERS[client](services.kafka, topics, topics.logs.events):
        pass
    return Run(time.perf_counter() - start)


def _clicked(logs: Logs) -> set[str]:
    with logs.clicks.open("rb") as clicks:
        return {orjson.loads(click)["impression_id"] for click in clicks}


def feed_vowpal(services: Services, topics: Topics, client: str) -> Run:
    """Its labels are at hand before the clock starts, and it uses the binding's internal calls."""
    clicked, events = _clicked(topics.logs), topics.logs.events
    start = time.perf_counter()
    with Workspace(arg_list=[*vowpal.FTRL, "--quiet"]) as workspace:
        learn, finish = pylibvw.vw.learn, workspace._finish_example
        for values in READERS[client](services.kafka, topics, events):
            for event in map(orjson.loads, values):
                features = " ".join([f"{name}={value}" for name, value in event["context"].items()])
                (example,) = workspace._parse(f"{1 if event['id'] in clicked else -1} | {features}")
                learn(workspace, example)
                finish(example)
        seconds = time.perf_counter() - start
        learned = round(workspace.get_weighted_examples())
        expect(f"Events learned by {vowpal.NAME}", learned, events)
        return Run(seconds, log_loss=workspace.get_sum_loss() / learned)


def feed_river(services: Services, topics: Topics, client: str) -> Run:
    """Timed from its first batch, so that connecting is not multiplied. It predicts nothing."""
    clicked, events = _clicked(topics.logs), topics.logs.events
    model, start = linear_model.LogisticRegression(optim.FTRLProximal()), None
    for values in READERS[client](services.kafka, topics, events // RIVER_SHARE):
        start = start or time.perf_counter()
        for event in map(orjson.loads, values):
            features = {f"{name}={value}": 1.0 for name, value in event["context"].items()}
            model.learn_one(features, event["id"] in clicked)
    learned = model.optimizer.n_iterations
    expect(f"Events learned by {RIVER}", learned, events // RIVER_SHARE)
    return Run((time.perf_counter() - start) * events / learned)


READING = "bare reading"
PROGRAMS: dict[str, Callable[[Services, Topics, str], Run]] = {
    product.NAME: train,
    READING: read_only,
    vowpal.NAME: feed_vowpal,
    RIVER: feed_river,
}


def run(events: int) -> Table:
    logs = generate(CRITEO, events, joined=False)
    with broker.own_services() as services:
        topics = broker.publish_backlog(services, Topics(logs))
        runs = best_runs(
            {
                (client, name): partial(PROGRAMS[name], services, topics, client)
                for client, peer in PEERS.items()
                for name in (product.NAME, READING, peer)
            }
        )
    peers = {name: best.seconds for (_, name), best in runs.items()}
    rows: list[Row] = [
        {
            "client": client,
            "program": name,
            **best.cells(events),
            "vs_reading": runs[client, READING].seconds / best.seconds,
            "vs_vowpal": peers[vowpal.NAME] / best.seconds,
            "vs_river": peers[RIVER] / best.seconds,
        }
        for (client, name), best in runs.items()
    ]
    return Table(
        f"Live backlog of {events:,} Criteo-shaped events, {topics.partitions} partitions",
        rows,
        f"Best of {REPEATS}; ratios are speeds. Kafka and Redis share the machine. {product.NAME} "
        "is a whole process;\nthe others are loops over impressions, with no start-up, join or "
        f"store. River's time is scaled up\nfrom the first {events // RIVER_SHARE:,} events.",
    )

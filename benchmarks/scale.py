"""Workers and the trainer of blocks, each alone, and the sizing table of docs/scaling.md.

Every program runs on a large backlog and on a tiny one. The difference between the two is its
steady cost, with no start-up in it.
"""

import json
import math
import resource
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from redis import Redis

from benchmarks import broker, product, sizing, vowpal
from benchmarks.broker import Topics
from benchmarks.data.criteo import CRITEO
from benchmarks.data.logs import START_MS, Logs, generate
from benchmarks.readers import READERS
from benchmarks.report import BenchmarkError, Row, Table, expect, progress
from benchmarks.timing import REPEATS, scratch, time_process
from stream_ctr.config import SECOND, Config, FeatureSettings, JoinSettings
from stream_ctr.features.encoder import Encoder
from stream_ctr.features.records import pack
from stream_ctr.features.shapes import topic_shapes
from stream_ctr.join.joiner import LOOKBACK
from stream_ctr.training.live.intake import CLICKS_AHEAD
from tests.services import Services

EVENTS = 5_000_000
FEW = 2000
FAST = "confluent-kafka"
RATES = (10_000, 100_000, 1_000_000)  # impressions a second
HEADROOM = 2  # workers should be half idle, so that they can catch up
SCORERS = 50
MB = sizing.MB


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    bytes_written: float = 0

    def beyond(self, other: "Cost") -> "Cost":
        return Cost(*(ours - theirs for ours, theirs in zip(self, other, strict=True)))


class Stage(NamedTuple):
    events: int
    whole: Cost
    start_up: Cost  # with FEW events

    @property
    def steady(self) -> Cost:
        """Of one event."""
        return Cost(*(each / (self.events - FEW) for each in self.whole.beyond(self.start_up)))


def _cpu_seconds() -> float:
    """Of the children that have ended."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _redis_bytes(services: Services, direction: str) -> int:
    with Redis.from_url(services.redis) as redis:
        return int(redis.info("stats")[f"total_net_{direction}_bytes"])


def _catch_up(
    command: str, services: Services, topics: Topics, client: str
) -> tuple[Cost, dict[str, Any]]:
    examples = "--examples-topic", f"{topics.impressions}-{client}"
    with broker.catching_up(services, topics, client) as flags:
        before = _cpu_seconds()
        process = time_process([product.NAME, command, *flags, *examples, "--json"])
    return Cost(process.seconds, _cpu_seconds() - before), json.loads(process.stdout)


def work(services: Services, client: str, topics: Topics) -> Cost:
    cost, figures = _catch_up("join", services, topics, client)
    expect("Events encoded", figures["examples"], topics.logs.events)
    return cost._replace(bytes_written=figures["bytes"])


def train(services: Services, client: str, topics: Topics) -> Cost:
    before = _redis_bytes(services, "input")
    cost, figures = _catch_up("train", services, topics, client)
    expect("Events learned", figures["learned"], topics.logs.events)
    expect("Clicks joined", figures["positives"], topics.logs.positives)
    return cost._replace(bytes_written=_redis_bytes(services, "input") - before)


def run_vowpal(topics: Topics) -> Cost:
    before = _cpu_seconds()
    return Cost(vowpal.replay(topics.logs).seconds, _cpu_seconds() - before)


def time_stages(
    programs: Mapping[str, Callable[[Topics], Cost]], many: Topics, few: Topics, repeats: int
) -> dict[str, Stage]:
    """Each one's fastest runs. They take turns, so that a slow spell of the machine is shared."""
    wholes: dict[str, list[Cost]] = {name: [] for name in programs}
    start_ups: dict[str, list[Cost]] = {name: [] for name in programs}
    for repeat in range(1, repeats + 1):
        for name, program in programs.items():
            progress(f"  {name}, run {repeat} of {repeats}")
            start_ups[name].append(program(few))
            wholes[name].append(program(many))
    return {
        name: Stage(many.logs.events, min(wholes[name]), min(start_ups[name])) for name in programs
    }


def publish(services: Services, name: str, events: int) -> Topics:
    topics = Topics(generate(CRITEO, events), f"{name}-impressions", f"{name}-clicks")
    return broker.publish_backlog(services, topics)


def time_clicks(services: Services, few: Topics, clicks: int) -> Stage:
    """A trainer with next to no impressions reads and holds clicks on others."""
    clicked = few._replace(clicks="more-clicks")
    broker.create_topics(services, [clicked.clicks], "CreateTime")
    with scratch() as folder, broker.open_producer(services, linger_ms=50) as producer:
        line = '{{"impression_id":"other{}","ts":{}}}\n'.format
        more = "".join(line(number, START_MS + number) for number in range(clicks - FEW))
        (log := folder / "clicks.jsonl").write_text(more + few.logs.clicks.read_text())
        broker.publish(producer, log, clicked.clicks)
    program = {"clicks": partial(train, services, FAST)}
    return time_stages(program, clicked, few, REPEATS)["clicks"]._replace(events=clicks)


def bytes_to_a_scorer(services: Services, topics: Topics) -> int:
    progress("  A trainer with a scorer following")
    broker.forget_models(services)
    with sizing.running(sys.executable, "-c", sizing.FOLLOWER, services.redis):
        before = _redis_bytes(services, "output")
        train(services, FAST, topics)
        return _redis_bytes(services, "output") - before


def mean_features(logs: Logs) -> float:
    config = Config()
    encoder = Encoder(config.features, topic_shapes(config.events, config.kafka)[0])
    batches = encoder.encode_all(pack(logs.impressions.read_bytes().splitlines()))
    return sum(len(batch.examples.slots) for batch in batches) / logs.events


def stage_table(stages: Mapping[str, Stage], events: int) -> Table:
    peer = stages[vowpal.NAME]

    def row(name: str, stage: Stage) -> Row:
        steady, learns = stage.steady, name.startswith(("trainer", vowpal.NAME))
        return {
            "stage": name,
            "seconds": stage.whole.seconds,
            "whole_a_second": round(stage.events / stage.whole.seconds),
            "steady_a_second": round(1 / steady.seconds),
            "cpu_ns_each": round(1e9 * steady.cpu_seconds),
            "bytes_each": round(steady.bytes_written) or None,
            "mb_a_second": steady.bytes_written / steady.seconds / MB or None,
            "whole_vs_vowpal": peer.whole.seconds / stage.whole.seconds if learns else None,
            "steady_vs_vowpal": peer.steady.seconds / steady.seconds if learns else None,
        }

    return Table(
        f"Each stage alone on {events:,} Criteo-shaped events, {broker.PARTITIONS} partitions",
        [row(name, stage) for name, stage in stages.items()],
        f"Workers run once, and the others are the best of {REPEATS}. Steady figures, CPU and bytes "
        f"leave out the cost\nof a run on {FEW} events. Workers write to Kafka and trainers to Redis, "
        f"which share the machine.\n{vowpal.NAME} reads the same rows, already joined, from a file.",
    )


def sizing_table(stages: Mapping[str, Stage], logs: Logs, features: float, fed: float) -> Table:
    """`fed` is the bytes that a scorer read for each event of the trainer's backlog."""
    worker, trainer = stages[f"worker, {FAST}"].steady, stages[f"trainer, {FAST}"].steady
    click, click_rate = stages[f"clicks, {FAST}"].steady, logs.positives / logs.events
    join, bits = JoinSettings(), FeatureSettings().bits
    event_bytes = sizing.kafka_bytes(logs) / logs.events

    def column(rate: int) -> dict[str, float]:
        clicks = round(rate * click_rate * (LOOKBACK + join.window + join.grace) / SECOND)
        entries = join.remembered_ids + clicks
        workers = {
            client: math.ceil(HEADROOM * rate * stages[f"worker, {client}"].steady.seconds)
            for client in READERS
        }
        # Commits grow until they take their tenth of the time, as they do in a backlog.
        changes = sizing.traffic_bytes(rate, features)
        scorer = min(changes, fed / trainer.seconds)
        return {
            **{f"Workers, {client}": count for client, count in workers.items()},
            f"Partitions, two for each {FAST} worker": 2 * workers[FAST],
            "Kafka: events in, and out, MB/s": rate * event_bytes / MB,
            "Kafka: blocks in, and out, MB/s": rate * worker.bytes_written / MB,
            "Kafka: an hour of blocks, GB a replica": rate * worker.bytes_written * 3600 / 1e9,
            "Redis: commits in, MB/s": min(changes, trainer.bytes_written / trainer.seconds) / MB,
            "Redis: out to one scorer, MB/s": scorer / MB,
            f"Redis: out to {SCORERS} scorers, MB/s": SCORERS * scorer / MB,
            "Trainer: % of its top speed": 100 * rate * trainer.seconds,
            "Trainer: % of a core for clicks": 100 * rate * click_rate * click.cpu_seconds,
            "Trainer: clicks held, millions": clicks / 1e6,
            "Trainer: memory, GB": sizing.trainer_bytes(bits, entries) / 1e9,
            "Redis: a snapshot, GB": sizing.snapshot_bytes(bits, entries) / 1e9,
            "Redis: memory, GB": sizing.redis_bytes(bits, entries) / 1e9,
        }

    columns = {f"{rate:,}": column(rate) for rate in RATES}
    rows: list[Row] = [
        {"impressions_a_second": what}
        | {rate: _rounded(figures[what]) for rate, figures in columns.items()}
        for what in column(1)
    ]
    return Table(
        "Sizing, all calculated from the measurements above",
        rows,
        f"For events of {event_bytes:.0f} bytes and {features:.0f} features, {click_rate:.1%} of "
        "them clicked, default settings, and workers half idle.",
    )


def _rounded(figure: float) -> float:
    return figure if isinstance(figure, int) else float(f"{figure:.2g}")


def run(events: int) -> dict[str, Table]:
    with broker.own_services() as services:
        few, many = publish(services, "few", FEW), publish(services, "many", events)
        work(services, FAST, publish(services, "first", FEW))  # may compile, and wakes the broker
        workers = {f"worker, {client}": partial(work, services, client) for client in READERS}
        stages = time_stages(workers, many, few, 1)  # a second run would find nothing to do
        trainers = {f"trainer, {client}": partial(train, services, client) for client in READERS}
        stages |= time_stages({**trainers, vowpal.NAME: run_vowpal}, many, few, REPEATS)
        stages[f"clicks, {FAST}"] = time_clicks(services, few, CLICKS_AHEAD)
        fed = bytes_to_a_scorer(services, many) / events
    if slow := [name for name, stage in stages.items() if stage.steady.seconds <= 0]:
        raise BenchmarkError(f"Start-up hides the work of the {slow[0]}: give more --events.")
    return {
        "scale": stage_table(stages, events),
        "scale_sizing": sizing_table(stages, many.logs, mean_features(few.logs), fed),
    }

"""The sizing formulas of docs/operations.md, beside what a live run takes. Needs Linux's /proc."""

import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from subprocess import Popen

import numpy as np
import orjson
from redis import Redis

from benchmarks import broker, product
from benchmarks.data import shop
from benchmarks.data.logs import Logs, generate
from benchmarks.report import BenchmarkError, Row, Table, progress
from benchmarks.timing import Argument, scratch, started, time_process
from stream_ctr.store import open_store
from stream_ctr.store.history import read_head, read_state
from tests.services import Services

EVENTS = 1_100_000  # fills the default table and memory of ids
SHAPES = ((20, 1 << 18), (22, 1 << 20))  # bits and remembered ids; Redis's peak must rise
RATES = (100, 2000)  # impressions a second
SECONDS_AT_EACH_RATE = 10
VERSIONS = 3
FEATURES = 82  # the shop's 16 fields, 5 buckets, 60 crosses and the bias
PATIENCE_SECONDS = 600
MB = 1e6
FOLLOWER = """
import signal, sys
from stream_ctr import Scorer
with Scorer.open(sys.argv[1], wait=600):
    signal.pause()
"""


def snapshot_bytes(bits: int, entries: int) -> float:
    return 20 * 2**bits + 25 * entries + MB


def redis_bytes(bits: int, entries: int) -> float:
    return (5 + VERSIONS) * snapshot_bytes(bits, entries)


def trainer_bytes(bits: int, entries: int) -> float:
    return 500 * MB + 16 * 2**bits + 56 * entries


def scorer_bytes(bits: int) -> float:
    return 230 * MB + 16 * 2**bits


def traffic_bytes(rate: float, features: float = FEATURES) -> float:
    return rate * (20 * features + 25) + 200_000


def kafka_bytes(logs: Logs) -> float:
    text = logs.impressions.stat().st_size + logs.clicks.stat().st_size
    return text + 12 * (logs.events + logs.positives)


def row(what: str, case: str, formula: float, measured: float) -> Row:
    return {
        "what": what,
        "case": case,
        "formula_mb": formula / MB,
        "measured_mb": measured / MB,
        "measured_over_formula": measured / formula,
    }


@contextmanager
def running(*command: Argument) -> Iterator[Popen[bytes]]:
    with scratch() as folder, started(command, folder) as process:
        yield process


def peak_bytes(process: Popen[bytes]) -> int:
    if process.poll() is not None:
        raise BenchmarkError(f"{process.args} ended with {process.returncode}")
    return 1024 * int(
        re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[0]
    )


def await_learned(services: Services, trainer: Popen[bytes], events: int) -> None:
    give_up_at = time.monotonic() + PATIENCE_SECONDS
    with open_store(services.redis) as store:
        while not (state := read_state(store, "default")) or state.counters.learned < events:
            if trainer.poll() is not None or time.monotonic() > give_up_at:
                raise BenchmarkError(f"The trainer did not learn {events:,} events")
            time.sleep(0.5)


def publish_steadily(services: Services, rate: int, seconds: int, first: int) -> int:
    """Returns the number of the next event."""
    numbers = np.arange(first, first + rate * seconds)
    chunk = shop.SHOP.draw(np.random.default_rng(first), numbers)
    events = zip(map(orjson.loads, chunk.impressions.splitlines()), chunk.clicked, strict=True)
    with broker.open_producer(services, linger_ms=5) as producer:
        start = time.monotonic()
        for count, (event, clicked) in enumerate(events):
            time.sleep(max(0, start + count / rate - time.monotonic()))
            event["ts"] = round(time.time() * 1000)
            producer.produce(broker.IMPRESSIONS, orjson.dumps(event))
            if clicked:
                click = {"impression_id": event["id"], "ts": event["ts"]}
                producer.produce(broker.CLICKS, orjson.dumps(click))
    return first + len(numbers)


def measure(services: Services, events: int, bits: int, ids: int) -> tuple[list[Row], int]:
    """A backlog, one version more than is kept, and steady traffic."""
    case = f"2^{bits} slots, {ids:,} ids"
    progress(f"  {case}")
    with scratch() as folder, Redis.from_url(services.redis) as redis:
        redis.flushdb()
        config = folder / "config.toml"
        config.write_text(f"features.bits = {bits}\njoin.remembered_ids = {ids}\n")
        train = [product.NAME, *broker.train_arguments(services), "--config", config, "--no-guard"]
        with (
            running(*train, "--window", "500ms", "--grace", "500ms") as trainer,
            running(sys.executable, "-c", FOLLOWER, services.redis) as scorer,
        ):
            await_learned(services, trainer, events)
            for _ in range(VERSIONS + 1):
                events = publish_steadily(services, 100, 1, events)  # or it is the same version
                await_learned(services, trainer, events)
                time_process([product.NAME, "snapshot", "--store", services.redis])
            traffic = []
            for rate in RATES:
                before = redis.info("stats")["total_net_output_bytes"]
                events = publish_steadily(services, rate, SECONDS_AT_EACH_RATE, events)
                await_learned(services, trainer, events)
                sent = redis.info("stats")["total_net_output_bytes"] - before
                traffic.append((rate, sent / SECONDS_AT_EACH_RATE))
            peaks = peak_bytes(trainer), peak_bytes(scorer)
        with open_store(services.redis) as store:
            snapshot = read_head(store, "default").snapshot.size
            entries = ids + read_state(store, "default").counters.clicks  # all within an hour
        peak = redis.info("memory")["used_memory_peak"]
    return [
        row("snapshot", case, snapshot_bytes(bits, entries), snapshot),
        row("Redis's peak", case, redis_bytes(bits, entries), peak),
        row("trainer's peak", case, trainer_bytes(bits, entries), peaks[0]),
        row("scorer's peak", case, scorer_bytes(bits), peaks[1]),
        *(
            row(
                "to a scorer, a second",
                f"2^{bits} slots, {rate:,} a second",
                traffic_bytes(rate),
                sent,
            )
            for rate, sent in traffic
        ),
    ], events


def run(events: int) -> Table:
    logs = generate(shop.SHOP, events, joined=False)
    # Compiling takes more memory than learning.
    time_process([product.NAME, "demo", "--events", "10000"])
    with broker.own_services() as services:
        broker.publish_backlog(services, broker.Topics(logs))
        on_disk = sum(
            segment.stat().st_size
            for topic in (broker.IMPRESSIONS, broker.CLICKS)
            for segment in services.folder.glob(f"kafka/{topic}-*/*.log")
        )
        rows = [row("Kafka's disk", f"{events:,} impressions", kafka_bytes(logs), on_disk)]
        for bits, ids in SHAPES:
            found, events = measure(services, events, bits, ids)
            rows += found
    return Table(
        "Sizing formulas, and a shop's traffic",
        rows,
        "One run each. The formulas are upper bounds, which only a full table comes near.",
    )

"""How much `rank` is held up by the thread that follows a busy trainer."""

import itertools
import multiprocessing
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

import stream_ctr
from benchmarks import product, teacher
from benchmarks.data import shop
from benchmarks.data.logs import generate
from benchmarks.rank import TOP, Request, draw_requests
from benchmarks.report import BenchmarkError, Row, Table, progress
from benchmarks.timing import scratch
from tests.redis_tools import RedisServer

EVENTS = 300_000
CANDIDATES = 100
SECONDS = 5
EVENTS_A_COMMIT = (10, 1000, 10_000)
# With no pause, one long stall delays only one call. A ranker that waits for requests meets them all.
PAUSES = {"back to back": 0.0, "1 ms apart": 0.001}


def time_calls(scorer: stream_ctr.Scorer, requests: list[Request], pause: float) -> Row:
    times, versions, end = [], set(), time.perf_counter() + SECONDS
    for context, items in itertools.cycle(requests):
        if (start := time.perf_counter()) > end:
            break
        best = scorer.rank(context, items, k=TOP)
        times.append(time.perf_counter() - start)
        versions.add(best[0].version)
        if pause:
            time.sleep(pause)
    figures = (np.percentile(times, [50, 99, 99.9]) * 1e6).tolist()
    names = "p50_us", "p99_us", "p99.9_us"
    return {"versions_served": len(versions), **dict(zip(names, figures, strict=True))}


@contextmanager
def training(url: str, scorer: stream_ctr.Scorer, events: int) -> Iterator[None]:
    time.sleep(1)  # for the last trainer's commits to arrive
    before, spawning = scorer.version, multiprocessing.get_context("spawn")
    trainer = spawning.Process(target=teacher.commit_for_ever, args=(url, events))
    trainer.start()
    try:
        while scorer.version == before and trainer.is_alive():
            time.sleep(0.1)
        yield
        if not trainer.is_alive():
            raise BenchmarkError("The trainer failed")
        if problem := scorer.stats()["store_problem"]:
            raise BenchmarkError(problem)
    finally:
        trainer.kill()
        trainer.join()


def run(events: int) -> Table:
    logs, requests = generate(shop.SHOP, events), draw_requests(CANDIDATES, 1000)
    with scratch() as folder, RedisServer(folder / "redis") as redis:
        product.replay(logs, redis.url)
        with stream_ctr.Scorer.open(redis.url) as scorer:

            def measure() -> dict[str, Row]:
                return {name: time_calls(scorer, requests, pause) for name, pause in PAUSES.items()}

            runs = {"idle": measure()}
            for count in EVENTS_A_COMMIT:
                progress(f"  Commits of {count:,} events")
                with training(redis.url, scorer, count):
                    runs[f"commits of {count:,} events"] = measure()
    rows: list[Row] = [
        {
            "calls": calls,
            "trainer": trainer,
            **each[calls],
            "p99_vs_idle_p50": each[calls]["p99_us"] / runs["idle"][calls]["p50_us"],
        }
        for calls in PAUSES
        for trainer, each in runs.items()
    ]
    return Table(
        f"Rank of {CANDIDATES} candidates while following a trainer on Redis, {SECONDS} s each",
        rows,
        "The trainer is another process, and never rests between commits as a real one does.",
    )

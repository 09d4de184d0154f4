"""`Scorer.open` in a new process, imports included, with every slot of the table in use."""

import sys
from functools import partial

import numpy as np

from benchmarks.data.logs import SEED
from benchmarks.report import Row, Table, progress
from benchmarks.teacher import shop_teacher
from benchmarks.timing import REPEATS, Run, best_runs, scratch, time_process
from stream_ctr.learner.formulas import N, Z
from tests.redis_tools import RedisServer

EVENTS = 50_000  # learned after the snapshot, which makes a log nearly as long as one of 2^22 slots
EVENTS_A_COMMIT = 10_000
BITS = (22, 25)
PROGRAM = "import sys, stream_ctr; stream_ctr.Scorer.open(sys.argv[1]).rank({}, [{'id': 1}])"


def fill(store: str, bits: int, events: int) -> None:
    with shop_teacher(store, bits) as teacher:
        random, table = np.random.default_rng(SEED), teacher.model.table
        table[:, Z], table[:, N] = random.normal(size=len(table)), random.random(len(table))
        teacher.learn(EVENTS_A_COMMIT)
        teacher.commit()  # the first is a snapshot
        for _ in range(events // EVENTS_A_COMMIT):
            teacher.learn(EVENTS_A_COMMIT)
            teacher.commit()


def time_open(store: str) -> Run:
    process = time_process([sys.executable, "-c", PROGRAM, store])
    return Run(process.seconds, process.peak_mb)


def run(events: int) -> Table:
    rows: list[Row] = []
    for bits in BITS:
        with scratch() as folder, RedisServer(folder / "redis") as redis:
            stores = {"file": str(folder / "full.db"), "Redis": redis.url}
            progress(f"  Filling 2^{bits} slots")
            for store in stores.values():
                fill(store, bits, events)
            runs = best_runs({name: partial(time_open, store) for name, store in stores.items()})
        rows += [
            {"slots": f"2^{bits}", "store": name, "seconds": it.seconds, "peak_rss_mb": it.peak_mb}
            for name, it in runs.items()
        ]
    return Table(
        f"Opening a scorer: a full snapshot, and commits of {events:,} events since",
        rows,
        f"Best of {REPEATS}. Each is a whole process that opens and ranks once, with kernels cached.",
    )

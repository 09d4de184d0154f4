"""Runs many seeds and prints how many faults of each kind were injected, or one seed with its log."""

import argparse
import itertools
import logging
import os
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from stream_ctr.config import SECOND
from tests.simulator.simulation import Simulation, has_workers, simulate
from tests.simulator.traffic import START


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/faults", description=__doc__)
    parser.add_argument("seeds", nargs="?", type=int, default=10_000, help="how many (10,000)")
    parser.add_argument("--first", type=int, default=0, help="the seed to start from (0)")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes (one a core)")
    parser.add_argument("--seed", type=int, help="run only this seed, and print its log")
    parser.add_argument("--workers", action="store_true", help="only seeds that have workers")
    arguments = parser.parse_args()
    if arguments.seed is not None:
        _run_with_log(arguments.seed)
        return 0
    seeds = filter(
        has_workers if arguments.workers else lambda _: True, itertools.count(arguments.first)
    )
    return _run_many(list(itertools.islice(seeds, arguments.seeds)), arguments.jobs)


def _run_with_log(seed: int) -> None:
    simulation = Simulation(seed)
    scheduler = simulation.world.scheduler

    def stamp(record: logging.LogRecord) -> bool:
        record.clock, record.who = (scheduler.now - START) / SECOND, scheduler.running
        return bool(scheduler.running)  # nothing runs here during the unbroken run

    handler = logging.StreamHandler(sys.stdout)
    handler.addFilter(stamp)
    layout = "%(clock)8.3f  %(who)-10s  %(message)s"
    logging.basicConfig(level=logging.INFO, format=layout, handlers=[handler])
    simulation.run()
    print(f"Seed {seed} passed.")


def _run_many(seeds: list[int], jobs: int) -> int:
    started, totals, commits, failures = time.monotonic(), Counter(), 0, 0
    with ProcessPoolExecutor(jobs, initializer=logging.disable) as pool:
        for seed, outcome in zip(seeds, pool.map(_try, seeds, chunksize=10), strict=True):
            if isinstance(outcome, str):
                failures += 1
                print(f"FAILED: {outcome}. See scripts/faults --seed {seed}", flush=True)
            else:
                totals += outcome.faults
                commits += len(outcome.versions)
    for kind, count in sorted(totals.items()):
        print(f"{count:>10,}  {kind}")
    print(
        f"{len(seeds) - failures:,} seeds passed, with {totals.total():,} faults and {commits:,} "
        f"commits. {failures:,} failed. It took {time.monotonic() - started:.0f} s."
    )
    return 1 if failures else 0


def _try(seed: int):
    try:
        return simulate(seed)
    except Exception as error:
        return f"{type(error).__name__}: {error}"


if __name__ == "__main__":
    sys.exit(main())

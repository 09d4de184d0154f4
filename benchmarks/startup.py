"""How long commands take to answer, and what the first run after an install pays for compiling."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from benchmarks import opening, product
from benchmarks.data.logs import generate
from benchmarks.data.shop import SHOP
from benchmarks.report import Row, Table, progress
from benchmarks.timing import REPEATS, Argument, Run, best_runs, scratch, time_process

EVENTS = 10_000
BITS = 22


def measure(name: str, command: Sequence[Argument]) -> Row:
    def once(cache: Path) -> Run:
        process = time_process(["env", f"NUMBA_CACHE_DIR={cache}", *command])
        return Run(process.seconds, process.peak_mb)

    with scratch() as cache:
        progress(f"  {name}, with nothing compiled")
        first = once(cache)
        [later] = best_runs({name: partial(once, cache)}).values()
    return {
        "command": name,
        "first_seconds": first.seconds,
        "later_seconds": later.seconds,
        "first_rss_mb": first.peak_mb,
        "later_rss_mb": later.peak_mb,
    }


def run(events: int) -> Table:
    logs = generate(SHOP, events)
    with scratch() as folder:
        opening.fill(store := str(folder / "full.db"), BITS, opening.EVENTS)
        commands: dict[str, list[Argument]] = {
            "--help": [product.NAME, "--help"],
            "status": [product.NAME, "status", "--store", store],
            f"replay of {events:,} events": [product.NAME, "replay", *logs.arguments],
            "Scorer.open and rank": [sys.executable, "-c", opening.PROGRAM, store],
        }
        rows = [measure(name, command) for name, command in commands.items()]
    return Table(
        "Start-up",
        rows,
        f"Whole processes. Each first run has an empty NUMBA_CACHE_DIR; later is the best of {REPEATS}.\n"
        f"status and Scorer.open read a file whose 2^{BITS} slots are all in use.",
    )

"""How long commands take to answer, and what the first run after an install pays for compiling."""

import json
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import orjson

from benchmarks import product
from benchmarks.data.logs import SEED, generate
from benchmarks.data.shop import SHOP
from benchmarks.report import BenchmarkError, Row, Table, progress
from benchmarks.timing import REPEATS, Argument, Run, best_runs, scratch, time_process

EVENTS = 10_000
FILLING_EVENTS, FILLING_FIELDS = 25_000, 30  # on each side: their crosses reach nearly every slot
FULL = 0.99
OPEN = "import sys; from stream_ctr import Scorer; Scorer.open(sys.argv[1]).close()"


def fill(store: Path) -> None:
    """A model with the default table, nearly all of it in use."""
    draws = np.random.default_rng(SEED).integers(10**9, size=(FILLING_EVENTS, 2, FILLING_FIELDS))
    with (log := store.with_suffix(".jsonl")).open("wb") as file:
        for sides in draws.tolist():
            context, item = ({f"f{at}": f"v{n}" for at, n in enumerate(side)} for side in sides)
            event = {"y": sides[0][0] % 2, "context": context, "item": item}
            file.write(orjson.dumps(event, option=orjson.OPT_APPEND_NEWLINE))
    command: list[Argument] = [product.NAME, "replay", log, "--label", "y", "--store", store]
    if (occupancy := json.loads(time_process([*command, "--json"]).stdout)["occupancy"]) < FULL:
        raise BenchmarkError(f"The table is only {occupancy:.0%} full.")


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
        fill(store := folder / "full.db")
        commands: dict[str, list[Argument]] = {
            "--help": [product.NAME, "--help"],
            "status": [product.NAME, "status", "--store", store],
            f"replay of {events:,} events": [product.NAME, "replay", *logs.arguments],
            "Scorer.open": [sys.executable, "-c", OPEN, store],
        }
        rows = [measure(name, command) for name, command in commands.items()]
    return Table(
        "Start-up",
        rows,
        f"Whole processes. Each first run has an empty NUMBA_CACHE_DIR; later is the best of {REPEATS}.\n"
        f"status and Scorer.open read a file whose table of 2^22 slots is over {FULL:.0%} full.",
    )

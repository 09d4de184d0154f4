"""Learning from files: stream-ctr with its join, against Vowpal Wabbit on rows already joined."""

from dataclasses import dataclass

from benchmarks import product, vowpal
from benchmarks.data.criteo import CRITEO
from benchmarks.data.logs import Traffic, generate
from benchmarks.report import Row, Table
from benchmarks.timing import REPEATS, best_runs

EVENTS = 3_000_000
WARM_UP_EVENTS = 20_000


@dataclass(frozen=True)
class Workload:
    name: str
    traffic: Traffic
    suffix: str = ""
    vowpal_options: tuple[str, ...] = ()


WORKLOADS = (Workload("Criteo-shaped JSON Lines", CRITEO),)


def warm_numba_cache(workload: Workload) -> None:
    product.replay(generate(workload.traffic, WARM_UP_EVENTS, suffix=workload.suffix))


def compare(workload: Workload, events: int) -> list[Row]:
    logs = generate(workload.traffic, events, suffix=workload.suffix)
    warm_numba_cache(workload)
    logs.warm_page_cache()
    runs = best_runs(
        {
            product.NAME: lambda: product.replay(logs),
            vowpal.NAME: lambda: vowpal.replay(logs, *workload.vowpal_options),
        }
    )
    return [
        {
            "input": workload.name,
            "program": name,
            **best.cells(events),
            "speed_ratio": runs[vowpal.NAME].seconds / best.seconds,
        }
        for name, best in runs.items()
    ]


def run(events: int) -> Table:
    return Table(
        f"Replay of {events:,} events",
        [row for workload in WORKLOADS for row in compare(workload, events)],
        f"Whole processes with saving, best of {REPEATS}, warm caches. Both learned every event.\n"
        "Losses are progressive, at each program's default learning rates.",
    )

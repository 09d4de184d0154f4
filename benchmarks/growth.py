"""Whether replay's time and peak memory grow any faster than its job."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from benchmarks import product
from benchmarks.data.criteo import CRITEO
from benchmarks.data.forms import as_folder
from benchmarks.data.logs import Logs, generate
from benchmarks.data.variants import WIDE
from benchmarks.report import Row, Table, progress
from benchmarks.timing import REPEATS, Run, best_runs, scratch

EVENTS = 1_000_000
EVENTS_IN_A_FILE = 1000
BITS = (22, 25)


def _events(events: int, times: int) -> Logs:
    return generate(CRITEO, events * times, suffix=".zst", joined=False)


def _fields(events: int, times: int) -> Logs:
    return generate(CRITEO if times == 1 else WIDE, events // 4, joined=False)


def _files(suffix: str, events: int, times: int) -> Logs:
    files = max(events // 10 // EVENTS_IN_A_FILE, 1) * times
    logs = generate(CRITEO, files * EVENTS_IN_A_FILE, joined=False)
    return as_folder(logs, EVENTS_IN_A_FILE, suffix)


JOBS: dict[str, Callable[[int, int], Logs]] = {
    "events, in zstd": _events,
    "fields": _fields,
    "JSON Lines files": partial(_files, ".jsonl"),
    "CSV files": partial(_files, ".csv"),
    "Parquet files": partial(_files, ".parquet"),
}


def compare(name: str, times: int, small: Logs, large: Logs, start_up: Run) -> Row:
    progress(f"  {times} times the {name}")
    before, after = best_runs(
        {"1x": partial(product.replay, small), f"{times}x": partial(product.replay, large)}
    ).values()
    work = before.seconds - start_up.seconds
    return {
        "more": name,
        "times": times,
        "events": small.events,
        "seconds": before.seconds,
        "then_seconds": after.seconds,
        "time_ratio": after.seconds / before.seconds,
        # A difference that is lost in the noise gives no ratio.
        "without_start_up": (after.seconds - start_up.seconds) / work if work > 0.1 else None,
        "peak_rss_mb": before.peak_mb,
        "then_rss_mb": after.peak_mb,
        "memory_ratio": (after.peak_mb or 0) / (before.peak_mb or 1),
    }


def run(events: int) -> Table:
    rows = []
    for name, job in JOBS.items():
        # Being the best of several, this also leaves the kernels compiled.
        [start_up] = best_runs({"start-up": partial(product.replay, job(1000, 1))}).values()
        rows.append(compare(name, 10, job(events, 1), job(events, 10), start_up))
    with scratch() as folder:
        sized = []
        for bits in BITS:
            (config := folder / f"{bits}.toml").write_text(f"features.bits = {bits}")
            sized.append(replace(_events(events, 1), config=config))
        [start_up] = best_runs({"start-up": partial(product.replay, _events(1000, 1))}).values()
        rows.append(compare("table's slots", 2 ** (BITS[1] - BITS[0]), *sized, start_up))
    return Table(
        "Replay of a larger job",
        rows,
        f"Whole processes, best of {REPEATS}. Start-up is a replay of 1,000 events or fewer. Each file\n"
        f"holds {EVENTS_IN_A_FILE:,} events. Every id is distinct, and every event was learned.",
    )

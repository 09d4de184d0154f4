"""Twenty settings: one `stream-ctr tune`, against as many runs of Vowpal Wabbit from its cache."""

import json

from benchmarks import product, vowpal
from benchmarks.data.criteo import CRITEO
from benchmarks.data.logs import Logs, generate
from benchmarks.replay import FEW_EVENTS
from benchmarks.report import Table, expect, progress
from benchmarks.timing import Run, best_runs, scratch, time_process

EVENTS = 3_000_000
VOWPAL_SETTINGS = [
    ("--ftrl_alpha", alpha, "--ftrl_beta", "1", "--l1", l1, "--l2", l2)
    for alpha in ("0.02", "0.05", "0.1", "0.2", "0.5")
    for l1 in ("0", "1")
    for l2 in ("0", "1")
]
TRIALS = len(VOWPAL_SETTINGS)


def tune(logs: Logs, *options: str) -> Run:
    command = [product.NAME, "tune", logs.impressions, "--clicks", logs.clicks, "--json"]
    process = time_process([*command, "--trials", str(TRIALS), *options])
    result = json.loads(process.stdout)
    expect(f"Events read by {product.NAME}", result["examples"], logs.events)
    expect(f"Settings tried by {product.NAME}", len(result["trials"]), TRIALS)
    return Run(process.seconds, process.peak_mb, result["test"]["best"]["log_loss"])


def run(events: int) -> Table:
    logs = generate(CRITEO, events)
    tune(generate(CRITEO, FEW_EVENTS))
    logs.warm_page_cache()
    runs = best_runs(
        {
            f"{product.NAME} tune": lambda: tune(logs),
            f"{product.NAME} tune --exhaustive": lambda: tune(logs, "--exhaustive"),
        }
    )
    with scratch() as folder:
        progress(f"  {vowpal.NAME}, making its cache and then {TRIALS} runs")
        vowpal.replay_cached(logs, folder / "cache")
        each = [vowpal.replay_cached(logs, folder / "cache", *one) for one in VOWPAL_SETTINGS]
    runs[vowpal.NAME] = Run(sum(one.seconds for one in each), each[0].peak_mb)
    return Table(
        f"{TRIALS} settings on {events:,} Criteo-shaped events",
        [
            {
                "program": name,
                "seconds": best.seconds,
                "peak_rss_mb": best.peak_mb,
                "log_loss": best.log_loss,
                "speed_ratio": runs[vowpal.NAME].seconds / best.seconds,
            }
            for name, best in runs.items()
        ],
        f"Whole processes. {product.NAME}'s time includes parsing and the join, and its loss is the\n"
        f"winner's on the last slice. {vowpal.NAME}'s runs come one after another and save nothing;\n"
        "making its cache is not counted.",
    )

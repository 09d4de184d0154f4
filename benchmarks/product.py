"""stream-ctr through its command line."""

import json

from benchmarks.data.logs import Logs
from benchmarks.report import expect
from benchmarks.timing import Argument, Run, time_process

NAME = "stream-ctr"


def learn(logs: Logs, *arguments: Argument) -> Run:
    """Time a command that should learn all of `logs`, and check that it did."""
    process = time_process([NAME, *arguments, "--json"])
    figures = json.loads(process.stdout)
    expect(f"Events learned by {NAME}", figures["learned"], logs.events)
    expect(f"Clicks joined by {NAME}", figures["positives"], logs.positives)
    return Run(process.seconds, process.peak_mb, figures["log_loss"])


def replay(logs: Logs, store: Argument = "fresh.db") -> Run:
    return learn(logs, "replay", *logs.arguments, "--store", store)

"""Vowpal Wabbit, from its PyPI package."""

import re
import sys

from benchmarks.data.logs import Logs
from benchmarks.report import expect
from benchmarks.timing import Argument, Run, time_process

NAME = "Vowpal Wabbit"
FTRL = ("--ftrl", "-b", "22", "--loss_function", "logistic")


def replay(logs: Logs, *options: str, model: Argument = "model") -> Run:
    """Given -d, the package runs the C++ driver and its parser thread, with no Python per row."""
    process = time_process(
        [sys.executable, "-m", "vowpalwabbit", *FTRL, *options, "-d", logs.joined, "-f", model]
    )
    summary = dict(re.findall(r"^(.+) = (\S+)$", process.stderr, re.MULTILINE))
    expect(f"Events learned by {NAME}", int(summary["number of examples"]), logs.events)
    return Run(process.seconds, process.peak_mb, float(summary["average loss"]))

"""Vowpal Wabbit, from its PyPI package."""

import re
import sys
from pathlib import Path

from benchmarks.data.logs import Logs
from benchmarks.report import expect
from benchmarks.timing import Argument, Run, time_process

NAME = "Vowpal Wabbit"
FTRL = ("--ftrl", "-b", "22", "--loss_function", "logistic")


def learn(rows: Path, count: int, *options: Argument) -> Run:
    """Given -d, the package runs the C++ driver and its parser thread, with no Python per row."""
    process = time_process([sys.executable, "-m", "vowpalwabbit", *options, "-d", rows])
    summary = dict(re.findall(r"^(.+) = (\S+)$", process.stderr, re.MULTILINE))
    expect(f"Events learned by {NAME}", int(summary["number of examples"]), count)
    return Run(process.seconds, process.peak_mb, float(summary["average loss"]))


def replay(logs: Logs, *options: str, model: Argument | None = "model") -> Run:
    return learn(logs.joined, logs.events, *FTRL, *options, *(("-f", model) if model else ()))


def replay_cached(logs: Logs, cache: Path, *options: str) -> Run:
    """The first run parses the rows and writes `cache`. Later ones read only that."""
    return replay(logs, "--cache_file", str(cache), *options, model=None)

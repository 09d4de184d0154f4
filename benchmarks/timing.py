"""Timing of whole processes, and of contenders against each other."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from benchmarks.report import BenchmarkError, Row, progress

REPEATS = 3
LAUNCHER = Path(__file__).with_name("launcher.py")

Argument = str | Path
Name = TypeVar("Name", str, tuple[str, ...])


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_mb: float | None = None
    log_loss: float | None = None

    def cells(self, events: int) -> Row:
        return {
            "seconds": self.seconds,
            "events_a_second": round(events / self.seconds),
            "peak_rss_mb": self.peak_mb,
            "log_loss": self.log_loss,
        }


@dataclass(frozen=True)
class Finished:
    seconds: float
    peak_mb: float
    stdout: str
    stderr: str


@contextmanager
def scratch() -> Iterator[Path]:
    with TemporaryDirectory(prefix="stream-ctr-bench-") as folder:
        yield Path(folder)


@contextmanager
def started(command: Sequence[Argument], folder: Path) -> Iterator[subprocess.Popen[bytes]]:
    """A process that works in `folder`, prints to files there and never outlives the block."""
    with (folder / "stdout").open("w") as stdout, (folder / "stderr").open("w") as stderr:
        process = subprocess.Popen(
            command, cwd=folder, stdout=stdout, stderr=stderr, process_group=0
        )
    try:
        yield process
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def failure(command: Sequence[Argument], folder: Path) -> BenchmarkError:
    stderr = (folder / "stderr").read_text()
    return BenchmarkError(f"{' '.join(map(str, command))}\n{stderr[-3000:]}")


def time_process(command: Sequence[Argument]) -> Finished:
    """Run in a new folder, so that what a relative path names is fresh and is not kept."""
    with scratch() as folder:
        with started([sys.executable, "-IS", LAUNCHER, "figures", *command], folder) as process:
            if process.wait():
                raise failure(command, folder)
        seconds, peak = map(float, (folder / "figures").read_text().split())
        return Finished(
            seconds, peak / 1e6, (folder / "stdout").read_text(), (folder / "stderr").read_text()
        )


def best_runs(contenders: Mapping[Name, Callable[[], Run]]) -> dict[Name, Run]:
    """Each one's fastest run. They take turns, so that a slow spell of the machine is shared."""
    runs: dict[Name, list[Run]] = {name: [] for name in contenders}
    for repeat in range(1, REPEATS + 1):
        for name, contender in contenders.items():
            label = name if isinstance(name, str) else ", ".join(name)
            progress(f"  {label}, run {repeat} of {REPEATS}")
            runs[name].append(contender())
    return {name: min(runs[name], key=lambda run: run.seconds) for name in runs}

"""Writes a kind of traffic as log files, and keeps them for the next run."""

import json
import os
import shutil
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import tomli_w
from xopen import xopen

from benchmarks.report import progress

CACHE = Path(__file__).parents[2] / ".bench"
SEED = 1
CHUNK_EVENTS = 10_000
SAMPLE_EVENTS = 500
# Long past, so that every event is ripe. Event number n comes n milliseconds later.
START_MS = 1_735_689_600_000
MEAN_CLICK_DELAY_MS = 20_000
# Inside the default window, so that the join finds the labels that the peers are given.
MAX_CLICK_DELAY_MS = 300_000


@dataclass(frozen=True)
class Chunk:
    impressions: bytes
    joined: bytes
    clicked: np.ndarray


@dataclass(frozen=True)
class Traffic:
    """`draw` makes the events with the given numbers: id "e<number>", ts START_MS + number."""

    name: str
    draw: Callable[[np.random.Generator, np.ndarray], Chunk]
    config: dict[str, Any] | None = None  # what stream-ctr needs to be told of their shape


@dataclass(frozen=True)
class Logs:
    impressions: Path
    clicks: Path
    joined: Path
    events: int
    positives: int
    config: Path | None = None
    label: str | None = None  # the impressions' own column, which is then read for the clicks

    @property
    def arguments(self) -> list[str | Path]:
        """What names these logs to stream-ctr."""
        labels: list[str | Path] = (
            ["--label", self.label] if self.label else ["--clicks", self.clicks]
        )
        return [self.impressions, *labels, *(["--config", self.config] if self.config else [])]

    def warm_page_cache(self) -> None:
        for path in (self.impressions, self.clicks, self.joined):
            with path.open("rb") as file:
                while file.read(1 << 20):
                    pass


def generate(traffic: Traffic, events: int, *, suffix: str = "", joined: bool = True) -> Logs:
    """`suffix` (".zst", ".gz") compresses; `joined` adds the rows in Vowpal Wabbit's format."""
    folder = CACHE / f"{traffic.name}-{events}{suffix}{'' if joined else '-unjoined'}"
    paths = (
        folder / f"impressions.jsonl{suffix}",
        folder / f"clicks.jsonl{suffix}",
        folder / f"joined.vw{suffix}" if joined else Path(os.devnull),
    )
    # Written last and named for what the generator makes, so partial or stale data is never used.
    manifest = folder / f"manifest-{_checksum(traffic):08x}.json"
    if not manifest.exists():
        progress(f"  Generating {events:,} events in {folder}")
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        manifest.write_text(json.dumps({"positives": _write(traffic, events, *paths)}))
    config = None
    if traffic.config:
        (config := folder / "config.toml").write_text(tomli_w.dumps(traffic.config))
    return Logs(*paths, events, json.loads(manifest.read_text())["positives"], config)


def _checksum(traffic: Traffic) -> int:
    with TemporaryDirectory() as folder:
        paths = [Path(folder, name) for name in ("impressions", "clicks", "joined")]
        _write(traffic, SAMPLE_EVENTS, *paths)
        return zlib.crc32(b"".join(map(Path.read_bytes, paths)))


def _write(traffic: Traffic, events: int, impressions: Path, clicks: Path, joined: Path) -> int:
    random = np.random.default_rng(SEED)
    clicked = []
    with xopen(impressions, "wb") as impression_file, xopen(joined, "wb") as joined_file:
        for first in range(0, events, CHUNK_EVENTS):
            numbers = np.arange(first, min(first + CHUNK_EVENTS, events))
            chunk = traffic.draw(random, numbers)
            impression_file.write(chunk.impressions)
            joined_file.write(chunk.joined)
            clicked.append(numbers[chunk.clicked])
    numbers = np.concatenate(clicked)
    delays = np.minimum(random.exponential(MEAN_CLICK_DELAY_MS, len(numbers)), MAX_CLICK_DELAY_MS)
    times = START_MS + numbers + delays.astype(np.int64)
    with xopen(clicks, "wb") as click_file:
        for time, number in sorted(zip(times.tolist(), numbers.tolist(), strict=True)):
            click_file.write(b'{"impression_id":"e%d","ts":%d}\n' % (number, time))
    return len(numbers)

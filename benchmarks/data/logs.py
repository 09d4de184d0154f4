"""Writes a kind of traffic as log files, and keeps them for the next run."""

import json
import os
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from xopen import xopen

from benchmarks.report import progress

CACHE = Path(__file__).parents[2] / ".bench"
SEED = 1
CHUNK_EVENTS = 10_000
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


@dataclass(frozen=True)
class Logs:
    impressions: Path
    clicks: Path
    joined: Path
    events: int
    positives: int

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
    # Written last and named for the generators' source, so partial or stale data is never used.
    manifest = folder / f"manifest-{_source_checksum():08x}.json"
    if not manifest.exists():
        progress(f"  Generating {events:,} events in {folder}")
        folder.mkdir(parents=True, exist_ok=True)
        for stale in folder.glob("manifest-*"):
            stale.unlink()
        manifest.write_text(json.dumps({"positives": _write(traffic, events, *paths)}))
    return Logs(*paths, events, json.loads(manifest.read_text())["positives"])


def _source_checksum() -> int:
    return zlib.crc32(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py")))))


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

"""Traffic laid out in time, as chunks that are ready to write or publish."""

import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stream_ctr.simulation.traffic import Traffic

START_MS = 1_767_225_600_000  # 2026-01-01T00:00:00Z: fixed, so that a seed fixes every byte
_CHUNK_SIZE = 20_000
_LIVE_CHUNK_SIZE = 1000  # small, so that timestamps stay current when Kafka is the slower side
_TICK_SECONDS = 0.02


class Chunk(NamedTuple):
    impressions: list[bytes]
    clicks: list[bytes]


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def in_simulated_time(traffic: Traffic, events: int, rate: float) -> Iterator[Chunk]:
    """As fast as they can be made. Only the timestamps follow `rate`, in impressions a second."""
    while traffic.moment < events:
        moments = np.arange(traffic.moment, min(traffic.moment + _CHUNK_SIZE, events))
        times_ms = START_MS + (moments * 1000 / rate).astype(np.int64)
        yield Chunk(traffic.show(times_ms).events, traffic.clicks_due(times_ms[-1]))


def in_real_time(traffic: Traffic, events: float, rate: float) -> Iterator[Chunk]:
    """Each event when it is due, by the clock. `events` may be infinite."""
    started = time.monotonic()
    stamp_ms = 0
    while traffic.moment < events:
        owed = int(min((time.monotonic() - started) * rate + 1, events)) - traffic.moment
        stamp_ms = max(stamp_ms, now_ms())
        shown = traffic.show(np.full(min(owed, _LIVE_CHUNK_SIZE), stamp_ms))
        yield Chunk(shown.events, traffic.clicks_due(stamp_ms))
        if owed <= _LIVE_CHUNK_SIZE:
            time.sleep(_TICK_SECONDS)

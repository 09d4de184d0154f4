"""How one feed spells its times and types of event, as arrays for the kernels."""

import functools
from bisect import bisect_left
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from stream_ctr.compiled.machine import Bytes
from stream_ctr.config import NO_OUTCOME
from stream_ctr.features.epochs import YEAR_2200
from stream_ctr.features.hashing import hash_string
from stream_ctr.features.shapes import Shape
from stream_ctr.features.times import Zone

_STEP = 5 * 86_400  # seconds: no zone has changed its offset twice so quickly


class Dialect(NamedTuple):
    time_format: Bytes
    zone: Zone
    types: NDArray[np.int64]  # hashes of the types to take, or none to take all
    is_second_reader: bool
    outcomes: NDArray[np.int64]  # hashes of their names, after that of having none; or empty
    is_click: bool
    outcome_is_type: bool


def make_dialect(shape: Shape, outcomes: Sequence[str]) -> Dialect:
    outcome_is_type = bool(shape.type and shape.outcome == shape.type)
    return Dialect(
        np.frombuffer(bytearray(shape.time_format or "", "utf-8"), np.uint8),
        _zone_table(shape.time_zone) if shape.time_zone else np.empty((0, 2), np.int64),
        _hashes([*shape.types, *(outcomes if outcome_is_type else ())]),
        shape.is_second_reader,
        _hashes([NO_OUTCOME, *outcomes] if outcomes else ()),
        shape.outcome is not None,
        outcome_is_type,
    )


def _hashes(names: Sequence[str]) -> NDArray[np.int64]:
    return np.array([hash_string(name) for name in names], np.int64)


@functools.cache
def _zone_table(name: str) -> Zone:
    """A local time that occurs twice is taken as its first occurrence."""
    zone, epoch = ZoneInfo(name), datetime(1970, 1, 1)

    def offset(local: int) -> int:
        return int(
            (zone.utcoffset(epoch + timedelta(seconds=local)) or timedelta()).total_seconds()
        )

    rows = [(0, offset(0))]
    for start in range(0, YEAR_2200, _STEP):
        if offset(start + _STEP) != rows[-1][1]:
            span = range(start, start + _STEP + 1)
            change = span[bisect_left(span, True, key=lambda local: offset(local) != rows[-1][1])]
            rows.append((change, offset(change)))
    return np.array(rows, np.int64)

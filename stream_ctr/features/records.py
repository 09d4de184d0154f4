"""Lays records out in one buffer as the scanner needs them: a NUL after each, and room to spare."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_ctr.compiled.jit import kernel
from stream_ctr.compiled.machine import LANE, Bytes, bytes_between, lowest_bit
from stream_ctr.features.hashing import PADDING
from stream_ctr.features.problems import MAX_RECORD_BYTES
from stream_ctr.features.text import NEWLINE

SPARE_BYTES = MAX_RECORD_BYTES + 3 * PADDING  # after the last record, for unescaped text


class RawRecords(NamedTuple):
    data: Bytes
    starts: NDArray[np.int64]  # of each record, and one past the last record's NUL

    def record(self, index: int) -> bytes:
        return self.data[self.starts[index] : self.starts[index + 1] - 1].tobytes()

    def head(self, count: int) -> "RawRecords":
        """A copy of the first records, as the scanner writes over what follows the last one."""
        return pack([self.record(index) for index in range(min(count, len(self.starts) - 1))])


def pack(values: Sequence[bytes]) -> RawRecords:
    sizes = np.fromiter(map(len, values), np.int64, len(values))
    starts = np.concatenate(([0], np.cumsum(sizes + 1)))
    spare = min(int(sizes.max(initial=0)) + 3 * PADDING, SPARE_BYTES)
    return RawRecords(np.frombuffer(bytearray(1).join([*values, bytes(spare)]), np.uint8), starts)


def split_lines(data: Bytes, size: int) -> RawRecords:
    """Take each line of `data[:size]`, which ends in a newline and has SPARE_BYTES after it."""
    parts, start = [np.zeros(1, np.int64)], 0
    while start < size:
        starts = np.empty(size // 64 + LANE, np.int64)
        found, start = _cut_lines(data, start, size, starts)
        parts.append(starts[:found])
    return RawRecords(data, np.concatenate(parts))


@kernel
def _cut_lines(data: Bytes, at: int, size: int, starts: NDArray[np.int64]) -> tuple[int, int]:
    found = 0
    while at < size and found + LANE <= len(starts):
        newlines = bytes_between(data, at, NEWLINE, NEWLINE)
        while newlines and at + lowest_bit(newlines) < size:
            end = at + lowest_bit(newlines)
            data[end] = 0
            starts[found] = end + 1
            found += 1
            newlines &= newlines - 1
        at += LANE
    return found, at

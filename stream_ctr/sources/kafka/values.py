"""Kafka records' values in one buffer, so that reading makes no Python object for each."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import overload

import numpy as np

from stream_ctr.compiled.machine import Bytes
from stream_ctr.compiled.runs import Indexes, copy_runs, edges_of
from stream_ctr.features.hashing import PADDING
from stream_ctr.features.records import SPARE_BYTES, RawRecords


class Values(Sequence[bytes]):
    def __init__(self, data: Bytes, starts: Indexes, sizes: Indexes) -> None:
        self.data, self.starts, self.sizes = data, starts, sizes

    @classmethod
    def of(cls, values: Sequence[bytes]) -> "Values":
        sizes = np.fromiter(map(len, values), np.int64, len(values))
        return cls(np.frombuffer(bytearray().join(values), np.uint8), edges_of(sizes)[:-1], sizes)

    @classmethod
    def joined(cls, runs: Sequence["Values"]) -> "Values":
        if len(runs) == 1:
            return runs[0]
        shifts = accumulate((len(run.data) for run in runs), initial=0)
        starts = np.concatenate([run.starts + at for run, at in zip(runs, shifts, strict=False)])
        sizes = np.concatenate([run.sizes for run in runs])
        return cls(np.concatenate([run.data for run in runs]), starts, sizes)

    def __len__(self) -> int:
        return len(self.sizes)

    @overload
    def __getitem__(self, which: int) -> bytes: ...
    @overload
    def __getitem__(self, which: slice | Indexes) -> "Values": ...
    def __getitem__(self, which: int | slice | Indexes) -> "bytes | Values":
        if isinstance(which, slice | np.ndarray):
            return Values(self.data, self.starts[which], self.sizes[which])
        return self.data[self.starts[which] :][: self.sizes[which]].tobytes()

    def __iter__(self) -> Iterator[bytes]:
        data, spans = self.data.data, zip(self.starts.tolist(), self.sizes.tolist(), strict=True)
        return (data[start : start + size].tobytes() for start, size in spans)

    def split(self, count: int) -> tuple["Values", "Values"]:
        return self[:count], self[count:]

    def compacted(self) -> "Values":
        """Queues are bounded by their values' sizes, so a buffer must not hold much besides."""
        if 2 * self.sizes.sum() >= len(self.data):
            return self
        edges = edges_of(self.sizes)
        data = np.empty(edges[-1], np.uint8)
        copy_runs(self.data, self.starts, self.sizes, data, edges)
        return Values(data, edges[:-1], self.sizes)

    def packed(self) -> RawRecords:
        return interleave([self], [np.arange(len(self))], self.sizes)


def interleave(runs: Sequence[Values], seats: Sequence[Indexes], sizes: Indexes) -> RawRecords:
    """Lay records of these sizes out for the encoder. `seats` says which each run's values are."""
    starts = edges_of(sizes + 1)
    spare = min(int(sizes.max(initial=0)) + 3 * PADDING, SPARE_BYTES)
    data = np.empty(starts[-1] + spare, np.uint8)
    for run, own in zip(runs, seats, strict=True):
        copy_runs(run.data, run.starts, run.sizes, data, starts[own])
    data[starts[1:] - 1] = data[starts[-1] :] = 0
    return RawRecords(data, starts)

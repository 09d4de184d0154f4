"""Copies many short runs of an array at once, for which NumPy would need an index of every item."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_ctr.compiled.jit import kernel
from stream_ctr.compiled.machine import Bytes, unsigned

Indexes = NDArray[np.int64]


def edges_of(lengths: NDArray[Any]) -> Indexes:
    """Where runs of these lengths start if they follow each other, and where the last ends."""
    edges = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(dtype=np.int64, out=edges[1:])
    return edges


def copy_runs(
    source: NDArray[Any], starts: Indexes, lengths: Indexes, out: NDArray[Any], places: Indexes
) -> None:
    """Copy `lengths[n]` items from `source[starts[n]:]` to `out[places[n]:]`. Nothing is checked."""
    _copy(source.view(np.uint8), starts, lengths, out.view(np.uint8), places, out.itemsize)


@kernel
def _copy(
    source: Bytes, starts: Indexes, lengths: Indexes, out: Bytes, places: Indexes, size: int
) -> None:
    for run in range(len(lengths)):
        start, place = starts[run] * size, places[run] * size
        for index in range(lengths[run] * size):
            out[unsigned(place + index)] = source[unsigned(start + index)]

"""Entries in the order they came, found by id, and forgotten oldest first.

Entries are numbered from 0 for ever and kept in a ring. Each links to the previous entry of its
hash bucket. A search stops at the first forgotten number, so forgetting costs nothing.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_ctr.compiled.jit import inline, kernel
from stream_ctr.compiled.machine import prefetch, unsigned
from stream_ctr.examples import Records

NONE = -1
FIRST, END = range(2)
COUNTED = 1
_LAST_NUMBER = 1 << 62  # only damage gets here, and counting on would overflow

# `detail` is a click's arrival or an impression's checksum. `mark` is an impression's outcome. A
# click's is twice its outcome, plus COUNTED once it has been.
STORED_ENTRY = np.dtype([("id", "<i8"), ("ts", "<i8"), ("detail", "<i8"), ("mark", "i1")])
_ENTRY = np.dtype([("previous", "i8"), *STORED_ENTRY.descr], align=True)


class Ring(NamedTuple):
    entries: Records
    buckets: NDArray[np.int64]  # the newest entry of each
    span: NDArray[np.int64]  # the numbers of the oldest entry and of the next


class IdLog:
    def __init__(self) -> None:
        self.ring = _empty_ring(1024, 0)

    @property
    def span(self) -> tuple[int, int]:
        return int(self.ring.span[FIRST]), int(self.ring.span[END])

    def __len__(self) -> int:
        first, end = self.span
        return end - first

    def reserve(self, size: int, eventually: int = 0) -> None:
        """Make room to hold `size` entries in all, and take a long step toward `eventually`."""
        if size > len(self.ring.entries):
            size = max(size, min(32 * size, eventually))
            first, end = self.span
            kept = self.read(first, end)
            self.ring = _empty_ring(1 << (size - 1).bit_length(), first)
            _extend(self.ring, kept)

    def read(self, start: int, end: int) -> Records:
        entries = np.empty(end - start, STORED_ENTRY)
        _read(self.ring, start, entries)
        return entries

    def restore(self, first: int, start: int, entries: Records) -> None:
        """Append entries numbered from `start`, and forget those before `first`."""
        old_first, old_end = self.span
        follows_on = start == old_end or old_end <= first == start
        if not (follows_on and old_first <= first <= start < _LAST_NUMBER):
            raise ValueError("remembered ids do not follow on")
        self.ring.span[:] = first, start
        self.reserve(len(self) + len(entries))
        _extend(self.ring, entries.copy())

    def mark(self, numbers: NDArray[np.int64]) -> None:
        kept = numbers[numbers >= self.span[FIRST]]
        self.ring.entries["mark"][kept % len(self.ring.entries)] |= COUNTED


def _empty_ring(capacity: int, first: int) -> Ring:
    return Ring(np.empty(capacity, _ENTRY), np.full(2 * capacity, NONE), np.full(2, first))


@inline
def entry_at(ring: Ring, number: int) -> Any:
    return ring.entries[unsigned(number & (len(ring.entries) - 1))]


@inline
def _bucket(ring: Ring, identity: int) -> int:
    return unsigned(identity & (len(ring.buckets) - 1))


@inline
def _search(ring: Ring, number: int, identity: int) -> int:
    while number >= ring.span[FIRST]:
        entry = entry_at(ring, number)
        if entry["id"] == identity:
            return number
        number = entry["previous"]
    return NONE


@inline
def find(ring: Ring, identity: int) -> int:
    """The number of the newest entry with this id, or NONE."""
    return _search(ring, ring.buckets[_bucket(ring, identity)], identity)


@inline
def find_older(ring: Ring, number: int) -> int:
    entry = entry_at(ring, number)
    return _search(ring, entry["previous"], entry["id"])


@inline
def prepare_to_find(ring: Ring, soon: int, later: int) -> None:
    """Hide the two cache misses of a search: the bucket for `later`, the entry for `soon`."""
    prefetch(ring.buckets, _bucket(ring, later))
    prefetch(ring.entries, ring.buckets[_bucket(ring, soon)] & (len(ring.entries) - 1))


@inline
def append(ring: Ring, identity: int, ts: int, detail: int, mark: int) -> None:
    entry, bucket = entry_at(ring, ring.span[END]), _bucket(ring, identity)
    entry["id"], entry["ts"], entry["detail"], entry["mark"] = identity, ts, detail, mark
    entry["previous"], ring.buckets[bucket] = ring.buckets[bucket], ring.span[END]
    ring.span[END] += 1


@kernel
def _extend(ring: Ring, entries: Records) -> None:
    for entry in entries:
        append(ring, entry["id"], entry["ts"], entry["detail"], entry["mark"])


@kernel
def _read(ring: Ring, start: int, out: Records) -> None:
    for index in range(len(out)):
        entry, copy = entry_at(ring, start + index), out[index]
        copy["id"], copy["ts"] = entry["id"], entry["ts"]
        copy["detail"], copy["mark"] = entry["detail"], entry["mark"]

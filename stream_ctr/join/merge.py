"""Merges a topic's partitions into one order: by arrival, then partition, then offset."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from stream_ctr.examples import Records
from stream_ctr.fifo import Fifo, joined

PLACE = np.dtype(
    [
        ("partition", "i8"),
        ("offset", "i8"),
        ("arrival", "i8"),
        ("stamp", "i8"),
        ("deadline", "i8"),
        ("size", "i8"),
    ]
)
_BUFFER_BYTES = 48 << 20  # for all partitions together
_BYTES_PER_RECORD = 100  # beside its value


class Arrived(NamedTuple):
    places: Records
    values: list[bytes]  # empty if the caller keeps them itself


def arrived(
    partition: int, offsets: Records, arrivals: Records, values: list[bytes], sizes: Records
) -> Arrived:
    """The caller fills in the stamps and deadlines, if it has a use for them."""
    places = np.zeros(len(offsets), PLACE)
    places["partition"], places["offset"], places["arrival"] = partition, offsets, arrivals
    places["size"] = sizes
    return Arrived(places, values)


def position_of(places: Records, index: int) -> dict[str, int]:
    """Where one record is in its topic, as a reject names it."""
    return {name: int(places[index][name]) for name in ("partition", "offset")}


class _Buffer:
    def __init__(self) -> None:
        self.places = Fifo(PLACE)
        self.values: list[bytes] = []
        self.bytes = 0


class Merger:
    def __init__(self) -> None:
        self._buffers: defaultdict[int, _Buffer] = defaultdict(_Buffer)

    def add(self, partition: int, arrived: Arrived) -> None:
        buffer = self._buffers[partition]
        buffer.places.append(arrived.places)
        buffer.values += arrived.values
        buffer.bytes += _cost(arrived.places)

    def full(self, partitions: int) -> set[int]:
        """The partitions that are far enough ahead of the others to pause."""
        share = _BUFFER_BYTES // partitions
        return {partition for partition, buffer in self._buffers.items() if buffer.bytes > share}

    def take(self, frontiers: Mapping[int, int]) -> Arrived:
        """All that no unread record can precede, given the earliest that each could arrive."""
        arrival, first_partition = min((time, partition) for partition, time in frontiers.items())
        places, values = [], []
        for partition, buffer in sorted(self._buffers.items()):
            limit = arrival + (partition <= first_partition)
            count = int(np.searchsorted(buffer.places.items["arrival"], limit))
            if count:
                places.append(buffer.places.pop(count))
                values += buffer.values[:count]
                del buffer.values[:count]
                buffer.bytes -= _cost(places[-1])
        if len(places) <= 1:
            return Arrived(places[0] if places else np.empty(0, PLACE), values)
        merged = joined(places)
        order = np.argsort(merged["arrival"], kind="stable")
        return Arrived(merged.take(order), values and list(map(values.__getitem__, order.tolist())))


def _cost(places: Records) -> int:
    return int(places["size"].sum()) + _BYTES_PER_RECORD * len(places)

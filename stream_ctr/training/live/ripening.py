"""Encoded impressions, in learning order, waiting for their deadlines to pass."""

from collections import Counter, deque
from collections.abc import Iterator
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from stream_ctr.examples import EXAMPLE, Examples, Records
from stream_ctr.fifo import ChunkedFifo, Fifo
from stream_ctr.join.joiner import Times
from stream_ctr.join.merge import PLACE
from stream_ctr.training.rejects import Reject

T = TypeVar("T")

CAPACITY = 1 << 18  # records or examples; the rest wait in Kafka
_FEATURE_CAPACITY, _PIECE_FEATURES = 1 << 24, 1 << 20


class Batch(NamedTuple):
    places: Records  # one for each record
    row_ends: NDArray[np.int64]  # how many examples each record and those before it made
    rows: Records
    slots: ChunkedFifo
    values: ChunkedFifo
    arrivals: Times  # these two, one for each example
    deadlines: Times
    rejects: list[Reject]
    censuses: list[tuple[Counter[str], int]]

    def take_examples(self) -> Iterator[Examples]:
        """In pieces, as a copy of all the features at once would double their memory."""
        for rows in np.array_split(self.rows, len(self.slots) // _PIECE_FEATURES + 1):
            slots, values = _features_in(rows)
            yield Examples(rows, self.slots.pop(slots), self.values.pop(values))


class Ripening:
    """Counts are of records. A record makes any number of examples, or rows."""

    def __init__(self) -> None:
        self.rows, self.arrivals, self.deadlines = Fifo(EXAMPLE), Fifo(np.int64), Fifo(np.int64)
        self.places, self._row_ends = Fifo(PLACE), Fifo(np.int64)
        self._record_deadlines = Fifo(np.int64)
        self._slots, self._values = ChunkedFifo(np.uint32), ChunkedFifo(np.float64)
        self._rejects: deque[tuple[int, Reject]] = deque()
        self._censuses: deque[tuple[int, tuple[Counter[str], int]]] = deque()
        self._records_taken = self._rows_taken = self._latest_deadline = self._rejected_bytes = 0

    def __len__(self) -> int:
        return len(self.places)

    @property
    def fullness(self) -> float:
        bulk = len(self._slots) + self._rejected_bytes // 4
        return max(len(self) / CAPACITY, len(self.rows) / CAPACITY, bulk / _FEATURE_CAPACITY)

    def add(
        self, places: Records, examples: Examples, census: Counter[str], rejects: dict[int, Reject]
    ) -> None:
        rows, first = examples.rows, self._records_taken + len(self)
        # Ripe ones leave in order, so none is due before the one ahead of it.
        deadlines = np.maximum.accumulate(np.maximum(places["deadline"], self._latest_deadline))
        self._latest_deadline = int(deadlines[-1])
        made = np.bincount(rows["record"], minlength=len(places))
        self._row_ends.append(self._rows_taken + len(self.rows) + made.cumsum())
        self.places.append(places)
        self._record_deadlines.append(deadlines)
        self.rows.append(rows)
        self.arrivals.append(places["arrival"].repeat(made))
        self.deadlines.append(deadlines.repeat(made))
        self._slots.append(examples.slots)
        self._values.append(examples.values)
        self._rejects.extend((first + index, reject) for index, reject in rejects.items())
        self._rejected_bytes += sum(len(reject.record) for reject in rejects.values())
        self._censuses.append((first, (census, len(rows))))

    @property
    def next_deadline(self) -> int:
        return self.deadline_of(0)

    def deadline_of(self, record: int) -> int:
        return int(self._record_deadlines.items[record])

    def due_before(self, time: int) -> int:
        return int(np.searchsorted(self._record_deadlines.items, time))

    def rows_in(self, records: int) -> int:
        return int(self._row_ends.items[records - 1]) - self._rows_taken if records else 0

    def records_before(self, row: int) -> int:
        """How many records end before this row."""
        return int(np.searchsorted(self._row_ends.items, self._rows_taken + row, side="right"))

    def take(self, records: int) -> Batch:
        count = self.rows_in(records)
        rows = self.rows.pop(count)
        slots, values = _features_in(rows)
        row_ends = self._row_ends.pop(records) - self._rows_taken
        self._record_deadlines.pop(records)
        self._records_taken += records
        self._rows_taken += count
        rejects = _pop_before(self._rejects, self._records_taken)
        self._rejected_bytes -= sum(len(reject.record) for reject in rejects)
        return Batch(
            self.places.pop(records),
            row_ends,
            rows,
            self._slots.split_off(slots),
            self._values.split_off(values),
            self.arrivals.pop(count),
            self.deadlines.pop(count),
            rejects,
            _pop_before(self._censuses, self._records_taken),
        )


def _features_in(rows: Records) -> tuple[int, int]:
    """How many slots and values they have."""
    linear = int(rows["linear"].sum())
    return int(rows["plain"].sum()) + linear + int(rows["crossed"].sum()), linear


def _pop_before(queue: deque[tuple[int, T]], record: int) -> list[T]:
    taken = []
    while queue and queue[0][0] < record:
        taken.append(queue.popleft()[1])
    return taken


def last_of_each(places: Records) -> Records:
    """The last of these records in each partition."""
    last = np.full(int(places["partition"].max(initial=-1)) + 1, -1)
    np.maximum.at(last, places["partition"], np.arange(len(places)))
    return places.take(last[last >= 0])


def offsets_after(places: Records) -> dict[int, int]:
    return {int(last["partition"]): int(last["offset"]) + 1 for last in last_of_each(places)}

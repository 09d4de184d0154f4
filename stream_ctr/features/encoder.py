"""From JSON bytes to examples, a batch or a record at a time."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_ctr.compiled.jit import bind, inline, kernel
from stream_ctr.compiled.machine import Bytes, unsigned
from stream_ctr.config import FeatureSettings
from stream_ctr.examples import EXAMPLE, Examples, Records
from stream_ctr.features import problems
from stream_ctr.features.census import field_names, take_census
from stream_ctr.features.dialect import Dialect, make_dialect
from stream_ctr.features.envelope import check_type, read_envelope
from stream_ctr.features.hashing import PADDING
from stream_ctr.features.members import table_is_crowded
from stream_ctr.features.origins import SIGHTING, trace
from stream_ctr.features.plan import Plan, make_plan, rule_names
from stream_ctr.features.problems import ACCEPTED, MAX_PAGE_FEATURES, MAX_PAGE_ITEMS
from stream_ctr.features.records import RawRecords
from stream_ctr.features.scanner import scan
from stream_ctr.features.shapes import Shape
from stream_ctr.features.slots import ROOM, uncount, write_slots
from stream_ctr.features.workspace import FIRST_STAND_IN, Workspace, forget_members, make_workspace

BATCH_FEATURES = 1 << 21  # a batch ends with the record that passes this many
_BATCH_ROWS = 1 << 16


class Encoded(NamedTuple):
    """A run of records, encoded. Rows count their `record` from `first`."""

    first: int
    problems: NDArray[np.int8]  # one for each record taken
    examples: Examples
    census: Counter[str]
    sightings: Records  # these three are empty unless asked for
    origins: NDArray[np.int32]
    member_names: dict[int, str]


class Encoder:
    """Encodes events of one shape. Each thread needs its own."""

    def __init__(
        self, features: FeatureSettings, shape: Shape, outcomes: Sequence[str] = ()
    ) -> None:
        self._shape = shape
        self._paths = shape.paths() | {"outcomes": ", ".join(map(repr, outcomes))}
        self._dialect = make_dialect(shape, outcomes)
        self._plan = make_plan(features, shape)
        self._stand_ins = dict(enumerate(rule_names(features, shape), FIRST_STAND_IN))
        page_items = MAX_PAGE_ITEMS if shape.items else 0
        self._work = make_workspace(self._plan, problems.MAX_RECORD_BYTES, page_items)
        room = BATCH_FEATURES + ROOM + (MAX_PAGE_FEATURES if shape.items else 0)
        self._rows = np.zeros(_BATCH_ROWS + page_items, EXAMPLE)  # their padding is published
        self._slots = np.empty(room, np.uint32)
        self._values = np.empty(room, np.float64)

    def encode_all(self, raw: RawRecords, *, inspect: bool = False) -> Iterator[Encoded]:
        """One batch, or several if the records make very many features."""
        first = 0
        while first < len(raw.starts) - 1:
            encoded = self._encode_from(raw, first, inspect)
            first += len(encoded.problems)
            yield encoded

    def _encode_from(self, raw: RawRecords, first: int, inspect: bool) -> Encoded:
        found = np.empty(len(raw.starts) - 1 - first, np.int8)
        out = Examples(self._rows, self._slots, self._values)
        seen = np.empty(len(self._slots) if inspect else 0, SIGHTING)
        origins = np.empty((len(seen), 2), np.int32)
        tables = self._dialect, self._plan, self._work
        records, rows, slots, values, sightings = _encode(
            raw.data, raw.starts[first:], found, out, seen, origins, *tables
        )
        names = (
            self._stand_ins | field_names(self._work, self._plan, self._shape) if inspect else {}
        )
        census = take_census(self._work, self._plan, self._shape)
        if table_is_crowded(self._work):
            forget_members(self._work, self._plan)
        # The rows as bytes: NumPy copies records a field at a time, and holds the GIL meanwhile.
        own_rows = out.rows[:rows].view(np.uint8).copy().view(EXAMPLE)
        examples = Examples(own_rows, out.slots[:slots].copy(), out.values[:values].copy())
        return Encoded(
            first, found[:records], examples, census, seen[:sightings], origins[:slots], names
        )

    def explain(self, problem: int, record: bytes) -> str:
        return problems.explain(problem, record, self._paths)


class RecordEncoder(Encoder):
    """For a caller with one record at a time, which cannot afford a batch's copies and census."""

    def __init__(self, features: FeatureSettings, shape: Shape, *, counts_fields: bool) -> None:
        super().__init__(features, shape)
        self._counts_fields = counts_fields
        self._census: Counter[str] = Counter()
        data = np.empty(2 * problems.MAX_RECORD_BYTES + 4 * PADDING, np.uint8)
        starts, found = np.zeros(2, np.int64), np.empty(1, np.int8)
        self._record, self._starts, self._found = data.data, starts.data, found.data
        out = Examples(self._rows, self._slots, self._values)
        uninspected = np.empty(0, SIGHTING), np.empty((0, 2), np.int32)
        tables = self._dialect, self._plan, self._work
        self._arguments: tuple[Any, ...] = data, starts, found, out, *uninspected, *tables
        self._kernel = bind(_encode)

    def encode_one(self, record: bytes) -> tuple[int, Examples]:
        """The record's problem, and its examples, which the next call overwrites."""
        size, rows, slots, values = len(record), 0, 0, 0
        problem = problems.TOO_LARGE
        if size <= problems.MAX_RECORD_BYTES:
            self._record[:size], self._record[size], self._starts[1] = record, 0, size + 1
            taken, rows, slots, values, _ = self._kernel(*self._arguments)
            if not taken:  # the table of members is crowded
                if self._counts_fields:
                    self._census = self.take_census()
                forget_members(self._work, self._plan)
                return self.encode_one(record)
            problem = self._found[0]
        return problem, Examples(self._rows[:rows], self._slots[:slots], self._values[:values])

    def take_census(self) -> Counter[str]:
        """Of the examples made since the last call."""
        census, self._census = self._census, Counter()
        census.update(take_census(self._work, self._plan, self._shape))
        return census


@inline
def _checksum(slots: NDArray[np.uint32], start: int, end: int) -> int:
    total = 0
    for index in range(start, end):
        total += int(slots[unsigned(index)])
    return total & 0x7FFF_FFFF


@kernel
def _encode(
    data: Bytes,
    starts: NDArray[np.int64],
    found: NDArray[np.int8],
    out: Examples,
    seen: Records,
    origins: NDArray[np.int32],
    dialect: Dialect,
    plan: Plan,
    work: Workspace,
) -> tuple[int, int, int, int, int]:
    """Return how many records were taken, and the rows, slots, values and sightings that they made."""
    scratch = int(starts[-1]) + PADDING
    record = rows = slots = values = sightings = 0
    while record < len(found) and rows < _BATCH_ROWS and slots < BATCH_FEATURES:
        if table_is_crowded(work):
            break
        problem = scan(data, int(starts[record]), int(starts[record + 1]) - 1, scratch, plan, work)
        problem = check_type(data, scratch, problem, dialect, work)
        items = int(work.counts[0]["items"]) if plan.layout[0]["paged"] else 1
        before, counted = (rows, slots, values, sightings), 0
        for item in range(items if problem == ACCEPTED else 0):
            row: Records = out.rows[rows]
            problem, position = read_envelope(data, scratch, item, row, dialect, plan, work)
            if problem == ACCEPTED and slots - before[1] > MAX_PAGE_FEATURES:
                problem = problems.TOO_MANY_ITEMS
            if problem != ACCEPTED:
                break
            made = write_slots(item, position, out.slots[slots:], out.values[values:], plan, work)
            counted += 1
            if made.plain < 0:
                problem = problems.TOO_MANY_FEATURES
                break
            row["record"], row["position"] = record, position
            row["plain"], row["linear"], row["crossed"] = made
            row["content"] = _checksum(out.slots, slots, slots + made.plain)
            if len(seen):
                sightings = trace(rows, made, seen, sightings, origins[slots:], plan, work)
            rows += 1
            slots += made.plain + made.linear + made.crossed
            values += made.linear
        if problem != ACCEPTED:
            uncount(counted, plan, work)
            rows, slots, values, sightings = before
        found[record] = problem
        record += 1
    return record, rows, slots, values, sightings

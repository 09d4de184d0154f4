"""Labelled logs, encoded once and held in memory in time order, to be learned many times."""

import logging
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_ctr.analysis.reading import Logs, read_labelled
from stream_ctr.backfill.logs import Piece
from stream_ctr.backfill.run import OnBatch
from stream_ctr.compiled.runs import copy_runs, edges_of
from stream_ctr.config import ModelSettings
from stream_ctr.errors import InputError
from stream_ctr.examples import EXAMPLE, NO_TIME, UNLABELLED, Examples, Records
from stream_ctr.features.encoder import Encoded
from stream_ctr.store.state import MAX_FIELDS

logger = logging.getLogger(__name__)

MOST_BYTES = 2 << 30
# For each slot, the fields that made it, as indexes in `Dataset.fields`: equal unless it is a cross.
TERM = np.dtype([("first", "u2"), ("second", "u2")])
# One value of one field. `key` tells values apart as the model does; `number` is NaN for text.
CELL = np.dtype([("key", "u4"), ("number", "f4"), ("field", "u4")])


@dataclass(frozen=True)
class Dataset:
    examples: Examples  # all have a label
    # These are empty unless it was loaded `by_field`.
    fields: list[str]  # with "position" and "trees", if there are any
    terms: Records
    cells: Records  # row after row
    cell_counts: NDArray[np.int32]

    def __len__(self) -> int:
        return len(self.examples.rows)

    @property
    def labels(self) -> NDArray[np.int8]:
        return self.examples.rows["label"]

    @property
    def slot_counts(self) -> NDArray[np.int32]:
        rows = self.examples.rows
        counts: NDArray[np.int32] = (
            rows["plain"].astype(np.int32) + rows["linear"] + rows["crossed"]
        )
        return counts

    def take(self, chosen: NDArray[Any] | slice) -> "Dataset":
        """The rows with these indexes. A slice of them shares its memory."""
        rows, slots, values = self.examples
        counts, by_field = self.slot_counts, bool(self.fields)
        return replace(
            self,
            examples=Examples(
                rows[chosen], _runs(slots, counts, chosen), _runs(values, rows["linear"], chosen)
            ),
            terms=_runs(self.terms, counts, chosen) if by_field else self.terms,
            cells=_runs(self.cells, self.cell_counts, chosen) if by_field else self.cells,
            cell_counts=self.cell_counts[chosen] if by_field else self.cell_counts,
        )

    def split(self, *shares: float) -> list["Dataset"]:
        """Into earlier and later slices: one for each share, and the rest."""
        cuts = [0, *(np.cumsum(shares) * len(self)).astype(int).tolist(), len(self)]
        slices = [self.take(slice(start, end)) for start, end in pairwise(cuts)]
        if not all(0 < part.labels.sum() < len(part) for part in slices):
            raise InputError(
                f"The logs' {len(self):,} examples, {self.labels.sum():,} of them clicked, are too "
                f"few to split into {len(slices)} slices of time that each have both labels."
            )
        return slices


def time_order(times: NDArray[np.int64]) -> NDArray[np.int64]:
    """The order of a `Dataset`: that of the logs, unless every row has a time."""
    return np.arange(len(times)) if (times == NO_TIME).any() else times.argsort(kind="stable")


def load_dataset(
    logs: Logs,
    settings: ModelSettings,
    *,
    by_field: bool = False,
    most_rows: int | None = None,
    on_batch: OnBatch = lambda *_: None,
) -> tuple[Dataset, dict[str, Any]]:
    """With the figures of `read_labelled`. Reading stops at `most_rows`, or at MOST_BYTES."""
    builder = _Builder(by_field)

    def has_enough() -> bool:
        return builder.size >= MOST_BYTES or builder.rows >= (most_rows or np.inf)

    def add(piece: Piece, encoded: Encoded) -> None:
        builder.add(encoded)
        on_batch(piece, encoded)

    read = read_labelled(logs, settings, add, inspect=by_field, has_enough=has_enough)
    dataset = builder.finish().take(slice(most_rows))
    if builder.size >= MOST_BYTES:
        read["warnings"].append(
            f"Only the first {len(dataset):,} examples are used, which fill {MOST_BYTES >> 30} GB."
        )
        logger.warning("%s", read["warnings"][-1])
    order = time_order(dataset.examples.rows["ts"])
    if (order[1:] < order[:-1]).any():
        dataset = dataset.take(order)
    return dataset, read | {"examples": len(dataset), "positives": int(dataset.labels.sum())}


class _Builder:
    _TYPES: tuple[Any, ...] = (EXAMPLE, np.uint32, np.float64, TERM, CELL, np.int32)

    def __init__(self, by_field: bool) -> None:
        self.rows = self.size = 0
        self._by_field = by_field
        self._fields: dict[str, int] = {}
        self._buffers = [bytearray() for _ in self._TYPES]  # which grow without a second copy

    def add(self, encoded: Encoded) -> None:
        nothing = np.empty(0, np.int32)
        parts = self._describe(encoded) if self._by_field else (nothing, nothing, nothing)
        batch = Dataset(encoded.examples, list(self._fields), *parts)
        if (batch.labels == UNLABELLED).any():
            batch = batch.take(np.flatnonzero(batch.labels != UNLABELLED))
        arrays: tuple[Any, ...] = *batch.examples, batch.terms, batch.cells, batch.cell_counts
        for buffer, array in zip(self._buffers, arrays, strict=True):
            buffer += array.view(np.uint8).data
            self.size += array.nbytes
        self.rows += len(batch)

    def _describe(self, encoded: Encoded) -> tuple[Records, Records, NDArray[np.int32]]:
        seen, origins = encoded.sightings, encoded.origins
        lookup = np.zeros(max(encoded.member_names, default=0) + 1, np.uint16)
        for member in np.flatnonzero(np.bincount(seen["member"])).tolist():
            name = encoded.member_names[member]
            lookup[member] = self._fields.setdefault(name, len(self._fields))
            if len(self._fields) > MAX_FIELDS:
                raise InputError(
                    f"The logs have over {MAX_FIELDS:,} fields, such as {name!r}. If an object's "
                    "keys are values, leave it out with --ignore."
                )
        fields, terms = lookup.take(seen["member"]), np.empty(len(origins), TERM)
        own, other = origins.T
        terms["first"] = fields.take(own)
        terms["second"] = fields.take(np.where(other < 0, own, other))
        # A column at a time, as NumPy is slow to pick whole records.
        is_spelt = seen["at"] > 0
        cells = np.empty(np.count_nonzero(is_spelt), CELL)
        cells["key"], cells["field"] = seen["key"][is_spelt] >> 32, fields[is_spelt]
        with np.errstate(over="ignore"):
            cells["number"] = seen["number"][is_spelt]
        counts = np.bincount(seen["row"][is_spelt], minlength=len(encoded.examples.rows))
        return terms, cells, counts.astype(np.int32)

    def finish(self) -> Dataset:
        arrays = [np.frombuffer(*pair) for pair in zip(self._buffers, self._TYPES, strict=True)]
        return Dataset(Examples(*arrays[:3]), list(self._fields), *arrays[3:])


def _runs(items: NDArray[Any], counts: NDArray[Any], chosen: NDArray[Any] | slice) -> NDArray[Any]:
    """`items` is a run for each row, of that row's count. Returns the chosen rows' runs."""
    edges = edges_of(counts)
    if isinstance(chosen, slice):
        start, end, _ = chosen.indices(len(counts))
        return items[edges[start] : edges[end]]
    lengths = counts[chosen].astype(np.int64)
    places = edges_of(lengths)
    copy_runs(items, edges[chosen], lengths, taken := np.empty(places[-1], items.dtype), places)
    return taken

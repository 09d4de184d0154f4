"""A dataset's cells as a column for each field, and as a matrix for LightGBM."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_ctr.analysis.dataset import Dataset
from stream_ctr.compiled.jit import kernel
from stream_ctr.examples import Records
from stream_ctr.features.forest import LARGEST_NUMBER

MOST_CATEGORIES = 255
_VALUE = np.dtype([("row", "i4"), ("key", "u4"), ("number", "f4")])


class Column(NamedTuple):
    """A field's values in row order. A row may have none, or a list's several."""

    rows: NDArray[np.int32]
    keys: NDArray[np.uint32]
    numbers: NDArray[np.float32]  # NaN for text

    @property
    def is_numeric(self) -> bool:
        return bool(2 * np.isnan(self.numbers).sum() < len(self.numbers))

    def spread(self, values: NDArray[Any], rows: int) -> NDArray[np.float32]:
        """Of `values`, which has one for each of ours, each row's first. NaN if it has none."""
        is_first = np.diff(self.rows, prepend=-1) > 0
        by_row = np.full(rows, np.nan, np.float32)
        by_row[self.rows[is_first]] = values[is_first]
        return by_row


def field_columns(dataset: Dataset) -> dict[str, Column]:
    """Of a dataset that was loaded `by_field`. `position` and `trees` have empty columns."""
    counts = np.bincount(dataset.cells["field"], minlength=len(dataset.fields))
    edges, values = np.concatenate(([0], counts.cumsum())), np.empty(len(dataset.cells), _VALUE)
    _sort_by_field(dataset.cells, dataset.cell_counts, edges.copy(), values)
    parts = (values[start:end] for start, end in pairwise(edges))
    return {
        name: Column(part["row"], part["key"], part["number"])
        for name, part in zip(dataset.fields, parts, strict=True)
    }


class MatrixLayout(NamedTuple):
    """Which fields a matrix has. Made from one slice, it gives any other the same columns."""

    fields: list[str]
    categories: dict[str, NDArray[np.uint32]]  # the sorted keys of each field that is text

    @classmethod
    def of(cls, columns: Mapping[str, Column]) -> "MatrixLayout":
        """Text of many values is left out, as trees would only memorise it."""
        layout = cls([], {})
        for name, column in columns.items():
            if column.is_numeric:
                layout.fields.append(name)
            elif 0 < len(keys := np.unique(column.keys)) <= MOST_CATEGORIES:
                layout.fields.append(name)
                layout.categories[name] = keys
        return layout

    @property
    def categorical(self) -> list[int]:
        """LightGBM's `categorical_feature`."""
        return [index for index, name in enumerate(self.fields) if name in self.categories]

    def matrix(self, columns: Mapping[str, Column], rows: int) -> NDArray[np.float32]:
        """A list gives its first value. What is absent, or is a new category, is NaN."""
        matrix = np.full((rows, len(self.fields)), np.nan, np.float32, order="F")
        for index, name in enumerate(self.fields):
            if (column := columns.get(name)) is None:
                continue
            values: NDArray[Any] = column.numbers.clip(-LARGEST_NUMBER, LARGEST_NUMBER)
            if (known := self.categories.get(name)) is not None:
                places = known.searchsorted(column.keys).clip(max=len(known) - 1)
                values = np.where(known[places] == column.keys, places, np.nan)
            matrix[:, index] = column.spread(values, rows)
        return matrix


@kernel
def _sort_by_field(
    cells: Records, counts: NDArray[np.int32], places: NDArray[np.int64], out: Records
) -> None:
    start = 0
    for row in range(len(counts)):
        for index in range(start, start + counts[row]):
            cell = cells[index]
            value = out[places[cell["field"]]]
            value["row"], value["key"], value["number"] = row, cell["key"], cell["number"]
            places[cell["field"]] += 1
        start += counts[row]

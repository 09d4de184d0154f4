"""The rows of a data frame, and the values of a series, of any library."""

from collections.abc import Iterator, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from river.utils.dataframe import into_series

_PART_ROWS = 4096  # that are Python objects at a time


def rows_of(frame: "nw.DataFrame[Any]") -> Iterator[dict[Any, Any]]:
    for start in range(0, len(frame), _PART_ROWS):
        part = frame[start : start + _PART_ROWS]
        columns = [_values(column) for column in part.iter_columns()]
        for values in zip(*columns, strict=True) if columns else [()] * len(part):
            yield dict(zip(frame.columns, values, strict=True))


def _values(column: Any) -> list[Any]:
    """Without pandas's own nulls and timestamps, which are no JSON."""
    values: list[Any] = column.to_list()
    if column.dtype == nw.Datetime:
        values = [value and value.isoformat() for value in values]
    for index in np.flatnonzero(column.is_null().to_numpy()).tolist():
        values[index] = None
    return values


def listed(series: Any) -> Any:
    return series if isinstance(series, Sequence | np.ndarray) else into_series(series).to_list()

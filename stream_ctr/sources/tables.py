"""Streams what a DuckDB query gives as JSON lines."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import duckdb
import nanoarrow
import numpy as np

from stream_ctr.config import TableSettings, suggest
from stream_ctr.errors import InputError
from stream_ctr.features.cells import JSON, RowWriter
from stream_ctr.features.shapes import Columns, find_column

_SLICE_ROWS = 4096  # written at a time, as DuckDB's batches are far larger than the cache


class Column(NamedTuple):
    name: str
    expression: str  # SQL that gives its cells as text. Names from a file never appear in it.
    mode: int


@functools.cache
def _database() -> duckdb.DuckDBPyConnection:
    """One for the process, as opening it takes longer than reading a small file."""
    options: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "temp_directory": "",
        "enable_external_file_cache": False,  # files go by descriptor, so names come round again
        "threads": 1,  # more would read further ahead, at a cost in memory
    }
    database = duckdb.connect(config=options)
    database.execute("SET GLOBAL TimeZone = 'UTC'")
    return database


def connect() -> duckdb.DuckDBPyConnection:
    return _database().cursor().execute("SET enable_progress_bar = false")


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def split_lists(columns: Iterable[Column], table: TableSettings) -> list[Column]:
    """Cells such as `red,sale` or `["red", "sale"]`, in the columns set to hold lists."""
    wanted = {name.casefold() for name in table.lists}
    nulls = ", ".join(map(literal, ("", *table.nulls)))

    def split(cell: str) -> str:
        separator = f"CASE WHEN {cell} LIKE '[%]' THEN ',' ELSE {literal(table.list_separator)} END"
        padding = f"""CASE WHEN {cell} LIKE '[%]' THEN ' []''"' ELSE ' ' END"""
        parts = f"[trim(part, {padding}) FOR part IN string_split({cell}, {separator})]"
        return f"""CASE WHEN {cell} IN ({nulls}) THEN NULL
            WHEN {cell} LIKE '[%]' AND json_valid({cell}) THEN json({cell})
            ELSE to_json({parts}) END::VARCHAR"""

    return [
        Column(column.name, split(column.expression), JSON)
        if column.name.casefold() in wanted and column.mode != JSON
        else column
        for column in columns
    ]


def missing_column(columns: Columns, required: Sequence[str]) -> str | None:
    """A path into a column of objects needs only that column."""
    for name in required:
        if find_column(name, columns) not in columns and not columns.get(name.partition(".")[0]):
            return name
    return None


def no_such_column(path: object, name: str, names: Sequence[str], advice: str) -> InputError:
    shown = [found[:40] for found in names]
    return InputError(f"{path} has no column {name!r}. {suggest(name, shown)} {advice}")


def write_rows(columns: Sequence[Column], source: str, nulls: Iterable[str]) -> Iterator[Any]:
    """Blocks of whole lines, in the table's order."""
    writer = RowWriter(
        [column.name for column in columns], [column.mode for column in columns], nulls
    )
    selected = ", ".join(f"{column.expression} AS out{at}" for at, column in enumerate(columns))
    try:
        with (
            connect() as connection,
            nanoarrow.ArrayStream(connection.sql(f"SELECT {selected} FROM {source}")) as batches,
        ):
            for batch in batches:
                cells = [_cells(child) for child in batch.iter_children()]
                for first in range(0, len(batch), _SLICE_ROWS):
                    yield writer.write([_slice(data, ends, first) for data, ends in cells])
    except (duckdb.Error, RuntimeError) as error:
        raise OSError(first_line(error)) from None


def first_line(error: Exception) -> str:
    return " ".join(str(error).split("\n")[0].split())[:300]


def _cells(column: Any) -> tuple[Any, Any]:
    """A null's cell is empty, which means the same."""
    _, offsets, data = column.buffers
    ends = np.frombuffer(offsets, np.int32)[column.offset :][: len(column) + 1]
    return np.frombuffer(data, np.uint8), ends


def _slice(data: Any, ends: Any, first: int) -> tuple[Any, Any]:
    ends = ends[first : first + _SLICE_ROWS + 1]
    return data[ends[0] : ends[-1]], ends - ends[0]


class BlockReader:
    def __init__(self, blocks: Iterator[Any]) -> None:
        self._blocks, self._block = blocks, memoryview(b"")

    def readinto1(self, buffer: memoryview) -> int:
        while not self._block:
            if (block := next(self._blocks, None)) is None:
                return 0
            self._block = memoryview(block)
        count = min(len(buffer), len(self._block))
        buffer[:count], self._block = self._block[:count], self._block[count:]
        return count

"""Streams what a DuckDB query gives as JSON lines."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import duckdb
import nanoarrow
import numpy as np

from stream_ctr.config import TableSettings, suggest
from stream_ctr.errors import InputError
from stream_ctr.features.cells import JSON, RowWriter
from stream_ctr.features.shapes import Columns, find_column


class Column(NamedTuple):
    name: str
    expression: str  # SQL that gives its cells as text. Names from a file never appear in it.
    mode: int


def connect() -> duckdb.DuckDBPyConnection:
    options: dict[str, Any] = {"autoinstall_known_extensions": False, "temp_directory": ""}
    connection = duckdb.connect(config=options)
    connection.execute("SET enable_progress_bar = false")
    return connection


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


def write_rows(
    connection: duckdb.DuckDBPyConnection,
    columns: Sequence[Column],
    source: str,
    nulls: Iterable[str],
) -> Iterator[Any]:
    """Blocks of whole lines, in the table's order."""
    writer = RowWriter(
        [column.name for column in columns], [column.mode for column in columns], nulls
    )
    selected = ", ".join(f"{column.expression} AS out{at}" for at, column in enumerate(columns))
    try:
        with nanoarrow.ArrayStream(connection.sql(f"SELECT {selected} FROM {source}")) as batches:
            for batch in batches:
                yield writer.write([_cells(child) for child in batch.iter_children()])
    except (duckdb.Error, RuntimeError) as error:
        raise OSError(first_line(error)) from None


def first_line(error: Exception) -> str:
    return " ".join(str(error).split("\n")[0].split())[:300]


def _cells(column: Any) -> tuple[Any, Any]:
    """A null's cell is empty, which means the same."""
    _, offsets, data = column.buffers
    ends = np.frombuffer(offsets, np.int32)[column.offset :][: len(column) + 1]
    return np.frombuffer(data, np.uint8), ends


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

"""Parquet files as JSON lines."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from stream_ctr.config import TableSettings
from stream_ctr.errors import InputError
from stream_ctr.features.cells import CELL, JSON, TEXT
from stream_ctr.features.shapes import Columns
from stream_ctr.features.text import NEWLINE
from stream_ctr.sources import tables
from stream_ctr.sources.formats import Opened
from stream_ctr.sources.tables import BlockReader, Column

_OBJECTS, _LISTS = ("struct", "map"), ("list", "array")
_NOT_FINITE = r"'([\[,:])-?(NaN|Infinity)'"


class ParquetFile:
    is_table = True

    def __init__(self, path: Path, table: TableSettings, required: Sequence[str]) -> None:
        self.path = path
        self.warnings: list[str] = []
        try:
            with self._connected() as (connection, source):
                described = connection.sql(f"FROM {source}")
                names, kinds = described.columns, described.types
                [(self._rows,)] = connection.sql(f"SELECT count(*) FROM {source}").fetchall()
        except duckdb.Error as error:
            reason = tables.first_line(error)
            raise InputError(f"{path} is cut short, or is not Parquet ({reason}).") from None
        self.columns: Columns = {
            name: kind.id in _OBJECTS or str(kind) == "JSON"
            for name, kind in zip(names, kinds, strict=True)
        }
        if missing := tables.missing_column(self.columns, required):
            raise tables.no_such_column(
                path, missing, names, "Name yours under [events] in the config."
            )
        selected = [
            _column(name, f"#{at}", kind)
            for at, (name, kind) in enumerate(zip(names, kinds, strict=True), 1)
        ]
        self._selected, self._nulls = (
            tables.split_lists(selected, table),
            (*table.nulls, "nan", "-nan", "inf", "-inf"),
        )

    @contextmanager
    def _connected(self) -> Iterator[tuple[duckdb.DuckDBPyConnection, str]]:
        # By descriptor, as DuckDB would take * and [ in a name for a glob.
        with self.path.open("rb") as file, closing(tables.connect()) as connection:
            connection.execute("SET TimeZone = 'UTC'")
            yield connection, f"read_parquet('/dev/fd/{file.fileno()}', binary_as_string = true)"

    @contextmanager
    def open(self) -> Iterator[Opened]:
        rows, size = 0, self.path.stat().st_size

        def blocks() -> Generator[Any]:
            nonlocal rows
            for block in tables.write_rows(connection, self._selected, source, self._nulls):
                rows += int(np.count_nonzero(block == NEWLINE))
                yield block

        with self._connected() as (connection, source), closing(blocks()) as generated:
            yield BlockReader(generated), lambda: size * rows // max(self._rows, 1)

    def explain(self, record: bytes) -> str | None:
        return None


def _column(name: str, cell: str, kind: Any) -> Column:
    if str(kind) == "JSON":
        return Column(name, f"json({cell})::VARCHAR", JSON)
    if kind.id in (*_OBJECTS, *_LISTS):
        text = f"to_json({cell})::VARCHAR"
        if "DOUBLE" in str(kind) or "FLOAT" in str(kind):
            text = rf"regexp_replace({text}, {_NOT_FINITE}, '\1null', 'g')"
        return Column(name, text, JSON)
    if kind.id in ("double", "float"):
        # A column of integers with a gap in it is often saved as floats: 7.0 must be the id 7.
        whole = f"{cell} = floor({cell}) AND abs({cell}) < 9e15"
        return Column(
            name, f"CASE WHEN {whole} THEN {cell}::BIGINT::VARCHAR ELSE {cell}::VARCHAR END", CELL
        )
    return Column(name, f"{cell}::VARCHAR", TEXT)

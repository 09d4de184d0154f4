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
from stream_ctr.sources.lines import Opened, opening_of
from stream_ctr.sources.tables import BlockReader, Column

_OBJECTS, _LISTS = ("struct", "map"), ("list", "array")
_NOT_FINITE = r"'([\[,:])-?(NaN|Infinity)\b'"  # which JSON cannot hold


class ParquetFile:
    is_table = True

    def __init__(self, path: Path, table: TableSettings, required: Sequence[str]) -> None:
        self.path = path
        self.warnings: list[str] = []
        try:
            with self._source() as source, tables.connect() as connection:
                described = connection.sql(f"FROM {source}")
                names, kinds = described.columns, described.types
                [(self._rows,)] = connection.sql(f"SELECT count(*) FROM {source}").fetchall()
                first = connection.sql(
                    f"SELECT concat_ws(',', *COLUMNS(*)) FROM {source} LIMIT 500"
                )
                self.opening = opening_of(f"{row}\n".encode() for (row,) in first.fetchall())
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
        self._selected = tables.split_lists(selected, table)

    @contextmanager
    def _source(self) -> Iterator[str]:
        # By descriptor, as DuckDB would take * and [ in a name for a glob.
        with self.path.open("rb") as file:
            yield f"read_parquet('/dev/fd/{file.fileno()}')"

    @contextmanager
    def open(self) -> Iterator[Opened]:
        rows, size = 0, self.path.stat().st_size

        def blocks() -> Generator[Any]:
            nonlocal rows
            for block in tables.write_rows(self._selected, source, ()):
                rows += int(np.count_nonzero(block == NEWLINE))
                yield block

        with self._source() as source, closing(blocks()) as generated:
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
        text = f"""CASE WHEN {whole} THEN {cell}::BIGINT::VARCHAR
            WHEN isfinite({cell}) THEN {cell}::VARCHAR END"""
        return Column(name, text, CELL)
    if kind.id == "blob":  # older writers save text so; newer ones, binary ids
        return Column(name, f"coalesce(try(decode({cell})), {cell}::VARCHAR)", TEXT)
    return Column(name, f"{cell}::VARCHAR", TEXT)

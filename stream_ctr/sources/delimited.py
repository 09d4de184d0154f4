"""CSV and TSV files as JSON lines.

A row that cannot be read is not dropped: it becomes a line that starts with its fault, is no JSON,
and so is set aside in its turn.
"""

import io
import re
import tempfile
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from stream_ctr.config import TableSettings
from stream_ctr.errors import InputError
from stream_ctr.features.cells import CELL, JSON
from stream_ctr.features.shapes import SIDES, Columns
from stream_ctr.sources import tables
from stream_ctr.sources.blocks import BAD_BYTES, BAD_QUOTE, read_blocks
from stream_ctr.sources.doubts import DECIMAL_COMMA, doubt
from stream_ctr.sources.formats import open_bytes
from stream_ctr.sources.header import find_header, split
from stream_ctr.sources.lines import Opened, opening_of
from stream_ctr.sources.tables import BlockReader, Column, literal

_FAULT = re.compile(rb'\{"!":(\w+)')
_REASONS = {
    b"short": "the row has fewer cells than the header",
    b"long": "the row has more cells than the header",
    b"bytes": "the row is not valid text; see table.encoding",
    b"quote": "a quote is not closed at the end of its cell; see table.quote and table.escape",
}


class DelimitedFile:
    is_table = True

    def __init__(
        self,
        path: Path,
        sample: bytes,
        table: TableSettings,
        required: Sequence[str],
        given: Sequence[str],
    ) -> None:
        self.path, self._table = path, table
        self._encoding = "utf-8-sig" if table.encoding == "utf-8" else table.encoding
        self._escape = table.quote and (table.escape or table.quote)
        self._lists = {name.casefold() for name in table.lists}
        lines = self._sample_lines(sample)
        self._header = header = find_header(path, lines, table, required, given)
        self._decimal = table.decimal or ("," if header.delimiter == ";" else ".")
        self.opening = opening_of(line.encode() for line in lines[header.lines :])

        rows = split(lines[header.lines :], header.delimiter, table.quote)
        rows = [row for row in rows if len(row) >= len(header.names)]
        padding = " " if header.is_padded else ""
        empty = {"", *table.nulls}
        cells = {
            name: [cell for row in rows if (cell := row[at].strip(padding)) not in empty]
            for at, name in enumerate(header.names)
            if name
        }
        self.columns: Columns = {
            name: name.casefold() in SIDES and any(cell[0] == "{" for cell in found)
            for name, found in cells.items()
        }
        self.warnings = [
            f"The column {name!r} of {path} {doubted}"
            for name, found in cells.items()
            if not (self.columns[name] or name.casefold() in self._lists)
            and (doubted := doubt(list(dict.fromkeys(found)), header, self._decimal))
        ]

    def _sample_lines(self, sample: bytes) -> list[str]:
        try:
            lines = io.TextIOWrapper(io.BytesIO(sample), self._encoding, "replace").readlines()
        except UnicodeError:  # UTF-16 without its byte-order mark
            lines = []
        unreadable = sum("\ufffd" in line or "\0" in line for line in lines)
        if not lines or unreadable > 1 + len(lines) / 100:
            raise InputError(
                f"{self.path} is not text in {self._table.encoding}. Save it as UTF-8, or set "
                'table.encoding in the config: a spreadsheet may have used "cp1252" or "utf-16".'
            )
        return lines

    def explain(self, record: bytes) -> str | None:
        fault = _FAULT.match(record)
        return _REASONS.get(fault[1]) if fault else None

    @contextmanager
    def open(self) -> Iterator[Opened]:
        with (
            open_bytes(self.path) as (stream, progress),
            io.TextIOWrapper(stream, self._encoding, "surrogateescape") as text,
            closing(self._json_lines(islice(text, self._header.lines, None))) as parts,
        ):
            yield BlockReader(parts), progress

    def _json_lines(self, lines: Iterator[str]) -> Generator[Any]:
        table = self._table
        for block in read_blocks(lines, self._header.delimiter, table.quote, self._escape):
            with tempfile.TemporaryFile() as file:
                file.write(block)
                file.seek(0)
                columns, source = self._query(block, f"/dev/fd/{file.fileno()}")
                parts = list(tables.write_rows(columns, source, table.nulls))
            if parts and not block.endswith(b"\n"):  # the file's last row may have been cut short
                parts[-1] = parts[-1][:-1]
            yield from parts

    def _query(self, block: bytes, path: str) -> tuple[list[Column], str]:
        header = self._header
        cells = [f"c{at}" for at in range(len(header.names))]
        last, whole_row = cells[-1], f"concat({', '.join(cells)}, extra, more)"
        # Two spare columns show a row that is too long, and a null in the last one that is too short.
        types = ", ".join(f"{cell}: 'VARCHAR'" for cell in (*cells, "extra", "more"))
        source = f"""read_csv({literal(path)}, columns = {{{types}}}, auto_detect = false,
            header = false, delim = {literal(header.delimiter)},
            quote = {literal(self._table.quote)}, escape = {literal(self._escape)},
            new_line = '\\n', compression = 'none', strict_mode = false, null_padding = true,
            nullstr = '\uffff', parallel = false, max_line_size = {len(block) + 100},
            buffer_size = {len(block) + 200})
            WHERE CASE WHEN {last} IS NULL THEN trim({whole_row}, ' \t') <> '' ELSE true END"""
        marked = " ".join(
            f"WHEN contains({whole_row}, {literal(mark)}) THEN '{fault}'"
            for mark, fault in ((BAD_BYTES, "bytes"), (BAD_QUOTE, "quote"))
            if not block.isascii() and mark.encode() in block
        )
        fault = f"""CASE {marked} WHEN {last} IS NULL THEN 'short'
            WHEN concat(extra, more) <> '' THEN 'long' END"""
        named = [
            self._column(name, cell) for name, cell in zip(header.names, cells, strict=True) if name
        ]
        return [Column("!", fault, JSON), *tables.split_lists(named, self._table)], source

    def _column(self, name: str, cell: str) -> Column:
        if self._header.is_padded:
            cell = f"trim({cell})"
        if self.columns[name]:
            nulls = ", ".join(map(literal, ("", *self._table.nulls)))
            parsed = f"""CASE WHEN {cell} IN ({nulls}) THEN NULL
                WHEN json_valid({cell}) THEN json({cell}) ELSE to_json({cell}) END"""
            return Column(name, f"{parsed}::VARCHAR", JSON)
        if self._decimal == "," and name.casefold() not in self._lists:
            cell = f"""CASE WHEN contains({cell}, ',') AND regexp_full_match({cell}, '{DECIMAL_COMMA}')
                THEN replace(replace({cell}, '.', ''), ',', '.') ELSE {cell} END"""
        return Column(name, cell, CELL)

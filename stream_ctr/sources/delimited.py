"""CSV and TSV files as JSON lines.

DuckDB parses the rows. It reads them from a pipe, so that compression, encodings and line ends are
handled as for any other log. A row that does not fit the header is not dropped: it becomes a line
that starts with its fault, is no JSON, and so is set aside in its turn.
"""

import io
import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from stream_ctr.config import TableSettings
from stream_ctr.errors import InputError
from stream_ctr.features.cells import CELL, JSON
from stream_ctr.features.problems import MAX_RECORD_BYTES
from stream_ctr.features.shapes import SIDES, Columns
from stream_ctr.sources import tables
from stream_ctr.sources.formats import Opened, open_bytes
from stream_ctr.sources.header import find_header, split
from stream_ctr.sources.lines import DamagedFileError
from stream_ctr.sources.pump import UNDECODED, Pump
from stream_ctr.sources.tables import BlockReader, Column, literal

_OPEN_QUOTE = "a quote is never closed"
_FAULT = re.compile(rb'\{"!":([^,}]*)')
_DECIMAL_COMMA = r"-?(\d+|\d{1,3}(\.\d{3})+),\d+([eE][-+]\d+)?"
_OTHER_NULLS = {"NA", "N/A", "n/a", "#N/A", "None", "NONE", "nil", "<NA>", "-", "?"}
_NUMBER = re.compile(r"-?\d+([.,]\d+)?")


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
        lines = self._decoded(io.BytesIO(sample), "replace").readlines()
        if sum("\ufffd" in line or "\0" in line for line in lines) > 1 + len(lines) / 100:
            raise InputError(
                f"{path} is not text in {table.encoding}. Save it as UTF-8, or set table.encoding "
                'in the config: a spreadsheet may have used "cp1252" or "utf-16".'
            )
        self._header = header = find_header(path, lines, table, required, given)
        self._decimal = table.decimal or ("," if header.delimiter == ";" else ".")
        rows = split(lines[header.lines :], header.delimiter, table.quote)
        cells = {
            name: [
                row[at].strip() for row in rows if len(row) == len(header.names) and row[at].strip()
            ]
            for at, name in enumerate(header.names)
            if name
        }
        self.columns: Columns = {
            name: name in SIDES and any(cell[0] == "{" for cell in found)
            for name, found in cells.items()
        }
        self.warnings = [
            f"The column {name!r} of {path} {doubt}"
            for name, found in cells.items()
            if not self.columns[name] and (doubt := self._doubt(name, found))
        ]

    def _doubt(self, name: str, cells: list[str]) -> str | None:
        """A likely misreading of a column, from its first cells."""
        if name.casefold() in map(str.casefold, self._table.lists):
            return None
        cells = [cell for cell in cells if cell not in self._table.nulls]
        odd = [cell for cell in cells if not _NUMBER.fullmatch(cell)]
        if odd and len(odd) < len(cells) and _OTHER_NULLS.issuperset(odd):
            return f"has {odd[0]!r} among numbers. If that means no value, add it to table.nulls."
        if self._decimal == ",":
            dotted = [cell for cell in cells if re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", cell)]
            if dotted and any("," in cell for cell in cells):
                return f"has {dotted[0]!r}, which is read as a decimal. Save it without grouping digits."
            cells = [cell for cell in cells if not re.fullmatch(_DECIMAL_COMMA, cell)]
        if numbers := [cell for cell in cells if "," in cell and re.fullmatch(r"-?[\d,.]+", cell)]:
            return (
                f"has {numbers[0]!r}, which is read as text. For decimal commas set table.decimal = "
                '","; for lists, name it in table.lists; or save it without grouping digits.'
            )
        if joined := [
            cell for cell in cells if re.fullmatch(r"\[.*\]|[^\s,|;]+([,|;] ?[^\s,|;]+)+", cell)
        ]:
            return (
                f"has {joined[0][:40]!r}, which is read as one value. If it is a list, name the column "
                "in table.lists, and its separator as table.list_separator."
            )
        return None

    def _decoded(self, stream: Any, errors: str) -> io.TextIOWrapper:
        return io.TextIOWrapper(stream, self._encoding, errors)

    def explain(self, record: bytes) -> str | None:
        fault = _FAULT.match(record)
        if fault and fault[1].decode() == _OPEN_QUOTE:
            # It has swallowed the rows after it, which must not pass for one bad event.
            start = record[fault.end() :][:80].decode(errors="replace")
            raise DamagedFileError(
                f"In {self.path}, {_OPEN_QUOTE}, in the row {start}... Mend the row, or if quotes "
                'mean nothing in this file, set table.quote = "".'
            )
        return fault[1].decode() if fault else None

    @contextmanager
    def open(self) -> Iterator[Opened]:
        with open_bytes(self.path) as (stream, progress):
            pump = Pump(
                self._decoded(stream, "surrogateescape"), self._header.lines, self._header.delimiter
            )
            with (
                closing(pump),
                closing(tables.connect()) as connection,
                closing(self._blocks(connection, pump)) as blocks,
            ):
                yield BlockReader(blocks), progress

    def _blocks(self, connection: Any, pump: Pump) -> Generator[Any]:
        columns, source = self._query(f"/dev/fd/{pump.output}")
        # Each block's last newline waits for the next, as the file's last row may be cut short.
        owed = b""
        for block in tables.write_rows(connection, columns, source, self._table.nulls):
            yield owed
            yield block[:-1]
            owed = b"\n" if len(block) else b""
        if pump.is_terminated:
            yield owed
        if pump.damage:
            raise pump.damage

    def _query(self, pipe: str) -> tuple[list[Column], str]:
        header = self._header
        cells = [f"c{at}" for at in range(len(header.names))]
        last, whole_row = cells[-1], f"concat({', '.join(cells)})"
        # Two spare columns show a row that is too long, and a null in the last one that is too short.
        types = ", ".join(f"{cell}: 'VARCHAR'" for cell in (*cells, "extra", "more"))
        quote = literal(self._table.quote)
        source = f"""read_csv({literal(pipe)}, columns = {{{types}}}, auto_detect = false,
            header = false, delim = {literal(header.delimiter)}, quote = {quote}, escape = {quote},
            new_line = '\\n', compression = 'none', strict_mode = false, null_padding = true,
            nullstr = '\x01null', parallel = false, max_line_size = {2 * MAX_RECORD_BYTES},
            buffer_size = {4 * MAX_RECORD_BYTES})
            WHERE CASE WHEN {last} IS NULL THEN trim({whole_row}, ' \t') <> '' ELSE true END"""
        fault = f"""CASE WHEN {last} IS NOT NULL AND concat(extra, more) = '' THEN NULL
            WHEN contains(concat({whole_row}, extra, more), {literal(UNDECODED)})
                THEN 'the row is not valid {self._table.encoding}; see table.encoding'
            WHEN contains({whole_row}, chr(10)) THEN {literal(_OPEN_QUOTE)}
            WHEN {last} IS NULL THEN 'the row has fewer cells than the header'
            ELSE 'the row has more cells than the header' END"""
        named = [
            self._column(name, cell) for name, cell in zip(header.names, cells, strict=True) if name
        ]
        return [Column("!", fault, JSON), *tables.split_lists(named, self._table)], source

    def _column(self, name: str, cell: str) -> Column:
        if self._header.is_padded:
            cell = f"trim({cell})"
        if self.columns[name]:
            parsed = f"CASE WHEN json_valid({cell}) THEN json({cell}) ELSE to_json(nullif({cell}, '')) END"
            return Column(name, f"{parsed}::VARCHAR", JSON)
        if self._decimal == "," and name.casefold() not in map(str.casefold, self._table.lists):
            cell = f"""CASE WHEN contains({cell}, ',') AND regexp_full_match({cell}, '{_DECIMAL_COMMA}')
                THEN replace(replace({cell}, '.', ''), ',', '.') ELSE {cell} END"""
        return Column(name, cell, CELL)

"""Opens CSV and TSV files, and judges from their first lines how they are written."""

import io
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from itertools import islice
from pathlib import Path

from stream_ctr.config import TableSettings
from stream_ctr.errors import InputError
from stream_ctr.features.shapes import SIDES, Columns
from stream_ctr.sources.files.blocks import read_blocks
from stream_ctr.sources.files.delimited_rows import RowConverter, explain_fault
from stream_ctr.sources.files.doubts import doubt
from stream_ctr.sources.files.formats import open_bytes, read_sample
from stream_ctr.sources.files.header import find_header, split
from stream_ctr.sources.files.lines import Opened, opening_of
from stream_ctr.sources.files.tables import Converted


class DelimitedFile:
    is_table = True

    def __init__(
        self,
        path: Path,
        sample: list[bytes],
        table: TableSettings,
        required: Sequence[str],
        given: Sequence[str],
    ) -> None:
        self.path, self._table = path, table
        self._encoding = "utf-8-sig" if table.encoding == "utf-8" else table.encoding
        lines = self._decode(sample)
        self._header = header = find_header(path, lines, table, required, given)
        self.opening = opening_of(line.encode() for line in lines[header.lines :])
        sides = self._cells(lines, [name for name in header.names if name.casefold() in SIDES])
        self._objects = {name for name in sides if any(cell[0] == "{" for cell in sides[name])}
        self.columns: Columns = {name: name in self._objects for name in header.names if name}

    @cached_property
    def warnings(self) -> list[str]:
        """Only on request, as this takes longer than learning a small file."""
        lists = {name.casefold() for name in self._table.lists}
        names = [name for name in self.columns if name.casefold() not in lists]
        return [
            f"The column {name!r} of {self.path} {doubted}"
            for name, cells in self._cells(self._decode(read_sample(self.path)), names).items()
            if name not in self._objects and (doubted := doubt(cells, self._header))
        ]

    def _cells(self, lines: list[str], names: list[str]) -> dict[str, list[str]]:
        """The different values in each of these columns."""
        header, empty = self._header, {"", *self._table.nulls}
        rows = split(lines[header.lines :], header.delimiter, self._table.quote) if names else []
        rows = [row for row in rows if len(row) >= len(header.names)]
        padding, wanted = " " if header.is_padded else "", set(names)
        return {
            name: [
                cell for cell in dict.fromkeys(c.strip(padding) for c in cells) if cell not in empty
            ]
            for name, *cells in zip(header.names, *rows, strict=False)
            if name in wanted
        }

    def _decode(self, sample: list[bytes]) -> list[str]:
        try:
            lines = io.TextIOWrapper(
                io.BytesIO(b"".join(sample)), self._encoding, "replace"
            ).readlines()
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
        return explain_fault(record)

    @contextmanager
    def open(self) -> Iterator[Opened]:
        header, quote = self._header, self._table.quote
        converter = RowConverter(header, self._table, self._objects)
        with (
            open_bytes(self.path) as (stream, progress),
            io.TextIOWrapper(stream, self._encoding, "surrogateescape") as text,
        ):
            lines = islice(text, header.lines, None)
            blocks = read_blocks(lines, header.delimiter, quote, self._table.escape or quote)
            with closing(Converted(converter.json_lines, blocks)) as converted:
                yield converted, progress

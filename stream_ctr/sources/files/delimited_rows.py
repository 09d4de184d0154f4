"""Blocks of a delimited file's rows as JSON lines. Arrow parses them.

A row that cannot be read is not dropped: it becomes a line that starts with its fault, is no JSON,
and so is set aside in its turn.
"""

import codecs
import re
from itertools import islice
from typing import Any

import orjson
import pyarrow as pa
from pyarrow import csv

from stream_ctr.config import TableSettings
from stream_ctr.features.cells import CELL, JSON, Texts
from stream_ctr.sources.files import tables
from stream_ctr.sources.files.blocks import BAD_BYTES, BAD_QUOTE
from stream_ctr.sources.files.doubts import DECIMAL_COMMA
from stream_ctr.sources.files.header import Header
from stream_ctr.sources.files.tables import Column

_BATCH_ROWS = 4096
_MARKS = {BAD_BYTES.encode(): b"bytes", BAD_QUOTE.encode(): b"quote"}
_FAULT = re.compile(rb'\{"!":(\w+)')
_REASONS = {
    b"short": "the row has fewer cells than the header",
    b"long": "the row has more cells than the header",
    b"bytes": "the row is not valid text; see table.encoding",
    b"quote": "a quote is not closed at the end of its cell; see table.quote and table.escape",
}


def explain_fault(record: bytes) -> str | None:
    fault = _FAULT.match(record)
    return _REASONS.get(fault[1]) if fault else None


class RowConverter:
    """`objects` are the columns that hold JSON."""

    def __init__(self, header: Header, table: TableSettings, objects: set[str]) -> None:
        self._header, self._table, self._objects = header, table, objects
        self._lists = {name.casefold() for name in table.lists}
        self._delimiter = header.delimiter if header.delimiter.isascii() else "\x1f"

    def json_lines(self, block: bytes) -> list[Any]:
        parts, misfits = self._parse(_for_arrow(block, self._header, self._table, self._delimiter))
        if misfits:
            parts = [self._with_misfits(b"".join(parts), misfits)]
        if parts and not block.endswith(b"\n"):  # the file's last row may have been cut short
            parts[-1] = parts[-1][:-1]
        return parts

    def _parse(self, block: bytes) -> tuple[list[Any], list[Any]]:
        """Lines for the rows that are as wide as the header, and the other rows."""
        misfits = []

        def set_aside(row: Any) -> str:
            misfits.append(row)
            return "skip"

        if block.startswith(codecs.BOM_UTF8):  # of files joined together. Arrow would drop it here.
            block = b"\n" + block
        places = [str(at) for at in range(len(self._header.names))]
        rows = csv.read_csv(
            pa.BufferReader(block),
            csv.ReadOptions(use_threads=False, block_size=len(block) + 1, column_names=places),
            csv.ParseOptions(
                delimiter=self._delimiter,
                quote_char=self._table.quote or False,
                invalid_row_handler=set_aside,
            ),
            csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(places, pa.string())),
        )
        has_marks = not block.isascii() and any(mark in block for mark in _MARKS)
        return [self._write(batch, has_marks) for batch in rows.to_batches(_BATCH_ROWS)], misfits

    def _write(self, batch: Any, has_marks: bool) -> Any:
        named = zip(self._header.names, batch.columns, strict=True)
        columns = [(name, self._column(name, texts)) for name, texts in named if name]
        if has_marks:
            rows = zip(*(texts.to_pylist() for texts in batch.columns), strict=True)
            faults = Texts.of(_marked("".join(row).encode()) for row in rows)
            columns.insert(0, ("!", Column(tables.strings(faults), JSON)))
        return tables.json_lines(columns, self._table.nulls)

    def _column(self, name: str, texts: Any) -> Column:
        if self._header.is_padded:
            texts = _trimmed(texts)
        if name in self._objects:
            return tables.parse_json(texts, self._table.nulls)
        if name.casefold() in self._lists:
            return tables.split_lists(texts, self._table)
        return Column(_with_points(texts) if self._header.decimal == "," else texts, CELL)

    def _with_misfits(self, parsed: bytes, misfits: list[Any]) -> bytes:
        """A line for every row, in order. One that is too long only by empty cells is mended."""
        fitting, quote = iter(parsed.splitlines(keepends=True)), self._table.quote
        lines: list[bytes] = []
        mended: dict[int, str] = {}
        for row in misfits:
            lines += islice(fitting, row.number - 1 - len(lines))
            text, line = row.text, b""
            spare = row.actual_columns - row.expected_columns
            kept, *rest = text.rsplit(self._delimiter, max(spare, 0))
            if not text.strip(f"{self._delimiter} \t{quote}"):
                pass
            elif rest and all(cell.strip(" ") in ("", 2 * quote) for cell in rest):
                mended[len(lines)] = kept
            else:
                fault = _marked(text.encode()) or (b"long" if rest else b"short")
                line = b'{"!":%b,"row":%b}\n' % (fault, orjson.dumps(text))
            lines.append(line)
        if mended:
            again, _ = self._parse("\n".join(mended.values()).encode())
            for at, line in zip(mended, b"".join(again).splitlines(keepends=True), strict=True):
                lines[at] = line
        return b"".join([*lines, *fitting])


def _for_arrow(block: bytes, header: Header, table: TableSettings, plain: str) -> bytes:
    """It takes an ASCII delimiter and no space around quotes, and would unescape bare cells too."""
    written, wanted, quote = header.delimiter.encode(), plain.encode(), table.quote.encode()
    escape = (table.escape or table.quote).encode()
    d, e, q = map(re.escape, (written, escape, quote))
    pieces = [block]  # by turns, what is outside quotes and inside
    if quote and quote in block:
        is_usual = written == wanted and escape == quote and not header.is_padded
        spaced = rb"(?m)%b(?<!%b.)(?!%b)(?: +(?:%b|$)|(?<=%b .))" % (q, q, q, d, d)
        if not is_usual or (b" " in block and re.search(spaced, block)):
            inside = rb"(?:[^%b%b]++|%b%b)*+" % (e, q, e, q if escape == quote else b".")
            cell = rb"(?ms)(?:^|(?<=%b)) *+%b(%b)%b *(?=%b|$)" % (d, q, inside, q, d)
            pieces = re.split(cell, block)
    if written != wanted:
        pieces[::2] = [bare.replace(written, wanted) for bare in pieces[::2]]
    if escape != quote:
        pieces[1::2] = [
            escape.join(part.replace(escape + quote, 2 * quote) for part in text.split(2 * escape))
            for text in pieces[1::2]
        ]
    return quote.join(pieces)


def _marked(row: bytes) -> bytes:
    return next((fault for mark, fault in _MARKS.items() if mark in row), b"")


def _trimmed(texts: Any) -> Any:
    from pyarrow import compute  # slow to load, and most files do without it

    return compute.ascii_trim(texts, " ")


def _with_points(texts: Any) -> Any:
    from pyarrow import compute

    if b"," not in texts.buffers()[2].to_pybytes():
        return texts
    points = compute.replace_substring(compute.replace_substring(texts, ".", ""), ",", ".")
    is_number = compute.match_substring_regex(texts, f"^{DECIMAL_COMMA}$")
    return compute.if_else(is_number, points, texts)

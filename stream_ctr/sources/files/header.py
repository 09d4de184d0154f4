"""Finds a delimited file's header row: the first that names the columns we need."""

import csv
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from stream_ctr.config import TableSettings, suggest
from stream_ctr.errors import InputError
from stream_ctr.features.shapes import SIDES, Columns, find_column

_DELIMITERS = ",\t;|"
_TITLE_LINES = 30


class Header(NamedTuple):
    names: list[str]
    delimiter: str
    lines: int  # that it and any title take up
    is_padded: bool  # there are spaces around the delimiters
    decimal: str


def split(lines: Sequence[str], delimiter: str, quote: str) -> list[list[str]]:
    quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE
    rows: list[list[str]] = []
    try:
        rows.extend(
            csv.reader(lines, delimiter=delimiter, quotechar=quote or None, quoting=quoting)
        )
    except csv.Error:
        return rows
    return rows


def find_header(
    path: Path,
    lines: list[str],
    table: TableSettings,
    required: Sequence[str],
    given: Sequence[str],
) -> Header:
    def widest(line: str) -> tuple[list[str], str]:
        options = [
            (cells, delimiter)
            for delimiter in table.delimiter or _DELIMITERS
            for cells in split([line], delimiter, table.quote) or [[]]
        ]
        return max(options, key=lambda option: len(option[0]))

    def decimal(delimiter: str) -> str:
        return table.decimal or ("," if delimiter == ";" else ".")

    headers = []
    for number, line in enumerate(lines[:_TITLE_LINES], 1):
        cells, delimiter = widest(line)
        names = [cell.strip().strip(table.quote) for cell in cells]
        if not missing_column(_columns(names), required):
            is_padded = any(cell != cell.strip(" ") for cell in cells)
            headers.append(Header(names, delimiter, number, is_padded, decimal(delimiter)))
    if headers:  # a title may name the label too, but has fewer names
        return _checked(path, max(headers, key=lambda header: sum(map(bool, header.names))))

    # The first row of the usual width, which a title does not have.
    rows = [widest(line) for line in lines[:_TITLE_LINES] if line.strip()] or [([], ",")]
    usual = max(statistics.multimode(len(cells) for cells, _ in rows))
    cells, delimiter = next(row for row in rows if len(row[0]) == usual)
    if missing := missing_column(_columns(given or cells), required):
        advice = (
            "If it has no header row, list its columns as table.columns in the config "
            "(table.click_columns for clicks). If it calls them otherwise, name them under [events]."
        )
        raise no_such_column(path, missing, given or cells, advice)
    if len(cells) != len(given):
        raise InputError(f"{path} has {len(cells)} columns, but the config lists {len(given)}.")
    return _checked(path, Header(list(given), delimiter, 0, False, decimal(delimiter)))


def missing_column(columns: Columns, required: Sequence[str]) -> str | None:
    """A path into a column of objects needs only that column."""
    for name in required:
        if find_column(name, columns) not in columns and not columns.get(name.partition(".")[0]):
            return name
    return None


def no_such_column(path: Path, name: str, names: Sequence[str], advice: str) -> InputError:
    shown = [found[:40] for found in names]
    return InputError(f"{path} has no column {name!r}. {suggest(name, shown)} {advice}")


def _columns(names: Sequence[str]) -> Columns:
    return {name: name.casefold() in SIDES for name in names}


def _checked(path: Path, header: Header) -> Header:
    seen = set()
    for name in filter(None, header.names):
        if name.casefold() in seen:
            raise InputError(f"{path} has two columns named {name!r}. Rename one.")
        seen.add(name.casefold())
    return header

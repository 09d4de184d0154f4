"""Writes a table's cells as JSON, so that the one scanner gives them their features."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from stream_ctr.compiled.jit import inline, kernel, routine
from stream_ctr.compiled.machine import (
    LANE,
    Bytes,
    byte_at,
    bytes_between,
    copy_lane,
    lowest_bit,
    rarely,
    unsigned,
    word_at,
)
from stream_ctr.features.hashing import PADDING
from stream_ctr.features.numbers import read_number
from stream_ctr.features.text import (
    BACKSLASH,
    LOWER_CASE,
    LOWER_E,
    LOWER_N,
    MINUS,
    NEWLINE,
    PLUS,
    QUOTE,
    SPACE,
)

# How a column's cells are written. A CELL had no type of its own, so it may spell a null, a
# boolean or a number with an exponent. A NUMBER is cut from a JSON array, with the byte after it.
TEXT, CELL, NUMBER, JSON = range(4)

_BOOLEANS = {text: f'"{text.lower()}"' for text in ("True", "TRUE", "False", "FALSE")}
_ESCAPES = np.frombuffer(
    b"".join(orjson.dumps(chr(byte))[1:-1].ljust(8) for byte in range(128)) + bytes(LANE), np.uint8
)
_LONGEST_ESCAPE = 6
_POINT_ZERO = int.from_bytes(b".0", "little")


class Texts(NamedTuple):
    """Strings end to end, as Arrow holds them, and then PADDING bytes."""

    data: Bytes
    offsets: NDArray[np.int32]

    @classmethod
    def of(cls, texts: Iterable[bytes]) -> "Texts":
        listed = list(texts)
        data = np.frombuffer(bytearray().join([*listed, bytes(PADDING)]), np.uint8)
        return cls(data, np.cumsum([0, *map(len, listed)], dtype=np.int32))


class Layout(NamedTuple):
    """How a value is made of rows of cells: each cell after its key, and all between brackets."""

    keys: Texts  # for each column. The first's starts with a comma.
    modes: NDArray[np.int64]
    opening: int
    closing: int
    has_names: bool  # so an empty cell can be left out, and so can a value with no cells
    newlines: int  # after each value
    spellings: Texts  # pairs: a CELL, and its JSON
    first_bytes: NDArray[np.bool_]  # that those cells start with


def objects(
    names: Sequence[str], modes: Sequence[int], nulls: Iterable[str] = (), *, as_lines: bool = False
) -> Layout:
    keys = [b"," + orjson.dumps(name) + b":" for name in names]
    return _layout(keys, modes, b"{}", nulls)._replace(has_names=True, newlines=int(as_lines))


def lists(mode: int) -> Layout:
    return _layout([b","], [mode], b"[]", ())


def maps(mode: int) -> Layout:
    """Of two columns: the keys and their values."""
    return _layout([b",", b":"], [TEXT, mode], b"{}", ())


def _layout(keys: list[bytes], modes: Sequence[int], pair: bytes, nulls: Iterable[str]) -> Layout:
    meanings = _BOOLEANS | {null: "" for null in nulls if null}
    spellings = Texts.of(text.encode() for both in meanings.items() for text in both)
    first_bytes = np.zeros(256, np.bool_)
    first_bytes[[text.encode()[0] for text in meanings]] = True
    return Layout(
        Texts.of(keys), np.array(modes), pair[0], pair[1], False, 0, spellings, first_bytes
    )


def write_values(layout: Layout, cells: Texts, is_set: Bytes, bounds: NDArray[np.int32]) -> Texts:
    """A value for the rows between each two `bounds`.

    `cells` hold one column after another, and `is_set` has a bit for each, clear for a null.
    """
    rows, values = int(bounds[-1]), len(bounds) - 1
    around_cells = rows * (int(layout.keys.offsets[-1]) + 2 * len(layout.modes))
    size = _LONGEST_ESCAPE * len(cells.data) + around_cells + 3 * values
    out = Texts(np.empty(size, np.uint8), np.zeros(values + 1, np.int32))
    _write_values(layout, cells, is_set, bounds, out)
    return out


@kernel
def _write_values(
    layout: Layout, cells: Texts, is_set: Bytes, bounds: NDArray[np.int32], values: Texts
) -> None:
    keys, out, rows, at = layout.keys, values.data, int(bounds[-1]), 0
    for value in range(len(bounds) - 1):
        opening = at
        for row in range(int(bounds[value]), int(bounds[value + 1])):
            for column in range(len(layout.modes)):
                cell, mode = column * rows + row, layout.modes[unsigned(column)]
                start, end = _span(cells, cell)
                end = start + (end - start) * ((byte_at(is_set, cell >> 3) >> (cell & 7)) & 1)
                key_start, key_end = _span(keys, column)
                first = _copy(keys.data, key_start, key_end, out, at)
                if mode == CELL:
                    last = _write_cell(layout, cells.data, start, end, out, first)
                elif mode == TEXT:
                    last = _write_text(cells.data, start, end, out, first)
                else:
                    end = _number_end(cells.data, start, end) if mode == NUMBER else end
                    last = _copy(cells.data, start, end, out, first)
                if layout.has_names:
                    at = last if last > first else at
                elif last > first:
                    at = last
                else:
                    out[first] = out[first + 1] = QUOTE
                    at = first + 2
        if at > opening or not layout.has_names:
            at = max(at, opening + 1)
            out[opening], out[at] = layout.opening, layout.closing
            at += 1
        out[at] = NEWLINE
        at += layout.newlines
        values.offsets[value + 1] = at


@inline
def _span(texts: Texts, index: int) -> tuple[int, int]:
    return int(texts.offsets[unsigned(index)]), int(texts.offsets[unsigned(index + 1)])


@inline
def _copy(source: Bytes, start: int, end: int, out: Bytes, at: int) -> int:
    copy_lane(source, start, out, at)
    index = LANE
    while rarely(index < end - start):
        copy_lane(source, start + index, out, at + index)
        index += LANE
    return at + end - start


@inline
def _number_end(data: Bytes, start: int, end: int) -> int:
    """A column of integers with a gap in it is often saved as floats: 7.0 must be the id 7."""
    is_whole = word_at(data, max(end - 3, start)) & 0xFFFF == _POINT_ZERO
    is_null = (end == start) | (byte_at(data, start) == LOWER_N)
    return start if is_null else end - 1 - 2 * is_whole


@inline
def _write_cell(layout: Layout, data: Bytes, start: int, end: int, out: Bytes, at: int) -> int:
    if rarely(layout.first_bytes[unsigned(byte_at(data, start))]):
        meaning = _find_spelling(data, start, end, layout.spellings)
        if meaning:
            start, end = _span(layout.spellings, meaning)
            return _copy(layout.spellings.data, start, end, out, at)
    last = _write_text(data, start, end, out, at)
    if rarely(bytes_between(data, max(end - 4, 0), PLUS, MINUS) & 0b111 != 0):
        _unquote_number(out, at, last)
    return last


@inline
def _plain_bytes(data: Bytes, at: int) -> int:
    """How many from here need no escape, up to a LANE."""
    marks = bytes_between(data, at, QUOTE, QUOTE) | bytes_between(data, at, BACKSLASH, BACKSLASH)
    return lowest_bit(marks | bytes_between(data, at, 0, SPACE - 1) | 1 << LANE)


@inline
def _write_text(data: Bytes, start: int, end: int, out: Bytes, at: int) -> int:
    """In quotes, or nothing if it is empty."""
    out[unsigned(at)] = QUOTE
    copy_lane(data, start, out, at + 1)
    last = at + 1 + end - start
    if rarely(_plain_bytes(data, start) < end - start):
        last = _write_escaped(data, start, end, out, at + 1)
    out[unsigned(last)] = QUOTE
    return last + 1 if end > start else at


@routine
def _write_escaped(data: Bytes, start: int, end: int, out: Bytes, at: int) -> int:
    while start < end:
        size = min(_plain_bytes(data, start), end - start)
        if size:
            at = _copy(data, start, start + size, out, at)
        else:
            escape = 8 * byte_at(data, start)
            length = lowest_bit(bytes_between(_ESCAPES, escape, SPACE, SPACE))
            at = _copy(_ESCAPES, escape, escape + length, out, at)
        start += max(size, 1)
    return at


@routine
def _find_spelling(data: Bytes, start: int, end: int, spellings: Texts) -> int:
    """The index of the text that stands for this cell, or 0."""
    for index in range(0, len(spellings.offsets) - 1, 2):
        first, last = _span(spellings, index)
        same = last - first == end - start
        for place in range(end - start if same else 0):
            same &= data[start + place] == spellings.data[first + place]
        if same:
            return index + 1
    return 0


@routine
def _unquote_number(out: Bytes, quote: int, end: int) -> None:
    """Programs write small and large floats as 1e-05. Without the sign, 68e10 is likelier an id."""
    for sign in range(max(end - 5, quote + 3), end - 1):
        is_signed = byte_at(out, sign) == MINUS or byte_at(out, sign) == PLUS
        is_exponent = is_signed and byte_at(out, sign - 1) | LOWER_CASE == LOWER_E
        if is_exponent and read_number(out, quote + 1, False).end == end - 1:
            out[quote] = out[end - 1] = SPACE

"""Writes a table's rows as JSON lines, so that the one scanner gives them their features."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from stream_ctr.compiled.jit import inline, kernel, routine
from stream_ctr.compiled.machine import LANE, Bytes, byte_at, bytes_between, copy_lane, unsigned
from stream_ctr.features.hashing import PADDING
from stream_ctr.features.numbers import read_number
from stream_ctr.features.text import (
    BACKSLASH,
    CLOSE_OBJECT,
    LOWER_CASE,
    LOWER_E,
    MINUS,
    NEWLINE,
    OPEN_OBJECT,
    PLUS,
    QUOTE,
    SPACE,
    special_bytes,
)

# How a column's cells are written. A CELL had no type of its own, so it may spell a null, a
# boolean or a number with an exponent.
TEXT, CELL, JSON = range(3)

_BOOLEANS = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}
_HEX = np.frombuffer(b"0123456789abcdef", np.uint8)
_ESCAPE = np.frombuffer(b"\\u00", np.uint8)
_LONGEST_ESCAPE = 6


class Texts(NamedTuple):
    """Strings end to end, as Arrow holds them."""

    data: Bytes
    offsets: NDArray[np.int64]

    @classmethod
    def of(cls, texts: Iterable[bytes]) -> "Texts":
        listed = list(texts)
        data = np.frombuffer(bytearray().join([*listed, bytes(PADDING)]), np.uint8)
        return cls(data, np.cumsum([0, *map(len, listed)]))


class RowWriter:
    def __init__(self, names: Sequence[str], modes: Sequence[int], nulls: Iterable[str]) -> None:
        self._keys = Texts.of(b"," + orjson.dumps(name) + b":" for name in names)
        self._modes = np.array(modes, np.int64)
        spellings = _BOOLEANS | {null: "" for null in nulls if null}
        self._spellings = Texts.of(text.encode() for pair in spellings.items() for text in pair)
        self._first_bytes = np.zeros(256, np.bool_)
        self._first_bytes[[text.encode()[0] for text in spellings]] = True

    def write(self, columns: Sequence[tuple[Bytes, NDArray[np.int32]]]) -> Bytes:
        """Each column is its cells' bytes and offsets. Empty cells are left out of a row."""
        data = np.concatenate([*(cells for cells, _ in columns), np.zeros(PADDING, np.uint8)])
        starts = np.cumsum([0, *(len(cells) for cells, _ in columns[:-1])])
        offsets = np.stack([ends for _, ends in columns], axis=1) + starts
        row_bytes = int(self._keys.offsets[-1]) + 2 * len(columns) + 2
        out = np.empty(_LONGEST_ESCAPE * len(data) + len(offsets) * row_bytes, np.uint8)
        tables = (self._keys, self._modes, self._spellings, self._first_bytes)
        return out[: _write_rows(data, offsets, *tables, out)]


@inline
def _copy(source: Bytes, start: int, end: int, out: Bytes, at: int) -> int:
    for index in range(start, end, LANE):
        copy_lane(source, index, out, at + index - start)
    return at + end - start


@routine
def _write_escaped(data: Bytes, start: int, end: int, out: Bytes, at: int) -> int:
    for index in range(start, end):
        byte = byte_at(data, index)
        if byte < SPACE:
            for place in range(len(_ESCAPE)):
                out[at + place] = _ESCAPE[place]
            out[at + 4], out[at + 5] = _HEX[byte >> 4], _HEX[byte & 0xF]
            at += _LONGEST_ESCAPE
            continue
        if byte == QUOTE or byte == BACKSLASH:
            out[at] = BACKSLASH
            at += 1
        out[at] = byte
        at += 1
    return at


@routine
def _find_spelling(data: Bytes, start: int, end: int, spellings: Texts) -> int:
    """The index of the text that stands for this cell, or 0."""
    for index in range(0, len(spellings.offsets) - 1, 2):
        first = spellings.offsets[index]
        same = spellings.offsets[index + 1] - first == end - start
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


@kernel
def _write_rows(
    data: Bytes,
    offsets: NDArray[np.int64],
    keys: Texts,
    modes: NDArray[np.int64],
    spellings: Texts,
    first_bytes: NDArray[np.bool_],
    out: Bytes,
) -> int:
    at = 0
    for row in range(len(offsets) - 1):
        row_start = at
        for column in range(len(modes)):
            source, mode = data, modes[column]
            start, end = int(offsets[row, column]), int(offsets[row + 1, column])
            if mode == CELL and first_bytes[byte_at(data, start)]:
                spelling = _find_spelling(data, start, end, spellings)
                if spelling:
                    source = spellings.data
                    start, end = spellings.offsets[spelling], spellings.offsets[spelling + 1]
            if start == end:
                continue
            at = _copy(keys.data, keys.offsets[column], keys.offsets[column + 1], out, at)
            if mode == JSON:
                at = _copy(source, start, end, out, at)
                continue
            quote, size = at, end - start
            out[unsigned(quote)] = QUOTE
            if size <= LANE and special_bytes(source, start) & ((1 << size) - 1) == 0:
                at = _copy(source, start, end, out, quote + 1) + 1
            else:
                at = _write_escaped(source, start, end, out, quote + 1) + 1
            out[unsigned(at - 1)] = QUOTE
            if mode == CELL and size > 3 and _has_sign_near(source, end):
                _unquote_number(out, quote, at)
        if at > row_start:  # a row of empty cells becomes a blank line
            out[row_start], out[at] = OPEN_OBJECT, CLOSE_OBJECT
            at += 1
        out[at] = NEWLINE
        at += 1
    return at


@inline
def _has_sign_near(data: Bytes, end: int) -> bool:
    return bytes_between(data, end - 4, PLUS, MINUS) & 0b111 != 0

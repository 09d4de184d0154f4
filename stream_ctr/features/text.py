"""JSON strings and white space.

A NUL byte follows every record. It is invalid anywhere in JSON, so it ends each loop without a
test for the record's end.
"""

import string

import numpy as np

from stream_ctr.compiled.jit import inline
from stream_ctr.compiled.machine import (
    LANE,
    Bytes,
    byte_at,
    bytes_between,
    copy_lane,
    lowest_bit,
    rarely,
    unsigned,
)

INVALID = -1  # in place of an offset

BACKSPACE, TAB, NEWLINE, FORM_FEED, RETURN, SPACE = b"\b\t\n\f\r "
QUOTE, BACKSLASH, SLASH, COMMA, COLON, DOT, PLUS, MINUS, ZERO, NINE = b'"\\/,:.+-09'
OPEN_OBJECT, CLOSE_OBJECT, OPEN_LIST, CLOSE_LIST = b"{}[]"
LOWER_A, LOWER_B, LOWER_E, LOWER_F, LOWER_N, LOWER_R, LOWER_T, LOWER_U, LOWER_Z = b"abefnrtuz"
LOWER_CASE = 0x20  # the bit that makes an ASCII letter lower case
LAST_ASCII = 0x7F
_SPACES = 1 << SPACE | 1 << NEWLINE | 1 << TAB | 1 << RETURN
_HEX_DIGITS = np.array(
    [int(each, 16) if each in string.hexdigits else INVALID for each in map(chr, range(256))]
)


@inline
def skip_space(data: Bytes, at: int) -> int:
    while rarely(byte_at(data, at) <= SPACE) and (_SPACES >> byte_at(data, at)) & 1:
        at += 1
    return at


@inline
def special_bytes(data: Bytes, at: int) -> int:
    """A bit for each byte from here that does not simply stand for itself in a string."""
    marks = bytes_between(data, at, QUOTE, QUOTE) | bytes_between(data, at, BACKSLASH, BACKSLASH)
    return marks | bytes_between(data, at, LAST_ASCII + 1, SPACE - 1) | 1 << LANE


@inline
def read_string(data: Bytes, quote: int, scratch: int) -> tuple[int, int, int]:
    """Return the offset after the string, or INVALID, and where its UTF-8 starts and ends.

    Text that is not short and plain ASCII is written out at offset `scratch`, until the next call.
    """
    end = quote + 1 + lowest_bit(special_bytes(data, quote + 1))
    if rarely(byte_at(data, end) != QUOTE):
        return _decode_string(data, quote + 1, scratch)
    return end + 1, quote + 1, end


@inline
def _decode_string(data: Bytes, at: int, scratch: int) -> tuple[int, int, int]:
    out = scratch
    while byte_at(data, at) != QUOTE:
        if byte_at(data, at) == BACKSLASH:
            at, point = _read_escape(data, at + 1)
            if rarely(point < 0):
                return INVALID, 0, 0
            out = _write_utf8(data, out, point)
            continue
        size = _character_size(data, at)
        if size == 1:
            size = lowest_bit(special_bytes(data, at))
        elif rarely(size == 0):
            return INVALID, 0, 0
        copy_lane(data, at, data, out)
        at += size
        out += size
    data[unsigned(out)] = 0
    return at + 1, scratch, out


@inline
def _character_size(data: Bytes, at: int) -> int:
    """0 for a control character, an overlong form, a surrogate or anything else not UTF-8."""
    lead = byte_at(data, at)
    if lead <= LAST_ASCII:
        return 1 if lead >= SPACE else 0
    if lead < 0xC2 or lead > 0xF4:
        return 0
    size = 2 if lead < 0xE0 else 3 if lead < 0xF0 else 4
    low = 0xA0 if lead == 0xE0 else 0x90 if lead == 0xF0 else 0x80
    high = 0x9F if lead == 0xED else 0x8F if lead == 0xF4 else 0xBF
    continuations = lowest_bit(~bytes_between(data, at + 1, 0x80, 0xBF))
    return size if low <= byte_at(data, at + 1) <= high and continuations >= size - 1 else 0


@inline
def _read_escape(data: Bytes, at: int) -> tuple[int, int]:
    """Return the offset after the escape, and its code point or a negative number."""
    letter = byte_at(data, at)
    if rarely(letter != LOWER_U):
        return at + 1, _escaped_character(letter)
    point = _read_hex(data, at + 1)
    if not rarely(0xD800 <= point <= 0xDFFF):
        return at + 5, point
    low = _read_hex(data, at + 7)
    paired = byte_at(data, at + 5) == BACKSLASH and byte_at(data, at + 6) == LOWER_U
    if point > 0xDBFF or not paired or low < 0xDC00 or low > 0xDFFF:
        return at, INVALID
    return at + 11, 0x10000 + ((point - 0xD800) << 10) + (low - 0xDC00)


@inline
def _escaped_character(letter: int) -> int:
    if letter == QUOTE or letter == BACKSLASH or letter == SLASH:
        return letter
    if letter == LOWER_N:
        return NEWLINE
    if letter == LOWER_T:
        return TAB
    if letter == LOWER_R:
        return RETURN
    if letter == LOWER_B:
        return BACKSPACE
    return FORM_FEED if letter == LOWER_F else INVALID


@inline
def _read_hex(data: Bytes, at: int) -> int:
    """Negative if one of the four digits is none."""
    value = 0
    for index in range(4):
        value |= int(_HEX_DIGITS[unsigned(byte_at(data, at + index))]) << 4 * (3 - index)
    return value


@inline
def _write_utf8(data: Bytes, out: int, point: int) -> int:
    """Each size has its own call, so that the loop there is unrolled."""
    if point <= LAST_ASCII:
        data[unsigned(out)] = point
        return out + 1
    if point < 0x800:
        return _write_sequence(data, out, point, 2)
    if point < 0x10000:
        return _write_sequence(data, out, point, 3)
    return _write_sequence(data, out, point, 4)


@inline
def _write_sequence(data: Bytes, out: int, point: int, size: int) -> int:
    for index in range(size - 1, 0, -1):
        data[unsigned(out + index)] = 0x80 | (point & 0x3F)
        point >>= 6
    data[unsigned(out)] = ((0xF00 >> size) & 0xFF) | point
    return out + size

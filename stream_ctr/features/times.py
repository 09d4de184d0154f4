"""Event times, from epoch numbers, ISO 8601 or a given format, to epoch microseconds."""

import numpy as np
from numpy.typing import NDArray

from stream_ctr.compiled.jit import inline, routine
from stream_ctr.compiled.machine import Bytes, byte_at, word_at
from stream_ctr.features.epochs import UNREADABLE, from_epoch
from stream_ctr.features.numbers import skip_digits
from stream_ctr.features.text import (
    COLON,
    COMMA,
    DOT,
    LOWER_CASE,
    LOWER_T,
    LOWER_Z,
    MINUS,
    NINE,
    PLUS,
    SPACE,
    ZERO,
)

NO_ZONE = -2

_MONTH_DAYS = np.array([31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
_DAYS_BEFORE_MONTH = np.cumsum(_MONTH_DAYS) - _MONTH_DAYS
_LEAP_DAYS_BEFORE_1970 = 477
_UTC = int.from_bytes(b"UTC", "little")
_PERCENT = ord("%")
_PARTS = np.frombuffer(b"YmdHMS", np.uint8)
_SHORT_YEAR, _FRACTION, _OFFSET = b"yfz"

Zone = NDArray[np.int64]  # rows of a local time in seconds, and the offset from UTC from then on


inline(from_epoch)


@inline
def _digits(data: Bytes, at: int, count: int) -> int:
    value = 0
    for index in range(at, at + count):
        byte = byte_at(data, index)
        if byte < ZERO or byte > NINE:
            return UNREADABLE
        value = value * 10 + byte - ZERO
    return value


@inline
def _part(data: Bytes, at: int, separator: int) -> tuple[int, int]:
    """Two digits, after the separator that ISO 8601 lets writers leave out."""
    at += byte_at(data, at) == separator
    return at + 2, _digits(data, at, 2)


@routine
def _seconds(year: int, month: int, day: int, hour: int, minute: int, second: int) -> int:
    if not (1970 <= year < 2200 and 1 <= month <= 12 and 0 <= hour < 24):
        return UNREADABLE
    leap = year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
    last_day = int(_MONTH_DAYS[month - 1]) + (leap and month == 2)
    if not (1 <= day <= last_day and 0 <= minute < 60 and 0 <= second <= 60):
        return UNREADABLE
    leap_days = (year - 1) // 4 - (year - 1) // 100 + (year - 1) // 400 - _LEAP_DAYS_BEFORE_1970
    days = (year - 1970) * 365 + leap_days + int(_DAYS_BEFORE_MONTH[month - 1]) + day - 1
    return (((days + (leap and month > 2)) * 24 + hour) * 60 + minute) * 60 + second


@routine
def from_iso(data: Bytes, start: int, end: int, zone: Zone) -> int:
    year = _digits(data, start, 4)
    at, month = _part(data, start + 4, MINUS)
    at, day = _part(data, at, MINUS)
    if byte_at(data, at) | LOWER_CASE != LOWER_T and byte_at(data, at) != SPACE:
        return UNREADABLE
    hour = _digits(data, at + 1, 2)
    at, minute = _part(data, at + 3, COLON)
    second = microseconds = 0
    if at < end and ZERO <= byte_at(data, at) <= COLON:
        at, second = _part(data, at, COLON)
        if at < end and (byte_at(data, at) == DOT or byte_at(data, at) == COMMA):
            at, microseconds = _fraction(data, at + 1, end)
    seconds = _seconds(year, month, day, hour, minute, second)
    return _to_utc(data, at, end, seconds, microseconds, zone)


@routine
def from_format(data: Bytes, at: int, end: int, pattern: Bytes, zone: Zone) -> int:
    """Like strptime, for %Y %y %m %d %H %M %S %f and a final %z."""
    year = month = day = 1
    hour = minute = second = microseconds = index = 0
    while index < len(pattern):
        symbol = byte_at(pattern, index)
        index += 1
        if symbol != _PERCENT:
            if at == end or byte_at(data, at) != symbol:
                return UNREADABLE
            at += 1
            continue
        symbol = byte_at(pattern, index)
        index += 1
        if symbol == _OFFSET:
            break
        if symbol == _FRACTION:
            at, microseconds = _fraction(data, at, end)
            continue
        width = 4 if symbol == _PARTS[0] else min(skip_digits(data, at) - at, 2)
        value = _digits(data, at, width)
        at += width
        if width == 0 or value < 0 or at > end:
            return UNREADABLE
        year = value if symbol == _PARTS[0] else year
        year = 1970 + (value + 30) % 100 if symbol == _SHORT_YEAR else year
        month = value if symbol == _PARTS[1] else month
        day = value if symbol == _PARTS[2] else day
        hour = value if symbol == _PARTS[3] else hour
        minute = value if symbol == _PARTS[4] else minute
        second = value if symbol == _PARTS[5] else second
    seconds = _seconds(year, month, day, hour, minute, second)
    return _to_utc(data, at, end, seconds, microseconds, zone)


@inline
def _fraction(data: Bytes, at: int, end: int) -> tuple[int, int]:
    microseconds, worth = 0, 100_000
    while at < end and ZERO <= byte_at(data, at) <= NINE:
        microseconds += (byte_at(data, at) - ZERO) * worth
        worth //= 10
        at += 1
    return at, microseconds


@inline
def _offset_at(zone: Zone, local: int) -> int:
    low, high = 0, len(zone)
    while high - low > 1:
        middle = (low + high) // 2
        if zone[middle, 0] <= local:
            low = middle
        else:
            high = middle
    return int(zone[low, 1])


@routine
def _to_utc(data: Bytes, at: int, end: int, seconds: int, microseconds: int, zone: Zone) -> int:
    """By the offset that ends the text, from `at`, or else by the zone."""
    if seconds < 0 or at > end:
        return UNREADABLE
    if at == end:
        if not len(zone):
            return NO_ZONE
        seconds -= _offset_at(zone, seconds)
    else:
        at += byte_at(data, at) == SPACE
        sign = byte_at(data, at)
        if sign | LOWER_CASE == LOWER_Z:
            at += 1
        elif word_at(data, at) & 0xFF_FFFF == _UTC:
            at += 3
        elif sign == PLUS or sign == MINUS:
            hours, minutes = _digits(data, at + 1, 2), 0
            at += 3
            if at < end:
                at, minutes = _part(data, at, COLON)
            if not (0 <= hours < 24 and 0 <= minutes < 60):
                return UNREADABLE
            seconds += (hours * 60 + minutes) * (-60 if sign == PLUS else 60)
        else:
            return UNREADABLE
    return seconds * 1_000_000 + microseconds if at == end and seconds >= 0 else UNREADABLE

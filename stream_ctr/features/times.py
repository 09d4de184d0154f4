"""Event times, from epoch numbers or ISO 8601 text, to epoch microseconds."""

import numpy as np

from stream_ctr.compiled.jit import inline, routine
from stream_ctr.compiled.machine import Bytes, byte_at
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

UNREADABLE = -1
NO_ZONE = -2

_MONTH_DAYS = np.array([31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
_DAYS_BEFORE_MONTH = np.cumsum(_MONTH_DAYS) - _MONTH_DAYS
_LEAP_DAYS_BEFORE_1970 = 477


@inline
def from_epoch(value: float) -> int:
    """The unit is told by size: each covers the years 1973 to 5138."""
    if value < 0 or value >= 1e20:
        return UNREADABLE
    if value >= 1e17:
        return int(value / 1e3 + 0.5)
    return int(value * (1e6 if value < 1e11 else 1e3 if value < 1e14 else 1.0) + 0.5)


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
    if year < 1970 or not (1 <= month <= 12 and 0 <= hour < 24):
        return UNREADABLE
    leap = year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
    last_day = int(_MONTH_DAYS[month - 1]) + (leap and month == 2)
    if not (1 <= day <= last_day and 0 <= minute < 60 and 0 <= second <= 60):
        return UNREADABLE
    leap_days = (year - 1) // 4 - (year - 1) // 100 + (year - 1) // 400 - _LEAP_DAYS_BEFORE_1970
    days = (year - 1970) * 365 + leap_days + int(_DAYS_BEFORE_MONTH[month - 1]) + day - 1
    return (((days + (leap and month > 2)) * 24 + hour) * 60 + minute) * 60 + second


@routine
def from_iso(data: Bytes, start: int, end: int) -> int:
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
        at += 1
        worth = 100_000
        while at < end and ZERO <= byte_at(data, at) <= NINE:
            microseconds += (byte_at(data, at) - ZERO) * worth
            worth //= 10
            at += 1
    seconds = _seconds(year, month, day, hour, minute, second)
    if seconds < 0 or at > end:
        return UNREADABLE
    if at == end:
        return NO_ZONE

    at += byte_at(data, at) == SPACE
    sign = byte_at(data, at)
    if sign | LOWER_CASE == LOWER_Z:
        at += 1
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

"""An event's id, time, position and label."""

import re
from datetime import UTC, datetime, timedelta

from stream_ctr.examples import NO_ID, NO_POSITION, NO_TIME
from stream_ctr.features import problems
from stream_ctr.features.hashing import combine, hash_string
from tests.reference.values import Numeral, as_number, by_size, is_whole

_ISO = re.compile(
    r"(\d{4})-?(\d\d)-?(\d\d)[T ](\d\d):?(\d\d)(?::?(\d\d)(?:[.,](\d*))?)?"
    r"(?P<zone> ?(?:Z|(?-i:UTC)|([+-])([01]\d|2[0-3])(?::?([0-5]\d))?))?",
    re.ASCII | re.IGNORECASE,
)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_YEAR_2200 = datetime(2200, 1, 1, tzinfo=UTC) - _EPOCH
_WORDS = {"true": 1, "yes": 1, "false": 0, "no": 0}


class RejectedError(Exception):
    """Its arguments are the problems, of which the encoder may name any one."""


def is_absent(value):
    return value is None or value == ""


def read_id(parts, *, required):
    identity = NO_ID
    for part in parts:
        if is_absent(part):
            if required:
                raise RejectedError(problems.MISSING_ID)
            return NO_ID
        if not isinstance(part, str) or (isinstance(part, Numeral) and set(part) & set(".eE")):
            raise RejectedError(problems.BAD_ID)
        identity = combine(identity, hash_string(part))
    return identity


def _microseconds_per_unit(size):
    units = ((0, None), (1e11, 1e6), (1e14, 1e3), (1e17, 1), (1e20, 1e-3))
    unit = next((unit for limit, unit in units if size < limit), None)
    return unit if unit and size * unit < _YEAR_2200 / timedelta(microseconds=1) else None


def read_time(value, *, required):
    try:
        return _read_time(value)
    except RejectedError:
        if required:
            raise
        return NO_TIME


def _read_time(value):
    if is_absent(value):
        raise RejectedError(problems.MISSING_TIME)
    if (number := as_number(value)) is not None:
        if unit := by_size(number, _microseconds_per_unit):
            return round(float(number) * unit)
    elif isinstance(value, str) and (match := _ISO.fullmatch(value)):
        return _read_iso(match)
    raise RejectedError(problems.BAD_TIME)


def _read_iso(match):
    *to_the_minute, second, fraction, zone, sign, hours, minutes = match.groups("0")
    try:
        local = datetime(*map(int, to_the_minute), tzinfo=UTC) - _EPOCH
    except ValueError:
        raise RejectedError(problems.BAD_TIME) from None
    if not timedelta(0) <= local < _YEAR_2200 or int(second) > 60:
        raise RejectedError(problems.BAD_TIME)
    if zone == "0":
        raise RejectedError(problems.MISSING_ZONE)
    offset = timedelta(hours=int(hours), minutes=int(minutes)) * (-1 if sign == "-" else 1)
    seconds = (local - offset) // timedelta(seconds=1) + int(second)
    if seconds < 0:
        raise RejectedError(problems.BAD_TIME)
    return seconds * 10**6 + int(fraction[:6].ljust(6, "0"))


def read_label(value):
    if (number := as_number(value)) in (-1, 0, 1):
        return int(number == 1)
    if isinstance(value, str | bool) and str(value).isascii() and str(value).lower() in _WORDS:
        return _WORDS[str(value).lower()]
    raise RejectedError(problems.BAD_LABEL)


def read_position(value, default):
    if is_absent(value):
        return default
    number = as_number(value)
    if number is None or not is_whole(number):
        raise RejectedError(problems.BAD_POSITION)
    return int(max(NO_POSITION, min(number, 32_767)))

"""What one JSON value of one field becomes."""

import bisect
import math
import re
import struct
import sys
from decimal import Decimal
from typing import NamedTuple

from stream_ctr.features.hashing import (
    BUCKET_SALT,
    EXACT_SALT,
    TEXT_SALT,
    combine,
    feature_key,
    hash_path,
    hash_string,
)

_PLAIN_DECIMAL = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")
_LARGEST_EXPONENT = 10**9


class Numeral(str):
    """A JSON number, as it was spelt."""


class TooCloseToCallError(Exception):
    """The result turns on the last bits of a float, which the scanner may round otherwise."""


class Value(NamedTuple):
    field: str
    plain: tuple[int, ...]  # feature keys
    linear: float | None
    crossed_by: int


def as_number(value):
    """The number that a value is, or spells as a plain decimal; else None."""
    if isinstance(value, Numeral):
        digits, _, exponent = value.lower().partition("e")
        power = max(-_LARGEST_EXPONENT, min(Decimal(exponent or 0), _LARGEST_EXPONENT))
        return Decimal(f"{digits}e{power}")
    return Decimal(value) if isinstance(value, str) and _PLAIN_DECIMAL.fullmatch(value) else None


def _significant(number):
    """Its digits without zeros at the end, and their power of ten."""
    _, digits, exponent = number.as_tuple()
    kept = "".join(map(str, digits)).rstrip("0")
    return (kept, exponent + len(digits) - len(kept)) if kept else ("0", 0)


def is_whole(number):
    return _significant(number)[1] >= 0


def by_size(number, rule):
    """Apply a rule to the nearest float. Only short numbers are sure to be read as that float."""
    size = max(-sys.float_info.max, min(float(number), sys.float_info.max))
    digits, exponent = _significant(number)
    if len(digits) > 15 or abs(exponent) > 22:
        above = max(-sys.float_info.max, min(size * (1 + 1e-15), sys.float_info.max))
        if rule(size * (1 - 1e-15)) != rule(above):
            raise TooCloseToCallError
    return rule(size)


def _identity(number):
    digits, exponent = _significant(number)
    if exponent >= 0 and len(digits) + exponent <= 18:
        return int(number)
    rest = 0
    for digit in digits[18:].encode():
        rest = combine(rest, digit)
    leading = int(digits[:18]) * (-1 if number < 0 else 1)
    return combine(combine(combine(EXACT_SALT, leading), exponent), rest)


def _log_bucket(size):
    """Counted in half doublings, with 1 in bucket 2046. Subnormal floats share the lowest two."""
    if abs(size) < sys.float_info.min:
        bucket = int(abs(size) >= (math.sqrt(2) - 1) * sys.float_info.min)
    else:
        half, doublings = math.frexp(abs(size))
        bucket = 2044 + 2 * doublings + (2 * half >= math.sqrt(2))
    return -bucket if size < 0 else bucket


def _standardised(size, settings):
    clipped = max(-settings.clip, min((size - settings.mean) / settings.scale, settings.clip))
    return struct.unpack("f", struct.pack("f", clipped))[0]


def read_value(field, value, settings):
    """`value` is text, a boolean or a Numeral."""
    name, number = hash_path(field), as_number(value)
    if number is None:
        text = str(value).lower() if isinstance(value, bool) else value
        key = feature_key(name, TEXT_SALT, hash_string(text))
        return Value(field, (key,), None, key)

    exact = feature_key(name, EXACT_SALT, _identity(number))
    if settings.kind == "category":
        return Value(field, (exact,), None, exact)
    if settings.edges:
        index = by_size(number, lambda size: bisect.bisect_right(settings.edges, size))
    else:
        index = by_size(number, _log_bucket)
    bucket = feature_key(name, BUCKET_SALT, index)
    if settings.kind == "linear":
        return Value(field, (), by_size(number, lambda size: _standardised(size, settings)), bucket)
    if settings.kind == "auto" and is_whole(number):
        return Value(field, (exact,) if -4 < number < 4 else (exact, bucket), None, exact)
    return Value(field, (bucket,), None, bucket)

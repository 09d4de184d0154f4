"""JSON numbers and decimal text, read by their digits so that none is lost to floating point."""

import math
import sys
from typing import NamedTuple

import numpy as np

from stream_ctr.compiled.jit import inline
from stream_ctr.compiled.machine import (
    LANE,
    Bytes,
    byte_at,
    bytes_between,
    float_bits,
    lowest_bit,
    product,
    rarely,
    unsigned,
    word_at,
)
from stream_ctr.features.hashing import EXACT_SALT, combine
from stream_ctr.features.text import DOT, INVALID, LOWER_CASE, LOWER_E, MINUS, NINE, PLUS, ZERO

INTEGER_DIGITS = 18  # as many as always fit 64 bits
_LARGEST_POWER = 308
_POWERS = np.array([float(10**power) for power in range(_LARGEST_POWER + 1)])
_TENS = 10 ** np.arange(INTEGER_DIGITS + 1)
_LARGEST_FLOAT = sys.float_info.max
# From this number up, a float rounds to infinity and JSON readers refuse it.
_OVERFLOW_DIGITS = np.frombuffer(str(2**1024 - 2**970).encode(), np.uint8)
_UP_TO_ROOT_TWO = float_bits(2.0) - float_bits(math.sqrt(2))


class Number(NamedTuple):
    end: int  # the offset after it, or INVALID
    identity: int  # the number itself if it is whole and has at most 18 digits, else a hash
    value: float
    whole: bool


@inline
def skip_digits(data: Bytes, at: int) -> int:
    while True:
        run = lowest_bit(~bytes_between(data, at, ZERO, NINE))
        if run < LANE:
            return at + run
        at += LANE


@inline
def _short_integer(data: Bytes, at: int, digits: int) -> int:
    """Read one to eight digits at once, by summing neighbours in pairs, fours and eights."""
    word = product(word_at(data, at), 1 << (64 - 8 * digits)) & 0x0F0F_0F0F_0F0F_0F0F
    word = (product(word, 10) + (word >> 8)) & 0x00FF_00FF_00FF_00FF
    word = (product(word, 100) + (word >> 16)) & 0x0000_FFFF_0000_FFFF
    return (product(word, 10_000) + (word >> 32)) & 0xFFFF_FFFF


@inline
def _append_digits(number: int, data: Bytes, start: int, end: int) -> int:
    """There is at least one."""
    while rarely(end - start > 8):
        number = number * 10**8 + _short_integer(data, start, 8)
        start += 8
    return number * int(_TENS[unsigned(end - start)]) + _short_integer(data, start, end - start)


@inline
def read_number(data: Bytes, start: int, is_text: bool) -> Number:
    """Read the number at `start`. In text it has no exponent, and may be of any size."""
    digits = lowest_bit(~bytes_between(data, start, ZERO, NINE))
    end = start + digits
    after = byte_at(data, end)
    if rarely(not 0 < digits <= INTEGER_DIGITS or after == DOT or after | LOWER_CASE == LOWER_E):
        return _read_any_number(data, start, is_text)
    integer = _append_digits(0, data, start, end)
    has_leading_zero = (byte_at(data, start) == ZERO) & (digits > 1)
    return Number(INVALID if rarely(has_leading_zero) else end, integer, float(integer), digits > 0)


@inline
def read_fraction(data: Bytes, at: int) -> float:
    """A valid JSON value's first eight decimals if it is written 0.…, or else INVALID. Quick."""
    if byte_at(data, at) != ZERO or byte_at(data, at + 1) != DOT:
        return float(INVALID)
    end = skip_digits(data, at + 2)
    if byte_at(data, end) | LOWER_CASE == LOWER_E:
        return float(INVALID)
    digits = min(end - at - 2, 8)
    return _short_integer(data, at + 2, digits) / float(_POWERS[digits])


@inline
def may_be_decimal(data: Bytes, start: int, end: int) -> bool:
    """A quick test that most text fails."""
    return lowest_bit(~bytes_between(data, start, MINUS, NINE)) >= min(end - start, LANE)


@inline
def _read_any_number(data: Bytes, start: int, is_text: bool) -> Number:
    negative = byte_at(data, start) == MINUS
    first = start + negative
    point = digits_end = skip_digits(data, first)
    valid = point > first and (point == first + 1 or byte_at(data, first) != ZERO)
    if byte_at(data, point) == DOT:
        digits_end = skip_digits(data, point + 1)
        valid &= digits_end > point + 1
    end, exponent = digits_end, 0
    if not is_text and byte_at(data, end) | LOWER_CASE == LOWER_E:
        end, exponent = _read_exponent(data, end + 1)

    # Without zeros at either end, every spelling of a number has the same digits and exponent.
    last = digits_end - 1
    while first <= last and (first == point or byte_at(data, first) == ZERO):
        first += 1
    while last > first and (last == point or byte_at(data, last) == ZERO):
        last -= 1
    if first > last:
        return Number(end if valid else INVALID, 0, 0.0, valid)
    exponent += point - last - (last < point)
    count = last + 1 - first - (first < point < last)
    # The digits that fit an integer, which the point may lie among, and a hash of the rest.
    cut = first + min(count, INTEGER_DIGITS)
    leading = rest = 0
    if first < point < cut:
        leading = _append_digits(0, data, first, point)
        cut += 1
    leading = _append_digits(leading, data, point + 1 if leading else first, cut)
    for at in range(cut, last + 1):
        if at != point:
            rest = combine(rest, byte_at(data, at))

    magnitude = count + exponent
    if not is_text and magnitude > _LARGEST_POWER:
        valid &= magnitude == _LARGEST_POWER + 1 and _below_overflow(data, first, last, point)
    sign = -1 if negative else 1
    if exponent >= 0 and magnitude <= INTEGER_DIGITS:
        identity = sign * leading * int(_TENS[exponent])
        value = float(identity)
    else:
        identity = combine(combine(combine(EXACT_SALT, sign * leading), exponent), rest)
        value = sign * _scale(float(leading), magnitude - min(count, INTEGER_DIGITS))
    return Number(end if valid else INVALID, identity, value, exponent >= 0)


@inline
def _read_exponent(data: Bytes, at: int) -> tuple[int, int]:
    sign = byte_at(data, at)
    first = at + (sign == MINUS or sign == PLUS)
    end = skip_digits(data, first)
    exponent = 0
    for digit in range(first, end):
        exponent = min(exponent * 10 + byte_at(data, digit) - ZERO, 1_000_000_000)
    return end if end > first else INVALID, -exponent if sign == MINUS else exponent


@inline
def _below_overflow(data: Bytes, at: int, last: int, point: int) -> bool:
    for index in range(len(_OVERFLOW_DIGITS)):
        at += at == point
        digit = byte_at(data, at) if at <= last else ZERO
        if digit != _OVERFLOW_DIGITS[index]:
            return bool(digit < _OVERFLOW_DIGITS[index])
        at += 1
    return False


@inline
def _scale(value: float, power: int) -> float:
    if power >= 0:
        return min(value * float(_POWERS[min(power, _LARGEST_POWER)]), _LARGEST_FLOAT)
    if power < -_LARGEST_POWER:
        value /= float(_POWERS[_LARGEST_POWER])
        power += _LARGEST_POWER
    return value / float(_POWERS[min(-power, _LARGEST_POWER)])


@inline
def log_bucket(value: float) -> int:
    """Two buckets for each doubling, split at powers of the square root of 2, and signed."""
    bits = float_bits(abs(value))
    bucket = (bits >> 52) + ((bits + _UP_TO_ROOT_TWO) >> 52)
    return -bucket if value < 0 else bucket

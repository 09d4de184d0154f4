"""Sums a logit in fixed point, so that the order of an event's keys cannot change one bit of it."""

import math
from typing import Any

from stream_ctr.compiled.jit import inline
from stream_ctr.compiled.machine import float_bits

LARGEST_LOGIT = 35.0  # beyond it, a probability would round to 1
SUREST = 1 - 2.0**-51  # so that a sum of probabilities never rounds to 1 either
_UNITS = 2.0**36
_ROUNDER = 1.5 * 2.0**52 / _UNITS  # added to a term, it leaves the term's units in the low bits
_LARGEST_TERM = 2.0**13  # the most features that an example may have still sum within 63 bits


@inline
def to_fixed(term: float) -> int:
    return float_bits(min(max(term, -_LARGEST_TERM), _LARGEST_TERM) + _ROUNDER) - float_bits(
        _ROUNDER
    )


@inline
def to_logit(total: int) -> float:
    return total / _UNITS


@inline
def softmax(outcomes: Any, count: int) -> float:
    """Turns each outcome's logit into its probability, where having none has the logit 0.

    Returns the probability of having any. For one outcome, that is the sigmoid.
    """
    odds = 0.0
    for outcome in range(count):
        outcomes[outcome] = math.exp(min(max(outcomes[outcome], -LARGEST_LOGIT), LARGEST_LOGIT))
        odds += outcomes[outcome]
    for outcome in range(count):
        outcomes[outcome] /= 1.0 + odds
    return min(odds / (1.0 + odds), SUREST)

"""Sums a logit in fixed point, so that the order of an event's keys cannot change one bit of it."""

import math

from stream_ctr.compiled.jit import inline

LARGEST_LOGIT = 35.0  # beyond it, a probability would round to 1
_UNITS = 2.0**36
_LARGEST_TERM = 2.0**13  # the most features that an example may have still sum within 63 bits


@inline
def to_fixed(term: float) -> int:
    return int(min(max(term, -_LARGEST_TERM), _LARGEST_TERM) * _UNITS)


@inline
def to_logit(total: int) -> float:
    return total / _UNITS


@inline
def sigmoid(logit: float) -> float:
    return 1.0 / (1.0 + math.exp(-min(max(logit, -LARGEST_LOGIT), LARGEST_LOGIT)))

"""Knows a serial number or a time: by the order of the rows, or else by its values."""

import math

import numpy as np
from numpy.typing import NDArray

_FEWEST_REPEATS = 20  # that chance should have brought, for their absence to mean something
_FOLLOWS_TIME = 0.9  # a rank correlation
_COUNTING = 0.99  # the share of steps that add one; a count that starts again sooner may be a rank


def follows_time(ranks: NDArray[np.floating]) -> bool:
    """`ranks` are of a field's values, in the rows' order."""
    return len(ranks) > 10 and abs(np.corrcoef(ranks, np.arange(len(ranks)))[0, 1]) > _FOLLOWS_TIME


def is_serial(numbers: NDArray[np.float32], distinct: int) -> bool:
    """`numbers` are in the rows' order. `distinct` comes from their keys, as float32 merges some."""
    numbers = numbers[np.isfinite(numbers)]
    if len(numbers) < _FEWEST_REPEATS or (numbers != np.floor(numbers)).any():
        return False
    return _counts_up(numbers) or _avoids_repeats(numbers, distinct)


def _counts_up(numbers: NDArray[np.float32]) -> bool:
    """Such as a row number that starts again in each file."""
    return bool((numbers[1:] == numbers[:-1] + 1).mean() > _COUNTING)


def _avoids_repeats(numbers: NDArray[np.float32], distinct: int) -> bool:
    """Measurements that lie so close together would repeat, as birthdays do. Issued numbers don't."""
    low, high = np.quantile(numbers, (0.25, 0.75), method="lower").tolist()
    draws, choices = len(numbers) / 2, high - low + 1
    expected = draws + choices * math.expm1(-draws / choices)
    return bool(expected >= _FEWEST_REPEATS and len(numbers) - distinct < expected / 10)

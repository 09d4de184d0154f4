"""The arrays in which encoded events travel between stages. Times are epoch microseconds."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Records = NDArray[Any]  # a structured array

MAX_FEATURES = 10_000  # of one example, crosses included
# Within these, whole-number sums of weighted figures neither vanish nor overflow.
LEAST_WEIGHT, MOST_WEIGHT = 0.001, 10_000.0

NO_ID = 0
NO_TIME = -1
NO_POSITION = -1
NO_SCORE = -1
UNLABELLED = -1  # the learner passes over such an example

EXAMPLE = np.dtype(
    [
        ("id", "i8"),  # a hash
        ("ts", "i8"),
        ("record", "i4"),  # the index, in its batch, of the record it came from
        ("content", "i4"),  # a checksum of its features, to tell a copy from a reused id
        ("served", "f4"),  # the score that the ranker used
        ("weight", "f4"),  # how many examples it stands for; 0 if it was given none
        ("position", "i2"),
        ("plain", "i2"),  # how many features of each class it has
        ("linear", "i2"),
        ("crossed", "i2"),
        ("label", "i1"),  # whether it had any outcome
        ("outcome", "i1"),  # the furthest that it had, from 1; in a click, its own
    ],
    align=True,
)


class Examples(NamedTuple):
    rows: Records
    slots: NDArray[np.uint32]  # each row's plain, then linear, then crossed features
    values: NDArray[np.float64]  # of the linear features alone; all others are 1


def example_weights(rows: Records) -> NDArray[np.float64] | None:
    """None if no row was given one, which spares the usual log the arithmetic."""
    given = rows["weight"]
    return np.where(given > 0, given, 1).astype(np.float64) if given.any() else None

"""Predicts with served weights, without learning."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_ctr.compiled.jit import inline, kernel
from stream_ctr.compiled.machine import prefetch, unsigned
from stream_ctr.examples import Examples
from stream_ctr.learner.logit import sigmoid

Weights = NDArray[np.float32]
Slots = NDArray[np.uint32]
Floats = NDArray[np.float64]


class Frozen(NamedTuple):
    weights: Weights
    plain_value: float
    cross_value: float

    def predict(self, examples: Examples) -> Floats:
        """Every row's probability, labelled or not, at the position that it was logged in."""
        probabilities = np.empty(len(examples.rows))
        _predict(examples, probabilities, *self)
        return probabilities


@inline
def _sum(weights: Weights, slots: Slots, start: int, end: int) -> float:
    """In double precision, where adding single-precision weights is all but exact in any order."""
    total = 0.0
    for index in range(start, end):
        total += weights[slots[unsigned(index)]]
    return total


@inline
def frozen_logit(
    weights: Weights,
    plain_value: float,
    cross_value: float,
    slots: Slots,
    values: Floats,
    plain: int,
    linear: int,
    crossed: int,
) -> float:
    total = _sum(weights, slots, 0, plain)
    for index in range(linear):
        total += weights[slots[plain + index]] * values[index]
    crosses = _sum(weights, slots, plain + linear, plain + linear + crossed)
    return float(weights[-1] + plain_value * total + cross_value * crosses)


@kernel
def _predict(
    examples: Examples, out: Floats, weights: Weights, plain_value: float, cross_value: float
) -> None:
    slot = value = 0
    for index in range(len(out)):
        row = examples.rows[index]
        plain, linear, crossed = int(row["plain"]), int(row["linear"]), int(row["crossed"])
        count = plain + linear + crossed
        for ahead in range(slot + count, min(slot + 2 * count, len(examples.slots))):
            prefetch(weights, examples.slots[unsigned(ahead)])
        slots, values = examples.slots[slot:], examples.values[value:]
        logit = frozen_logit(
            weights, plain_value, cross_value, slots, values, plain, linear, crossed
        )
        out[index] = sigmoid(logit)
        slot, value = slot + count, value + linear

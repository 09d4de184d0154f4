"""Predicts with served weights, without learning."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_ctr.compiled.jit import inline, kernel
from stream_ctr.compiled.machine import prefetch, unsigned
from stream_ctr.examples import Examples
from stream_ctr.learner.logit import softmax

Weights = NDArray[np.float32]  # a row for each outcome
Slots = NDArray[np.uint32]
Floats = NDArray[np.float64]


class Frozen(NamedTuple):
    weights: Weights
    plain_value: float
    cross_value: float

    def predict(self, examples: Examples) -> Floats:
        """Every row's chance of a click, labelled or not, at the position that it was logged in."""
        probabilities = np.empty(len(examples.rows))
        _predict(examples, probabilities, np.empty(len(self.weights)), *self)
        return probabilities


@inline
def _sum(row: Weights, slots: Slots, start: int, end: int) -> float:
    """In double precision, where adding single-precision weights is all but exact in any order."""
    total = 0.0
    for index in range(start, end):
        total += row[slots[unsigned(index)]]
    return total


@inline
def fetch_weights(weights: Weights, slots: Slots, count: int) -> None:
    for outcome in range(len(weights)):
        row = weights[outcome]
        for index in range(count):
            prefetch(row, slots[index])


@inline
def predict_one(
    weights: Weights,
    plain_value: float,
    cross_value: float,
    slots: Slots,
    values: Floats,
    counts: tuple[int, int, int],
    chances: Floats,
) -> float:
    """Fills in each outcome's chance, and returns that of any. `counts` are as in a row."""
    plain, linear, crossed = counts
    for outcome in range(len(weights)):
        row = weights[outcome]
        total = _sum(row, slots, 0, plain)
        for index in range(linear):
            total += row[slots[plain + index]] * values[index]
        crosses = _sum(row, slots, plain + linear, plain + linear + crossed)
        chances[outcome] = row[-1] + plain_value * total + cross_value * crosses
    return softmax(chances, len(weights))


@kernel
def _predict(
    examples: Examples,
    out: Floats,
    chances: Floats,
    weights: Weights,
    plain_value: float,
    cross_value: float,
) -> None:
    slot = value = 0
    for index in range(len(out)):
        row = examples.rows[index]
        counts = int(row["plain"]), int(row["linear"]), int(row["crossed"])
        slots, values, count = examples.slots[slot:], examples.values[value:], sum(counts)
        fetch_weights(weights, slots[count:], min(count, len(slots) - count))
        out[index] = predict_one(weights, plain_value, cross_value, slots, values, counts, chances)
        slot, value = slot + count, value + counts[1]

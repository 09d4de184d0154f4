"""FTRL-Proximal logistic regression (McMahan et al. 2013, Algorithm 1), one example at a time."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from stream_ctr.compiled.jit import bind, inline, kernel
from stream_ctr.compiled.machine import lowest_bit, prefetch, unsigned
from stream_ctr.config import LearnerSettings
from stream_ctr.examples import MAX_FEATURES, UNLABELLED, Examples
from stream_ctr.learner.formulas import (
    WARM_UP_EXAMPLES,
    N,
    Rates,
    Z,
    emphasis,
    feature_values,
    proximal_weight,
    served_weights,
    weight,
)
from stream_ctr.learner.frozen import Frozen, Slots, Weights, frozen_logit
from stream_ctr.learner.logit import sigmoid, to_fixed, to_logit

inline(proximal_weight)
inline(emphasis)
inline(weight)
inline(feature_values)

Floats = NDArray[np.float64]

_VECTOR = 8  # loops run over a multiple of this, so that they compile to whole vectors
_FETCH_AHEAD = 96  # features


class Learner:
    """Updates `table`, and `warm_up` (the arguments of `feature_values`), in place."""

    def __init__(self, settings: LearnerSettings, table: Floats, warm_up: Sequence[int]) -> None:
        self.table = table
        self.warm_up = np.array(warm_up, np.int64)
        self._rates = Rates.of(settings)
        self._changed = np.zeros(len(self.table) // 32 + 1, np.uint32)  # a bit for each slot
        self._scratch: Floats = np.zeros((5, MAX_FEATURES + 2 * _VECTOR))

    def learn(self, examples: Examples) -> Floats:
        """Predict and then update, in order. Returns the labelled examples' probabilities."""
        probabilities = np.empty(len(examples.rows))
        state = (self.table, self._changed, self.warm_up, self._scratch)
        return probabilities[: _learn(examples, probabilities, *state, self._rates)]

    def freeze(self) -> Frozen:
        """The weights that a scorer would serve now."""
        touched, weights = np.flatnonzero(self.table[:, N]), np.zeros(len(self.table), np.float32)
        weights[touched] = served_weights(self.table[touched], self._rates)
        return Frozen(weights, *feature_values(*self.warm_up))

    def take_changed_slots(self) -> NDArray[np.uint32]:
        """The slots updated since the last call, in order."""
        slots = np.empty(int(np.bitwise_count(self._changed).sum()), np.uint32)
        _take_bits(self._changed, slots)
        return slots


class StepLearner(Learner):
    """For a caller with one example at a time, straight from a `RecordEncoder`."""

    def __init__(self, settings: LearnerSettings, table: Floats, warm_up: Sequence[int]) -> None:
        super().__init__(settings, table, warm_up)
        self._probability = np.empty(1)
        self._served = np.empty(MAX_FEATURES + 1, np.float32)
        self._places = np.arange(MAX_FEATURES, dtype=np.uint32)
        self._learn, self._predict = bind(_learn), bind(_predict_one)

    def learn_one(self, example: Examples) -> float:
        """Predict and then update."""
        state = (self.table, self._changed, self.warm_up, self._scratch)
        self._learn(example, self._probability, *state, self._rates)
        return self._probability.item()

    def predict_one(self, example: Examples) -> float:
        """What `freeze().predict` would give, without a pass over the whole table."""
        state = (self.table, self.warm_up, self._served, self._places)
        return self._predict(example, *state, self._rates)


@kernel
def _predict_one(
    example: Examples,
    table: Floats,
    warm_up: NDArray[np.int64],
    served: Weights,
    places: Slots,
    rates: Rates,
) -> float:
    """Serves a small table of the example's own weights, in its order, and then the bias."""
    count, row = len(example.slots), example.rows[0]
    for index in range(count):
        prefetch(table, example.slots[index])
    for index in range(count + 1):
        slot = int(example.slots[index]) if index < count else len(table) - 1
        served[index] = weight(table[slot, Z], math.sqrt(table[slot, N]), rates)
    plain_value, cross_value = feature_values(warm_up[0], warm_up[1], warm_up[2])
    plain, linear, crossed = int(row["plain"]), int(row["linear"]), int(row["crossed"])
    weights, values = served[: count + 1], example.values
    return sigmoid(
        frozen_logit(weights, plain_value, cross_value, places, values, plain, linear, crossed)
    )


@kernel
def _take_bits(words: NDArray[np.uint32], indexes: NDArray[np.uint32]) -> None:
    found = 0
    for place in range(len(words)):
        word = int(words[place])
        words[place] = 0
        while word:
            indexes[unsigned(found)] = 32 * place + lowest_bit(word)
            found += 1
            word &= word - 1


@inline
def _fill(array: Floats, start: int, end: int, value: float) -> None:
    for index in range(start, end):
        array[unsigned(index)] = value


@kernel
def _learn(
    examples: Examples,
    probabilities: Floats,
    table: Floats,
    changed: NDArray[np.uint32],
    warm_up: NDArray[np.int64],
    scratch: Floats,
    rates: Rates,
) -> int:
    """Each example's state is copied out to flat arrays, where its arithmetic runs as vectors.

    Updates go back as increments, so a slot that occurs twice in an example gets both.
    """
    x, z, n, root, w = scratch[0], scratch[1], scratch[2], scratch[3], scratch[4]
    slots, bias = examples.slots, len(table) - 1
    plain_value, cross_value = feature_values(warm_up[0], warm_up[1], warm_up[2])
    learned = next_slot = next_value = 0
    for row in examples.rows:
        plain = int(row["plain"])
        uncrossed = plain + int(row["linear"])
        count = uncrossed + int(row["crossed"])
        first, first_value = next_slot, next_value
        next_slot, next_value = first + count, first_value + uncrossed - plain
        if row["label"] == UNLABELLED:
            continue
        if warm_up[0] < WARM_UP_EXAMPLES:
            warm_up[0] += 1
            warm_up[1] += uncrossed
            warm_up[2] += row["crossed"]
            plain_value, cross_value = feature_values(warm_up[0], warm_up[1], warm_up[2])

        padded = (count + _VECTOR) // _VECTOR * _VECTOR
        _fill(x, 0, plain, plain_value)
        for index in range(plain, uncrossed):
            x[index] = plain_value * examples.values[first_value + index - plain]
        _fill(x, uncrossed, count, cross_value)
        _fill(x, count, padded, 0.0)
        x[count], z[count], n[count] = 1.0, table[bias, Z], table[bias, N]
        for index in range(count):
            prefetch(table, slots[unsigned(min(first + index + _FETCH_AHEAD, len(slots) - 1))])
            slot = slots[unsigned(first + index)]
            z[index], n[index] = table[slot, Z], table[slot, N]

        total = 0
        for index in range(padded):
            root[index] = math.sqrt(n[index])
            w[index] = proximal_weight(z[index], root[index], rates)
            x[index] *= emphasis(w[index], root[index])
            total += to_fixed(w[index] * x[index])
        probabilities[learned] = sigmoid(to_logit(total))
        error = probabilities[learned] - row["label"]
        learned += 1

        for index in range(padded):
            gradient = error * x[index]
            sigma = (math.sqrt(n[index] + gradient * gradient) - root[index]) * rates.inverse_alpha
            z[index], n[index] = gradient - sigma * w[index], gradient * gradient
        for index in range(count):
            slot = slots[unsigned(first + index)]
            table[slot, Z] += z[index]
            table[slot, N] += n[index]
            changed[unsigned(slot >> 5)] |= 1 << (int(slot) & 31)
        table[bias, Z] += z[count]
        table[bias, N] += n[count]
        changed[bias >> 5] |= 1 << (bias & 31)
    return learned

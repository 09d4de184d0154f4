"""FTRL-Proximal logistic regression (McMahan et al. 2013, Algorithm 1), one example at a time.

With several outcomes it is softmax regression: each has its own columns of the table.
"""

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
    WIDTH,
    N,
    Rates,
    Z,
    emphasis,
    feature_values,
    proximal_weight,
    served_weights,
    weight,
)
from stream_ctr.learner.frozen import Frozen, Slots, Weights, predict_one
from stream_ctr.learner.logit import softmax, to_fixed, to_logit

inline(proximal_weight)
inline(emphasis)
inline(weight)
inline(feature_values)

Floats = NDArray[np.float64]

_VECTOR = 8  # loops run over a multiple of this, so that they compile to whole vectors
_FETCH_AHEAD = 96  # features
_X, _Z, _N, _ROOT, _W = range(5)  # the rows of an outcome's scratch


class Learner:
    """Updates `table`, and `warm_up` (the arguments of `feature_values`), in place."""

    def __init__(self, settings: LearnerSettings, table: Floats, warm_up: Sequence[int]) -> None:
        self.table = table
        self.warm_up = np.array(warm_up, np.int64)
        self._rates = Rates.of(settings)
        self._changed = np.zeros(len(self.table) // 32 + 1, np.uint32)  # a bit for each slot
        # A tuple's length is part of its type, so loops over outcomes cost one outcome nothing.
        self._outcomes = (0,) * (table.shape[1] // WIDTH)
        scratch: Floats = np.zeros((len(self._outcomes), 5, MAX_FEATURES + 2 * _VECTOR))
        cells = table.reshape(-1)
        self._state = cells, self._changed, self.warm_up, scratch, self._rates, self._outcomes

    def learn(self, examples: Examples) -> Floats:
        """Predict and then update, in order. Returns the labelled examples' chances of a click."""
        return self.learn_outcomes(examples)[0]

    def learn_outcomes(self, examples: Examples) -> tuple[Floats, Floats]:
        """Also returns a row for each of them, with every outcome's chance."""
        rows = len(examples.rows)
        clicks, chances = np.empty(rows), np.empty((rows, len(self._outcomes)))
        learned = _learn(examples, clicks, chances, *self._state)
        return clicks[:learned], chances[:learned]

    def freeze(self) -> Frozen:
        """The weights that a scorer would serve now."""
        touched = np.flatnonzero(self.table[:, N])
        weights = np.zeros((len(self._outcomes), len(self.table)), np.float32)
        weights[:, touched] = served_weights(self.table[touched], self._rates)
        return Frozen(weights, *feature_values(*self.warm_up))

    def take_changed_slots(self) -> NDArray[np.uint32]:
        """The slots updated since the last call, in order."""
        slots = np.empty(int(np.bitwise_count(self._changed).sum()), np.uint32)
        _take_bits(self._changed, slots)
        return slots


class StepLearner(Learner):
    """For a caller with one example at a time, straight from a `RecordEncoder`. It has one outcome."""

    def __init__(self, settings: LearnerSettings, table: Floats, warm_up: Sequence[int]) -> None:
        super().__init__(settings, table, warm_up)
        self._click, self._chances = np.empty(1), np.empty((1, 1))
        self._served = np.empty((1, MAX_FEATURES + 1), np.float32)
        self._places = np.arange(MAX_FEATURES, dtype=np.uint32)
        self._learn, self._predict = bind(_learn), bind(_predict_one)

    def learn_one(self, example: Examples) -> float:
        """Predict and then update."""
        self._learn(example, self._click, self._chances, *self._state)
        return self._click.item()

    def predict_one(self, example: Examples) -> float:
        """What `freeze().predict` would give, without a pass over the whole table."""
        state = (self.table, self.warm_up, self._served, self._places, self._click)
        return self._predict(example, *state, self._rates)


@kernel
def _predict_one(
    example: Examples,
    table: Floats,
    warm_up: NDArray[np.int64],
    served: Weights,
    places: Slots,
    chances: Floats,
    rates: Rates,
) -> float:
    """Serves a small table of the example's own weights, in its order, with the bias at the end."""
    count, row = len(example.slots), example.rows[0]
    for index in range(count):
        prefetch(table, example.slots[index])
    for index in range(-1, count):
        slot = int(example.slots[index]) if index >= 0 else -1
        served[0, index] = weight(table[slot, Z], math.sqrt(table[slot, N]), rates)
    plain_value, cross_value = feature_values(warm_up[0], warm_up[1], warm_up[2])
    counts = int(row["plain"]), int(row["linear"]), int(row["crossed"])
    return predict_one(served, plain_value, cross_value, places, example.values, counts, chances)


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


@inline
def _weigh(
    cells: Floats, width: int, slots: NDArray[np.uint32], count: int, scratch: Floats, rates: Rates
) -> float:
    """One outcome's logit. `cells` is the flat table, from that outcome's first column on.

    The example's state is copied out to flat arrays, where its arithmetic runs as vectors.
    """
    x, z, n, root, w = scratch[_X], scratch[_Z], scratch[_N], scratch[_ROOT], scratch[_W]
    bias = (len(cells) - 1) // width * width
    z[count], n[count] = cells[unsigned(bias + Z)], cells[unsigned(bias + N)]
    for index in range(count):
        prefetch(cells, width * int(slots[unsigned(min(index + _FETCH_AHEAD, len(slots) - 1))]))
        at = width * int(slots[index])
        z[index], n[index] = cells[unsigned(at + Z)], cells[unsigned(at + N)]
    total = 0
    for index in range(_padded(count)):
        root[index] = math.sqrt(n[index])
        w[index] = proximal_weight(z[index], root[index], rates)
        x[index] *= emphasis(w[index], root[index])
        total += to_fixed(w[index] * x[index])
    return to_logit(total)


@inline
def _update(
    cells: Floats,
    width: int,
    slots: NDArray[np.uint32],
    count: int,
    scratch: Floats,
    rates: Rates,
    error: float,
    changed: NDArray[np.uint32],
) -> None:
    """Updates go back as increments, so a slot that occurs twice in an example gets both."""
    x, z, n, root, w = scratch[_X], scratch[_Z], scratch[_N], scratch[_ROOT], scratch[_W]
    for index in range(_padded(count)):
        gradient = error * x[index]
        sigma = (math.sqrt(n[index] + gradient * gradient) - root[index]) * rates.inverse_alpha
        z[index], n[index] = gradient - sigma * w[index], gradient * gradient
    for index in range(count):
        _add(cells, width, int(slots[index]), z[index], n[index], changed)
    _add(cells, width, (len(cells) - 1) // width, z[count], n[count], changed)


@inline
def _add(
    cells: Floats, width: int, slot: int, z: float, n: float, changed: NDArray[np.uint32]
) -> None:
    cells[unsigned(width * slot + Z)] += z
    cells[unsigned(width * slot + N)] += n
    changed[unsigned(slot >> 5)] |= 1 << (slot & 31)


@inline
def _padded(count: int) -> int:
    """With the bias."""
    return (count + _VECTOR) // _VECTOR * _VECTOR


@kernel
def _learn(
    examples: Examples,
    clicks: Floats,
    chances: Floats,
    table: Floats,
    changed: NDArray[np.uint32],
    warm_up: NDArray[np.int64],
    scratch: Floats,
    rates: Rates,
    outcomes: tuple[int, ...],
) -> int:
    width = WIDTH * len(outcomes)
    plain_value, cross_value = feature_values(warm_up[0], warm_up[1], warm_up[2])
    learned = next_slot = next_value = 0
    for row in examples.rows:
        plain = int(row["plain"])
        uncrossed = plain + int(row["linear"])
        count = uncrossed + int(row["crossed"])
        slots, first_value = examples.slots[next_slot:], next_value
        next_slot, next_value = next_slot + count, first_value + uncrossed - plain
        if row["label"] == UNLABELLED:
            continue
        if warm_up[0] < WARM_UP_EXAMPLES:
            warm_up[0] += 1
            warm_up[1] += uncrossed
            warm_up[2] += row["crossed"]
            plain_value, cross_value = feature_values(warm_up[0], warm_up[1], warm_up[2])

        own = chances[learned]
        for outcome in range(len(outcomes)):
            x = scratch[outcome, _X]
            _fill(x, 0, plain, plain_value)
            for index in range(plain, uncrossed):
                x[index] = plain_value * examples.values[first_value + index - plain]
            _fill(x, uncrossed, count, cross_value)
            _fill(x, count, _padded(count), 0.0)
            x[count] = 1.0
            cells = table[WIDTH * outcome :]
            own[outcome] = _weigh(cells, width, slots, count, scratch[outcome], rates)
        clicks[learned] = softmax(own, len(outcomes))

        # A table with fewer outcomes takes the further ones as its last.
        reached = min(max(row["outcome"], 1), len(outcomes)) if row["label"] else 0
        for outcome in range(len(outcomes)):
            cells, error = table[WIDTH * outcome :], own[outcome] - (outcome + 1 == reached)
            _update(cells, width, slots, count, scratch[outcome], rates, error, changed)
        learned += 1
    return learned

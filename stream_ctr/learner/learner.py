"""Holds what FTRL updates, and learns a batch or one example at a time."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from stream_ctr.compiled.jit import bind, kernel
from stream_ctr.compiled.machine import lowest_bit, prefetch, unsigned
from stream_ctr.config import LearnerSettings
from stream_ctr.examples import MAX_FEATURES, Examples
from stream_ctr.learner.formulas import (
    WIDTH,
    N,
    Rates,
    Z,
    feature_values,
    served_weights,
    weight,
)
from stream_ctr.learner.frozen import Frozen, Slots, Weights, predict_one
from stream_ctr.learner.ftrl import Floats, Shares, learn_examples, make_scratch

_MOST_DRAG = 10.0  # more steadies scores no further, and slows a new model


class Learner:
    """Updates `table`, `warm_up` (the arguments of `feature_values`) and `sampling` in place."""

    def __init__(
        self,
        settings: LearnerSettings,
        table: Floats,
        warm_up: Sequence[int],
        sampling: Sequence[float] = (0, 0, 0),
    ) -> None:
        self.table = table
        self.warm_up = np.array(warm_up, np.int64)
        self._rates = Rates.of(settings)
        self._changed = np.zeros(len(self.table) // 32 + 1, np.uint32)  # a bit for each slot
        # A tuple's length is part of its type, so loops over outcomes cost one outcome nothing.
        self._outcomes = (0,) * (table.shape[1] // WIDTH)
        scratch = make_scratch(len(self._outcomes))
        self.sampling, self._sampled_out = np.array(sampling, np.float64), np.zeros(1, np.int64)
        remembered = 0.5 ** (1 / settings.half_life) if settings.half_life else 1.0
        shares = Shares(
            settings.negative_rate, remembered, min(1 / settings.negative_rate, _MOST_DRAG)
        )
        arrays = (
            table.reshape(-1),
            self._changed,
            self.warm_up,
            self.sampling,
            self._sampled_out,
            scratch,
        )
        self._state = *arrays, self._rates, shares, self._outcomes

    def learn(self, examples: Examples) -> Floats:
        """Predict and then update, in order. Returns the labelled examples' chances of a click.

        Those that are sampled out are predicted too, so figures are of the whole stream.
        """
        return self.learn_outcomes(examples)[0]

    def learn_outcomes(self, examples: Examples) -> tuple[Floats, Floats]:
        """Also returns a row for each of them, with every outcome's chance."""
        rows = len(examples.rows)
        clicks, chances = np.empty(rows), np.empty((rows, len(self._outcomes)))
        labelled = learn_examples(examples, clicks, chances, *self._state)
        return clicks[:labelled], chances[:labelled]

    def take_sampled_out(self) -> int:
        """How many examples were predicted but not learned since the last call."""
        count, self._sampled_out[0] = int(self._sampled_out[0]), 0
        return count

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
        self._learn, self._predict = bind(learn_examples), bind(_predict_one)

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

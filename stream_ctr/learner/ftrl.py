"""FTRL-Proximal logistic regression (McMahan et al. 2013, Algorithm 1), one example at a time.

With several outcomes it is softmax regression: each has its own columns of the table.

To forget, a slot's `n` fades a little whenever the slot learns, so its rate stops falling. The
algorithm's own `sigma` moves `z` to match, which leaves the weight where it was. Slots that learn
nothing do not change, so forgetting adds nothing to a commit.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_ctr.compiled.jit import compile_as, inline, kernel
from stream_ctr.compiled.machine import prefetch, unsigned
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
    weight,
    within,
)
from stream_ctr.learner.logit import softmax, to_fixed, to_logit
from stream_ctr.learner.sampling import PLACE, TRIM, chance_in_sample, is_sampled, note_example

compile_as(within, lambda value, limit: min(max(value, -limit), limit))  # with no tests for NaN
inline(proximal_weight)
inline(emphasis)
inline(weight)
inline(feature_values)

Floats = NDArray[np.float64]

_VECTOR = 8  # loops run over a multiple of this, so that they compile to whole vectors
_FETCH_AHEAD = 96  # features
_X, _Z, _N, _ROOT, _W = range(5)  # the rows of an outcome's scratch


class Shares(NamedTuple):
    negatives: float  # that are learned
    remembered: float  # of a slot's `n`, at each of its updates
    bias_drag: float  # how many times the bias's squared gradients count


def make_scratch(outcomes: int) -> Floats:
    return np.zeros((outcomes, _W + 1, MAX_FEATURES + 2 * _VECTOR))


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
    shares: Shares,
    changed: NDArray[np.uint32],
) -> None:
    """Updates go back as increments, so a slot that occurs twice in an example gets both."""
    x, z, n, root, w = scratch[_X], scratch[_Z], scratch[_N], scratch[_ROOT], scratch[_W]
    remembered, bias_n = shares.remembered, n[count]
    for index in range(_padded(count)):
        gradient = error * x[index]
        square = gradient * gradient
        z[index] = _z_step(gradient, n[index] * remembered + square, root[index], w[index], rates)
        n[index] = square
    for index in range(count):
        _add(cells, width, int(slots[index]), z[index], n[index], remembered, changed)
    # The bias's noise moves every score at once. So it never forgets, and sampling slows it.
    square = n[count] * shares.bias_drag
    step = _z_step(error * x[count], bias_n + square, root[count], w[count], rates)
    _add(cells, width, (len(cells) - 1) // width, step, square, 1.0, changed)


@inline
def _z_step(gradient: float, new_n: float, root: float, w: float, rates: Rates) -> float:
    sigma = (math.sqrt(new_n) - root) * rates.inverse_alpha
    return gradient - sigma * w


@inline
def _add(
    cells: Floats,
    width: int,
    slot: int,
    z: float,
    n: float,
    remembered: float,
    changed: NDArray[np.uint32],
) -> None:
    cells[unsigned(width * slot + Z)] += z
    cells[unsigned(width * slot + N)] = cells[unsigned(width * slot + N)] * remembered + n
    changed[unsigned(slot >> 5)] |= 1 << (slot & 31)


@inline
def _padded(count: int) -> int:
    """With the bias."""
    return (count + _VECTOR) // _VECTOR * _VECTOR


@kernel
def learn_examples(
    examples: Examples,
    clicks: Floats,
    chances: Floats,
    table: Floats,
    changed: NDArray[np.uint32],
    warm_up: NDArray[np.int64],
    sampling: Floats,
    sampled_out: NDArray[np.int64],
    scratch: Floats,
    rates: Rates,
    shares: Shares,
    outcomes: tuple[int, ...],
) -> int:
    width = WIDTH * len(outcomes)
    plain_value, cross_value = feature_values(warm_up[0], warm_up[1], warm_up[2])
    labelled = next_slot = next_value = 0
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

        own = chances[labelled]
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
        click = clicks[labelled] = softmax(own, len(outcomes))
        labelled += 1
        importance = row["weight"] or 1.0
        if shares.negatives < 1:
            note_example(sampling, click, row["label"], importance)
            if not (row["label"] or is_sampled(row["id"], int(sampling[PLACE]), shares.negatives)):
                sampled_out[0] += 1
                continue

        # A table with fewer outcomes takes the further ones as its last.
        reached = min(max(row["outcome"], 1), len(outcomes)) if row["label"] else 0
        for outcome in range(len(outcomes)):
            chance = own[outcome]
            if shares.negatives < 1:
                chance = chance_in_sample(chance, click, shares.negatives, sampling[TRIM])
            error = (chance - (outcome + 1 == reached)) * importance
            cells = table[WIDTH * outcome :]
            _update(cells, width, slots, count, scratch[outcome], rates, error, shares, changed)
    return labelled

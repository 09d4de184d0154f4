"""Scores one request, with the scanner and feature rules that training uses."""

import numpy as np
from numpy.typing import NDArray

from stream_ctr.compiled.jit import inline, kernel
from stream_ctr.compiled.machine import Bytes, unsigned
from stream_ctr.features.hashing import PADDING, combine
from stream_ctr.features.members import table_is_crowded
from stream_ctr.features.plan import Plan
from stream_ctr.features.problems import ACCEPTED, TOO_MANY_FEATURES
from stream_ctr.features.scanner import scan
from stream_ctr.features.slots import write_slots
from stream_ctr.features.workspace import FIRST_STAND_IN, Workspace
from stream_ctr.learner.logit import sigmoid, to_fixed, to_logit

Weights = NDArray[np.float32]
Slots = NDArray[np.uint32]


@inline
def _sum(weights: Weights, slots: Slots, start: int, end: int, value: float) -> int:
    total = 0
    for index in range(start, end):
        total += to_fixed(weights[slots[unsigned(index)]] * value)
    return total


@kernel
def score_request(
    scores: NDArray[np.float64],
    size: int,
    weights: Weights,
    plain_value: float,
    cross_value: float,
    position: int,
    data: Bytes,
    slots: Slots,
    values: NDArray[np.float64],
    plan: Plan,
    work: Workspace,
) -> tuple[int, int, bool]:
    """Returns the request's problem, a hash of which fields its items all had or only some had,
    and whether the workspace's table should now be emptied.
    """
    counts, first_named = work.counts[0], FIRST_STAND_IN + len(plan.rules)
    for index in range(first_named, counts["members"]):
        work.members[index]["present"] = 0
    data[size] = 0
    problem = scan(data, 0, size, size + PADDING, plan, work)
    for item in range(len(scores) if problem == ACCEPTED else 0):
        plain, linear, crossed = write_slots(item, position, slots, values, plan, work)
        if plain < 0:
            problem = TOO_MANY_FEATURES
            break
        total = to_fixed(weights[-1]) + _sum(weights, slots, 0, plain, plain_value)
        for index in range(linear):
            total += to_fixed(weights[slots[plain + index]] * (plain_value * values[index]))
        total += _sum(weights, slots, plain + linear, plain + linear + crossed, cross_value)
        scores[item] = sigmoid(to_logit(total))
    fields = 0
    for index in range(first_named, counts["members"]):
        if work.members[index]["present"]:
            fields = combine(fields, 2 * index + (work.members[index]["present"] == len(scores)))
    return problem, fields, table_is_crowded(work)

"""Scores one request, with the scanner and feature rules that training uses."""

import numpy as np
from numpy.typing import NDArray

from stream_ctr.compiled.jit import inline, kernel
from stream_ctr.compiled.machine import Bytes, prefetch, unsigned
from stream_ctr.features.hashing import PADDING, combine
from stream_ctr.features.members import table_is_crowded
from stream_ctr.features.plan import Plan
from stream_ctr.features.problems import ACCEPTED, TOO_MANY_FEATURES, TOO_MANY_ITEMS
from stream_ctr.features.scanner import scan
from stream_ctr.features.slots import Written, write_slots
from stream_ctr.features.workspace import FIRST_STAND_IN, Workspace
from stream_ctr.learner.logit import sigmoid

Weights = NDArray[np.float32]
Slots = NDArray[np.uint32]
Floats = NDArray[np.float64]


@inline
def _sum(weights: Weights, slots: Slots, start: int, end: int) -> float:
    """In double precision, where adding single-precision weights is all but exact in any order."""
    total = 0.0
    for index in range(start, end):
        total += weights[slots[unsigned(index)]]
    return total


@inline
def _logit(
    weights: Weights, slots: Slots, values: Floats, made: Written, plain: float, cross: float
) -> float:
    uncrossed = made.plain + made.linear
    total = _sum(weights, slots, 0, made.plain)
    for index in range(made.linear):
        total += weights[slots[made.plain + index]] * values[index]
    crosses = _sum(weights, slots, uncrossed, uncrossed + made.crossed)
    return float(weights[-1] + plain * total + cross * crosses)


@kernel
def score_request(
    size: int,
    most_items: int,
    weights: Weights,
    plain_value: float,
    cross_value: float,
    position: int,
    scores: Floats,
    data: Bytes,
    slots: Slots,
    values: Floats,
    plan: Plan,
    work: Workspace,
) -> tuple[int, int, int, bool]:
    """Returns the request's problem, how many items it has, a hash of which fields they all had
    or only some had, and whether the workspace's table should now be emptied.
    """
    counts, first_named = work.counts[0], FIRST_STAND_IN + len(plan.rules)
    for index in range(first_named, counts["members"]):
        work.members[index]["present"] = 0
    data[size] = 0
    problem = scan(data, 0, size, size + PADDING, plan, work)
    items = int(counts["items"])
    if problem == ACCEPTED and items > most_items:
        problem = TOO_MANY_ITEMS
    # Most of the time would go in waiting for weights. So each item's are sent for, and then the
    # item before it is summed. The two take turns in the two rows of `slots` and `values`.
    waiting = made = Written(0, 0, 0)
    for item in range(items + 1 if problem == ACCEPTED else 0):
        turn = item & 1
        if item < items:
            made = write_slots(item, position, slots[turn], values[turn], plan, work)
            if made.plain < 0:
                problem = TOO_MANY_FEATURES
                break
            for index in range(made.plain + made.linear + made.crossed):
                prefetch(weights, slots[turn, index])
        if item > 0:
            other = 1 - turn
            logit = _logit(weights, slots[other], values[other], waiting, plain_value, cross_value)
            scores[item - 1] = sigmoid(logit)
        waiting = made
    fields = 0
    for index in range(first_named, counts["members"]):
        if work.members[index]["present"]:
            fields = combine(fields, 2 * index + (work.members[index]["present"] == items))
    return problem, items, fields, table_is_crowded(work)

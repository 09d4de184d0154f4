"""Scores one request, with the scanner and feature rules that training uses.

Training makes each example's slots in full. But a request's items share their context, so in most
models a logit is a sum of parts: the context's, and one for each of the item's own values. Then each
distinct value is weighed only once, and no slots are written. Tests hold both ways to the learner's
own predictions.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_ctr.compiled.jit import inline, kernel
from stream_ctr.compiled.machine import Bytes, prefetch, unsigned
from stream_ctr.examples import MAX_FEATURES, NO_POSITION, Records
from stream_ctr.features.hashing import PADDING, combine, cross_key, slot_of
from stream_ctr.features.members import table_is_crowded
from stream_ctr.features.numbers import Number
from stream_ctr.features.plan import LINEAR, MUTED, Plan
from stream_ctr.features.problems import ACCEPTED, TOO_MANY_FEATURES, TOO_MANY_ITEMS
from stream_ctr.features.scanner import scan
from stream_ctr.features.slots import Written, write_slots
from stream_ctr.features.values import set_number
from stream_ctr.features.workspace import FIRST_ATOM, FIRST_STAND_IN, POSITION_MEMBER, Workspace
from stream_ctr.learner.frozen import Floats, Slots, Weights, fetch_weights, predict_one
from stream_ctr.learner.logit import softmax

# One distinct value among the items: the sums of its plain features' weights, and its crosses'.
PART = np.dtype([("key", "i8"), ("atom", "i8"), ("plain", "f8"), ("crosses", "f8")])
RECENT_BITS = 12
_PARTS_AHEAD = 6  # how early a part's weights are sent for


class Parameters(NamedTuple):
    weights: Weights
    plain_value: float
    cross_value: float
    position: int
    is_additive: bool  # whether each of an item's values adds the same, whatever its others are


class Buffers(NamedTuple):
    data: Bytes
    scores: Floats
    best: NDArray[np.intp]
    chances: Floats  # a row for each item
    slots: Slots  # two rows, as `values` has
    values: Floats
    # For each group of fields, a count and then the keys that its values are crossed with.
    partners: NDArray[np.int64]
    parts: Records
    part_of: NDArray[np.int32]  # by atom
    recent_parts: NDArray[np.int32]  # by the start of the key; those of past requests are stale


@kernel
def score_request(
    size: int,
    most_items: int,
    picks: int,
    model: Parameters,
    buffers: Buffers,
    plan: Plan,
    work: Workspace,
) -> tuple[int, int, int, bool]:
    """Returns the request's problem, how many items it has, a hash of which fields they all had
    or only some had, and whether the workspace's table should now be emptied. It leaves the
    places of the `picks` highest scores in `buffers.best`.
    """
    counts, first_named = work.counts[0], FIRST_STAND_IN + len(plan.rules)
    for index in range(first_named, counts["members"]):
        work.members[index]["present"] = 0
    buffers.data[size] = 0
    problem = scan(buffers.data, 0, size, size + PADDING, plan, work)
    items = int(counts["items"])
    if problem == ACCEPTED and items > most_items:
        problem = TOO_MANY_ITEMS
    if problem == ACCEPTED and items:
        if model.is_additive and _is_far_from_limit(items, work):
            _score_by_parts(items, model, buffers, plan, work)
        else:
            problem = _score_whole(items, model, buffers, plan, work)
    if problem == ACCEPTED and picks:
        pick_best(buffers.scores[:items], buffers.best[: min(picks, items)])
    fields = 0
    for index in range(first_named, counts["members"]):
        if work.members[index]["present"]:
            fields = combine(fields, 2 * index + (work.members[index]["present"] == items))
    return problem, items, fields, table_is_crowded(work)


@inline
def _score_whole(
    items: int, model: Parameters, buffers: Buffers, plan: Plan, work: Workspace
) -> int:
    """Most of the time would go in waiting for weights. So each item's are sent for, and then the
    item before it is summed. The two take turns in the two rows of `slots` and `values`.
    """
    weights, slots, values = model.weights, buffers.slots, buffers.values
    waiting = made = Written(0, 0, 0)
    for item in range(items + 1):
        turn = item & 1
        if item < items:
            made = write_slots(item, model.position, slots[turn], values[turn], plan, work)
            if made.plain < 0:
                return TOO_MANY_FEATURES
            fetch_weights(weights, slots[turn], made.plain + made.linear + made.crossed)
        if item > 0:
            buffers.scores[item - 1] = predict_one(
                weights,
                model.plain_value,
                model.cross_value,
                slots[1 - turn],
                values[1 - turn],
                (waiting.plain, waiting.linear, waiting.crossed),
                buffers.chances[item - 1],
            )
        waiting = made
    return ACCEPTED


@inline
def _is_far_from_limit(items: int, work: Workspace) -> bool:
    """Whether no item could have too many features, even if all its values were crossed."""
    starts, own = work.item_starts, 0
    for item in range(items):
        own = max(own, starts[item + 1] - starts[item])
    shared = starts[0] - FIRST_ATOM + work.counts[0]["atoms"] - starts[items] + 1
    return bool((shared + own) * (shared + 2) <= MAX_FEATURES)


@inline
def _score_by_parts(
    items: int, model: Parameters, buffers: Buffers, plan: Plan, work: Workspace
) -> None:
    parts, partners, bits = buffers.parts, buffers.partners, int(plan.layout[0]["bits"])
    count = _find_parts(items, buffers, work)
    for outcome in range(len(model.weights)):
        row = model.weights[outcome]
        shared = _weigh_shared(items, model.position, row, partners, plan, work)
        for index in range(count + _PARTS_AHEAD):
            if index < count:
                _fetch(
                    work.atoms[unsigned(parts[unsigned(index)]["atom"])], row, bits, partners, work
                )
            if index >= _PARTS_AHEAD:
                part = parts[unsigned(index - _PARTS_AHEAD)]
                atom = work.atoms[unsigned(part["atom"])]
                part["plain"], part["crosses"] = _weigh(atom, row, bits, partners, work)
        for item in range(items):
            plain, crosses = shared
            for index in range(work.item_starts[item], work.item_starts[item + 1]):
                part = parts[unsigned(buffers.part_of[unsigned(index)])]
                plain, crosses = plain + part["plain"], crosses + part["crosses"]
            logit = row[-1] + model.plain_value * plain + model.cross_value * crosses
            buffers.chances[item, outcome] = logit
    for item in range(items):
        buffers.scores[item] = softmax(buffers.chances[item], len(model.weights))


@inline
def _find_parts(items: int, buffers: Buffers, work: Workspace) -> int:
    """Returns how many there are. Also counts the items that have each field."""
    parts, count, counts = buffers.parts, 0, work.counts[0]
    for item in range(items):
        counts["examples"] = example = counts["examples"] + 1
        for index in range(work.item_starts[item], work.item_starts[item + 1]):
            atom = work.atoms[unsigned(index)]
            member, key = work.members[unsigned(atom["member"])], int(atom["key"])
            member["present"] += member["last_example"] != example
            member["last_example"] = example
            # Without branches, which could not be predicted. A linear value is more than its key.
            place = unsigned(slot_of(key, RECENT_BITS))
            known = int(buffers.recent_parts[place])
            is_new = (known >= count) | (parts[unsigned(known)]["key"] != key)
            is_new |= member["kind"] == LINEAR
            parts[unsigned(count)]["key"], parts[unsigned(count)]["atom"] = key, index
            known += is_new * (count - known)
            buffers.recent_parts[place] = buffers.part_of[unsigned(index)] = known
            count += is_new
    return count


@inline
def _weigh_shared(
    items: int,
    position: int,
    row: Weights,
    partners: NDArray[np.int64],
    plan: Plan,
    work: Workspace,
) -> tuple[float, float]:
    """The part of the values outside the list of items, which become the others' partners."""
    first, bits = FIRST_ATOM, int(plan.layout[0]["bits"])
    if position != NO_POSITION:
        first -= 1
        number = Number(0, position, float(position), True)
        set_number(work.atoms[first], number, work.members[POSITION_MEMBER], plan)
        work.atoms[first]["member"] = POSITION_MEMBER
    for group in range(len(partners)):
        partners[group, 0] = 0
    starts, plain, crosses = work.item_starts, 0.0, 0.0
    for start, end in ((first, int(starts[0])), (int(starts[items]), int(work.counts[0]["atoms"]))):
        for index in range(start, end):
            atom = work.atoms[index]
            member, part = work.members[atom["member"]], _weigh(atom, row, bits, partners, work)
            member["present"], plain, crosses = items, plain + part[0], crosses + part[1]
            if member["kind"] != MUTED:
                _add_partner(int(atom["key"]), int(member["group"]), partners, plan)
    return plain, crosses


@inline
def _fetch(
    atom: Any, row: Weights, bits: int, partners: NDArray[np.int64], work: Workspace
) -> None:
    key, others = (
        int(atom["key"]),
        partners[unsigned(work.members[unsigned(atom["member"])]["group"])],
    )
    prefetch(row, slot_of(key, bits))
    prefetch(row, slot_of(int(atom["extra"]), bits))
    for other in range(1, others[0] + 1):
        prefetch(row, slot_of(cross_key(key, int(others[unsigned(other)])), bits))


@inline
def _weigh(
    atom: Any, row: Weights, bits: int, partners: NDArray[np.int64], work: Workspace
) -> tuple[float, float]:
    """The sum of the weights of one value's plain features, and that of its crosses."""
    member, key, extra = (
        work.members[unsigned(atom["member"])],
        int(atom["key"]),
        int(atom["extra"]),
    )
    if member["kind"] == MUTED:
        return 0.0, 0.0
    plain = np.float64(row[unsigned(slot_of(extra, bits))]) * (extra != 0)
    if member["kind"] == LINEAR and extra != 0:
        plain *= atom["value"]
    else:
        plain += row[unsigned(slot_of(key, bits))]
    crosses, others = np.float64(0), partners[unsigned(member["group"])]
    for other in range(1, others[0] + 1):
        crosses += row[unsigned(slot_of(cross_key(key, int(others[unsigned(other)])), bits))]
    return float(plain), float(crosses)


@inline
def _add_partner(key: int, group: int, partners: NDArray[np.int64], plan: Plan) -> None:
    for pair in range(len(plan.pairs)):
        left, right = plan.pairs[pair, 0], plan.pairs[pair, 1]
        if group in (left, right):
            other = partners[left + right - group]
            other[0] += 1
            other[other[0]] = key


@kernel
def measure_doubts(
    evidence: Bytes, deviations: Floats, doubts: Floats, plan: Plan, work: Workspace
) -> None:
    """For each item just scored, the deviation of the least known of its own features."""
    bits = int(plan.layout[0]["bits"])
    for item in range(len(doubts)):
        least = len(deviations) - 1
        for index in range(work.item_starts[item], work.item_starts[item + 1]):
            atom = work.atoms[index]
            # A muted field has no slot, and a linear one has the same for every value.
            if work.members[atom["member"]]["kind"] < LINEAR:
                least = min(least, int(evidence[slot_of(int(atom["key"]), bits)]))
        doubts[item] = deviations[least]


@kernel
def pick_best(values: Floats, best: NDArray[np.intp]) -> None:
    """The places of the highest values, highest first and ties in order. It suits only a few."""
    last = len(best) - 1
    for index in range(len(values)):
        value, place = values[index], min(index, last)
        if index > last and value <= values[best[last]]:
            continue
        while place > 0 and values[best[place - 1]] < value:
            best[place] = best[place - 1]
            place -= 1
        best[place] = index

"""Scores one request, with the scanner and feature rules that training uses."""

from stream_ctr.compiled.jit import kernel
from stream_ctr.compiled.machine import Bytes
from stream_ctr.features.hashing import PADDING, combine, slot_of
from stream_ctr.features.members import table_is_crowded
from stream_ctr.features.plan import LINEAR, Plan
from stream_ctr.features.problems import ACCEPTED, TOO_MANY_FEATURES, TOO_MANY_ITEMS
from stream_ctr.features.scanner import scan
from stream_ctr.features.slots import Written, write_slots
from stream_ctr.features.workspace import FIRST_STAND_IN, Workspace
from stream_ctr.learner.frozen import Floats, Slots, Weights, fetch_weights, predict_one


@kernel
def score_request(
    size: int,
    most_items: int,
    weights: Weights,
    plain_value: float,
    cross_value: float,
    position: int,
    scores: Floats,
    chances: Floats,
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
            fetch_weights(weights, slots[turn], made.plain + made.linear + made.crossed)
        if item > 0:
            other, counts_of = 1 - turn, (waiting.plain, waiting.linear, waiting.crossed)
            scores[item - 1] = predict_one(
                weights,
                plain_value,
                cross_value,
                slots[other],
                values[other],
                counts_of,
                chances[item - 1],
            )
        waiting = made
    fields = 0
    for index in range(first_named, counts["members"]):
        if work.members[index]["present"]:
            fields = combine(fields, 2 * index + (work.members[index]["present"] == items))
    return problem, items, fields, table_is_crowded(work)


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
                slot = slot_of(int(atom["key"]), bits)
                least = min(least, (int(evidence[slot >> 1]) >> 4 * (slot & 1)) & 0x0F)
        doubts[item] = deviations[least]

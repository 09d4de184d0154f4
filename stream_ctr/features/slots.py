"""Turns the atoms of one example into slots: its features, its trees' leaves, and the crosses."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_ctr.compiled.jit import inline, routine
from stream_ctr.compiled.machine import rarely, unsigned
from stream_ctr.examples import MAX_FEATURES, NO_POSITION
from stream_ctr.features.hashing import MISSING_SALT, cross_key, feature_key, slot_of
from stream_ctr.features.leaves import add_leaves
from stream_ctr.features.numbers import Number
from stream_ctr.features.plan import LINEAR, MUTED, NEVER_MISSED, UNCROSSED, Plan
from stream_ctr.features.values import set_number
from stream_ctr.features.workspace import FIRST_ATOM, FIRST_STAND_IN, POSITION_MEMBER, Workspace

ROOM = 2 * FIRST_ATOM  # slots that `write_slots` may touch before it finds them too many


class Written(NamedTuple):
    plain: int  # negative if the example has too many features
    linear: int
    crossed: int


@inline
def _copy_atoms(work: Workspace, start: int, end: int, to: int) -> int:
    for index in range(start, end):
        work.atoms[unsigned(to)] = work.atoms[unsigned(index)]
        to += 1
    return to


@inline
def _gather(item: int, plan: Plan, work: Workspace) -> tuple[int, int]:
    """The range of atoms of one item of the scanned record, with those its page shares."""
    counts = work.counts[0]
    end = int(counts["atoms"])
    if not plan.layout[0]["paged"]:
        return FIRST_ATOM, end
    page_start, page_end = int(work.item_starts[0]), int(work.item_starts[counts["items"]])
    own_start, own_end = int(work.item_starts[item]), int(work.item_starts[item + 1])
    shared = page_start - FIRST_ATOM + end - page_end
    if shared + own_end - own_start > MAX_FEATURES:
        return 0, -1
    if item == 0:
        _copy_atoms(work, page_end, end, _copy_atoms(work, FIRST_ATOM, page_start, 0))
    return 0, _copy_atoms(work, own_start, own_end, shared)


@inline
def _add_missing(start: int, end: int, example: int, plan: Plan, work: Workspace) -> int:
    for index in range(start, end):
        member = work.members[work.atoms[index]["member"]]
        rule = plan.rules[member["rule"]]["missing"]
        while rule != NEVER_MISSED:
            work.members[FIRST_STAND_IN + rule]["last_example"] = example
            rule = plan.rules[rule]["missing_above"]
    for rule in plan.missed:
        member = work.members[FIRST_STAND_IN + rule]
        if member["last_example"] != example:
            atom = work.atoms[end]
            atom["key"] = feature_key(int(member["field"]), MISSING_SALT, 0)
            atom["extra"], atom["value"] = 0, np.nan
            atom["member"], atom["at"] = FIRST_STAND_IN + rule, 0
            end += 1
    return end


@inline
def write_slots(
    item: int,
    position: int,
    slots: NDArray[np.uint32],
    values: NDArray[np.float64],
    plan: Plan,
    work: Workspace,
) -> Written:
    """Write one example of the scanned record. A page's items must be taken in order."""
    start, end = _gather(item, plan, work)
    if end < 0:
        return Written(-1, 0, 0)
    counts, bits = work.counts[0], int(plan.layout[0]["bits"])
    counts["examples"] += 1
    example = int(counts["examples"])
    if len(plan.missed):
        end = _add_missing(start, end, example, plan, work)
    if position != NO_POSITION:
        number = Number(0, position, float(position), True)
        set_number(work.atoms[end], number, work.members[POSITION_MEMBER], plan)
        work.atoms[end]["member"], work.atoms[end]["at"] = POSITION_MEMBER, 0
        end += 1
    if len(plan.nodes):
        tables = plan.layout[0], plan.rules, plan.edges, plan.groves, plan.nodes
        end = add_leaves(start, end, *tables, work.members, work.atoms, work.cross_keys)
    counts["example_start"], counts["example_end"] = start, end

    plain = linear = groups = 0
    for index in range(start, end):
        atom = work.atoms[unsigned(index)]
        member = work.members[unsigned(atom["member"])]
        key, extra = int(atom["key"]), int(atom["extra"])
        groups |= 1 << (member["group"] & 63)
        member["present"] += member["last_example"] != example
        member["last_example"] = example
        if rarely(member["kind"] >= LINEAR) and (member["kind"] == MUTED or extra != 0):
            linear += member["kind"] != MUTED
            continue
        slots[unsigned(plain)] = slot_of(key, bits)
        slots[unsigned(plain + 1)] = slot_of(extra, bits)
        plain += 1 + (extra != 0)

    is_one_group = groups & (groups - 1) == 0 and len(work.group_ends) <= 64
    crossed = 0 if is_one_group else _count_crosses(start, end, plan, work)
    if plain + linear + crossed > MAX_FEATURES:
        return Written(-1, 0, 0)
    if linear:
        _write_linear(start, end, bits, slots[plain:], values, work)
    if crossed:
        _write_crosses(start, end, bits, slots[plain + linear :], plan, work)
    return Written(plain, linear, crossed)


@routine
def uncount(items: int, plan: Plan, work: Workspace) -> None:
    """Take the first items of a rejected record back out of the census."""
    counts = work.counts[0]
    for item in range(items):
        counts["examples"] += 1
        start, end = _gather(item, plan, work)
        for index in range(start, end):
            member = work.members[work.atoms[index]["member"]]
            member["present"] -= member["last_example"] != counts["examples"]
            member["last_example"] = counts["examples"]


@inline
def _write_linear(
    start: int,
    end: int,
    bits: int,
    slots: NDArray[np.uint32],
    values: NDArray[np.float64],
    work: Workspace,
) -> None:
    written = 0
    for index in range(start, end):
        atom = work.atoms[index]
        if work.members[atom["member"]]["kind"] == LINEAR and atom["extra"] != 0:
            slots[written], values[written] = slot_of(int(atom["extra"]), bits), atom["value"]
            written += 1


@inline
def _count_crosses(start: int, end: int, plan: Plan, work: Workspace) -> int:
    """Leaves the size of each group `g` in `work.group_ends[g + 1]`."""
    sizes = work.group_ends
    for group in range(len(sizes)):
        sizes[group] = 0
    for index in range(start, end):
        member = work.members[unsigned(work.atoms[unsigned(index)]["member"])]
        sizes[unsigned(member["group"] + 1)] += member["kind"] != MUTED
    crossed = 0
    for pair in range(len(plan.pairs)):
        crossed += sizes[plan.pairs[pair, 0] + 1] * sizes[plan.pairs[pair, 1] + 1]
    return crossed


@inline
def _write_crosses(
    start: int, end: int, bits: int, slots: NDArray[np.uint32], plan: Plan, work: Workspace
) -> None:
    # A counting sort by group: `ends[g + 1]` comes in as g's size, and `ends[g]` leaves as its end.
    ends, keys = work.group_ends, work.cross_keys
    for group in range(UNCROSSED + 1, len(ends)):
        ends[group] += ends[group - 1]
    for index in range(start, end):
        atom = work.atoms[unsigned(index)]
        member = work.members[unsigned(atom["member"])]
        if member["kind"] != MUTED:
            group = unsigned(member["group"])
            keys[unsigned(ends[group])] = atom["key"]
            ends[group] += 1
    written = 0
    for pair in range(len(plan.pairs)):
        left, right = plan.pairs[pair, 0], plan.pairs[pair, 1]
        left_start, left_end = ends[left - 1], ends[left]
        for one in range(ends[right - 1], ends[right]):
            key = int(keys[unsigned(one)])
            for other in range(left_start, left_end):
                slots[unsigned(written)] = slot_of(cross_key(key, int(keys[unsigned(other)])), bits)
                written += 1

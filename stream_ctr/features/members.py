"""Reads keys, and finds what the plan says of each, working it out once and then from a table."""

from stream_ctr.compiled.jit import inline, routine
from stream_ctr.compiled.machine import (
    LANE,
    Bytes,
    byte_at,
    copy_lane,
    rarely,
    same_bytes,
    unsigned,
)
from stream_ctr.examples import Records
from stream_ctr.features.hashing import PADDING, combine, hash_text
from stream_ctr.features.plan import ANY_VALUE, KEEP_RULE, NO_CAPTURE, NO_FEATURE, Plan
from stream_ctr.features.problems import MAX_MEMBERS
from stream_ctr.features.text import (
    COLON,
    DOT,
    INVALID,
    LOWER_A,
    LOWER_CASE,
    LOWER_Z,
    QUOTE,
    read_string,
    skip_space,
)
from stream_ctr.features.workspace import INDEX_SIZE, INERT, NO_SPELLING, SPARE_KEY_BYTES, Workspace

_MOST_SKIPPED = 8


@inline
def expected_member(data: Bytes, at: int, expected: int, members: Records) -> int:
    """The member that is spelt at `at`, or INERT.

    Producers write keys in one order, leaving some out. Comparing bytes with the next few keys
    in that order is several times faster than hashing them.
    """
    member, skipped = members[unsigned(expected)], 0
    while rarely(member["spelling_mask"] & ~same_bytes(data, at, member["spelling"]) != 0):
        skipped += 1
        if expected == INERT or skipped == _MOST_SKIPPED:
            return INERT
        expected = int(member["next"])
        member = members[unsigned(expected)]
    return expected


@inline
def read_key(
    data: Bytes,
    key: int,
    scratch: int,
    owner: int,
    previous: int,
    limit: int,
    plan: Plan,
    work: Workspace,
) -> tuple[int, int]:
    """The member of a key that was not expected, and the offset of its value. Either may be INVALID."""
    if byte_at(data, key) != QUOTE:
        return INERT, INVALID
    at, start, end = read_string(data, key, scratch)
    if at == INVALID or byte_at(data, skip_space(data, at)) != COLON:
        return INERT, INVALID
    at = skip_space(data, skip_space(data, at) + 1)
    if not work.members[unsigned(owner)]["has_children"]:
        return INERT, at
    member = _find_member(data, start, end, owner, limit, plan, work)
    if member != INVALID:
        _expect_next(data, key, at, member, previous, work.members)
    return member, at


@inline
def _expect_next(
    data: Bytes, start: int, end: int, index: int, previous: int, members: Records
) -> None:
    """Remember that this member, spelt as in `data[start:end]`, came after `previous`."""
    member, size = members[index], end - start
    copy_lane(data, start, member["spelling"], 0)
    member["spelling_mask"] = (1 << size) - 1 if size <= LANE else NO_SPELLING
    member["spelling_size"] = size
    if previous == INERT:
        parent = members[member["parent"]]
        displaced, parent["first_child"] = parent["first_child"], index
    else:
        displaced, members[previous]["next"] = members[previous]["next"], index
    if member["next"] == INERT and displaced != index:
        member["next"] = displaced


@inline
def _find_member(
    data: Bytes, start: int, end: int, parent: int, limit: int, plan: Plan, work: Workspace
) -> int:
    """The member for this key, or INVALID if it is new and there are `limit` already."""
    probe = hash_text(data, start, end) ^ int(work.members[unsigned(parent)]["path"])
    place = probe & (INDEX_SIZE - 1)
    while work.member_index[unsigned(place)] != INERT:
        member = int(work.member_index[unsigned(place)])
        known = work.members[unsigned(member)]
        if known["probe"] == probe and known["parent"] == parent:
            return member
        place = (place + 1) & (INDEX_SIZE - 1)
    counts = work.counts[0]
    member = int(counts["members"])
    if member >= limit or counts["key_bytes"] + end - start + PADDING > len(work.keys):
        return INVALID
    work.member_index[place] = member
    work.members[member]["probe"] = probe
    _add_member(data, start, end, parent, plan, work)
    return member


@routine
def _add_member(
    data: Bytes, start: int, end: int, parent: int, plan: Plan, work: Workspace
) -> None:
    counts = work.counts[0]
    member, above = work.members[counts["members"]], work.members[parent]
    counts["members"] += 1
    member["parent"], member["key_start"] = parent, counts["key_bytes"]
    # Field names ignore letter case, so they are hashed from a lower-case copy.
    shift = int(counts["key_bytes"]) - start
    for at in range(start, end):
        byte = byte_at(data, at)
        is_letter = LOWER_A <= byte | LOWER_CASE <= LOWER_Z
        work.keys[shift + at] = byte | LOWER_CASE if is_letter else byte
    counts["key_bytes"] += end - start
    member["key_end"] = counts["key_bytes"]
    member["last_key"] = member["present"] = member["last_example"] = 0
    member["next"] = member["first_child"] = INERT

    path, field, rule = int(above["path"]), int(above["field"]), int(above["rule"])
    segment_start, leads_on = start, False
    for at in range(start, end + 1):
        if at < end and byte_at(data, at) != DOT:
            continue
        path = combine(path, hash_text(data, segment_start, at))
        field = combine(field, hash_text(work.keys, shift + segment_start, shift + at))
        segment_start = at + 1
        if rule != NO_FEATURE:
            for index in range(len(plan.rules)):
                if plan.rules[index]["hash"] == field:
                    rule = index
        member["capture"], member["holds"], leads_on = NO_CAPTURE, ANY_VALUE, False
        for index in range(len(plan.routes)):
            route = plan.routes[index]
            if route["hash"] == path:
                member["capture"], member["holds"] = route["capture"], route["holds"]
                leads_on = route["leads_on"]
                if route["rule"] != KEEP_RULE:
                    rule = int(route["rule"])
                    field = int(plan.rules[rule]["hash"])
    for at in range(start, end):
        work.keys[shift + at] = data[at]
    member["path"], member["field"], member["rule"] = path, field, rule
    member["kind"], member["group"] = plan.rules[rule]["kind"], plan.rules[rule]["group"]
    member["is_plain"] = member["capture"] == NO_CAPTURE and member["holds"] == ANY_VALUE
    member["has_children"] = leads_on or rule != NO_FEATURE


@inline
def table_is_crowded(work: Workspace) -> bool:
    """Whether the next record might not fit, so that the table should be emptied first."""
    counts = work.counts[0]
    room = len(work.members) - counts["members"]
    return bool(room < MAX_MEMBERS or counts["key_bytes"] > SPARE_KEY_BYTES)

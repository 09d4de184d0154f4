"""One pass over a JSON record that validates it and turns its values into atoms.

It accepts what orjson accepts, within our limits. Each value belongs to a member, which says
whether it makes features, is captured (id, time, position, label) or is only validated. Elements
of a list belong to the list's member. Where an object repeats a key the last one wins: the first
pass marks the earlier ones, and a second pass leaves them out.
"""

import math

from stream_ctr.compiled.jit import inline
from stream_ctr.compiled.machine import Bytes, byte_at, unsigned, word_at
from stream_ctr.examples import MAX_FEATURES
from stream_ctr.features import problems
from stream_ctr.features.members import expect_next, expected_member, find_member
from stream_ctr.features.numbers import Number, may_be_decimal, read_number
from stream_ctr.features.plan import ANY_VALUE, CAPTURES, IGNORE, NO_CAPTURE, PAGE, Plan
from stream_ctr.features.problems import ACCEPTED, BAD_JSON, MAX_DEPTH, MAX_MEMBERS
from stream_ctr.features.text import (
    CLOSE_OBJECT,
    COLON,
    COMMA,
    INVALID,
    NINE,
    OPEN_LIST,
    OPEN_OBJECT,
    QUOTE,
    read_string,
    skip_space,
)
from stream_ctr.features.values import set_number, text_key
from stream_ctr.features.workspace import FIRST_ATOM, INERT, ROOT, Workspace

_TRUE, _FALSE, _NULL = (int.from_bytes(word, "little") for word in (b"true", b"false", b"null"))
_FOUR_BYTES, _FIVE_BYTES = (1 << 32) - 1, (1 << 40) - 1
_OPENER_TO_CLOSER = CLOSE_OBJECT - OPEN_OBJECT  # the same for lists
_HAS_REPEATED_KEYS = -1
_NOT_A_NUMBER = Number(INVALID, 0, 0.0, False)


@inline
def scan(data: Bytes, start: int, end: int, scratch: int, plan: Plan, work: Workspace) -> int:
    """Fill the workspace's atoms, items and captures from one record, and return its problem.

    `data[end]` is NUL. From `scratch` on, `data` has room for a copy of the record.
    """
    if end - start > len(work.overridden):
        return problems.TOO_LARGE
    problem, again, began = _HAS_REPEATED_KEYS, False, int(work.counts[0]["scanned"])
    while problem == _HAS_REPEATED_KEYS:
        problem = _scan_once(data, start, end, scratch, again, plan, work)
        again = True
    if problem == ACCEPTED and work.counts[0]["members"] > MAX_MEMBERS:
        # Names known from earlier records count too, or the limit would depend on those.
        names = 0
        for index in range(work.counts[0]["members"]):
            names += work.members[index]["last_key"] > began
        if names > MAX_MEMBERS:
            return problems.TOO_MANY_MEMBERS
    return problem


@inline
def is_null(data: Bytes, at: int) -> bool:
    return word_at(data, at) & _FOUR_BYTES == _NULL


@inline
def _read_literal(data: Bytes, at: int) -> tuple[int, int]:
    """Return the offset after it, and the end of its text: true and false are text, null is none."""
    word = word_at(data, at)
    if word & _FOUR_BYTES == _TRUE:
        return at + 4, at + 4
    if word & _FIVE_BYTES == _FALSE:
        return at + 5, at + 5
    return at + 4 if is_null(data, at) else INVALID, at


@inline
def _clear_captures(work: Workspace, row: int) -> None:
    for capture in range(CAPTURES):
        work.captures[unsigned(row), capture] = 0


@inline
def _scan_once(
    data: Bytes, start: int, end: int, scratch: int, again: bool, plan: Plan, work: Workspace
) -> int:
    counts = work.counts[0]
    origin = int(counts["scanned"]) - start  # turns an offset into a count of all bytes scanned
    counts["scanned"] += end - start + 1
    member_limit = min(int(counts["members"]) + MAX_MEMBERS, len(work.members))
    paged = plan.layout[0]["paged"]
    atom_limit = len(work.atoms) if paged else FIRST_ATOM + MAX_FEATURES
    _clear_captures(work, 0)
    atom, items, row, page_depth = FIRST_ATOM, 0, 0, INVALID
    problem, repeats = ACCEPTED, False
    work.item_starts[0] = FIRST_ATOM

    at = skip_space(data, start)
    if byte_at(data, at) != OPEN_OBJECT:
        return problems.BLANK if at == end else BAD_JSON
    # The innermost open container. The outer ones are in `work.containers`.
    depth, owner, closer, opened = 0, ROOT, 0, 0
    previous = expected = INERT  # the last key in this object, and the one that usually follows it

    while True:
        # 1. Find the member that the next value belongs to.
        member_index = owner
        if closer == CLOSE_OBJECT:
            key = at
            member_index, at = expected_member(data, key, expected, work)
            if member_index == INERT:
                if byte_at(data, key) != QUOTE:
                    return BAD_JSON
                at, key_start, key_end = read_string(data, key, scratch)
                if at == INVALID:
                    return BAD_JSON
                at = skip_space(data, at)
                if byte_at(data, at) != COLON:
                    return BAD_JSON
                at += 1
                if work.members[unsigned(owner)]["has_children"]:
                    member_index = find_member(
                        data, key_start, key_end, owner, member_limit, plan, work
                    )
                    if member_index == INVALID:
                        return problems.TOO_MANY_MEMBERS
                    expect_next(data, key, at, member_index, previous, work)
            at = skip_space(data, at)
            previous, expected = member_index, int(work.members[unsigned(member_index)]["next"])
            if again and work.overridden[key - start]:
                member_index = INERT
            if member_index != INERT:
                found = work.members[unsigned(member_index)]
                if found["last_key"] > opened:
                    if not repeats:
                        work.overridden[: end - start] = False
                    repeats = True
                    work.overridden[found["last_key"] - origin - start] = True
                found["last_key"] = origin + key
        member = work.members[unsigned(member_index)]
        byte = byte_at(data, at)

        # 2. Note values that play a part in the event's structure.
        if member["capture"] != NO_CAPTURE and closer == CLOSE_OBJECT:
            work.captures[row, member["capture"]] = at
        if member["holds"] != ANY_VALUE:
            if depth == page_depth:
                if items == len(work.item_starts) - 1:
                    return problems.TOO_MANY_ITEMS
                work.item_starts[items] = atom
                row = items = items + 1
                _clear_captures(work, row)
                if byte != OPEN_OBJECT:
                    problem = problems.NEEDS_OBJECT
            elif member["holds"] == PAGE:
                if byte == OPEN_LIST and page_depth == INVALID:
                    items, page_depth = 0, depth + 1
                elif not is_null(data, at):
                    problem = problems.NEEDS_LIST
            elif byte != OPEN_OBJECT and not is_null(data, at):
                problem = problems.NEEDS_OBJECT

        # 3. Read the value, or step into it.
        if byte == OPEN_OBJECT or byte == OPEN_LIST:
            if depth == MAX_DEPTH:
                return problems.TOO_DEEP
            outer = work.containers[unsigned(depth)]
            outer["member"], outer["closer"], outer["opened"] = owner, closer, opened
            depth += 1
            owner, closer, opened = member_index, byte + _OPENER_TO_CLOSER, origin + at
            previous, expected = INERT, int(member["first_child"])
            at = skip_space(data, at + 1)
            if byte_at(data, at) != closer:
                continue
        else:
            value_at = text_start = text_end = at
            numeric = byte <= NINE
            if byte == QUOTE:
                at, text_start, text_end = read_string(data, at, scratch)
                numeric = may_be_decimal(data, text_start, text_end) & (text_end > text_start)
            elif not numeric:
                at, text_end = _read_literal(data, at)
            number = _NOT_A_NUMBER
            if numeric:
                number = read_number(data, text_start, byte == QUOTE)
                if byte == QUOTE:
                    numeric = number.end == text_end
                else:
                    at = number.end
            if at == INVALID:
                return BAD_JSON
            if member["kind"] != IGNORE and (numeric or text_end > text_start):
                if atom == atom_limit:
                    return problems.TOO_MANY_ITEMS if paged else problems.TOO_MANY_FEATURES
                new = work.atoms[unsigned(atom)]
                atom += 1
                new["member"], new["at"] = member_index, value_at
                if numeric:
                    set_number(new, number, member, plan)
                else:
                    new["key"] = text_key(data, text_start, text_end, int(member["field"]))
                    new["extra"], new["value"] = 0, math.nan
            at = skip_space(data, at)

        # 4. Step out of the containers that end here.
        while byte_at(data, at) != COMMA:
            if byte_at(data, at) != closer:
                return BAD_JSON
            if depth == page_depth:
                work.item_starts[items] = atom
                row, page_depth = 0, INVALID
            depth -= 1
            previous, expected = owner, int(work.members[unsigned(owner)]["next"])
            outer = work.containers[unsigned(depth)]
            owner, closer, opened = int(outer["member"]), int(outer["closer"]), int(outer["opened"])
            at = skip_space(data, at + 1)
            if depth == 0:
                counts["items"], counts["atoms"] = items, atom
                return BAD_JSON if at != end else _HAS_REPEATED_KEYS if repeats else problem
        at = skip_space(data, at + 1)

"""One pass over a JSON record that validates it and turns its values into atoms.

It accepts what orjson accepts, within our limits. Each value belongs to a member, which says
whether it makes features, is captured (id, time, position, label) or is only validated. Elements
of a list belong to the list's member. Where an object repeats a key the last one wins: the first
pass marks the earlier ones, and a second pass leaves them out.
"""

from typing import Any

from stream_ctr.compiled.jit import inline
from stream_ctr.compiled.machine import Bytes, byte_at, rarely, unsigned, word_at
from stream_ctr.examples import MAX_FEATURES
from stream_ctr.features import problems
from stream_ctr.features.members import expect_next, expected_member, find_member
from stream_ctr.features.numbers import may_be_decimal, read_number
from stream_ctr.features.plan import ANY_VALUE, CAPTURES, IGNORE, NO_CAPTURE, PAGE, Plan
from stream_ctr.features.problems import ACCEPTED, BAD_JSON, MAX_DEPTH, MAX_MEMBERS
from stream_ctr.features.text import (
    CLOSE_OBJECT,
    COLON,
    COMMA,
    INVALID,
    LOWER_CASE,
    NINE,
    OPEN_LIST,
    OPEN_OBJECT,
    QUOTE,
    SPACE,
    read_string,
    skip_space,
)
from stream_ctr.features.values import set_number, set_text
from stream_ctr.features.workspace import FIRST_ATOM, INERT, ROOT, Workspace

_TRUE, _FALSE, _NULL = (int.from_bytes(word, "little") for word in (b"true", b"false", b"null"))
_FOUR_BYTES, _FIVE_BYTES = (1 << 32) - 1, (1 << 40) - 1
_OPENER_TO_CLOSER = CLOSE_OBJECT - OPEN_OBJECT  # the same for lists
_HAS_REPEATED_KEYS = -1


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
        for index in range(ROOT, work.counts[0]["members"]):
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
def _starts_scalar(byte: int) -> bool:
    return byte > SPACE and byte | LOWER_CASE != OPEN_OBJECT  # a list's opener differs by that bit


@inline
def _read_key(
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
    member = find_member(data, start, end, owner, limit, plan, work)
    if member != INVALID:
        expect_next(data, key, at, member, previous, work.members)
    return member, at


@inline
def _read_scalar(
    data: Bytes, at: int, scratch: int, atom: Any, member: Any, plan: Plan
) -> tuple[int, bool]:
    """Return the offset after the value, or INVALID, and whether it has filled in the atom."""
    byte, start, end, after = byte_at(data, at), at, at, at
    is_wanted = member["kind"] != IGNORE
    if byte == QUOTE:
        after, start, end = read_string(data, at, scratch)
        if not rarely(may_be_decimal(data, start, end) or not is_wanted):
            set_text(atom, data, start, end, member)
            return after, True
        if start == end or not is_wanted:
            return after, False
    if rarely(byte > NINE):
        after, end = _read_literal(data, at)
    else:
        number = read_number(data, start, byte == QUOTE)
        if byte != QUOTE or number.end == end:
            if is_wanted:
                set_number(atom, number, member, plan)
            return after if byte == QUOTE else number.end, is_wanted
    set_text(atom, data, start, end, member)
    return after, is_wanted and end > start


@inline
def _clear_captures(work: Workspace, row: int) -> None:
    for capture in range(CAPTURES):
        work.captures[unsigned(row), capture] = 0


@inline
def _scan_once(
    data: Bytes, start: int, end: int, scratch: int, again: bool, plan: Plan, work: Workspace
) -> int:
    counts, members, atoms = work.counts[0], work.members, work.atoms
    origin = int(counts["scanned"]) - start  # turns an offset into a count of all bytes scanned
    counts["scanned"] += end - start + 1
    member_limit = min(int(counts["members"]) + MAX_MEMBERS, len(members))
    paged = plan.layout[0]["paged"]
    atom_limit = len(atoms) - 1 if paged else FIRST_ATOM + MAX_FEATURES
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
            member_index = expected_member(data, key, expected, members)
            at += int(members[unsigned(member_index)]["spelling_size"])
            if rarely(member_index == INERT):
                member_index, at = _read_key(
                    data, key, scratch, owner, previous, member_limit, plan, work
                )
                if at == INVALID:
                    return BAD_JSON
                if member_index == INVALID:
                    return problems.TOO_MANY_MEMBERS
            at = skip_space(data, at)
            found = members[unsigned(member_index)]
            previous, expected = member_index, int(found["next"])
            if not rarely(found["last_key"] > opened or again):
                found["last_key"] = origin + key
            elif again and work.overridden[key - start]:
                member_index = INERT
            else:
                if found["last_key"] > opened and member_index != INERT:
                    if not repeats:
                        work.overridden[: end - start] = False
                    repeats = True
                    work.overridden[found["last_key"] - origin - start] = True
                found["last_key"] = origin + key
        member = members[unsigned(member_index)]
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
            # Most of the time is spent here, on runs of values whose keys need nothing of 1 and 2.
            repeated_after = INVALID if again else opened
            while True:
                new = atoms[unsigned(atom)]
                new["member"], new["at"] = member_index, at
                at, is_feature = _read_scalar(data, at, scratch, new, member, plan)
                atom += is_feature
                if rarely(at == INVALID or atom > atom_limit or byte_at(data, at) != COMMA):
                    break
                key = skip_space(data, at + 1)
                if rarely(closer != CLOSE_OBJECT):
                    if not (member["is_plain"] and _starts_scalar(byte_at(data, key))):
                        break
                    at = key
                    continue
                following = expected_member(data, key, int(member["next"]), members)
                member = members[unsigned(following)]
                value = key + int(member["spelling_size"])
                is_usual = member["is_plain"] and member["last_key"] <= repeated_after
                if rarely(not is_usual or not _starts_scalar(byte_at(data, value))):
                    break
                member_index, at, member["last_key"] = following, value, origin + key
            if at == INVALID:
                return BAD_JSON
            if atom > atom_limit:
                return problems.TOO_MANY_ITEMS if paged else problems.TOO_MANY_FEATURES
            if closer == CLOSE_OBJECT and not again:
                previous, expected = member_index, int(members[unsigned(member_index)]["next"])

        # 4. Step out of the containers that end here.
        while byte_at(data, at) != COMMA:
            at = skip_space(data, at)
            if byte_at(data, at) == COMMA:
                break
            if byte_at(data, at) != closer:
                return BAD_JSON
            if depth == page_depth:
                work.item_starts[items] = atom
                row, page_depth = 0, INVALID
            depth -= 1
            previous, expected = owner, int(members[unsigned(owner)]["next"])
            outer = work.containers[unsigned(depth)]
            owner, closer, opened = int(outer["member"]), int(outer["closer"]), int(outer["opened"])
            at += 1
            if depth == 0:
                counts["items"], counts["atoms"] = items, atom
                if skip_space(data, at) != end:
                    return BAD_JSON
                return _HAS_REPEATED_KEYS if repeats else problem
        at = skip_space(data, at + 1)

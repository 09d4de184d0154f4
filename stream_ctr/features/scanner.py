"""One pass over a JSON record that validates it and turns its values into atoms.

It accepts what orjson accepts, within our limits. Each value belongs to a member, which says
whether it makes features, is captured (id, time, position, label) or is only validated. Elements
of a list belong to the list's member. Where an object repeats a key the last one wins: the first
pass marks the earlier ones, and a second pass leaves them out.
"""

from stream_ctr.compiled.jit import inline
from stream_ctr.compiled.machine import Bytes, byte_at, rarely, unsigned
from stream_ctr.examples import MAX_FEATURES
from stream_ctr.features import problems
from stream_ctr.features.members import expected_member, read_key
from stream_ctr.features.plan import ANY_VALUE, CAPTURES, NO_CAPTURE, PAGE, Plan
from stream_ctr.features.problems import ACCEPTED, BAD_JSON, MAX_DEPTH, MAX_MEMBERS
from stream_ctr.features.scalars import is_null, read_run
from stream_ctr.features.text import (
    CLOSE_OBJECT,
    COMMA,
    INVALID,
    OPEN_LIST,
    OPEN_OBJECT,
    skip_space,
)
from stream_ctr.features.workspace import FIRST_ATOM, INERT, ROOT, Workspace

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
def _clear_captures(work: Workspace, row: int) -> None:
    for capture in range(CAPTURES):
        work.captures[unsigned(row), capture] = 0


@inline
def _scan_once(
    data: Bytes, start: int, end: int, scratch: int, again: bool, plan: Plan, work: Workspace
) -> int:
    counts, members = work.counts[0], work.members
    origin = int(counts["scanned"]) - start  # turns an offset into a count of all bytes scanned
    counts["scanned"] += end - start + 1
    member_limit = min(int(counts["members"]) + MAX_MEMBERS, len(members))
    paged = plan.layout[0]["paged"]
    atom_limit = len(work.atoms) - 1 if paged else FIRST_ATOM + MAX_FEATURES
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
                member_index, at = read_key(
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
            in_list = closer != CLOSE_OBJECT
            since = INVALID if again else opened  # a second pass looks at every key
            at, atom, last = read_run(
                data,
                at,
                scratch,
                member_index,
                atom,
                atom_limit,
                in_list,
                origin,
                since,
                plan,
                work,
            )
            if at == INVALID:
                return BAD_JSON
            if atom > atom_limit:
                return problems.TOO_MANY_ITEMS if paged else problems.TOO_MANY_FEATURES
            if last != member_index:
                previous, expected = last, int(members[unsigned(last)]["next"])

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

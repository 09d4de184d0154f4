"""Reads JSON's text, numbers and literals into atoms. Most of the time in encoding is spent here."""

from typing import Any

from stream_ctr.compiled.jit import inline
from stream_ctr.compiled.machine import Bytes, byte_at, rarely, unsigned, word_at
from stream_ctr.features.members import expected_member
from stream_ctr.features.numbers import may_be_decimal, read_number
from stream_ctr.features.plan import IGNORE, Plan
from stream_ctr.features.text import (
    COMMA,
    INVALID,
    LOWER_CASE,
    NINE,
    OPEN_OBJECT,
    QUOTE,
    SPACE,
    read_string,
    skip_space,
)
from stream_ctr.features.values import set_number, set_text
from stream_ctr.features.workspace import Workspace

_TRUE, _FALSE, _NULL = (int.from_bytes(word, "little") for word in (b"true", b"false", b"null"))
_FOUR_BYTES, _FIVE_BYTES = (1 << 32) - 1, (1 << 40) - 1


@inline
def read_run(
    data: Bytes,
    at: int,
    scratch: int,
    index: int,
    atom: int,
    atom_limit: int,
    in_list: bool,
    origin: int,
    opened: int,
    plan: Plan,
    work: Workspace,
) -> tuple[int, int, int]:
    """Read the scalar at `at`, of member `index`, and all that follow it with nothing to note.

    The run ends at a key that is unexpected, has a role, or has stood since `opened`. Returns the
    offset after the last scalar or INVALID, the next atom, and the last scalar's member.
    """
    member = work.members[unsigned(index)]
    while True:
        new = work.atoms[unsigned(atom)]
        new["member"], new["at"] = index, at
        at, is_feature = _read_scalar(data, at, scratch, new, member, plan)
        atom += is_feature
        if rarely(at == INVALID or atom > atom_limit or byte_at(data, at) != COMMA):
            return at, atom, index
        key = skip_space(data, at + 1)
        if rarely(in_list):
            if not (member["is_plain"] and _starts_scalar(byte_at(data, key))):
                return at, atom, index
            at = key
            continue
        following = expected_member(data, key, int(member["next"]), work.members)
        member = work.members[unsigned(following)]
        value = key + int(member["spelling_size"])
        is_usual = member["is_plain"] and member["last_key"] <= opened
        if rarely(not is_usual or not _starts_scalar(byte_at(data, value))):
            return at, atom, index
        index, at, member["last_key"] = following, value, origin + key


@inline
def _read_scalar(
    data: Bytes, at: int, scratch: int, atom: Any, member: Any, plan: Plan
) -> tuple[int, bool]:
    """Return the offset after the value, or INVALID, and whether it has filled in the atom."""
    byte, start, end, after = byte_at(data, at), at, at, at
    is_wanted = member["kind"] != IGNORE
    if byte == QUOTE:
        after, start, end = read_string(data, at, scratch)
        # Text just written out is slow to read a lane at a time, and seldom starts like a number.
        is_text = start == scratch and byte_at(data, start) > NINE
        if not rarely((not is_text and may_be_decimal(data, start, end)) or not is_wanted):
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

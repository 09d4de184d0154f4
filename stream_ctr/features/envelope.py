"""Reads the id, time, position, label and served score that the scanner captured."""

from typing import Any, NamedTuple

from stream_ctr.compiled.jit import inline, routine
from stream_ctr.compiled.machine import Bytes, byte_at, unsigned, word_at
from stream_ctr.examples import (
    LEAST_WEIGHT,
    MOST_WEIGHT,
    NO_ID,
    NO_POSITION,
    NO_SCORE,
    NO_TIME,
    UNLABELLED,
)
from stream_ctr.features import problems
from stream_ctr.features.dialect import Dialect
from stream_ctr.features.epochs import UNREADABLE, YEAR_2000, from_epoch
from stream_ctr.features.hashing import combine, hash_text
from stream_ctr.features.numbers import (
    Number,
    may_be_decimal,
    read_fraction,
    read_number,
    skip_digits,
)
from stream_ctr.features.plan import (
    FIRST_ID,
    LABEL,
    OUTCOME,
    POSITION,
    SERVED_SCORE,
    TIME,
    TYPE,
    WEIGHT,
    Plan,
)
from stream_ctr.features.problems import ACCEPTED
from stream_ctr.features.scalars import is_null
from stream_ctr.features.text import INVALID, LOWER_F, LOWER_T, MINUS, NINE, QUOTE, read_string
from stream_ctr.features.times import NO_ZONE, from_format, from_iso
from stream_ctr.features.workspace import Workspace

ABSENT, TEXT, NUMERAL, BOOLEAN, CONTAINER = range(5)
LAST_POSITION = 32_767  # later ones count as this one

_TRUE, _YES, _FALSE, _NO = (int.from_bytes(word, "little") for word in b"true yes false no".split())
_LOWER_CASE_WORD = 0x2020_2020_2020_2020


class Token(NamedTuple):
    sort: int
    start: int
    end: int
    number: Number  # its `end` equals the token's if the token spells a number


_NO_NUMBER = Number(INVALID, 0, 0.0, False)
_NO_TOKEN = Token(ABSENT, 0, 0, _NO_NUMBER)


@inline
def _read_token(data: Bytes, at: int, scratch: int) -> Token:
    byte = byte_at(data, at)
    if at == 0 or is_null(data, at):
        return _NO_TOKEN
    if byte == LOWER_T or byte == LOWER_F:
        return Token(BOOLEAN, at, at + 4 + (byte == LOWER_F), _NO_NUMBER)
    if byte > NINE:
        return Token(CONTAINER, at, at, _NO_NUMBER)
    start = end = at
    if byte == QUOTE:
        _, start, end = read_string(data, at, scratch)
        if start == end:
            return _NO_TOKEN
        if not may_be_decimal(data, start, end):
            return Token(TEXT, start, end, _NO_NUMBER)
    number = read_number(data, start, byte == QUOTE)
    if byte == QUOTE:
        return Token(TEXT, start, end, number)
    return Token(NUMERAL, start, number.end, number)


@routine
def _read_rare_token(data: Bytes, at: int, scratch: int) -> Token:
    """One copy for all but the id and time, as each takes long to compile."""
    return _read_token(data, at, scratch)


@inline
def _place(item: int, capture: int, captures: Any) -> int:
    """Of an item's own value, or else its page's, or else 0."""
    return int(captures[unsigned(item), capture] or captures[0, capture])


@inline
def _captured(data: Bytes, scratch: int, item: int, capture: int, captures: Any) -> Token:
    at = _place(item, capture, captures)
    return _read_rare_token(data, at, scratch) if at else _NO_TOKEN


@inline
def _named_outcome(data: Bytes, token: Token, dialect: Dialect) -> int:
    found = hash_text(data, token.start, token.end)
    for outcome in range(len(dialect.outcomes)):
        if found == dialect.outcomes[outcome]:
            return outcome
    return UNLABELLED


@routine
def _click_outcome(data: Bytes, scratch: int, dialect: Dialect, work: Workspace) -> int:
    """One without a type, or of one of `events.click_type`, is the nearest outcome."""
    capture = TYPE if dialect.outcome_is_type else OUTCOME
    token = _captured(data, scratch, 0, capture, work.captures)
    if token.sort == ABSENT:
        return 1
    outcome = _named_outcome(data, token, dialect)
    return max(outcome, 1) if dialect.outcome_is_type else outcome


@inline
def _label(data: Bytes, token: Token, dialect: Dialect) -> int:
    """A joined row's outcome, or 0 for none."""
    named = _named_outcome(data, token, dialect) if len(dialect.outcomes) else UNLABELLED
    if named != UNLABELLED:
        return named
    if token.number.end == token.end:
        value = token.number.value
        known = token.number.whole and -1 <= value <= max(len(dialect.outcomes) - 1, 1)
        return int(max(value, 0)) if known else UNLABELLED
    size = token.end - token.start
    word = (word_at(data, token.start) | _LOWER_CASE_WORD) & ((1 << 8 * min(size, 7)) - 1)
    if word == _TRUE or word == _YES:
        return 1
    return 0 if word == _FALSE or word == _NO else UNLABELLED


@inline
def _served_score(data: Bytes, at: int, scratch: int) -> float:
    score = read_fraction(data, at)
    if score < 0:
        token = _read_rare_token(data, at, scratch)
        score = token.number.value if token.number.end == token.end else score
    return score if 0 <= score <= 1 else float(NO_SCORE)


@inline
def _time(data: Bytes, token: Token, dialect: Dialect) -> int:
    """The configured format is tried first, so that logs and topics can share one config."""
    has_format = len(dialect.time_format) > 0
    if has_format:
        ts = from_format(data, token.start, token.end, dialect.time_format, dialect.zone)
        if ts != UNREADABLE:
            return ts
    if token.number.end == token.end:
        ts = from_epoch(token.number.value)
        return UNREADABLE if has_format and ts < YEAR_2000 * 10**6 else ts
    return from_iso(data, token.start, token.end, dialect.zone)


@inline
def check_type(data: Bytes, scratch: int, problem: int, dialect: Dialect, work: Workspace) -> int:
    """A scanned record's problem, given its type. Only a wanted event can be badly formed."""
    if not len(dialect.types):
        return problem
    if problem == ACCEPTED or problem == problems.NEEDS_OBJECT or problem == problems.NEEDS_LIST:
        token = _captured(data, scratch, 0, TYPE, work.captures)
        if token.sort != ABSENT:
            found = hash_text(data, token.start, token.end)
            for wanted in dialect.types:
                if found == wanted:
                    return problem
            return problems.NOT_WANTED
        problem = problems.MISSING_TYPE
    return problems.NOT_WANTED if dialect.is_second_reader else problem


@inline
def read_envelope(
    data: Bytes, scratch: int, item: int, row: Any, dialect: Dialect, plan: Plan, work: Workspace
) -> tuple[int, int]:
    """Fill in an example's row. Returns its problem and its position."""
    layout = plan.layout[0]
    own = item + 1 if layout["paged"] else 0
    row["id"], row["ts"], row["label"], row["outcome"] = NO_ID, NO_TIME, UNLABELLED, 0
    row["weight"] = 0

    identity = NO_ID
    for part in range(layout["id_parts"]):
        token = _read_token(data, _place(own, FIRST_ID + part, work.captures), scratch)
        if token.sort == ABSENT:
            if not layout["labelled"]:
                return problems.MISSING_ID, NO_POSITION
            identity = NO_ID
            break
        first_digit = token.start + (byte_at(data, token.start) == MINUS)
        is_integer = token.sort == NUMERAL and skip_digits(data, first_digit) == token.end
        if token.sort != TEXT and not is_integer:
            return problems.BAD_ID, NO_POSITION
        # An id is its spelling: unlike features, "8.1" and "8.10" are two.
        identity = combine(identity, hash_text(data, token.start, token.end)) or 1
    row["id"] = identity

    token = _read_token(data, _place(own, TIME, work.captures), scratch)
    ts = INVALID if token.sort == ABSENT else _time(data, token, dialect)
    if ts >= 0:
        row["ts"] = ts
    elif not layout["labelled"]:
        unreadable = problems.MISSING_ZONE if ts == NO_ZONE else problems.BAD_TIME
        return problems.MISSING_TIME if token.sort == ABSENT else unreadable, NO_POSITION

    if layout["labelled"]:
        outcome = _label(data, _captured(data, scratch, own, LABEL, work.captures), dialect)
        if outcome == UNLABELLED:
            bad = problems.BAD_OUTCOME_LABEL if len(dialect.outcomes) else problems.BAD_LABEL
            return bad, NO_POSITION
        row["label"], row["outcome"] = outcome > 0, outcome
        token = _captured(data, scratch, own, WEIGHT, work.captures)
        if token.sort != ABSENT:
            is_number = token.number.end == token.end
            if not (is_number and LEAST_WEIGHT <= token.number.value <= MOST_WEIGHT):
                return problems.BAD_WEIGHT, NO_POSITION
            row["weight"] = token.number.value
    elif dialect.is_click and len(dialect.outcomes):
        row["outcome"] = _click_outcome(data, scratch, dialect, work)
        if row["outcome"] <= 0:
            return problems.BAD_OUTCOME, NO_POSITION

    at = _place(own, SERVED_SCORE, work.captures)
    row["served"] = _served_score(data, at, scratch) if at else float(NO_SCORE)

    token = _captured(data, scratch, own, POSITION, work.captures)
    if token.sort == ABSENT:
        return ACCEPTED, item + 1 if layout["paged"] else NO_POSITION
    if token.number.end != token.end or not token.number.whole:
        return problems.BAD_POSITION, NO_POSITION
    # Producers write -1 for a position that they do not know.
    return ACCEPTED, int(max(NO_POSITION, min(token.number.value, LAST_POSITION)))

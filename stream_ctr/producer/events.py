"""Writes a caller's values as events, refusing what the trainer would reject under any settings."""

import re
import time
from datetime import UTC, datetime
from itertools import accumulate
from numbers import Integral, Real
from reprlib import repr as brief
from typing import Any, SupportsIndex
from uuid import UUID

import orjson

from stream_ctr.errors import EventError, RequestError
from stream_ctr.features.epochs import UNREADABLE, YEAR_2200, from_epoch
from stream_ctr.features.problems import MAX_DEPTH, MAX_RECORD_BYTES, TOO_DEEP, TOO_LARGE, explain
from stream_ctr.features.to_json import to_json
from stream_ctr.sources.kafka.publisher import Record

Id = str | SupportsIndex | UUID
Time = datetime | float | str

_FIRST_TIME, _END_OF_TIME = datetime.fromtimestamp(0, UTC), datetime.fromtimestamp(YEAR_2200, UTC)
_ALL_BUT_BRACKETS = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"|[^"\[\]{}]+')


def write_id(name: str, value: object) -> str:
    """An id is its spelling, and text keeps every digit in every reader."""
    if isinstance(value, str):
        if value:
            return value
    elif isinstance(value, Integral | UUID) and not isinstance(value, bool):
        return str(value)
    raise EventError(f"{name} should be text that is not empty, or an integer, not {brief(value)}.")


def write_time(value: Any) -> float | str:
    if value is None:
        return time.time_ns() // 1_000_000
    if isinstance(value, Real) and not isinstance(value, bool):
        number: Any = value
        if 0 <= number < 1e20 and from_epoch(float(number)) != UNREADABLE:
            return int(number) if isinstance(value, Integral) else float(number)
    elif isinstance(value, datetime | str) and (text := _utc_text(value)):
        return text
    raise EventError(
        "ts should be a datetime or ISO 8601 text with a time zone, or a number of epoch seconds, "
        f"ms, µs or ns, from 1970 to 2199, not {brief(str(value))}."
    )


def _utc_text(value: datetime | str) -> str | None:
    try:
        moment = datetime.fromisoformat(value) if isinstance(value, str) else value
        is_usable = moment.utcoffset() is not None and _FIRST_TIME <= moment < _END_OF_TIME
        return moment.astimezone(UTC).isoformat() if is_usable else None
    except (ValueError, OverflowError):
        return None


def write_position(name: str, value: Any) -> int:
    if type(value) is int:
        return value
    if isinstance(value, Real) and not isinstance(value, bool) and value % 1 == 0:
        number: Any = value
        return int(number)
    raise EventError(f"{name} should be a whole number, not {brief(value)}.")


def write_fields(name: str, fields: object) -> orjson.Fragment:
    text = _to_json(name, fields)
    if not text.startswith(b"{") and text != b"null":
        raise EventError(f"{name} should be a dict of named fields, not {brief(fields)}.")
    return orjson.Fragment(text)


def write_served(score: object, version: object) -> dict[str, object]:
    if score is not None and not isinstance(score, float | Real):
        raise EventError(f"score should be a number, not {brief(score)}.")
    if version is not None and not isinstance(version, str):
        raise EventError(f"version should be text, not {brief(version)}.")
    return _present({"score": score, "version": version})


def impression(
    identity: str,
    ts: float | str,
    position: int | None,
    context: orjson.Fragment,
    item: orjson.Fragment,
    served: dict[str, object],
) -> Record:
    event = {"id": identity, "ts": ts, "position": position, "context": context, "item": item}
    return _record(identity, _present({**event, "served": served or None}))


def click(identity: str, ts: float | str, outcome: object) -> Record:
    if outcome is not None and not (isinstance(outcome, str) and outcome):
        raise EventError(f"type should be an outcome's name, not {brief(outcome)}.")
    return _record(identity, _present({"impression_id": identity, "ts": ts, "type": outcome}))


def _present(members: dict[str, object]) -> dict[str, object]:
    return {name: value for name, value in members.items() if value is not None}


def _record(identity: str, event: dict[str, object]) -> Record:
    value = _to_json("the event", event)
    problem = TOO_LARGE if len(value) > MAX_RECORD_BYTES else TOO_DEEP if _too_deep(value) else None
    if problem is not None:
        raise EventError(f"Cannot log {brief(identity)}: {explain(problem, value, {})}.")
    # A copy, as orjson's result keeps the whole of a buffer that may be several times its length.
    return identity.encode(), bytes(memoryview(value))


def _to_json(name: str, value: object) -> bytes:
    try:
        return to_json(value)
    except RequestError as error:
        raise EventError(f"Cannot log {name}: {error}") from None


def _too_deep(text: bytes) -> bool:
    if text.count(b"{") + text.count(b"[") <= MAX_DEPTH:
        return False
    steps = (1 if bracket in b"{[" else -1 for bracket in _ALL_BUT_BRACKETS.sub(b"", text))
    return max(accumulate(steps)) > MAX_DEPTH

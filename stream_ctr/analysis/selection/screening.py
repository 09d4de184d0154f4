"""Drops the fields that are not worth a search: constant, serial, mostly missing or redundant."""

import hashlib
from collections.abc import Mapping, Sequence

import numpy as np

from stream_ctr.analysis.selection.views import ABSENT, Field
from stream_ctr.analysis.serials import follows_time

_MOSTLY_MISSING = 0.05  # presence
_TELLING = 2.0  # the evidence that saves a field which is mostly missing
_SAME_NUMBER = 0.995  # rank correlations
_SAME_ORDER = 0.9995
_RECURRING = 0.01  # the least share of later values that were seen before
_ENOUGH_VALUES = 100  # to say that they do not recur


def screen(fields: Sequence[Field], alone: Mapping[str, float]) -> dict[str, str]:
    """Why each dropped field is dropped. `alone` is each one's evidence by itself."""
    dropped = {field.name: why for field in fields if (why := _flaw(field, alone[field.name]))}
    # Only within a side, as a copy on the other side is in other crosses.
    for side in ("context", "item"):
        left = [f for f in fields if f.name not in dropped and f.name.partition(".")[0] == side]
        dropped |= {copy: f"redundant with {name}" for copy, name in _copies(left, alone).items()}
    return dropped


def _flaw(field: Field, evidence: float) -> str | None:
    if not field.presence or (field.presence < _MOSTLY_MISSING and evidence < _TELLING):
        return "mostly missing"
    if all(view.codes.min() == view.codes.max() for view in field.alone):
        return "constant"
    if field.is_serial or (field.ranks is not None and follows_time(field.ranks[field.ranks != 0])):
        return "a serial number or a time"
    if field.ranks is None and _never_recurs(field) and not _tells_by_presence(field, evidence):
        return "its values do not recur"
    return None


def _never_recurs(field: Field) -> bool:
    codes = field.values.codes[field.values.codes != ABSENT]
    earlier, later = np.split(codes, [len(codes) * 3 // 4])
    seen = np.bincount(earlier, minlength=field.values.levels) > 0
    return len(later) >= _ENOUGH_VALUES and bool(seen[later].mean() < _RECURRING)


def _tells_by_presence(field: Field, evidence: float) -> bool:
    return field.presence < 0.5 and evidence >= _TELLING


def _copies(fields: Sequence[Field], alone: Mapping[str, float]) -> dict[str, str]:
    """Each field that says what another says, and that one: the first, or the more telling."""
    copies: dict[str, str] = {}
    numbers = [field.name for field in fields if field.ranks is not None]
    if numbers:
        ranks = np.stack([field.ranks for field in fields if field.ranks is not None])
        likeness = np.triu(abs(ranks @ ranks.T), 1)
        for one, other in np.argwhere(likeness > _SAME_NUMBER).tolist():
            kept, copy = numbers[one], numbers[other]
            if likeness[one, other] < _SAME_ORDER and alone[copy] > alone[kept] + 1:
                kept, copy = copy, kept
            if kept not in copies:
                copies.setdefault(copy, kept)
    patterns: dict[bytes, str] = {}
    for field in fields:
        if field.name not in copies:
            first = patterns.setdefault(_pattern(field), field.name)
            if first != field.name:
                copies[field.name] = first
    return copies


def _pattern(field: Field) -> bytes:
    """Equal for fields that sort the rows alike, whatever they call their values."""
    view = field.values
    if field.ranks is not None and field.scanned[-1] is not view:
        view = field.alone[-1]  # a decimal's buckets are too wide to tell
    first_seen = np.full(view.levels, len(view.codes))
    np.minimum.at(first_seen, view.codes, np.arange(len(view.codes)))
    return hashlib.sha1(first_seen[view.codes].tobytes() + view.rows.tobytes()).digest()

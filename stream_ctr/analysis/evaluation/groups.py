"""Divides the rows of some logs by the values of one field, whether or not a model uses it."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_ctr.analysis.evaluation.judging import Places
from stream_ctr.analysis.reading import Logs, read_labelled
from stream_ctr.backfill.logs import Piece
from stream_ctr.config import (
    FeatureSettings,
    GuardSettings,
    LearnerSettings,
    ModelSettings,
    describe_time,
    fold_case,
    suggest,
)
from stream_ctr.errors import ConfigError
from stream_ctr.examples import NO_POSITION, NO_TIME
from stream_ctr.features.encoder import Encoded
from stream_ctr.features.origins import value_text

TIME, MISSING, OTHERS = "ts", "(missing)", "(others)"
MOST_GROUPS = 12
_RANGES = 5
_NAMED_IN_A_BATCH = 200  # the commonest values of all are among each batch's commonest
_AS_CATEGORIES = {
    "crosses": (),
    "fields": {side: {"kind": "category"} for side in ("context", "item")},
}

Rows = NDArray[np.int64]


class Column(NamedTuple):
    """One entry for each value of each row, so several for a list."""

    name: str
    places: Rows
    keys: NDArray[np.int64]
    numbers: NDArray[np.float64]  # NaN for text
    texts: dict[int, str]  # by key

    def groups(self, places: Rows) -> Iterator[tuple[str, Rows]]:
        """Each group's name, and its indexes in `places`. A list puts a row in several."""
        order = places.argsort(kind="stable")
        rows = order.take(places[order].searchsorted(self.places), mode="clip")
        is_wanted = places[rows] == self.places
        rows, keys, numbers = rows[is_wanted], self.keys[is_wanted], self.numbers[is_wanted]
        for name, chosen in (*self._divide(keys, numbers), (MISSING, slice(None))):
            is_in = np.zeros(len(places), np.bool_)
            is_in[rows[chosen]] = True
            if len(members := np.flatnonzero(~is_in if isinstance(chosen, slice) else is_in)):
                yield name, members

    def _spell(self, number: float) -> str:
        return describe_time(int(number)) if self.name == TIME else f"{number:.15g}"

    def _divide(self, keys: Rows, numbers: NDArray[np.float64]) -> Iterator[tuple[str, Any]]:
        values, counts = np.unique(keys, return_counts=True)
        is_numeric = not np.isnan(numbers).any()
        if is_numeric and len(values) > MOST_GROUPS:
            shares = np.arange(_RANGES) / _RANGES
            # A value that most rows share would otherwise swallow the ranges above it.
            edges = np.unique(np.quantile(numbers, shares, method="lower"))
            if len(edges) < _RANGES and len(above := numbers[numbers > edges[-1]]):
                shares = np.linspace(0, 1, _RANGES - len(edges), endpoint=False)
                edges = np.union1d(edges, np.quantile(above, shares, method="lower"))
            for low, high in pairwise([*edges, np.inf]):
                inside = (low <= numbers) & (numbers < high)
                top = numbers[inside].max()
                yield " to ".join(map(self._spell, sorted({low, top}))), inside
            return
        common = values[(-counts).argsort(kind="stable")[:MOST_GROUPS]].tolist()
        common = [key for key in common if key in self.texts]
        if is_numeric:
            common.sort(key=lambda key: numbers[(keys == key).argmax()])
        for key in common:
            yield self.texts[key], keys == key
        yield OTHERS, ~np.isin(keys, common)


def read_column(logs: Logs, name: str, learner: LearnerSettings) -> Column:
    """`name` may leave out its side, and may be a path in the event that makes no feature.

    The `learner`'s outcomes say what a label may be.
    """
    features = FeatureSettings.model_validate(_AS_CATEGORIES)
    settings = ModelSettings(features=features, learner=learner)
    wanted, events = fold_case(name), logs.config.events
    bare = wanted.removeprefix("context.").removeprefix("item.")
    ignored = tuple(each for each in events.ignore if fold_case(each) not in (wanted, bare))
    readings = {"ignore": ignored}, {"ignore": ignored, "context": {bare: name}}
    known: set[str] = set()
    for changes in readings:
        changed = logs.again().changed(
            events=events.model_copy(update=changes), guard=GuardSettings(enabled=False)
        )
        reader = _Reader({wanted, f"context.{wanted}", f"item.{wanted}"})
        read_labelled(changed, settings, reader.add, inspect=True)
        if column := reader.finish(wanted):
            return column
        known |= reader.known
    if wanted == bare:
        known = {each.removeprefix("context.").removeprefix("item.") for each in known}
    raise ConfigError(f"The logs have no field {name!r}. {suggest(wanted, sorted(known))}")


class _Reader:
    def __init__(self, names: set[str]) -> None:
        self.known: set[str] = set()
        self._names, self._places = names, Places()
        self._parts: dict[str, list[tuple[Any, Any, Any]]] = {}
        self._texts: dict[int, str] = {}

    def add(self, piece: Piece, encoded: Encoded) -> None:
        places, seen = self._places.of(encoded), encoded.sightings
        self.known.update(encoded.census)
        if (encoded.examples.rows["position"] != NO_POSITION).any():
            self.known.add("position")
        if TIME in self._names:
            self._add_times(places, encoded.examples.rows["ts"])
        for name in self._names & self.known:
            members = [member for member, each in encoded.member_names.items() if each == name]
            found = seen[np.isin(seen["member"], members)]
            part = places[found["row"]], found["key"].copy(), found["number"].copy()
            self._parts.setdefault(name, []).append(part)
            _, firsts, counts = np.unique(found["key"], return_index=True, return_counts=True)
            common = found[firsts[(-counts).argsort(kind="stable")[:_NAMED_IN_A_BATCH]]]
            for key, number, at in common[["key", "number", "at"]].tolist():
                if key not in self._texts:
                    self._texts[key] = value_text(piece.raw.data, at) if at else f"{number:.0f}"

    def _add_times(self, places: Rows, times: Rows) -> None:
        if (is_timed := times != NO_TIME).any():
            times = times[is_timed]
            self._parts.setdefault(TIME, []).append((places[is_timed], times, times.astype(float)))
            self._texts |= {ts: describe_time(ts) for ts in np.unique(times)[:MOST_GROUPS].tolist()}

    def finish(self, wanted: str) -> Column | None:
        names = [wanted] if wanted in self._parts else sorted(self._parts)
        if len(names) > 1:
            raise ConfigError(f"Say which field is meant: {' or '.join(map(repr, names))}.")
        if not names:
            return None
        places, keys, numbers = map(np.concatenate, zip(*self._parts[names[0]], strict=True))
        return Column(names[0], places, keys, numbers, self._texts)

"""Labels impressions by their clicks, and drops repeated impressions.

An impression is positive if a click names its id, has a `ts` from `skew` before its own to
`window` after, and arrived from LOOKBACK before it up to its deadline. Its outcome is the furthest
of those clicks'. That is all a label depends on: not on how far ahead clicks were read, nor on which
have been counted. Each click is counted once, as soon as its impression is known: matched if it made
the label, repeated if the impression got as far anyway, and otherwise late. A click too early for an
impression is none of its, and expires unmatched.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_ctr.compiled.jit import inline, kernel
from stream_ctr.config import HOUR, JoinSettings
from stream_ctr.examples import NO_ID, UNLABELLED, Records
from stream_ctr.join.delays import delay_bin
from stream_ctr.join.id_log import (
    COUNTED,
    END,
    FIRST,
    NONE,
    IdLog,
    Ring,
    append,
    entry_at,
    find,
    find_older,
    prepare_to_find,
)

inline(delay_bin)

Times = NDArray[np.int64]
Labels = NDArray[np.int8]

LOOKBACK = HOUR
_FETCH_AHEAD = 8


class Tally(NamedTuple):
    duplicates: int
    reused_ids: int  # duplicates whose features differ from the first copy's
    matched: int
    repeated: int
    late: int


_DUPLICATES, _REUSED_IDS, _MATCHED, _REPEATED, _LATE = range(5)


class _Books(NamedTuple):
    tally: NDArray[np.int64]
    delays: NDArray[np.int64]
    counted: NDArray[np.int64]  # the numbers of the clicks just counted


class Joiner:
    def __init__(
        self, settings: JoinSettings, seen: IdLog, clicks: IdLog, delays: NDArray[np.int64]
    ) -> None:
        self.seen, self.clicks = seen, clicks
        self._limits = (settings.skew, settings.window, settings.remembered_ids)
        self._delays = delays
        self._counted = np.empty(0, np.int64)
        self._newly_counted: list[NDArray[np.int64]] = []
        self._previewed = IdLog()

    def add_clicks(self, rows: Records, arrivals: Times, *, known: bool = False) -> Tally:
        """`known` clicks were read in an earlier replay, and are here only to make labels."""
        self.clicks.reserve(len(self.clicks) + len(rows))
        books = self._open_books()
        _add_clicks(rows, arrivals, known, self.seen.ring, self.clicks.ring, self._limits[0], books)
        return Tally(*books.tally.tolist())

    def join(self, rows: Records, arrivals: Times, deadlines: Times) -> Tally:
        """Label the rows in place, and remember their ids. Duplicates become UNLABELLED."""
        remembered = self._limits[2]
        self.seen.reserve(min(len(self.seen) + len(rows), remembered), remembered)
        outcomes, tally = self._label(rows, arrivals, deadlines, self.seen)
        rows["label"], rows["outcome"] = outcomes.clip(max=1), outcomes
        if counted := tally.matched + tally.repeated + tally.late:
            self._newly_counted.append(self._counted[:counted].copy())
        return tally

    def preview(self, rows: Records, arrivals: Times, deadlines: Times) -> Labels:
        """The labels that `join` would give now. Nothing is counted or remembered."""
        self._previewed.ring.span[FIRST] = self._previewed.ring.span[END]
        self._previewed.reserve(len(rows))
        return self._label(rows, arrivals, deadlines, self._previewed)[0].clip(max=1)

    def expire(self, arrival: int) -> int:
        """Forget clicks too old for impressions from `arrival` on. Returns how many never matched."""
        return _expire(self.clicks.ring, arrival - LOOKBACK)

    def take_counted(self) -> NDArray[np.int64]:
        """The numbers of the clicks that `join` has counted since the last call."""
        counted, self._newly_counted = self._newly_counted, []
        return np.concatenate([np.empty(0, np.int64), *counted])

    def _open_books(self) -> _Books:
        if len(self._counted) < len(self.clicks):
            self._counted = np.empty(len(self.clicks.ring.entries), np.int64)
        return _Books(np.zeros(len(Tally._fields), np.int64), self._delays, self._counted)

    def _label(
        self, rows: Records, arrivals: Times, deadlines: Times, memory: IdLog
    ) -> tuple[Labels, Tally]:
        outcomes, books = np.empty(len(rows), np.int8), self._open_books()
        rings = (self.seen.ring, memory.ring, self.clicks.ring)
        _join(rows, arrivals, deadlines, outcomes, *rings, memory is self.seen, self._limits, books)
        return outcomes, Tally(*books.tally.tolist())


@inline
def _count(books: _Books, fate: int, delay: int) -> None:
    books.tally[fate] += 1
    if fate != _REPEATED:
        books.delays[delay_bin(delay)] += 1


@kernel
def _add_clicks(
    rows: Records, arrivals: Times, known: bool, seen: Ring, clicks: Ring, skew: int, books: _Books
) -> None:
    for index in range(len(rows)):
        row = rows[index]
        number = find(seen, row["id"])
        shown = entry_at(seen, number)
        belongs = number != NONE and row["ts"] - shown["ts"] >= -skew
        outcome = max(row["outcome"], 1)
        if belongs and not known:
            _count(books, _LATE if outcome > shown["mark"] else _REPEATED, row["ts"] - shown["ts"])
        append(clicks, row["id"], row["ts"], arrivals[index], 2 * outcome + belongs)


@kernel
def _expire(clicks: Ring, before: int) -> int:
    unmatched = 0
    while clicks.span[FIRST] < clicks.span[END]:
        click = entry_at(clicks, clicks.span[FIRST])
        if click["detail"] >= before:
            break
        unmatched += click["mark"] & COUNTED == 0
        clicks.span[FIRST] += 1
    return unmatched


@kernel
def _join(
    rows: Records,
    arrivals: Times,
    deadlines: Times,
    outcomes: Labels,
    seen: Ring,
    memory: Ring,
    clicks: Ring,
    for_good: bool,
    limits: tuple[int, int, int],
    books: _Books,
) -> None:
    skew, window, remembered = limits
    counted = 0
    for index in range(len(rows)):
        soon = rows[min(index + _FETCH_AHEAD, len(rows) - 1)]["id"]
        later = rows[min(index + 2 * _FETCH_AHEAD, len(rows) - 1)]["id"]
        prepare_to_find(seen, soon, later)
        prepare_to_find(clicks, soon, later)
        if not for_good:
            prepare_to_find(memory, soon, later)
        row = rows[index]
        outcomes[index] = max(row["outcome"], 1) if row["label"] == 1 else row["label"]
        if row["id"] == NO_ID:
            continue
        copy = find(seen, row["id"])
        is_duplicate = copy != NONE
        if not for_good:
            # Joining would have forgotten as many ids as have been previewed.
            previewed = memory.span[END] - memory.span[FIRST]
            is_duplicate &= copy >= seen.span[END] + previewed - remembered
            is_duplicate |= find(memory, row["id"]) != NONE
        if is_duplicate:
            outcomes[index] = UNLABELLED
            books.tally[_DUPLICATES] += 1
            books.tally[_REUSED_IDS] += entry_at(seen, copy)["detail"] != row["content"]
            continue

        newest = number = find(clicks, row["id"])
        match, furthest = NONE, 0
        while number != NONE:
            click = entry_at(clicks, number)
            in_window = -skew <= click["ts"] - row["ts"] <= window
            in_time = arrivals[index] - LOOKBACK <= click["detail"] <= deadlines[index]
            if in_window and in_time and click["mark"] >> 1 >= furthest:
                match, furthest = number, click["mark"] >> 1
            number = find_older(clicks, number)
        if row["label"] == UNLABELLED:
            outcomes[index] = furthest

        number = newest if for_good else NONE
        while number != NONE:
            click = entry_at(clicks, number)
            delay = click["ts"] - row["ts"]
            belongs = delay >= -skew and click["detail"] >= arrivals[index] - LOOKBACK
            if belongs and click["mark"] & COUNTED == 0:
                spare = _LATE if click["mark"] >> 1 > furthest else _REPEATED
                _count(books, _MATCHED if number == match else spare, delay)
                click["mark"] |= COUNTED
                books.counted[counted] = number
                counted += 1
            number = find_older(clicks, number)
        memory.span[FIRST] = max(memory.span[FIRST], memory.span[END] + 1 - remembered)
        append(memory, row["id"], row["ts"], row["content"], outcomes[index])

"""Tells which rows of a log a stored model has learned, from what it keeps of them."""

from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_ctr.backfill.logs import Log, Piece, Taken
from stream_ctr.examples import NO_ID, NO_TIME, Records
from stream_ctr.sources.files.lines import Marks
from stream_ctr.training.model import Model

_OLDEST = 1000  # remembered ids, whose middle time is where the memory begins


class Memory:
    """A row is learned if it is in a part of a file that the model took, or its id is remembered.
    Where ids cannot tell, it is taken as learned unless it is later than those the model forgot.
    """

    def __init__(self, model: Model) -> None:
        first, end = model.ids["seen"].span
        seen, state = model.ids["seen"].read(first, end), model.state
        self._taken = Taken(Marks(model.files), {})  # only read, as no piece is finished
        self._seen = seen[seen["id"].argsort()]
        self._ids = self._seen["id"].copy()
        self._forgotten_to = state.backfill.covered_to
        if first and len(seen):
            self._forgotten_to = max(self._forgotten_to, int(np.median(seen["ts"][:_OLDEST])))
        latest = int(np.median(seen["ts"][-_OLDEST:])) if len(seen) else 0
        self.learned_to = max(state.backfill.ends_at, latest)
        self._has_every_id = len(seen) >= state.counters.predicted
        self._first_new_line, self._is_edited = 0.0, False
        self.untraceable = 0  # rows that could be learned ones, moved to another file

    def start(self, log: Log) -> None:
        pieces: Any = log.pieces(self._taken, from_start=False)
        with closing(pieces):
            first = next(pieces, None)
        self._first_new_line = _first_line(first) if first else np.inf
        self._is_edited = log.is_edited

    def recognizes(self, piece: Piece, first: int, rows: Records) -> NDArray[np.bool_]:
        """`first` is the record of the piece from which the rows count theirs."""
        lines = _first_line(piece) + first + rows["record"].astype(np.int64)
        learned: NDArray[np.bool_] = lines < self._first_new_line
        if learned.all():
            return learned
        times, is_named, is_timed = rows["ts"], rows["id"] != NO_ID, rows["ts"] != NO_TIME
        if len(self._ids):
            order = rows["id"].argsort()  # so that the searches stay in the cache
            places = np.empty(len(rows), np.int64)
            places[order] = self._ids.searchsorted(rows["id"][order])
            entries = self._seen.take(places, mode="clip")
            # Exports often number their rows from 1 again, so an id alone is not enough.
            is_same = (is_timed & (entries["ts"] == times)) | (entries["detail"] == rows["content"])
            learned |= is_named & (entries["id"] == rows["id"]) & is_same
        horizon = np.where(is_named, self._forgotten_to, self.learned_to)
        learned |= is_timed & (times <= horizon)
        is_traceable = (is_named & self._has_every_id) | (is_timed & (self.learned_to > 0))
        if self._is_edited:
            learned |= ~is_traceable
        self.untraceable += int(np.count_nonzero(~is_traceable & ~learned))
        return learned


def _first_line(piece: Piece) -> int:
    (line,) = piece.position(0).values()
    return line

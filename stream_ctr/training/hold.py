"""Decides when a hold is over.

While learning is held, the pipeline reads on without learning or moving its positions, and shows
each ripe impression here. A hold ends in one of two ways, once the first held impressions have
gone a window without gaining a click:

- their clicks have come, or
- later impressions have been matching normally for a window.

The pipeline then goes back and takes the span again with its deadlines lifted, learning it as far
as its clicks came and skipping the rest.
"""

import numpy as np

from stream_ctr.config import JoinSettings
from stream_ctr.join.guard import FIRST_CLICKS, FLOODED, NEVER_CLICKED, Guard
from stream_ctr.join.joiner import Joiner
from stream_ctr.training.ripening import Batch, offsets_after

_NO_DEADLINE = np.iinfo(np.int64).max


class Hold:
    def __init__(
        self,
        cause: int,
        first: Batch,
        guard: Guard,
        joiner: Joiner,
        join: JoinSettings,
        horizon: int,
    ) -> None:
        self.scouted: dict[int, int] = {}  # offsets, by partition
        self.span_ends: dict[int, int] = {}  # after the last impression that looked wrong
        self.scout = guard.copy()
        self._cause, self._guard, self._joiner = cause, guard, joiner
        self._settling = join.window + join.grace
        self._rows, self._arrivals = first.examples.rows.copy(), first.arrivals.copy()
        self._clock = self._gained_at = horizon
        self._last_fault = self._matched = 0
        self._clicks_seen, self._has_clicks = -1, False
        self.look_at(first)

    def look_at(self, batch: Batch) -> None:
        labels = self._joiner.preview(batch.examples.rows, batch.arrivals, batch.deadlines)
        is_new = self._cause == NEVER_CLICKED
        unclicked = is_new and not self.scout.clicks
        alarm = self.scout.watch(labels, batch.arrivals, adapt=is_new)
        last_wrong = alarm.last if alarm else -1
        if unclicked:
            last_wrong = int(np.append(labels == 1, True).argmax()) - 1
        if last_wrong >= 0:
            records = int(np.searchsorted(batch.row_ends, last_wrong, side="right")) + 1
            self.span_ends = self.scouted | offsets_after(batch.places[:records])
            self._last_fault = int(batch.deadlines[last_wrong])
        self.scouted |= offsets_after(batch.places)

    def is_over(self, horizon: int) -> bool:
        self._clock = max(self._clock, horizon)
        if (clicks := self._joiner.clicks.span[1]) != self._clicks_seen:
            self._clicks_seen = clicks
            self._recount()
        if self._clock - self._gained_at < self._settling:
            return False
        return self._has_clicks or self.is_flowing

    @property
    def is_flowing(self) -> bool:
        is_sure = self._cause != NEVER_CLICKED or self.scout.clicks >= FIRST_CLICKS
        return is_sure and self.scout.is_calm and self._clock - self._last_fault >= self._settling

    def _recount(self) -> None:
        lifted = np.full(len(self._rows), _NO_DEADLINE)
        labels = self._joiner.preview(self._rows, self._arrivals, lifted)
        if (matched := int(np.count_nonzero(labels == 1))) > self._matched:
            self._matched, self._gained_at = matched, self._clock
            passes = self._guard.copy().preview(labels, self._arrivals) is None
            self._has_clicks = passes and self._cause != FLOODED

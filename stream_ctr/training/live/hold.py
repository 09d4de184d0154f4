"""Decides when a hold is over.

While learning is held, the pipeline reads on without learning or moving its positions, and shows
each ripe impression here until the fault ends. The hold is over once the held impressions have
gone a window without gaining clicks, and either

- they did gain clicks: the pipeline takes them again, and holds anew if it must; or
- later impressions have matched normally for a window: it takes them again, and skips the fault.
"""

import numpy as np

from stream_ctr.examples import EXAMPLE, Records
from stream_ctr.fifo import Fifo
from stream_ctr.join.guard import FLOODED, NEVER_CLICKED, Alarm, Guard
from stream_ctr.join.joiner import Joiner, Labels, Times
from stream_ctr.training.live.ripening import Batch, offsets_after

_SAMPLE_ROWS = 1 << 16
_REAL_GAIN = 0.05  # of the missing clicks; a few always straggle in
_USUAL_RATE, _MOST_GUESSED = 0.02, 400  # to guess at the missing clicks of a model that has none
_NO_DEADLINE = np.iinfo(np.int64).max


class Hold:
    def __init__(
        self, alarm: Alarm, guard: Guard, joiner: Joiner, settling: int, gained_at: int
    ) -> None:
        self.cause, self.scout = alarm.cause, guard.copy()
        self.has_recovered = self.has_gained = False
        self.clock, self.gained_at = 0, gained_at
        self._joiner, self._settling = joiner, settling
        self._unclicked = _Unclicked(joiner)
        self._scouted: dict[int, int] = {}  # offsets, by partition
        self._fault_ends: dict[int, int] = {}
        self._known_wrong = alarm.certain + 1
        self._last_fault = self._gain = 0
        self._missing = 0.0
        self._before_fault = alarm.onset
        self.labels, self.arrivals = Fifo(np.int8), Fifo(np.int64)  # the latest, since it began
        if alarm.cause == NEVER_CLICKED:
            self._known_wrong = 0
        else:
            self.scout.sound(alarm)

    @property
    def span_ends(self) -> dict[int, int]:
        """The offsets that follow the fault, as far as it is known."""
        return self._fault_ends if self.has_recovered else self._scouted

    def look_at(self, batch: Batch, labels: Labels) -> None:
        known = min(self._known_wrong, len(labels))
        self._known_wrong -= known
        for latest, new in ((self.labels, labels), (self.arrivals, batch.arrivals)):
            latest.append(new[self._before_fault :])
            latest.pop(max(len(latest) - _SAMPLE_ROWS, 0))
        self._before_fault = max(self._before_fault - len(labels), 0)
        if self.cause == NEVER_CLICKED:
            fault = self.scout.find_rate(labels, batch.arrivals)
        else:
            fault = self.scout.follow(labels[known:])
        if wrong := known + fault.length:
            records = int(np.searchsorted(batch.row_ends, wrong)) + 1
            self._fault_ends = self._scouted | offsets_after(batch.places[:records])
            self._last_fault = int(batch.deadlines[wrong - 1])
        self._scouted |= offsets_after(batch.places)
        self.has_recovered = fault.is_over
        if self.cause != FLOODED:
            held = labels[:wrong] if fault.is_over else labels
            unclicked = np.flatnonzero(held == 0)
            self._unclicked.add(batch.rows.take(unclicked), batch.arrivals[unclicked])
            if self.cause == NEVER_CLICKED:
                self._missing = min(self._missing + _USUAL_RATE * len(unclicked), _MOST_GUESSED)
            else:
                clicks = np.count_nonzero(held == 1)
                self._missing += self.scout.rate * (len(unclicked) + clicks) - clicks

    def is_over(self, horizon: int) -> bool:
        before, self.clock = self.clock, max(self.clock, horizon)
        gain, is_recent = self._unclicked.take_clicked(self.clock - self._settling)
        self._gain += gain
        if gain and self._gain > _REAL_GAIN * self._missing:
            # Whatever their stamps say, these clicks were not there when we last looked.
            self.gained_at = max(self.gained_at, self.clock if is_recent else before)
            self.has_gained, self._gain = True, 0
        if self.clock - self.gained_at < self._settling:
            return False
        is_flowing = self.has_recovered and self.clock - self._last_fault >= self._settling
        return self.has_gained or is_flowing


class _Unclicked:
    """An even sample, of bounded size, of the held impressions that have no click yet."""

    def __init__(self, joiner: Joiner) -> None:
        self._joiner = joiner
        self._rows, self._arrivals = Fifo(EXAMPLE), Fifo(np.int64)
        self._stride, self._offered, self._clicks_seen = 1, 0, -1

    def add(self, rows: Records, arrivals: Times) -> None:
        chosen = slice(-self._offered % self._stride, None, self._stride)
        self._rows.append(rows[chosen])
        self._arrivals.append(arrivals[chosen])
        self._offered, self._clicks_seen = self._offered + len(rows), -1
        while len(self._rows) > _SAMPLE_ROWS:
            self._keep(np.arange(0, len(self._rows), 2))
            self._stride *= 2

    def take_clicked(self, recent: int) -> tuple[int, bool]:
        """About how many have gained a click, and whether any of those arrived after `recent`."""
        if self._clicks_seen == (clicks := self._joiner.clicks.span[1]):
            return 0, False
        self._clicks_seen = clicks
        is_clicked = self._clicked_by(_NO_DEADLINE)
        if not (count := int(np.count_nonzero(is_clicked))):
            return 0, False
        is_recent = bool(np.count_nonzero(self._clicked_by(recent)) < count)
        self._keep(np.flatnonzero(~is_clicked))
        return count * self._stride, is_recent

    def _clicked_by(self, deadline: int) -> Records:
        deadlines = np.full(len(self._rows), deadline)
        labels = self._joiner.preview(self._rows.items, self._arrivals.items, deadlines)
        return np.equal(labels, 1)

    def _keep(self, indexes: Times) -> None:
        for column in (self._rows, self._arrivals):
            column.append(column.pop(len(column)).take(indexes))

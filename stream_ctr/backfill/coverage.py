"""The time that a replay's logs cover: for Kafka to take over from, and to compare with the clicks."""

import numpy as np
from numpy.typing import NDArray

from stream_ctr.config import HOUR, SECOND, describe_duration, describe_time
from stream_ctr.examples import NO_ID, Records
from stream_ctr.join.delays import percentile
from stream_ctr.join.id_log import IdLog
from stream_ctr.store.state import Backfill

_KEPT_TIMES = 200
_STRAY_AFTER = 10 * SECOND  # a gap is longer than this,
_STRAY_GAPS = 50  # and than so many usual gaps


class End:
    """The latest time in a log, leaving out strays that are far ahead of the rest."""

    def __init__(self) -> None:
        self._latest = np.empty(0, np.int64)

    def add(self, times: NDArray[np.int64]) -> None:
        floor = self._latest[0] if len(self._latest) == _KEPT_TIMES else 0
        merged = np.concatenate((self._latest, times[times > floor]))
        if len(merged) > _KEPT_TIMES:
            merged = np.partition(merged, -_KEPT_TIMES)[-_KEPT_TIMES:]
        self._latest = np.sort(merged)

    @property
    def time(self) -> int:
        later_half = self._latest[(len(self._latest) - 1) // 2 :]
        gaps = np.diff(np.unique(self._latest))
        usual = np.partition(gaps, len(gaps) // 4)[len(gaps) // 4] if len(gaps) else 0
        longest = min(max(_STRAY_AFTER, _STRAY_GAPS * usual), HOUR)
        before_gaps = np.append(np.diff(later_half) > longest, True)
        return int(later_half[before_gaps.argmax()]) if len(later_half) else 0


class Coverage:
    def __init__(self, backfill: Backfill, seen: IdLog, remembered: int) -> None:
        self.clicks_end, self._impressions_end = End(), End()
        self._backfill, self._seen, self._remembered = backfill, seen, remembered
        self._forgotten, self._unnamed = 0, False

    def add_impressions(self, rows: Records) -> None:
        """Call before the rows are joined, while the ids that they push out are still there."""
        self._impressions_end.add(rows["ts"])
        self._unnamed |= bool((rows["id"] == NO_ID).any())
        first, end = self._seen.span
        if (leaving := end - first + len(rows) - self._remembered) > 0:
            held = min(leaving, end - first)
            times = (self._seen.read(first, first + held)["ts"], rows["ts"][: leaving - held])
            self._forgotten = max(self._forgotten, int(np.concatenate(times).max()))
        backfill, ends_at = self._backfill, self._impressions_end.time
        if not backfill.ends_at:
            backfill.starts_at = int(rows["ts"].min(initial=ends_at))
        backfill.ends_at = max(backfill.ends_at, ends_at)
        # Impressions in the very last instant of the logs are told apart by their ids.
        covered = ends_at if self._unnamed else min(self._forgotten, backfill.ends_at - 1)
        backfill.covered_to = max(backfill.covered_to, covered)

    def uncovered(self, window: int, delays: NDArray[np.int64]) -> str | None:
        """Says so if the click logs stop before the last impressions' clicks would have come."""
        shown, clicked = self._impressions_end.time, self.clicks_end.time
        usual = min(percentile(delays, 0.9) or window, window) * 0.9
        if not shown or not clicked or clicked >= shown + usual:
            return None
        return (
            f"The click logs end at {describe_time(clicked)}, so impressions from "
            f"{describe_time(clicked - window)} on did not have their whole "
            f"{describe_duration(window)} window, and some may have been learned as unclicked. To "
            f"cover it, also give the click logs up to {describe_time(shown + window)}: when "
            "replaying a day at a time, the next day's too."
        )

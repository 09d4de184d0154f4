"""Follows one topic: how far each partition has been read, and when its records arrived.

A record's arrival is its partition's running maximum of record time, so it never goes back. A time
that is ahead of our clock by more than the grace, or from before Kafka existed, is replaced by the
event's own `ts`, and ignored if that is no better. So is a time that is over an hour ahead of the
records after it, which is how a stray looks once the clock has passed it.
"""

from collections.abc import Callable, Collection
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_ctr.config import HOUR, SECOND
from stream_ctr.errors import InputError, UnavailableError
from stream_ctr.features.epochs import YEAR_2000
from stream_ctr.sources.kafka.topics import (
    Cluster,
    Fetched,
    OutOfRangeError,
    Reader,
    TruncatedError,
)

LAST_PARTITION = 1 << 31  # sorts after every real one
_STRAY_AHEAD = HOUR
_STALLED_AFTER = 5 * SECOND
_BACKLOG_AGE = 5 * SECOND

Times = NDArray[np.int64]


class Read(NamedTuple):
    fetched: Fetched
    stamps: Times  # each record's own time, or 0 if it has none to believe
    arrivals: Times
    absent_at: int  # a time at which these records were not there yet, or 0


class Gap(NamedTuple):
    description: str
    lost: int
    resume_at: dict[int, int]


class GapError(InputError):
    def __init__(self, gap: Gap) -> None:
        super().__init__(
            f"{gap.description} Replay logs of the missing span if you have them. To carry on "
            "without it, run `stream-ctr train` once with --skip-gap. If a rewind led here, "
            "rewind to the version that it kept instead."
        )


def find_gap(cluster: Cluster, topic: str, topic_id: str, offsets: dict[int, int]) -> Gap | None:
    """Whether the topic no longer holds what follows these offsets."""
    starts, extent = cluster.starts(topic), cluster.extent(topic)
    if extent.topic_id != topic_id:
        text = (
            f"The topic {topic!r} was deleted and made again, or this is another cluster. The model "
            f"had read {sum(offsets.values()):,} offsets of the old topic, and the new one ends at "
            f"{sum(extent.ends.values()):,}; how many were never read cannot be known."
        )
        return Gap(text, 0, starts)
    wanted = {partition: offsets.get(partition, 0) for partition in starts}
    held = {p: min(max(offset, starts[p]), extent.ends[p]) for p, offset in wanted.items()}
    if held == wanted:
        return None
    if lost := sum(max(held[p] - wanted[p], 0) for p in held):
        text = f"Kafka deleted {lost:,} records of {topic!r} before they were learned."
    else:
        missing = sum(wanted.values()) - sum(held.values())
        text = f"The topic {topic!r} has lost its last {missing:,} records since they were read."
    return Gap(text, lost, held)


class Feed:
    def __init__(
        self,
        cluster: Cluster,
        topic: str,
        topic_id: str,
        grace: int,
        clock: Callable[[], int],
        event_times: Callable[[Fetched, list[int]], Times],
        reader: Reader | None = None,
    ) -> None:
        self.topic = topic
        self.offsets: dict[int, int] = {}  # the next to read
        self.arrivals: dict[int, int] = {}
        self.ends: dict[int, int] = {}
        self.asked_at = 0  # when `ends` was asked for
        self._cluster, self._topic_id, self._grace = cluster, topic_id, grace
        self._clock, self._event_times = clock, event_times
        self._reader = reader or cluster.reader(topic)
        self._caught_up_at: dict[int, int] = {}
        self._paused: Collection[int] = ()
        self._recent: set[int] = set()  # partitions whose last record was new when we read it
        self._starved_since: int | None = None

    def seek(self, offsets: dict[int, int], arrivals: dict[int, int]) -> None:
        self.offsets = dict.fromkeys(self.ends, 0) | offsets
        self.arrivals = dict.fromkeys(self.offsets, 0) | arrivals
        self._caught_up_at = dict.fromkeys(self.offsets, 0)
        self._reader.seek(self.offsets)
        self._recent, self._starved_since = set(), None

    def refresh(self) -> None:
        """Ask for the high watermarks, and take up any new partitions from their start."""
        asked_at = self._clock()
        extent = self._cluster.extent(self.topic)
        if extent.topic_id != self._topic_id:
            self.raise_gap()
        if added := extent.ends.keys() - self.offsets.keys():
            for partition in added:
                self.offsets[partition] = self.arrivals[partition] = 0
                self._caught_up_at[partition] = self.asked_at
            self._reader.seek(self.offsets)
        self.ends, self.asked_at = self.ends | extent.ends, asked_at
        self._note_caught_up()

    def poll(self, paused: Collection[int]) -> list[Read]:
        self._paused = paused
        self._reader.pause(paused)
        try:
            polled = self._reader.poll(0)
        except TruncatedError as error:  # offsets alone do not show it once the topic has regrown
            with suppress(UnavailableError):
                self.raise_gap()
            raise InputError(
                f"Kafka lost records of {self.topic!r} after they were read, as in an unclean "
                "leader election. Train again to go on from the last commit. New records that were "
                f"given offsets before that commit's will not be read. ({error})"
            ) from error
        except OutOfRangeError:
            self.raise_gap()
            self._reader.seek(self.offsets)  # a new leader had not caught up yet
            return []
        now, reads = self._clock(), []
        for fetched in polled:
            partition = fetched.partition
            stamps = self._honest_stamps(fetched, now)
            arrivals = np.maximum(np.where(_is_stray(stamps), 0, stamps), self.arrivals[partition])
            np.maximum.accumulate(arrivals, out=arrivals)
            reads.append(Read(fetched, stamps, arrivals, self._caught_up_at[partition]))
            self.arrivals[partition] = int(arrivals.max(initial=self.arrivals[partition]))
            self.offsets[partition] = fetched.position
            if len(arrivals):
                is_recent = arrivals[-1] > now - _BACKLOG_AGE
                (self._recent.add if is_recent else self._recent.discard)(partition)
        is_starved = not reads and self._awaited()
        self._starved_since = (self._starved_since or now) if is_starved else None
        self._note_caught_up()
        return reads

    @property
    def is_catching_up(self) -> bool:
        """Whether more records should come at once. An open transaction or an outage stops them."""
        since = self._starved_since
        return bool(self._awaited()) and not (since and self._clock() - since > _STALLED_AFTER)

    @property
    def has_backlog(self) -> bool:
        """Whether old records should come at once. Behind transactions we are always catching up."""
        return self.is_catching_up and not self._awaited() <= self._recent

    def horizon(self) -> int:
        """Every record that arrived before this time has been read. A backlog is never quiet."""
        behind = [arrival for p, arrival in self.arrivals.items() if self._is_behind(p)]
        return min([*behind, self.asked_at])  # since we asked, a partition may have been added

    def frontiers(self) -> dict[int, int]:
        """The earliest arrival that each partition's next record can have, if its time is honest."""
        known = {p: max(self.arrivals[p], at - self._grace) for p, at in self._caught_up_at.items()}
        return known | {LAST_PARTITION: self.asked_at - self._grace}  # one that is yet to be added

    def close(self) -> None:
        self._reader.close()

    def _is_behind(self, partition: int) -> bool:
        return partition not in self.ends or self.offsets[partition] < self.ends[partition]

    def _awaited(self) -> set[int]:
        return {p for p in self.ends if self._is_behind(p) and p not in self._paused}

    def _note_caught_up(self) -> None:
        for partition in self.ends:
            if not self._is_behind(partition):
                self._caught_up_at[partition] = self.asked_at

    def _honest_stamps(self, fetched: Fetched, now: int) -> Times:
        def honest(times: Times) -> Times:
            return np.where((times >= YEAR_2000 * SECOND) & (times <= now + self._grace), times, 0)

        stamps = honest(fetched.stamps)
        if doubtful := np.flatnonzero((stamps == 0) | _is_stray(stamps)).tolist():
            stamps[doubtful] = honest(self._event_times(fetched, doubtful))
        return stamps

    def raise_gap(self) -> None:
        if gap := find_gap(self._cluster, self.topic, self._topic_id, self.offsets):
            raise GapError(gap)


def _is_stray(stamps: Times) -> NDArray[np.bool_]:
    """Far ahead of both the next two records, so that one time from the past accuses nobody."""
    following = np.concatenate((stamps[1:], stamps[-1:], stamps[-1:]))
    later = np.maximum(following[: len(stamps)], following[1 : len(stamps) + 1])
    return np.logical_and(later > 0, stamps > later + _STRAY_AHEAD)

"""A time range of the topics as logs to replay. The range is of arrival, that is, of record time."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial

import numpy as np

from stream_ctr.backfill.logs import Piece, Taken
from stream_ctr.config import SECOND, Config, JoinSettings, describe_time
from stream_ctr.errors import UnavailableError
from stream_ctr.examples import Records
from stream_ctr.features.records import pack
from stream_ctr.features.shapes import Shape, topic_shapes
from stream_ctr.join.merge import Arrived, Merger, arrived, position_of
from stream_ctr.sources.kafka.feed import Feed
from stream_ctr.sources.kafka.topics import Cluster, Fetched
from stream_ctr.training.runtime import Runtime

_NEVER = 1 << 62
ALL_TIME = (0, _NEVER // 2)
_PATIENCE = 60 * SECOND


class TopicLog:
    is_edited = False

    def __init__(
        self,
        cluster: Cluster,
        topic: str,
        role: str,
        shape: Shape,
        span: tuple[int, int],
        grace: int,
    ) -> None:
        self.name, self.shape = topic, shape
        self._cluster, self._span, self._grace = cluster, span, grace
        self._topic_id, self._ends = cluster.extent(topic)
        self._key = f"{role}:{self._topic_id or topic}:"
        found = cluster.offsets_at(topic, span[0])
        self._starts = {partition: found[partition][0] for partition in self._ends}
        self._first: dict[int, int] = {}  # the first offset in the range, by partition
        self.size = sum(max(end - self._starts[p], 0) for p, end in self._ends.items())
        oldest = cluster.starts(topic)
        self.warnings = [
            f"Kafka may have deleted the start of that range of {topic!r}: partition {partition} "
            f"now begins at {describe_time(stamp)}."
            for partition, (offset, stamp) in found.items()
            if span[0] and stamp and 0 < offset == oldest[partition]
        ]

    def pieces(self, taken: Taken, *, from_start: bool) -> Iterator[Piece]:
        before = {p: list(taken.offsets.get(f"{self._key}{p}", ())) for p in self._ends}
        read = 0
        for places, values in self._merged():
            read += len(values)
            is_new = np.ones(len(values), np.bool_)
            for partition, ranges in before.items():
                for start, end in ranges:
                    inside = (start <= places["offset"]) & (places["offset"] < end)
                    is_new &= ~(inside & (places["partition"] == partition))
            wanted = (self._span[0] <= places["arrival"]) & (places["arrival"] < self._span[1])
            finish = partial(self._finish, taken, places[wanted])
            if len(kept := np.flatnonzero(wanted & (is_new | from_start))):
                raw = pack([values[index] or b"null" for index in kept.tolist()])
                position = partial(position_of, places[kept])
                yield Piece(raw, is_new[kept], position, finish, read / max(self.size, 1))

    def explain(self, record: bytes, reason: str) -> str:
        return reason

    def _merged(self) -> Iterator[Arrived]:
        runtime, merger = Runtime(), Merger()
        feed = Feed(self._cluster, self.name, self._topic_id, self._grace, runtime.now, _no_times)
        with closing(feed):
            feed.seek(self._starts, {})
            moved_at, frontiers = runtime.now(), dict.fromkeys(self._ends, 0)
            while min(frontiers.values()) < _NEVER:
                done = {
                    partition for partition, frontier in frontiers.items() if frontier == _NEVER
                }
                reads = feed.poll(done | merger.full(len(frontiers)))
                for read in reads:
                    partition, offsets, _, packed, _ = read.fetched
                    merger.add(
                        partition,
                        arrived(partition, offsets, read.arrivals, list(packed), packed.sizes),
                    )
                frontiers = {
                    p: _NEVER
                    if feed.offsets[p] >= end or feed.arrivals[p] >= self._span[1]
                    else feed.arrivals[p]
                    for p, end in self._ends.items()
                }
                yield merger.take(frontiers)
                if reads:
                    moved_at = runtime.now()
                elif runtime.now() - moved_at < _PATIENCE:
                    runtime.sleep(SECOND // 500)
                else:
                    raise UnavailableError(
                        f"Nothing has come from {self.name!r} for a minute. Kafka may be down, or a "
                        "transaction open. Run the same command to resume."
                    )

    def _finish(self, taken: Taken, places: Records, _: bool) -> None:
        for partition in np.unique(places["partition"]).tolist():
            offsets = places["offset"][places["partition"] == partition]
            first = self._first.setdefault(partition, int(offsets[0]))
            key = f"{self._key}{partition}"
            taken.offsets[key] = _add_range(taken.offsets.get(key, []), first, int(offsets[-1]) + 1)


def _add_range(ranges: list[tuple[int, int]], start: int, end: int) -> list[tuple[int, int]]:
    touching = [(low, high) for low, high in ranges if low <= end and start <= high]
    lows, highs = zip((start, end), *touching, strict=True)
    return sorted({*ranges} - {*touching} | {(min(lows), max(highs))})


def _no_times(_: Fetched, indexes: list[int]) -> Records:
    return np.zeros(len(indexes), np.int64)


def open_topics(
    config: Config, join: JoinSettings, cluster: Cluster, span: tuple[int, int]
) -> tuple[list[TopicLog], list[TopicLog]]:
    """The impressions of this span, and the clicks that they may have."""
    shown, clicked = config.kafka.impressions_topic, config.kafka.clicks_topic
    shapes = topic_shapes(config.events, config.kafka)
    click_span = max(span[0] - join.skew - join.grace, 0), span[1] + join.window + join.grace
    return (
        [TopicLog(cluster, shown, "impressions", shapes[0], span, join.grace)],
        [TopicLog(cluster, clicked, "clicks", shapes[1], click_span, join.grace)],
    )

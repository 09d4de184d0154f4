"""Brings both topics into a model's join: clicks ahead, and impressions as far as there is room."""

import logging
from collections.abc import Iterator
from functools import partial

import numpy as np

from stream_ctr.config import SECOND, KafkaSettings
from stream_ctr.examples import Records
from stream_ctr.features.encoder import Encoded, Encoder
from stream_ctr.features.records import pack
from stream_ctr.features.shapes import CLICK, IMPRESSION
from stream_ctr.join.joiner import Times
from stream_ctr.join.merge import PLACE, Arrived, Merger
from stream_ctr.sources.feed import Feed, GapError, Read, find_gap
from stream_ctr.sources.topics import Cluster
from stream_ctr.store.state import TopicPosition
from stream_ctr.training.model import Model
from stream_ctr.training.rejects import Reject, Rejects
from stream_ctr.training.ripening import Batch, Ripening, last_of_each
from stream_ctr.training.runtime import Runtime

logger = logging.getLogger(__name__)

CLICKS_AHEAD = 1 << 19  # beyond this many held, clicks are read only as impressions need them
CLICKS_WHILE_HELD = 1 << 23
_REFRESH_INTERVAL = SECOND // 4


class Intake:
    def __init__(
        self,
        model: Model,
        cluster: Cluster,
        kafka: KafkaSettings,
        rejects: Rejects,
        runtime: Runtime,
    ) -> None:
        self._model, self._cluster, self._rejects, self._runtime = model, cluster, rejects, runtime
        settings = model.state.settings
        self._join = settings.join
        self._impression_encoder = Encoder(settings.features, IMPRESSION)
        self._click_encoder = Encoder(settings.features, CLICK)
        self._impressions_at = model.state.topics[f"impressions:{kafka.impressions_topic}"]
        self._clicks_at = model.state.topics[f"clicks:{kafka.clicks_topic}"]
        self.impressions = self._follow(
            kafka.impressions_topic, self._impressions_at, self._impression_encoder
        )
        self.clicks = self._follow(kafka.clicks_topic, self._clicks_at, self._click_encoder)
        self.clicks.seek(self._clicks_at.offsets, self._clicks_at.arrivals)
        self._paused_clicks: set[int] = set()
        self.rewind()

    def _follow(self, topic: str, position: TopicPosition, encoder: Encoder) -> Feed:
        times = partial(_event_times, encoder)
        grace, clock = self._join.grace, self._runtime.now
        return Feed(self._cluster, topic, position.topic_id, grace, clock, times)

    def rewind(self) -> None:
        """Go back to the first impression that the model has not taken."""
        self.ripening, self._merger = Ripening(), Merger()
        self._last_read: dict[int, int] = {}
        self.impressions.seek(self._impressions_at.offsets, self._impressions_at.arrivals)

    def refresh(self) -> None:
        now, ripening = self._runtime.now(), self.ripening
        if abs(now - self.impressions.asked_at) >= _REFRESH_INTERVAL:
            self.impressions.refresh()
            self.clicks.refresh()
        elif len(ripening) and self.clicks.asked_at <= ripening.next_deadline < now:
            self.clicks.refresh()

    def read_impressions(self) -> bool:
        """Returns whether there was anything to read."""
        if self.ripening.fullness >= 1:
            return False
        feed = self.impressions
        reads = feed.poll(self._merger.full(len(feed.offsets)))
        for read in reads:
            if len(read.arrivals):
                self._merger.add(read.fetched.partition, self._arrived(read))
                self._last_read[read.fetched.partition] = int(read.fetched.offsets[-1])
        merged = self._merger.take(feed.frontiers())
        for places, encoded, rejects in _encode(self._impression_encoder, feed.topic, merged):
            self.ripening.add(places, encoded, rejects)
        self._pass_markers()
        return bool(reads or merged.values)

    def read_clicks(self, *, held: bool) -> bool:
        model, feed = self._model, self.clicks
        self._paused_clicks = set()
        if len(model.joiner.clicks) > (CLICKS_WHILE_HELD if held else CLICKS_AHEAD):
            needed = self.ripening.next_deadline if len(self.ripening) and not held else 0
            self._paused_clicks = {p for p, arrival in feed.arrivals.items() if arrival > needed}
        reads = feed.poll(self._paused_clicks)
        counters = model.state.counters
        for read in reads:
            for places, encoded, rejects in _encode(
                self._click_encoder, feed.topic, self._arrived(read)
            ):
                rows = encoded.examples.rows
                counters.clicks += len(rows) + len(rejects)
                counters.pending += len(rows)
                counters.rejected_clicks += len(rejects)
                model.count(
                    model.joiner.add_clicks(rows, places["arrival"][rows["record"]]), "pending"
                )
                for reject in rejects.values():
                    self._rejects.add(reject)
            self._clicks_at.offsets[read.fetched.partition] = read.fetched.position
            self._clicks_at.arrivals[read.fetched.partition] = feed.arrivals[read.fetched.partition]
            model.has_changed = True
        return bool(reads)

    def take(self, records: int) -> Batch:
        """Take impressions for good. The caller must learn or skip their examples."""
        batch, model = self.ripening.take(records), self._model
        for last in last_of_each(batch.places):
            self._impressions_at.offsets[int(last["partition"])] = int(last["offset"]) + 1
            self._impressions_at.arrivals[int(last["partition"])] = int(last["arrival"])
        self._pass_markers()
        model.state.counters.impressions += len(batch.examples.rows) + len(batch.rejects)
        model.state.counters.rejected_impressions += len(batch.rejects)
        for reject in batch.rejects:
            self._rejects.add(reject)
        for census, examples in batch.censuses:
            model.note_fields(census, examples)
        model.has_changed = True
        return batch

    def expire_clicks(self, arrival: int) -> None:
        """Forget the clicks that no impression from this arrival on can have."""
        if unmatched := self._model.joiner.expire(arrival):
            self._model.state.counters.pending -= unmatched
            self._model.state.counters.unmatched += unmatched
            self._model.has_changed = True

    def has_taken(self, impression_ends: dict[int, int], click_ends: dict[int, int]) -> bool:
        taken, read = self._impressions_at.offsets, self.clicks.offsets
        return all(taken.get(p, 0) >= end for p, end in impression_ends.items()) and all(
            read[p] >= end or p in self._paused_clicks for p, end in click_ends.items()
        )

    def close(self) -> None:
        self.impressions.close()
        self.clicks.close()

    def _arrived(self, read: Read) -> Arrived:
        fetched, join = read.fetched, self._join
        places = np.empty(len(fetched.values), PLACE)
        places["partition"], places["offset"] = fetched.partition, fetched.offsets
        places["size"] = np.fromiter(map(len, fetched.values), np.int64, len(places))
        places["arrival"] = read.arrivals
        # A record that we saw appear gets its whole window from then, however old its stamp.
        appeared = np.maximum(read.arrivals, read.absent_at - join.grace)
        places["deadline"] = appeared + join.window + join.grace
        return Arrived(places, fetched.values)

    def _pass_markers(self) -> None:
        """Where no record is waiting, move on past transaction markers and aborted records."""
        taken = self._impressions_at.offsets
        for partition, offset in self.impressions.offsets.items():
            if self._last_read.get(partition, -1) < taken.get(partition, 0) < offset:
                taken[partition], self._model.has_changed = offset, True


def _encode(
    encoder: Encoder, topic: str, arrived: Arrived
) -> Iterator[tuple[Records, Encoded, dict[int, Reject]]]:
    for encoded in encoder.encode_all(pack(arrived.values)) if arrived.values else ():
        places = arrived.places[encoded.first : encoded.first + len(encoded.problems)]
        rejects = {}
        for index in np.flatnonzero(encoded.problems).tolist():
            record = arrived.values[encoded.first + index]
            position = {name: int(places[index][name]) for name in ("partition", "offset")}
            reason = encoder.explain(encoded.problems[index], record)
            rejects[index] = Reject(topic, position, reason, record)
        yield places, encoded, rejects


def _event_times(encoder: Encoder, values: list[bytes]) -> Times:
    times = np.zeros(len(values), np.int64)
    for encoded in encoder.encode_all(pack(values)):
        times[encoded.first + encoded.examples.rows["record"]] = encoded.examples.rows["ts"]
    return times


def find_positions(model: Model, cluster: Cluster, kafka: KafkaSettings, *, skip_gap: bool) -> None:
    """Start new topics from their oldest record, and check that known ones still reach back."""
    topics = model.state.topics
    for role, topic in (("impressions", kafka.impressions_topic), ("clicks", kafka.clicks_topic)):
        topic_id = cluster.extent(topic).topic_id
        known = topics.get(f"{role}:{topic}")
        if known is None:
            topics[f"{role}:{topic}"] = TopicPosition(
                topic_id=topic_id, offsets=cluster.starts(topic)
            )
        elif gap := find_gap(cluster, topic, known.topic_id, known.offsets):
            if not skip_gap:
                raise GapError(gap)
            logger.warning("%s Skipping the gap.", gap.description)
            if known.topic_id != topic_id:
                known.arrivals, model.state.guard.span_ends = {}, {}
            known.topic_id, known.offsets = topic_id, gap.resume_at
            model.state.counters.lost_offsets += gap.lost
            model.has_changed = True

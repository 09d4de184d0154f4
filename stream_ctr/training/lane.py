"""One topic's records, merged by arrival and encoded, and the model's position among them."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from stream_ctr.config import JoinSettings
from stream_ctr.examples import NO_ID, Records
from stream_ctr.features.encoder import Encoded, Encoder
from stream_ctr.features.problems import ACCEPTED
from stream_ctr.features.records import pack
from stream_ctr.join.joiner import Times
from stream_ctr.join.merge import Arrived, Merger, arrived, position_of
from stream_ctr.sources.feed import Feed, Read
from stream_ctr.sources.topics import Cluster
from stream_ctr.store.state import TopicPosition
from stream_ctr.training.rejects import Reject
from stream_ctr.training.ripening import last_of_each


class Part(NamedTuple):
    places: Records
    encoded: Encoded
    rejects: dict[int, Reject]  # by their index among the places


class Lane:
    def __init__(
        self,
        cluster: Cluster,
        topic: str,
        position: TopicPosition,
        encoder: Encoder,
        join: JoinSettings,
        clock: Callable[[], int],
    ) -> None:
        self.feed = Feed(cluster, topic, position.topic_id, join.grace, clock, self._event_times)
        self._position, self._encoder, self._join = position, encoder, join
        self.rewind()

    def rewind(self) -> None:
        """Go back to the first record that the model has not taken."""
        self._merger = Merger()
        self._last_read: dict[int, int] = {}
        self.feed.seek(self._position.offsets, self._position.arrivals)

    def poll(self) -> bool:
        """Returns whether there was anything to read."""
        reads = self.feed.poll(self._merger.full(len(self.feed.offsets)))
        for read in reads:
            if len(read.arrivals):
                self._merger.add(read.fetched.partition, self._arrived(read))
                self._last_read[read.fetched.partition] = int(read.fetched.offsets[-1])
        return bool(reads)

    def release(self, frontiers: Mapping[int, int]) -> Iterator[Part]:
        """What has been read up to these frontiers. Each part is encoded only when it is asked for."""
        return self._encode(self._merger.take(frontiers))

    def note_taken(self, places: Records) -> None:
        for last in last_of_each(places):
            self._position.offsets[int(last["partition"])] = int(last["offset"]) + 1
            self._position.arrivals[int(last["partition"])] = int(last["arrival"])
        self.pass_markers()

    def pass_markers(self) -> bool:
        """Where no record is waiting, move on past transaction markers and aborted records."""
        taken, moved = self._position.offsets, False
        for partition, offset in self.feed.offsets.items():
            if self._last_read.get(partition, -1) < taken.get(partition, 0) < offset:
                taken[partition], moved = offset, True
        return moved

    def has_taken(self, ends: dict[int, int]) -> bool:
        return self._position.has_reached(ends)

    def _arrived(self, read: Read) -> Arrived:
        fetched, join = read.fetched, self._join
        records = arrived(fetched.partition, fetched.offsets, read.arrivals, fetched.values)
        # A record that we saw appear gets its whole window from then, however old its stamp.
        appeared = np.maximum(read.arrivals, read.absent_at - join.grace)
        records.places["deadline"] = appeared + join.window + join.grace
        # A click that is far out of order is judged by its own time, as if it were in order.
        is_astray = (read.stamps > 0) & (np.abs(read.stamps - read.arrivals) > join.grace)
        records.places["stamp"] = np.where(is_astray, read.stamps, read.arrivals)
        return records

    def _encode(self, merged: Arrived) -> Iterator[Part]:
        for encoded in self._encoder.encode_all(pack(merged.values)) if merged.values else ():
            places = merged.places[encoded.first : encoded.first + len(encoded.problems)]
            if covered_to := self._position.covered_to:
                # Replayed logs had these. Without an id they get no label, and so are not learned.
                encoded.examples.rows["id"][encoded.examples.rows["ts"] <= covered_to] = NO_ID
            rejects = {}
            for index in np.flatnonzero(encoded.problems > ACCEPTED).tolist():
                record = merged.values[encoded.first + index]
                reason = self._encoder.explain(encoded.problems[index], record)
                rejects[index] = Reject(self.feed.topic, position_of(places, index), reason, record)
            yield Part(places, encoded, rejects)

    def _event_times(self, values: list[bytes]) -> Times:
        times = np.zeros(len(values), np.int64)
        for encoded in self._encoder.encode_all(pack(values)):
            times[encoded.first + encoded.examples.rows["record"]] = encoded.examples.rows["ts"]
        return times

"""One topic's records, merged by arrival and encoded, and the model's position among them."""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from typing import NamedTuple, Protocol, Self, TypeVar

import numpy as np

from stream_ctr.compiled.runs import Indexes
from stream_ctr.config import JoinSettings
from stream_ctr.examples import NO_ID, Examples, Records
from stream_ctr.features.encoder import BATCH_FEATURES, Encoded, Encoder
from stream_ctr.features.problems import ACCEPTED
from stream_ctr.features.records import RawRecords
from stream_ctr.join.joiner import Times
from stream_ctr.join.merge import Arrived, Merger, arrived, position_of
from stream_ctr.sources.kafka.feed import Feed, Read
from stream_ctr.sources.kafka.topics import Cluster, Fetched, Reader
from stream_ctr.sources.kafka.values import Values, interleave
from stream_ctr.store.state import TopicPosition
from stream_ctr.training.live.ripening import last_of_each
from stream_ctr.training.rejects import Reject
from stream_ctr.training.runtime import Aside

_RECORDS_FOR_A_THREAD = 1000  # about a millisecond's encoding
_PART_BYTES = 6 << 20  # of records, laid out for the encoder at a time


class Part(NamedTuple):
    places: Records
    examples: Examples  # their `record` is an index among the places
    census: Counter[str]
    rejects: dict[int, Reject]  # by that index too


class _Run(Protocol):
    """Consecutive records of one partition."""

    @property
    def sizes(self) -> Records: ...

    def split(self, records: int, /) -> tuple[Self, Self]: ...


Run = TypeVar("Run", bound=_Run)


class BaseLane(ABC):
    def __init__(
        self,
        cluster: Cluster,
        topic: str,
        position: TopicPosition,
        reader: Reader,
        join: JoinSettings,
        clock: Callable[[], int],
    ) -> None:
        self.feed = Feed(
            cluster, topic, position.topic_id, join.grace, clock, self._event_times, reader
        )
        self._position, self._join = position, join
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
        """What has been read up to these frontiers. Little is encoded before it is asked for."""
        return map(self._without_replayed, self._encode(self._merger.take(frontiers).places))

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
        records = arrived(
            fetched.partition, fetched.offsets, read.arrivals, [], self._keep(fetched)
        )
        # A record that we saw appear gets its whole window from then, however old its stamp.
        appeared = np.maximum(read.arrivals, read.absent_at - join.grace)
        records.places["deadline"] = appeared + join.window + join.grace
        # A click that is far out of order is judged by its own time, as if it were in order.
        is_astray = (read.stamps > 0) & (np.abs(read.stamps - read.arrivals) > join.grace)
        records.places["stamp"] = np.where(is_astray, read.stamps, read.arrivals)
        return records

    def _without_replayed(self, part: Part) -> Part:
        if covered_to := self._position.covered_to:
            # Replayed logs had these. Without an id they get no label, and so are not learned.
            part.examples.rows["id"][part.examples.rows["ts"] <= covered_to] = NO_ID
        return part

    @abstractmethod
    def _keep(self, fetched: Fetched) -> Records:
        """Hold on to the records while they wait to be merged. Returns the bytes that each takes."""

    @abstractmethod
    def _event_times(self, fetched: Fetched, indexes: list[int]) -> Times:
        """These records' own `ts`, or 0."""

    @abstractmethod
    def _encode(self, places: Records) -> Iterator[Part]:
        """These records, which are the next that are kept of each partition."""


class Lane(BaseLane):
    """Reads the events themselves."""

    def __init__(
        self,
        cluster: Cluster,
        topic: str,
        position: TopicPosition,
        encoder: Encoder,
        join: JoinSettings,
        clock: Callable[[], int],
    ) -> None:
        self._encoder, self._encoding = encoder, Aside()
        super().__init__(cluster, topic, position, cluster.reader(topic), join, clock)

    def rewind(self) -> None:
        self._encoding.finish()
        self._kept: defaultdict[int, deque[Values]] = defaultdict(deque)
        super().rewind()

    def _keep(self, fetched: Fetched) -> Records:
        self._kept[fetched.partition].append(fetched.values)
        return fetched.values.sizes

    def _event_times(self, fetched: Fetched, indexes: list[int]) -> Times:
        self._encoding.finish()  # the encoder does one thing at a time
        times = np.zeros(len(indexes), np.int64)
        for encoded in self._encoder.encode_all(fetched.values[np.array(indexes)].packed()):
            times[encoded.first + encoded.examples.rows["record"]] = encoded.examples.rows["ts"]
        return times

    def _encode(self, places: Records) -> Iterator[Part]:
        if not len(places):
            return iter(())
        cuts = np.flatnonzero(np.diff(places["size"].cumsum() // _PART_BYTES)) + 1
        # Taken off the queues now, as polls add to those while another thread encodes.
        pieces = deque((each, *pop_runs(self._kept, each)) for each in np.split(places, cuts))
        parts, first = self._parts(pieces), list[Part]()
        is_long = len(places) >= _RECORDS_FOR_A_THREAD
        self._encoding.start(lambda: _take_some(parts, first), is_long=is_long)
        return self._once_encoded(chain(first, parts))

    def _once_encoded(self, parts: Iterator[Part]) -> Iterator[Part]:
        self._encoding.finish()
        yield from parts

    def _parts(self, pieces: deque[tuple[Records, list[Values], list[Indexes]]]) -> Iterator[Part]:
        while pieces:
            merged, runs, seats = pieces.popleft()
            raw = interleave(runs, seats, merged["size"])
            for encoded in self._encoder.encode_all(raw):
                places = merged[encoded.first : encoded.first + len(encoded.problems)]
                rejects = {
                    index: Reject(self.feed.topic, position_of(places, index), reason, record)
                    for index, reason, record in reasons(encoded, raw, self._encoder)
                }
                yield Part(places, encoded.examples, encoded.census, rejects)


def _take_some(parts: Iterator[Part], taken: list[Part]) -> None:
    """Crosses can make records a hundred times larger, so the rest wait until there is room."""
    for part in parts:
        taken.append(part)
        if sum(len(each.examples.slots) for each in taken) >= BATCH_FEATURES:
            return


def pop_runs(queues: Mapping[int, deque[Run]], places: Records) -> tuple[list[Run], list[Indexes]]:
    """Take these records off their partitions' queues: runs, and which of the places each one is."""
    # Each partition's records are in order, so its runs fill its places one after another.
    by_partition = places["partition"].astype(np.int16).argsort(kind="stable")
    runs, seats, seated = [], [], 0
    for partition, end in enumerate(np.bincount(places["partition"]).cumsum().tolist()):
        while seated < end:
            run = queues[partition].popleft()
            if len(run.sizes) > end - seated:
                run, rest = run.split(end - seated)
                queues[partition].appendleft(rest)
            runs.append(run)
            seats.append(by_partition[seated : seated + len(run.sizes)])
            seated += len(run.sizes)
    return runs, seats


def reasons(
    encoded: Encoded, raw: RawRecords, encoder: Encoder
) -> Iterator[tuple[int, str, bytes]]:
    """Each rejected record's index in the batch, why it was rejected, and its bytes."""
    for index in np.flatnonzero(encoded.problems > ACCEPTED).tolist():
        record = raw.record(encoded.first + index)
        yield index, encoder.explain(encoded.problems[index], record), record

"""The `Reader` that needs no extra, and the parts of polling that both readers share.

kafka-python finds the leaders, fetches and checks epochs. It has no public way to hand over a
fetch's bytes, so two of its inner classes are extended here, and `batches` decodes them.
"""

import sys
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from kafka import TopicPartition, errors
from kafka.consumer.fetcher import Fetcher

from stream_ctr.errors import ConfigError, InputError, UnavailableError
from stream_ctr.sources.kafka.batches import Batch, DamagedBatchError, committed_batches, decode
from stream_ctr.sources.kafka.connection import refusal
from stream_ctr.sources.kafka.topics import Fetched, OutOfRangeError, TruncatedError

# Each fetch passes between threads several times, so few large ones are quicker.
POLL_RECORDS = 32_000
FETCH_BYTES = 12 << 20  # a broker sends a larger batch all the same, if it comes first
# A resumed partition waits out the fetch in flight, so this is also the longest stall.
FETCH_WAIT_MS = 50

_LARGEST_USUAL_BATCH = 1 << 20
_WAIT_SECONDS, _LONGEST_UNPOLLED_SECONDS = 0.002, 0.015


def wait_for_records(attempt: Callable[[], list[Fetched]], timeout_seconds: float) -> list[Fetched]:
    """Repeat a poll until it finds something: neither library wakes for a transaction marker."""
    deadline = time.monotonic() + timeout_seconds
    while not (fetched := attempt()) and time.monotonic() < deadline:
        time.sleep(_WAIT_SECONDS)
    return fetched


class _WholeBatches(Fetcher.PartitionRecords):  # type: ignore[misc]
    """Makes a consumer return one partition's part of a fetch as batches, and not as records."""

    def _unpack_records(self, _: Any, records: Any, *deserializers: Any) -> Iterator[Batch]:
        aborted = [(each.first_offset, each.producer_id) for each in self.aborted_transactions]
        try:
            if batches := committed_batches(records._buffer, aborted):
                self.bytes_read = records.size_in_bytes()  # which sends it to the back of the queue
                self.next_fetch_offset = max(batches[-1].next_offset, self.fetch_offset)
                self.leader_epoch = batches[-1].leader_epoch
            yield from batches
        finally:
            self.drain()  # after damage too, or the library would wait on this for ever

    def _maybe_skip_record(self, _: Batch) -> bool:
        return False


class _BatchFetcher(Fetcher):  # type: ignore[misc]
    PartitionRecords = _WholeBatches
    _asked_at = 0.0

    @property
    def is_waiting(self) -> bool:
        """Whether a poll can be spared. Even one that finds nothing wakes the IO thread."""
        is_recent = time.monotonic() - self._asked_at < _LONGEST_UNPOLLED_SECONDS
        is_in_flight = bool(self._nodes_with_pending_fetch_requests)
        return is_recent and is_in_flight and not self._completed_fetches

    def fetch_records(self, *_: Any, **__: Any) -> tuple[dict[Any, list[Batch]], bool]:
        """Never waits: each wait that times out leaves a cycle of garbage that holds a whole fetch."""
        batches, _ = self.fetched_records(sys.maxsize)
        self.send_fetches()
        self._asked_at = time.monotonic()
        return batches, False


class KafkaPythonReader:
    def __init__(self, connect: Callable[..., Any], topic: str) -> None:
        self._connect = connect
        self._topic = topic
        self._consumer: Any = None
        self._positions: dict[int, int] = {}
        self._decoding: dict[int, Iterator[Fetched]] = {}  # what is left of each partition's fetch
        self._paused: frozenset[int] = frozenset()

    def seek(self, positions: Mapping[int, int]) -> None:
        # A new consumer has no prefetched records, and no stale idea of the topic's partitions.
        self.close()
        self._positions = {int(partition): int(offset) for partition, offset in positions.items()}
        self._paused = frozenset()

    def pause(self, partitions: Collection[int]) -> None:
        if (paused := frozenset(partitions)) != self._paused:
            self._paused = paused
            if self._consumer is not None:
                self._apply_pauses()

    def poll(self, timeout_seconds: float) -> list[Fetched]:
        try:
            return wait_for_records(self._fetch, timeout_seconds)
        except UnavailableError:
            return []
        except (errors.KafkaError, DamagedBatchError) as error:
            # The consumer may be ahead of what we returned. The next one starts where we are.
            self.close()
            if isinstance(error, errors.RetriableError | errors.UnknownBrokerIdError):
                return []
            raise self._explain(error) from error

    def close(self) -> None:
        self._decoding.clear()
        if self._consumer is not None:
            self._consumer.close()
            self._consumer = None

    def _explain(self, error: Exception) -> Exception:
        if isinstance(error, errors.LogTruncationError):
            return TruncatedError(f"Topic {self._topic!r}: {error}")
        if isinstance(error, errors.OffsetOutOfRangeError):
            return OutOfRangeError(f"Topic {self._topic!r}: {error}")
        if isinstance(error, errors.AuthorizationError):
            return ConfigError(f"Kafka denied us the topic {self._topic!r}: {error}")
        if reason := refusal(error):
            return ConfigError(f"Cannot read the topic {self._topic!r} from Kafka: {reason}")
        return InputError(f"Cannot read the topic {self._topic!r}: {error}")

    def _open(self) -> None:
        self._consumer = self._connect(
            isolation_level="read_committed",
            enable_auto_commit=False,
            auto_offset_reset="none",
            allow_auto_create_topics=False,
            max_partition_fetch_bytes=self._share_bytes,
            fetch_max_bytes=FETCH_BYTES,
            fetch_max_wait_ms=FETCH_WAIT_MS,
            metrics_enabled=False,
        )
        theirs = self._consumer._fetcher
        self._consumer._fetcher = _BatchFetcher(
            theirs._client, theirs._subscriptions, **theirs.config
        )
        self._consumer.assign(self._keys(self._positions))
        for partition, offset in self._positions.items():
            self._consumer.seek(TopicPartition(self._topic, partition), offset)
        self._apply_pauses()

    @property
    def _share_bytes(self) -> int:
        return FETCH_BYTES // len(self._positions)

    def _keys(self, partitions: Collection[int]) -> list[Any]:
        return [TopicPartition(self._topic, partition) for partition in partitions]

    def _apply_pauses(self) -> None:
        self._consumer.pause(*self._keys(self._positions.keys() & self._paused))
        self._consumer.resume(*self._keys(self._positions.keys() - self._paused))

    def _fetch(self) -> list[Fetched]:
        if self._paused.issuperset(self._positions):
            return []
        if self._consumer is None:
            self._open()
        if (fetched := self._take()) or self._consumer._fetcher.is_waiting:
            return fetched
        for key, batches in self._consumer.poll().items():
            position = self._positions[key.partition]
            self._decoding[key.partition] = decode(
                key.partition, batches, position, self._share_bytes, POLL_RECORDS
            )
            self._make_room(max(len(batch.body) for batch in batches))
        return self._take()

    def _make_room(self, batch_bytes: int) -> None:
        """A fetch that is shared evenly lets partitions merge soonest, but each share must hold a
        few batches: one that is cut off is sent again."""
        config, key = self._consumer._fetcher.config, "max_partition_fetch_bytes"
        config[key] = max(config[key], min(4 * batch_bytes, _LARGEST_USUAL_BATCH))

    def _take(self) -> list[Fetched]:
        """A run of each partition in turn. Empty only if no unpaused one has anything left."""
        fetched, records, size = [], 0, 0
        for partition in [each for each in self._decoding if each not in self._paused]:
            runs = self._decoding.pop(partition)
            if run := next(runs, None):
                self._decoding[partition] = runs
                fetched.append(run)
                records, size = records + len(run.values), size + int(run.values.sizes.sum())
                if records >= POLL_RECORDS or size >= FETCH_BYTES:
                    break
        self._positions.update({run.partition: run.position for run in fetched})
        return fetched

"""The `Reader` that needs no extra, and the parts of polling that both readers share."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
from kafka import TopicPartition, errors
from numpy.typing import NDArray

from stream_ctr.errors import ConfigError, InputError, UnavailableError
from stream_ctr.sources.kafka_connection import refusal
from stream_ctr.sources.topics import Fetched, OutOfRangeError

POLL_RECORDS = 10_000
FETCH_BYTES = 4 << 20  # a broker sends a larger batch all the same, if it comes first
# A resumed partition waits out the fetch in flight, so this is also the longest stall.
FETCH_WAIT_MS = 50

_LATEST_MS = (1 << 62) // 1000
_OFFSET, _STAMP, _VALUE = attrgetter("offset"), attrgetter("timestamp"), attrgetter("value")


def wait_in_slices(
    attempt: Callable[[float], list[Fetched]], timeout_seconds: float
) -> list[Fetched]:
    """Repeat a poll until it finds something: neither library wakes for a transaction marker."""
    deadline = time.monotonic() + timeout_seconds
    fetched = attempt(0)
    while not fetched and (left := deadline - time.monotonic()) > 0:
        fetched = attempt(min(left, FETCH_WAIT_MS / 1000))
    return fetched


def to_microseconds(stamps_ms: NDArray[np.int64]) -> NDArray[np.int64]:
    """Producers choose their stamps, so an absurd one must not wrap around to a likely one."""
    return np.minimum(np.maximum(stamps_ms, -1), _LATEST_MS) * 1000


def without_nulls(values: list[Any]) -> list[bytes]:
    return values if all(values) else [value or b"" for value in values]


class KafkaPythonReader:
    def __init__(self, connect: Callable[..., Any], topic: str) -> None:
        self._connect = connect
        self._topic = topic
        self._consumer: Any = None
        self._positions: dict[Any, int] = {}
        self._paused: frozenset[int] = frozenset()

    def seek(self, positions: Mapping[int, int]) -> None:
        # A new consumer has no prefetched records, and no stale idea of the topic's partitions.
        self.close()
        self._positions = {
            TopicPartition(self._topic, int(partition)): int(offset)
            for partition, offset in positions.items()
        }
        self._paused = frozenset()

    def pause(self, partitions: Collection[int]) -> None:
        if (paused := frozenset(partitions)) != self._paused:
            self._paused = paused
            if self._consumer is not None:
                self._apply_pauses()

    def poll(self, timeout_seconds: float) -> list[Fetched]:
        try:
            return wait_in_slices(self._fetch, timeout_seconds)
        except UnavailableError:
            return []
        except errors.KafkaError as error:
            # The consumer may be ahead of what we returned. The next one starts where we are.
            self.close()
            if isinstance(error, errors.RetriableError | errors.UnknownBrokerIdError):
                return []
            raise self._explain(error) from error

    def close(self) -> None:
        if self._consumer is not None:
            self._consumer.close()
            self._consumer = None

    def _explain(self, error: Exception) -> Exception:
        if isinstance(error, errors.OffsetOutOfRangeError | errors.LogTruncationError):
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
            max_poll_records=POLL_RECORDS,
            fetch_max_bytes=FETCH_BYTES,
            fetch_max_wait_ms=FETCH_WAIT_MS,
            metrics_enabled=False,
        )
        self._consumer.assign(list(self._positions))
        for key, offset in self._positions.items():
            self._consumer.seek(key, offset)
        self._apply_pauses()

    def _apply_pauses(self) -> None:
        self._consumer.pause(*(key for key in self._positions if key.partition in self._paused))
        self._consumer.resume(*self._unpaused())

    def _unpaused(self) -> list[Any]:
        return [key for key in self._positions if key.partition not in self._paused]

    def _fetch(self, wait_seconds: float) -> list[Fetched]:
        if not (unpaused := self._unpaused()):
            time.sleep(wait_seconds)
            return []
        if self._consumer is None:
            self._open()
        polled = self._consumer.poll(timeout_ms=wait_seconds * 1000)
        moved = {}
        for key in unpaused:
            records = polled.get(key, ())
            position = records[-1].offset + 1 if records else self._positions[key]
            # Asking for one position costs a pass over all partitions, so only ask when behind.
            if position < (self._consumer.highwater(key) or 0):
                position = self._consumer.position(key, timeout_ms=0)
            if position != self._positions[key]:
                moved[key] = _to_arrays(key.partition, records, position)
        self._positions.update({key: fetched.position for key, fetched in moved.items()})
        return list(moved.values())


def _to_arrays(partition: int, records: Sequence[Any], position: int) -> Fetched:
    offsets = np.fromiter(map(_OFFSET, records), np.int64, len(records))
    stamps_ms = np.fromiter(map(_STAMP, records), np.int64, len(records))
    values = without_nulls(list(map(_VALUE, records)))
    return Fetched(partition, offsets, to_microseconds(stamps_ms), values, position)

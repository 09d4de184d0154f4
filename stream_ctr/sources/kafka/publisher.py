"""Writes records to Kafka, and waits to hear that they arrived."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, Self

from kafka import KafkaProducer, errors

from stream_ctr.config import KafkaSettings
from stream_ctr.errors import UnavailableError
from stream_ctr.sources.kafka.connection import connect

_UNFLUSHED_BYTES = 8 << 20
_RECORD_OVERHEAD_BYTES = 400  # the library keeps a future for each record
_ANSWER_MS = 5000
_DELIVERY_MS = 10_000
_FLUSH_SECONDS = _DELIVERY_MS / 1000 + 2
_TOO_LARGE = (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError)

Record = tuple[bytes, bytes]  # a key and a value


class Failure(NamedTuple):
    record: int  # its index
    reason: str
    is_final: bool  # sending it again cannot help


class _Client(KafkaProducer):  # type: ignore[misc]
    def close(self, *_: object, **__: object) -> None:
        """Ignore the library's own calls, at exit and on collection.

        They would come before our last flush, and in a forked child wait for the parent's thread.
        """

    def abort(self) -> None:
        # The library's close() insists on flushing, and leaves its thread running if that times out.
        self._sender.force_close()
        self._sender.join(_FLUSH_SECONDS)
        with suppress(errors.KafkaError):
            super().close(timeout=0)


class Publisher:
    """Sends records in batches, from one thread. Leaving its `with` block flushes.

    After an `UnavailableError`, any record sent since the last good flush may be lost. The
    publisher can be used again, and does not send those records later.
    """

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self._deliveries: list[Any] = []
        self._unflushed_bytes = 0
        self._producer: Any = self._connect()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            if error_type is None:
                self.flush()
        finally:
            self.disconnect()

    def send(
        self, topic: str, value: bytes, *, key: bytes | None = None, partition: int | None = None
    ) -> None:
        """Queue a record. The producer has no memory limit of its own, so this may flush."""
        with self._reaching(topic) as producer:
            if partition is not None and partition not in producer.partitions_for(topic):
                # It would not ask again for minutes, and a new producer will.
                raise errors.StaleMetadata(f"partition {partition} is new")
            self._deliveries.append(producer.send(topic, value, key, partition=partition))
        self._unflushed_bytes += len(value) + len(key or b"") + _RECORD_OVERHEAD_BYTES
        if self._unflushed_bytes >= _UNFLUSHED_BYTES:
            self.flush()

    def flush(self) -> None:
        """Return once every record is delivered, or raise `UnavailableError`."""
        for error in self._settle():
            if error is not None:
                raise self._undelivered(error)

    def deliver(self, topic: str, records: Sequence[Record]) -> list[Failure]:
        """Send records and wait, with none queued before. Returns those that may not have arrived.

        Raises `UnavailableError` if the topic cannot be reached.
        """
        with self._reaching(topic) as producer:
            producer.partitions_for(topic)  # or each record would ask, and fail, by itself
            self._deliveries = [producer.send(topic, value, key) for key, value in records]
        failed = {index: error for index, error in enumerate(self._settle()) if error is not None}
        # The library fails all that it holds with one record's error. Only the largest of those is
        # sure to be too large itself.
        suspects = {
            index: sum(map(len, records[index]))
            for index, error in failed.items()
            if isinstance(error, _TOO_LARGE)
        }
        largest = max(suspects.values(), default=-1)
        return [
            Failure(index, str(self._undelivered(error)), suspects.get(index) == largest)
            for index, error in failed.items()
        ]

    def disconnect(self) -> None:
        """Let go of the connection, and of any records that were not flushed."""
        producer, self._producer = self._producer, None
        self._deliveries, self._unflushed_bytes = [], 0
        if producer is not None:
            producer.abort()

    @contextmanager
    def _reaching(self, topic: str) -> Iterator[Any]:
        if self._producer is None:
            self._producer = self._connect()
        try:
            yield self._producer
        except errors.KafkaError as error:
            self.disconnect()
            raise self._undelivered(error, f"has {topic!r}") from error

    def _settle(self) -> list[Exception | None]:
        """Wait for each queued record's error, if it has one."""
        # Not the library's flush(), which fails when a batch is split for being too large.
        deadline = time.monotonic() + _FLUSH_SECONDS
        outcomes = [_outcome(delivery, deadline) for delivery in self._deliveries]
        self._deliveries, self._unflushed_bytes = [], 0
        if any(outcomes):
            self.disconnect()  # an idempotent producer that lost a record may refuse all others
        return outcomes

    def _connect(self) -> Any:
        return connect(
            _Client,
            self._settings,
            allow_auto_create_topics=False,
            linger_ms=10,
            batch_size=256 << 10,
            max_request_size=64 << 20,  # the topic's own limit decides
            max_block_ms=_ANSWER_MS,
            request_timeout_ms=_ANSWER_MS,
            delivery_timeout_ms=_DELIVERY_MS,
            metrics_enabled=False,
        )

    def _undelivered(self, error: Exception, need: str = "takes their size") -> UnavailableError:
        return UnavailableError(
            f"Cannot deliver records to Kafka at {self._settings.servers}: "
            f"{str(error).rstrip('.')}. Check that it is running and {need}."
        )


def _outcome(delivery: Any, deadline: float) -> Exception | None:
    try:
        if not delivery.succeeded():
            delivery.get(max(deadline - time.monotonic(), 0))
    except errors.KafkaError as error:
        failure: Exception = error
        return failure
    return None

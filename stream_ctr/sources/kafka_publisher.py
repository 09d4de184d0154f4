"""Writes dead letters and simulated traffic to Kafka."""

from contextlib import suppress
from typing import Any, Self

from kafka import KafkaProducer, errors

from stream_ctr.config import KafkaSettings
from stream_ctr.errors import UnavailableError
from stream_ctr.sources.kafka_cluster import connect

_UNFLUSHED_BYTES = 8 << 20
_RECORD_OVERHEAD_BYTES = 400  # the library keeps a future for each record
_ANSWER_MS = 5000
_DELIVERY_MS = 10_000
_FLUSH_SECONDS = _DELIVERY_MS / 1000 + 2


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
            self._disconnect()

    def send(self, topic: str, value: bytes, *, key: bytes | None = None) -> None:
        """Queue a record. The producer has no memory limit of its own, so this may flush."""
        if self._producer is None:
            self._producer = self._connect()
        try:
            self._deliveries.append(self._producer.send(topic, value, key))
        except errors.KafkaError as error:
            raise self._give_up(error, f"Check that it is running and has {topic!r}.") from error
        self._unflushed_bytes += len(value) + len(key or b"") + _RECORD_OVERHEAD_BYTES
        if self._unflushed_bytes >= _UNFLUSHED_BYTES:
            self.flush()

    def flush(self) -> None:
        """Return once every record is delivered, or raise `UnavailableError`."""
        if not self._deliveries:
            return
        try:
            self._producer.flush(_FLUSH_SECONDS)
            for delivery in self._deliveries:
                if not delivery.succeeded():
                    delivery.get(_FLUSH_SECONDS)
        except errors.KafkaError as error:
            raise self._give_up(error, "Check that it is running and takes their size.") from error
        self._deliveries, self._unflushed_bytes = [], 0

    def _connect(self) -> Any:
        return connect(
            KafkaProducer,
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

    def _give_up(self, error: Exception, advice: str) -> UnavailableError:
        # An idempotent producer may refuse all further records once it has lost one.
        self._disconnect()
        reason = str(error).rstrip(".")
        return UnavailableError(
            f"Cannot deliver records to Kafka at {self._settings.servers}: {reason}. {advice}"
        )

    def _disconnect(self) -> None:
        producer, self._producer = self._producer, None
        self._deliveries, self._unflushed_bytes = [], 0
        if producer is not None:
            # close() insists on flushing, and leaves its thread running if that times out.
            producer._sender.force_close()
            producer._sender.join(_FLUSH_SECONDS)
            with suppress(errors.KafkaError):
                producer.close(timeout=0)

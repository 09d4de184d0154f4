"""A worker's place in Kafka's consumer group.

This consumer only holds the membership, with its partitions paused. A `Reader` of either client
fetches them, so a rebalance drops nothing that was fetched, and there is one way to read.
"""

import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from kafka import (
    ConsumerRebalanceListener,
    KafkaConsumer,
    OffsetAndMetadata,
    TopicPartition,
    errors,
)

from stream_ctr.config import KafkaSettings
from stream_ctr.errors import ConfigError, UnavailableError
from stream_ctr.sources.kafka.connection import ANSWER_MS, connect

SESSION_MS = 10_000  # a silent worker's partitions move after this
_REBALANCE_MS = 120_000  # longer than a first run compiles
_NEW_PARTITIONS_MS = 5000


class _Listener(ConsumerRebalanceListener):  # type: ignore[misc]
    """Runs on the client's own thread."""

    def __init__(self, consumer: Any) -> None:
        self._consumer = consumer
        self.share: frozenset[int] | None = None

    def on_partitions_revoked(self, _: Any) -> None:
        self.share = None

    def on_partitions_assigned(self, assigned: Any) -> None:
        self._consumer.pause(*assigned)
        for key in assigned:
            self._consumer.seek(key, 0)  # or it would ask the brokers where to start
        self.share = frozenset(key.partition for key in assigned)


class KafkaGroup:
    def __init__(self, settings: KafkaSettings) -> None:
        self._settings, self._topic = settings, settings.impressions_topic
        self._name = f"stream-ctr.{settings.examples_topic}"
        self._consumer = connect(
            KafkaConsumer,
            settings,
            group_id=self._name,
            enable_auto_commit=False,
            allow_auto_create_topics=False,
            session_timeout_ms=SESSION_MS,
            heartbeat_interval_ms=SESSION_MS // 20,
            max_poll_interval_ms=_REBALANCE_MS,
            metadata_max_age_ms=_NEW_PARTITIONS_MS,
            metrics_enabled=False,
        )
        self._listener = _Listener(self._consumer)
        self._consumer.subscribe([self._topic], listener=self._listener)

    def share(self) -> frozenset[int] | None:
        give_up_at = time.monotonic() + 1.5 * SESSION_MS / 1000
        try:
            self._consumer.poll(timeout_ms=0)
            # The client throws away a join that ends between two polls, so wait one out here.
            while self._listener.share is None and time.monotonic() < give_up_at:
                self._consumer.poll(timeout_ms=200)
        except errors.KafkaError as error:
            raise self._explain(error) from error
        return self._listener.share

    def noted(self, partitions: Collection[int], mark: str) -> dict[int, int]:
        try:
            found = {
                number: self._consumer.committed(
                    TopicPartition(self._topic, number), metadata=True, timeout_ms=ANSWER_MS
                )
                for number in partitions
            }
        except errors.KafkaError as error:
            raise self._explain(error) from error
        return {number: at.offset for number, at in found.items() if at and at.metadata == mark}

    def note(self, offsets: Mapping[int, int], mark: str) -> None:
        notes = {
            TopicPartition(self._topic, number): OffsetAndMetadata(offset, mark)
            for number, offset in offsets.items()
        }
        if self._listener.share is not None:
            with suppress(errors.KafkaError):  # the next owner then starts a little earlier
                self._consumer.commit(notes, timeout_ms=ANSWER_MS)

    def close(self) -> None:
        with suppress(errors.KafkaError):
            self._consumer.close(autocommit=False, timeout_ms=ANSWER_MS)

    def _explain(self, error: Exception) -> Exception:
        if isinstance(error, errors.AuthorizationError):
            return ConfigError(
                f"Kafka denied us the group {self._name!r}: {error}. Check its ACLs."
            )
        return UnavailableError(
            f"Cannot use the group {self._name!r} at {self._settings.servers}: {error}."
        )

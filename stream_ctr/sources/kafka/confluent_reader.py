"""The fast `Reader`, on librdkafka.

librdkafka throws away what it has prefetched for a partition that it pauses. So the records of a
paused partition queue up here, and its fetching is stopped only when that queue is full.
"""

import logging
import ssl
from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from operator import itemgetter
from typing import Any

import numpy as np
from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from stream_ctr.config import KafkaSettings
from stream_ctr.config.kafka import Security
from stream_ctr.errors import ConfigError, InputError
from stream_ctr.sources.kafka.batches import to_microseconds
from stream_ctr.sources.kafka.connection import check_settings, refusal, server_addresses
from stream_ctr.sources.kafka.kafka_python_reader import (
    FETCH_WAIT_MS,
    wait_for_records,
)
from stream_ctr.sources.kafka.topics import Fetched, OutOfRangeError, TruncatedError
from stream_ctr.sources.kafka.values import Values

# Under kafka-python's logger, so that one setting governs both libraries.
_log = logging.getLogger("kafka.librdkafka")

POLL_RECORDS, FETCH_BYTES = 10_000, 4 << 20
_PREFETCH_BYTES = 16 << 20
_QUEUED_BYTES = 16 << 20  # shared among the partitions
_RECORD_OVERHEAD_BYTES = 64
_NO_RECORDS = np.empty(0, np.int64)
_TRUNCATED = KafkaError(KafkaError._LOG_TRUNCATION).str()  # its code comes as an offset reset's
# librdkafka would skip such a batch, or fetch it again for ever.
_UNREADABLE = (
    KafkaError._BAD_MSG,
    KafkaError._BAD_COMPRESSION,
    KafkaError._NOT_IMPLEMENTED,
    KafkaError.INVALID_MSG,
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError._FATAL,
)


def _connect(settings: KafkaSettings, options: dict[str, Any]) -> Consumer:
    check_settings(settings)
    connection = {
        "bootstrap.servers": ",".join(server_addresses(settings)),
        "client.id": "stream-ctr",
        "reconnect.backoff.max.ms": 500,
        "socket.keepalive.enable": True,
        "enable.metrics.push": False,
        "logger": _log,
    }
    try:
        return Consumer(connection | _security_options(settings.security()) | options)
    except KafkaException as error:
        raise ConfigError(
            f"confluent-kafka cannot use the kafka.tls* or kafka.sasl_* settings: "
            f'{error.args[0].str()}. kafka.client = "kafka-python" may.'
        ) from None


def _security_options(security: Security) -> dict[str, str]:
    options: dict[str, object] = {"security.protocol": security.protocol}
    if tls := security.tls:
        system = ssl.get_default_verify_paths()  # or the two clients might trust different ones
        options |= {
            "ssl.ca.location": tls.ca_file or system.cafile or system.capath,
            "ssl.certificate.location": tls.cert_file,
            "ssl.key.location": tls.key_file or tls.cert_file,
            "ssl.key.password": tls.key_password,
            "ssl.endpoint.identification.algorithm": "https" if tls.check_hostname else "none",
        }
    if sasl := security.sasl:
        options |= {
            "sasl.mechanism": sasl.mechanism,
            "sasl.username": sasl.username,
            "sasl.password": sasl.password,
        }
    return {name: str(value) for name, value in options.items() if value}


def _log_error(error: KafkaError) -> None:
    _log.warning("%s", error.str())


@dataclass
class _Queue:
    """What librdkafka has handed over for one partition, and the caller has yet to get."""

    position: int
    runs: deque[Fetched] = field(default_factory=deque)
    size_bytes: int = 0
    stopped: bool = False

    def add(self, run: Fetched) -> None:
        self.runs.append(run)
        self.size_bytes += _size_bytes(run)
        self.position = run.position

    def take(self, most_records: int) -> Fetched | None:
        """The oldest runs that fit, as one."""
        runs = []
        while self.runs and len(self.runs[0].values) <= most_records:
            runs.append(self.runs.popleft())
            most_records -= len(runs[-1].values)
        if not runs:
            return None
        self.size_bytes = self.size_bytes - sum(map(_size_bytes, runs)) if self.runs else 0
        values = Values.joined([run.values for run in runs])
        offsets = np.concatenate([run.offsets for run in runs])
        stamps = np.concatenate([run.stamps for run in runs])
        return Fetched(runs[0].partition, offsets, stamps, values, runs[-1].position)


def _size_bytes(run: Fetched) -> int:
    return int(run.values.sizes.sum()) + _RECORD_OVERHEAD_BYTES * (len(run.values) + 1)


class ConfluentReader:
    def __init__(self, settings: KafkaSettings, topic: str) -> None:
        self._settings = settings
        self._topic = topic
        self._consumer: Any = None
        self._queues: dict[int, _Queue] = {}
        self._paused: frozenset[int] = frozenset()
        self._failure: Exception | None = None

    def seek(self, positions: Mapping[int, int]) -> None:
        # A new consumer has no prefetched records, and no stale idea of the topic's partitions.
        self.close()
        self._queues = {int(index): _Queue(int(offset)) for index, offset in positions.items()}
        self._paused = frozenset()
        self._failure = None
        self._consumer = _connect(
            self._settings,
            {
                "error_cb": self._note_connection_error,
                "group.id": "stream-ctr",  # required, but never joined or committed to
                "isolation.level": "read_committed",
                "enable.auto.commit": False,
                "enable.auto.offset.store": False,
                "auto.offset.reset": "error",
                "allow.auto.create.topics": False,
                "check.crcs": True,
                "fetch.max.bytes": FETCH_BYTES,
                "fetch.wait.max.ms": FETCH_WAIT_MS,
                "fetch.queue.backoff.ms": 5,
                "fetch.error.backoff.ms": 100,
                "queued.min.messages": 3 * POLL_RECORDS,
                "queued.max.messages.kbytes": _PREFETCH_BYTES >> 10,
            },
        )
        self._consumer.assign(self._keys(self._queues))

    def pause(self, partitions: Collection[int]) -> None:
        self._paused = frozenset(partitions)

    def poll(self, timeout_seconds: float) -> list[Fetched]:
        return wait_for_records(self._fetch, timeout_seconds)

    def close(self) -> None:
        if self._consumer is not None:
            self._consumer.close()
            self._consumer = None

    def _keys(self, partitions: Collection[int]) -> list[TopicPartition]:
        return [TopicPartition(self._topic, i, self._queues[i].position) for i in partitions]

    def _fetch(self) -> list[Fetched]:
        if self._failure is not None:
            raise self._failure
        if self._paused.issuperset(self._queues):
            return []
        self._stop_or_restart_fetching()
        if fetched := self._take():
            return fetched
        self._queue_records(self._consumer.consume(POLL_RECORDS, 0))
        self._queue_markers()
        return self._take()

    def _stop_or_restart_fetching(self) -> None:
        share_bytes = _QUEUED_BYTES // len(self._queues)
        for partition, queue in self._queues.items():
            full = partition in self._paused and (queue.stopped or queue.size_bytes > share_bytes)
            if full != queue.stopped:
                (self._consumer.pause if full else self._consumer.resume)(self._keys([partition]))
                queue.stopped = full

    def _take(self) -> list[Fetched]:
        fetched = []
        room = POLL_RECORDS
        for partition, queue in self._queues.items():
            if queue.runs and partition not in self._paused and (taken := queue.take(room)):
                fetched.append(taken)
                room -= len(taken.values)
        return fetched

    def _queue_records(self, messages: list[Any]) -> None:
        if not (count := len(messages)):
            return
        stamps_ms = np.fromiter(
            map(itemgetter(1), map(Message.timestamp, messages)), np.int64, count
        )
        # Errors come as messages without a stamp, which spares asking every record.
        if stamps_ms.min() < 0 and any(map(Message.error, messages)):
            for error in filter(None, map(Message.error, messages)):
                self._report(error)
            self._queue_records([message for message in messages if not message.error()])
            return
        stamps = to_microseconds(stamps_ms)
        partitions = np.fromiter(map(Message.partition, messages), np.int64, count)
        offsets = np.fromiter(map(Message.offset, messages), np.int64, count)
        values: list[Any] = list(map(Message.value, messages))
        values = values if all(values) else [value or b"" for value in values]
        changes = np.flatnonzero(partitions[1:] != partitions[:-1]) + 1
        for start, stop in pairwise([0, *changes.tolist(), count]):
            partition, position = int(partitions[start]), int(offsets[stop - 1]) + 1
            run = slice(start, stop)
            self._queues[partition].add(
                Fetched(partition, offsets[run], stamps[run], Values.of(values[run]), position)
            )

    def _queue_markers(self) -> None:
        """Transaction markers are not handed over, and show only in the consumer's position."""
        for key in self._consumer.position(self._keys(self._queues)):
            queue = self._queues[key.partition]
            if key.offset > queue.position:
                queue.add(
                    Fetched(key.partition, _NO_RECORDS, _NO_RECORDS, Values.of([]), key.offset)
                )

    def _note_connection_error(self, error: KafkaError) -> None:
        """librdkafka would try a refused login for ever, and the topic would seem to be quiet."""
        _log_error(error)
        if reason := refusal(error.str()):
            self._failure = ConfigError(
                f"Cannot read the topic {self._topic!r} from Kafka: {reason}"
            )

    def _report(self, error: KafkaError) -> None:
        """Raise a lasting error, now and until the next seek: librdkafka tells it only once."""
        if _TRUNCATED in error.str():
            self._failure = TruncatedError(f"Topic {self._topic!r}: {error.str()}")
        elif error.code() == KafkaError._AUTO_OFFSET_RESET:
            self._failure = OutOfRangeError(f"Topic {self._topic!r}: {error.str()}")
        elif error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
            self._failure = ConfigError(f"Kafka denied us the topic {self._topic!r}: {error.str()}")
        elif error.code() in _UNREADABLE:
            self._failure = InputError(f"Cannot read the topic {self._topic!r}: {error.str()}")
        else:
            _log_error(error)
            return
        raise self._failure

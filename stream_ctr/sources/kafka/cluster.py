"""A Kafka cluster's topics and offsets, through kafka-python's admin client."""

import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing, suppress
from functools import partial
from importlib.util import find_spec
from typing import Any, TypeVar

from kafka import KafkaAdminClient, KafkaConsumer, OffsetSpec, TopicPartition, errors
from kafka.admin import ConfigResource, OffsetTimestamp

from stream_ctr.config import KafkaSettings, suggest
from stream_ctr.errors import ConfigError, UnavailableError
from stream_ctr.sources.kafka.connection import ANSWER_MS, connect
from stream_ctr.sources.kafka.topics import Extent, MissingTopicError, OutOfRangeError, Reader

_RETRY_SECONDS = 1.0  # rides out a change of leader
_CREATION_MS = 30_000
_LARGEST_RECORD = 1_000_000  # that we write: under the default limits of brokers and their replicas

T = TypeVar("T")


def _choose_client(wanted: str) -> str:
    installed = find_spec("confluent_kafka") is not None
    if wanted == "auto":
        return "confluent-kafka" if installed else "kafka-python"
    if wanted == "confluent-kafka" and not installed:
        raise ConfigError(
            "kafka.client is confluent-kafka, which is not installed. "
            "It comes with the `fast` extra: pip install '.[fast]' in a clone"
        )
    return wanted


class KafkaCluster:
    """The `Cluster` of real brokers, for one thread. `client` names its readers' library."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self.client = _choose_client(settings.client)
        self._admin: Any = None
        self._provided: set[str] = set()  # topic ids
        self._connect()

    def reader(self, topic: str) -> Reader:
        if self.client == "kafka-python":
            from stream_ctr.sources.kafka.kafka_python_reader import KafkaPythonReader

            return KafkaPythonReader(partial(connect, KafkaConsumer, self._settings), topic)
        from stream_ctr.sources.kafka.confluent_reader import ConfluentReader

        return ConfluentReader(self._settings, topic)

    def extent(self, topic: str) -> Extent:
        return Extent(*self._ask(lambda: self._offsets(topic, OffsetSpec.LATEST)))

    def starts(self, topic: str) -> dict[int, int]:
        return self._ask(lambda: self._offsets(topic, OffsetSpec.EARLIEST))[1]

    def offsets_at(self, topic: str, time: int) -> dict[int, tuple[int, int | None]]:
        ends = self.extent(topic).ends
        wanted = {TopicPartition(topic, p): OffsetTimestamp(max(time, 0) // 1000) for p in ends}
        found = self._ask(lambda: self._admin.list_partition_offsets(wanted))
        return {
            key.partition: (at.offset, at.timestamp * 1000)
            if at.offset >= 0
            else (ends[key.partition], None)
            for key, at in found.items()
        }

    def retention(self, topic: str) -> int | None:
        milliseconds = self._setting(topic, "retention.ms")
        return milliseconds * 1000 if 0 <= milliseconds < 10**14 else None

    def provide(
        self, topic: str, partitions: int, retention: int, is_own: Callable[[bytes], bool]
    ) -> int:
        configs = {"cleanup.policy": "delete", "retention.ms": str(retention // 1000)}
        configs["compression.type"] = "uncompressed"  # hashes do not shrink
        self.create_topics([topic], partitions, configs)
        extent = self.extent(topic)
        if extent.topic_id not in self._provided:
            if (first := self._first_records(topic, extent)) and not any(map(is_own, first)):
                raise ConfigError(
                    f"The topic {topic!r} holds other records than blocks, so it was left alone. "
                    "Give --examples-topic a new name."
                )
            self._provided.add(extent.topic_id)
        if len(extent.ends) < partitions:
            self._ask(partial(self._grow, topic, partitions))
        limit = self._setting(topic, "max.message.bytes")
        return min(limit, _LARGEST_RECORD) if limit > 0 else _LARGEST_RECORD

    def create_topics(
        self, names: Iterable[str], partitions: int, configs: Mapping[str, str] | None = None
    ) -> list[str]:
        """Create the topics that are absent, and return their names once they are usable."""
        existing = self._ask(self._topics)
        absent = [name for name in dict.fromkeys(names) if name not in existing]
        layout = {
            "num_partitions": partitions,
            "configs": {"message.timestamp.type": "LogAppendTime", **(configs or {})},
        }
        made = [name for name in absent if self._ask(partial(self._create, name, layout))]
        if absent:
            self._ask(lambda: self._admin.wait_for_topics(absent, _CREATION_MS))
        for name in absent:
            self.extent(name)  # a leader is named a moment before it answers
        return made

    def delete_topics(self, names: Iterable[str]) -> None:
        """Delete those of the topics that exist, and return once they are gone."""
        doomed = set(names)
        self._ask(lambda: self._delete(doomed))

    def close(self) -> None:
        if self._admin is not None:
            self._admin.close()
            self._admin = None

    def _connect(self) -> None:
        if self._admin is None:
            self._admin = connect(KafkaAdminClient, self._settings, request_timeout_ms=ANSWER_MS)

    def _ask(self, question: Callable[[], T]) -> T:
        retry_until = time.monotonic() + _RETRY_SECONDS
        while True:
            self._connect()
            try:
                return question()
            except errors.AuthorizationError as error:
                raise ConfigError(
                    f"Kafka at {self._settings.servers} denied us access: {error}. Check its ACLs."
                ) from error
            except errors.KafkaError as error:
                # The next attempt starts from the given addresses, as brokers may have moved.
                self.close()
                if time.monotonic() > retry_until:
                    raise UnavailableError(
                        f"Kafka at {self._settings.servers} is not available: {error}. "
                        "A broker may be down or restarting."
                    ) from error
                time.sleep(0.05)

    def _setting(self, topic: str, name: str) -> int:
        """-1 if we may not know."""
        resource = ConfigResource("TOPIC", topic, [name])
        try:
            self._connect()
            found = self._admin.describe_configs([resource], config_filter="all")
            return int(found["topic"][topic][name]["value"])
        except (errors.KafkaError, KeyError):
            return -1

    def _first_records(self, topic: str, extent: Extent) -> list[bytes]:
        starts = {
            n: start for n, start in self.starts(topic).items() if start < extent.ends.get(n, 0)
        }
        if not starts:
            return []
        with closing(self.reader(topic)) as reader, suppress(OutOfRangeError):
            reader.seek(starts)
            return [value for fetched in reader.poll(ANSWER_MS / 1000) for value in fetched.values]
        return []

    def _grow(self, topic: str, partitions: int) -> None:
        with suppress(errors.InvalidPartitionsError):  # another process has just done it
            self._admin.create_partitions({topic: partitions})
        if len(self._offsets(topic, OffsetSpec.LATEST)[1]) < partitions:
            raise errors.LeaderNotAvailableError(f"the new partitions of {topic!r}")

    def _topics(self) -> list[str]:
        return sorted(name for name in self._admin.list_topics() if not name.startswith("__"))

    def _offsets(self, topic: str, which: Any) -> tuple[str, dict[int, int]]:
        [description] = self._admin.describe_topics([topic])
        problem = errors.for_code(description["error_code"])
        if problem in (errors.UnknownTopicOrPartitionError, errors.InvalidTopicError):
            raise self._missing(topic)
        if problem is not errors.NoError:
            raise problem(f"topic {topic!r}")
        wanted = {}
        for partition in description["partitions"]:
            index = partition["partition_index"]
            if partition["leader_id"] < 0:
                raise errors.LeaderNotAvailableError(f"partition {index} of {topic!r}")
            wanted[TopicPartition(topic, index)] = which
        found = self._admin.list_partition_offsets(wanted, isolation_level="read_uncommitted")
        offsets = {key.partition: found[key].offset for key in sorted(wanted)}
        return str(description.get("topic_id") or ""), offsets  # no ids before Kafka 2.8

    def _missing(self, topic: str) -> Exception:
        known = self._topics()
        if topic in known:
            return UnavailableError(f"Kafka is still creating the topic {topic!r}.")
        # Nothing resembles an empty name, so its suggestion is the list of topics.
        hints = dict.fromkeys([suggest(topic, known), suggest("", known)])
        return MissingTopicError(
            f"Kafka at {self._settings.servers} has no topic {topic!r}. {' '.join(hints)} "
            "To create topics, run `stream-ctr topics`."
        )

    def _create(self, name: str, layout: dict[str, Any]) -> bool:
        [result] = self._admin.create_topics({name: layout}, raise_errors=False)["topics"]
        problem = errors.for_code(result["error_code"])
        if problem in (errors.NoError, errors.TopicAlreadyExistsError):
            return problem is errors.NoError
        if issubclass(problem, errors.RetriableError):
            raise problem(f"creating {name!r}")
        reason = result["error_message"] or problem.__name__
        raise ConfigError(f"Kafka refused to create the topic {name!r}: {reason}")

    def _delete(self, names: set[str]) -> None:
        if present := names.intersection(self._topics()):
            self._admin.delete_topics(list(present))
            if names.intersection(self._topics()):
                raise errors.KafkaTimeoutError(f"still deleting {', '.join(sorted(present))}")

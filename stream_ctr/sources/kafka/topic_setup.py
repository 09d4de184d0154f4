"""Creates the topics that training reads, and finds the settings of existing ones that would hurt."""

from contextlib import closing
from typing import Any, NamedTuple

from kafka.admin import ConfigResource

from stream_ctr.config import DAY, HOUR, Config, KafkaSettings, describe_duration, format_duration
from stream_ctr.errors import ConfigError
from stream_ctr.features.problems import MAX_RECORD_BYTES
from stream_ctr.sources.kafka.cluster import KafkaCluster

FOREVER = -1

_DEFAULT_RETENTION = 7 * DAY
_LEAST_SLACK = HOUR  # for the trainer to be stopped, held or behind


class Layout(NamedTuple):
    partitions: int
    replication_factor: int | None  # None leaves it to the brokers
    retention: int | None  # µs, FOREVER, or None for a default that suits the window


class Topic(NamedTuple):
    name: str
    created: bool
    partitions: int
    replication_factor: int
    retention: str | None  # None if we may not read the topic's settings
    warnings: list[str]


def ensure_topics(config: Config, layout: Layout) -> list[Topic]:
    """Create those of the config's topics that are absent. Existing ones are never changed."""
    kafka, wait = config.kafka, config.join.window + config.join.grace
    retention = layout.retention
    if retention is None:
        retention = max(_DEFAULT_RETENTION, 2 * wait)
    if 0 <= retention <= wait:
        raise ConfigError(
            f"--retention {format_duration(retention)} would delete impressions before they are "
            f"learned. It must be longer than the window and grace, {format_duration(wait)}."
        )
    events = [kafka.impressions_topic, kafka.clicks_topic]
    names = [name for name in dict.fromkeys([*events, kafka.dead_letter_topic]) if name]
    with closing(_Admin(kafka, layout.replication_factor, retention)) as admin:
        created = admin.create_topics(names, layout.partitions)
        topics = []
        for name in names:
            settings = admin.settings_of(name)
            kept = _retention(settings) if settings else None
            warnings = _warnings(settings, wait if name in events else None)
            topics.append(Topic(name, name in created, *admin.size_of(name), kept, warnings))
    return topics


def _retention(settings: dict[str, str]) -> str:
    milliseconds = int(settings.get("retention.ms", FOREVER))
    return "forever" if milliseconds < 0 else format_duration(milliseconds * 1000)


def _warnings(settings: dict[str, str], wait: int | None) -> list[str]:
    """`wait` is how long the trainer leaves the topic's records unread, if it reads them at all."""
    if not settings:
        return ["Its settings could not be checked: that needs the DescribeConfigs permission."]
    warnings = []
    if "compact" in settings.get("cleanup.policy", ""):
        warnings.append(
            "It is compacted, so Kafka refuses records without a key and removes those that share "
            "one. Set cleanup.policy=delete."
        )
    if wait is None:
        return warnings
    if settings.get("message.timestamp.type") == "CreateTime":
        warnings.append(
            "It keeps the producers' clocks (CreateTime), so a wrong clock or a delayed delivery "
            "can cost clicks. Set message.timestamp.type=LogAppendTime."
        )
    if 0 <= int(settings.get("retention.ms", FOREVER)) * 1000 < wait + _LEAST_SLACK:
        warnings.append(
            f"It keeps records for {_retention(settings)}, and impressions wait "
            f"{describe_duration(wait)} to be learned, or longer while the trainer is stopped. "
            f"Set retention.ms to at least {(wait + _LEAST_SLACK) // 1000}."
        )
    if (size := int(settings.get("retention.bytes", FOREVER))) >= 0:
        warnings.append(
            f"It keeps only {size:,} bytes a partition, so a burst can delete records before they "
            "are learned. Set retention.bytes=-1, or check that this covers your longest outage."
        )
    return warnings


class _Admin(KafkaCluster):
    def __init__(
        self, kafka: KafkaSettings, replication_factor: int | None, retention: int
    ) -> None:
        super().__init__(kafka)
        self._replication_factor = replication_factor or -1
        # All are spelt out, as the brokers' defaults may be anything.
        self._configs = {
            "cleanup.policy": "delete",
            "retention.ms": str(FOREVER if retention == FOREVER else retention // 1000),
            "retention.bytes": str(FOREVER),
            "max.message.bytes": str(2 * MAX_RECORD_BYTES),  # the largest event, with its key
        }

    def settings_of(self, topic: str) -> dict[str, str]:
        resource = ConfigResource("TOPIC", topic)
        found = self._ask(lambda: self._admin.describe_configs([resource], config_filter="all"))
        entries = found.get("topic", {}).get(topic, {})
        return {name: entry["value"] for name, entry in entries.items() if entry["value"]}

    def size_of(self, topic: str) -> tuple[int, int]:
        """Its partitions, and the fewest replicas that any of them has."""
        [description] = self._ask(lambda: self._admin.describe_topics([topic]))
        replicas = [len(partition["replica_nodes"]) for partition in description["partitions"]]
        return len(replicas), min(replicas, default=0)

    def _create(self, name: str, layout: dict[str, Any]) -> bool:
        ours = {
            "replication_factor": self._replication_factor,
            "configs": layout["configs"] | self._configs,
        }
        return super()._create(name, layout | ours)

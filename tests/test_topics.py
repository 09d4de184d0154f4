import uuid

import pytest
from kafka import KafkaAdminClient
from kafka.admin import ConfigResource

from stream_ctr.config import HOUR, MINUTE, Config
from stream_ctr.errors import ConfigError
from stream_ctr.sources.kafka.topic_setup import FOREVER, Layout, ensure_topics
from tests.events import run, run_json
from tests.kafka_tools import make_topic

SOUND = {"message_timestamp_type": "LogAppendTime"}


def new_name():
    return f"topic-{uuid.uuid4().hex[:12]}"


def settings_of(servers, topic):
    with KafkaAdminClient(bootstrap_servers=servers) as admin:
        found = admin.describe_configs([ConfigResource("topic", topic)])["topic"][topic]
    return {name: entry["value"] for name, entry in found.items()}


def ensure(servers, topic, *, window="10m", replicas=None, retention=None, **others):
    kafka = {"servers": servers, "impressions_topic": topic, "clicks_topic": topic, **others}
    config = Config.model_validate({"kafka": kafka, "join": {"window": window}})
    return ensure_topics(config, Layout(1, replicas, retention))


def test_the_command_creates_absent_topics_and_a_second_run_changes_nothing(services, tmp_path):
    names = [new_name() for _ in range(3)]
    (tmp_path / "config.toml").write_text(f'[kafka]\ndead_letter_topic = "{names[2]}"\n')
    arguments = (
        *("topics", "--kafka", services.kafka, "--config", "config.toml"),
        *("--impressions-topic", names[0], "--clicks-topic", names[1]),
    )
    made = {"created": True, "partitions": 2, "replication_factor": 1, "retention": "7d"}
    assert run_json(*arguments, "--partitions", 2) == {
        "topics": [{"name": name, **made, "warnings": []} for name in names]
    }
    again = run(*arguments, "--retention", "forever", "--window", "8d")
    assert again.returncode == 0
    assert again.stdout.count("unchanged (partitions 2, replication factor 1, retention 7d)") == 3
    assert again.stdout.count("warning: It keeps records for 7d") == 2
    assert settings_of(services.kafka, names[0]) == {
        "message.timestamp.type": "LogAppendTime",
        "cleanup.policy": "delete",
        "retention.ms": "604800000",
        "retention.bytes": "-1",
        "max.message.bytes": "2097152",
    }


@pytest.mark.parametrize(
    ("harmful", "remedy"),
    [
        ({"cleanup_policy": "compact,delete"}, "cleanup.policy=delete"),
        ({"message_timestamp_type": "CreateTime"}, "message.timestamp.type=LogAppendTime"),
        ({"retention_ms": 900_000}, "retention.ms to at least 4230000"),
        ({"retention_bytes": 1_000_000}, "retention.bytes=-1"),
    ],
)
def test_a_harmful_setting_is_reported_and_left_alone(services, harmful, remedy):
    name = make_topic(services.kafka, **SOUND | harmful)
    before = settings_of(services.kafka, name)
    [topic] = ensure(services.kafka, name)
    [warning] = topic.warnings
    assert remedy in warning
    assert not topic.created
    assert settings_of(services.kafka, name) == before


def test_a_dead_letter_topic_may_keep_any_clock_for_any_time(services):
    letters = make_topic(services.kafka, retention_ms=1000)
    found = ensure(services.kafka, new_name(), dead_letter_topic=letters)
    assert [topic.warnings for topic in found] == [[], []]


@pytest.mark.parametrize(
    ("window", "retention", "expected"),
    [("10m", 36 * HOUR, "36h"), ("10m", FOREVER, "forever"), ("7d", None, "20161m")],
)
def test_retention_is_as_given_or_else_outlasts_the_window(services, window, retention, expected):
    [topic] = ensure(services.kafka, new_name(), window=window, retention=retention)
    assert (topic.retention, topic.warnings) == (expected, [])


def test_a_layout_that_cannot_work_creates_nothing(services):
    name = new_name()
    with pytest.raises(ConfigError, match="longer than the window and grace, 630s"):
        ensure(services.kafka, name, retention=10 * MINUTE)
    with pytest.raises(ConfigError, match="replication factor"):
        ensure(services.kafka, name, replicas=3)
    assert ensure(services.kafka, name)[0].created


def test_a_retention_without_a_unit_is_a_usage_error(services):
    finished = run("topics", "--kafka", services.kafka, "--retention", "7")
    assert finished.returncode == 2
    assert "--retention (given '7') should be a duration" in finished.stderr

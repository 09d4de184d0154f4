"""Settings, and their validation."""

from stream_ctr.config.durations import (
    DAY,
    HOUR,
    MINUTE,
    SECOND,
    describe_duration,
    describe_time,
    format_duration,
    parse_duration,
    parse_span,
    parse_time,
)
from stream_ctr.config.inputs import EventSettings, TableSettings
from stream_ctr.config.kafka import KafkaSettings
from stream_ctr.config.learner import NO_OUTCOME, LearnerSettings
from stream_ctr.config.loading import load_config
from stream_ctr.config.section import Section, suggest
from stream_ctr.config.settings import (
    DEFAULT_MODEL,
    DEFAULT_STORE,
    Config,
    FeatureSettings,
    FieldSettings,
    GuardSettings,
    JoinSettings,
    ModelSettings,
    VersionSettings,
    fold_case,
)

__all__ = [
    "DAY",
    "DEFAULT_MODEL",
    "DEFAULT_STORE",
    "HOUR",
    "MINUTE",
    "NO_OUTCOME",
    "SECOND",
    "Config",
    "EventSettings",
    "FeatureSettings",
    "FieldSettings",
    "GuardSettings",
    "JoinSettings",
    "KafkaSettings",
    "LearnerSettings",
    "ModelSettings",
    "Section",
    "TableSettings",
    "VersionSettings",
    "describe_duration",
    "describe_time",
    "fold_case",
    "format_duration",
    "load_config",
    "parse_duration",
    "parse_span",
    "parse_time",
    "suggest",
]

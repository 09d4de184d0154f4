"""Settings, and their validation. Durations are held in microseconds."""

import difflib
import re
import tomllib
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationError,
    field_validator,
    model_validator,
)

from stream_ctr.errors import ConfigError

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
_UNITS = {"d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND, "ms": 1000}

DEFAULT_STORE = "stream-ctr.db"
DEFAULT_MODEL = "default"


def parse_duration(text: object) -> int:
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(ms|s|m|h|d)\s*", str(text))
    if match is None:
        raise ValueError('should be a duration with its unit, such as "500ms", "30s" or "10m"')
    duration = round(float(match[1]) * _UNITS[match[2]] / 1000) * 1000
    if duration > 365 * DAY:
        raise ValueError("should be at most 365d")
    return duration


def format_duration(duration: int) -> str:
    """The exact duration, in the largest unit that divides it."""
    unit = next((unit for unit, size in _UNITS.items() if duration % size == 0), "ms")
    return f"{duration // _UNITS[unit]}{unit}" if duration else "0s"


def describe_duration(duration: float) -> str:
    """The duration to about two digits, for people to read."""
    unit = next((unit for unit, size in _UNITS.items() if abs(duration) >= size), "ms")
    return f"{round(duration / _UNITS[unit], 1):g}{unit}"


def _check_field_name(name: str) -> str:
    if name.partition(".")[0] not in ("context", "item"):
        raise ValueError(f'should name its side: write "context.{name}" or "item.{name}"')
    return name


def _check_model_name(name: str) -> str:
    if not re.fullmatch(r"[\w.-]{1,100}", name):
        raise ValueError("should be 1 to 100 letters, digits, dots, dashes or underscores")
    return name


Duration = Annotated[int, BeforeValidator(parse_duration), PlainSerializer(format_duration)]
FieldName = Annotated[str, AfterValidator(_check_field_name)]
ModelName = Annotated[str, AfterValidator(_check_model_name)]
TopicName = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,249}$")]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown(cls, given: Any) -> Any:
        for name in given if isinstance(given, dict) else ():
            if name not in cls.model_fields:
                raise ValueError(f"has no setting {name!r}. {suggest(name, [*cls.model_fields])}")
        return given


def suggest(name: str, known: list[str]) -> str:
    if close := difflib.get_close_matches(name, known, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"There are: {', '.join(known[:30]) or 'none'}{', ...' if len(known) > 30 else '.'}"


class FieldSettings(Section):
    kind: Literal["auto", "category", "number", "linear", "ignore"] = "auto"
    edges: tuple[float, ...] = ()
    mean: float = 0.0
    scale: float = Field(default=1.0, gt=0)
    clip: float = Field(default=5.0, gt=0, le=1000)
    missing: bool = False

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if self.edges and self.kind != "number":
            raise ValueError('has edges, which need kind = "number"')
        if any(low >= high for low, high in pairwise(self.edges)):
            raise ValueError("should have its edges in rising order")
        if (self.mean, self.scale, self.clip) != (0, 1, 5) and self.kind != "linear":
            raise ValueError('has a mean, scale or clip, which need kind = "linear"')
        if self.missing and self.kind == "ignore":
            raise ValueError("is ignored, so it cannot have a feature for being missing")
        return self


class FeatureSettings(Section):
    bits: int = Field(default=22, ge=8, le=28)
    crosses: tuple[tuple[FieldName, FieldName], ...] = (("context", "item"),)
    fields: dict[FieldName, FieldSettings] = Field(default_factory=dict)

    @field_validator("crosses")
    @classmethod
    def _sort_crosses(cls, crosses: tuple[tuple[str, str], ...]) -> tuple[tuple[str, str], ...]:
        if any(left == right for left, right in crosses):
            raise ValueError("should pair two different fields")
        return tuple(sorted({(min(pair), max(pair)) for pair in crosses}))


class LearnerSettings(Section):
    alpha: float = Field(default=0.5, ge=1e-6, le=1000)
    beta: float = Field(default=0.1, ge=0)
    l1: float = Field(default=0.02, ge=0)
    l2: float = Field(default=0.1, ge=0)


class JoinSettings(Section):
    window: Duration = Field(default=10 * MINUTE, gt=0)
    skew: Duration = MINUTE
    grace: Duration = 30 * SECOND
    remembered_ids: int = Field(default=1 << 20, ge=1, le=1 << 28)


class GuardSettings(Section):
    enabled: bool = True
    hold_limit: Duration | None = None


class KafkaSettings(Section):
    servers: str | None = None
    impressions_topic: TopicName = "impressions"
    clicks_topic: TopicName = "clicks"
    dead_letter_topic: TopicName | None = None
    client: Literal["auto", "kafka-python", "confluent-kafka"] = "auto"


class ModelSettings(Section):
    """The settings that are stored in a model."""

    features: FeatureSettings = Field(default_factory=FeatureSettings)
    learner: LearnerSettings = Field(default_factory=LearnerSettings)
    join: JoinSettings = Field(default_factory=JoinSettings)


class Config(ModelSettings):
    store: str | None = Field(default=None, min_length=1, repr=False)
    model: ModelName | None = None
    rejects: Path | None = None
    kafka: KafkaSettings = Field(default_factory=KafkaSettings)
    guard: GuardSettings = Field(default_factory=GuardSettings)


def load_config(path: Path | None, overrides: Mapping[str, object]) -> Config:
    """Read a TOML file, and lay over it those dotted `overrides` that are not None."""
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig")) if path else {}
    except OSError as error:
        raise ConfigError(f"Cannot read the config {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not TOML in UTF-8: {error}.") from None
    _validate(document, f"In {path}")
    for name, value in overrides.items():
        if value is not None:
            section, _, key = name.rpartition(".")
            (document.setdefault(section, {}) if section else document)[key] = value
    return _validate(document, "In the flags or STREAM_CTR_* variables")


def _validate(document: dict[str, Any], origin: str) -> Config:
    try:
        return Config.model_validate(document)
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            name = ".".join(str(part) for part in problem["loc"] if part != "[key]")
            # Only plain values are repeated back: a table or a store's URL may hold a password.
            shown = name != "store" and isinstance(problem["input"], str | int | float)
            value = f" (given {problem['input']!r})" if shown else ""
            message = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
            problems.append(f"{name or 'the top level'}{value} {message}")
        raise ConfigError(f"{origin}: {'; '.join(problems)}") from None

"""The settings of the model, the join and the connections."""

import re
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    field_validator,
    model_validator,
)

from stream_ctr.config.durations import HOUR, MINUTE, SECOND, format_duration, parse_duration
from stream_ctr.config.inputs import EventSettings, TableSettings
from stream_ctr.config.kafka import KafkaSettings
from stream_ctr.config.learner import LearnerSettings
from stream_ctr.config.section import Section

DEFAULT_STORE = "stream-ctr.db"
DEFAULT_MODEL = "default"


def fold_case(name: str) -> str:
    """Field names ignore the case of ASCII letters."""
    return name.encode().lower().decode()


def _check_field_name(name: str) -> str:
    name = fold_case(name)
    if name.partition(".")[0] not in ("context", "item"):
        raise ValueError(f'should name its side: write "context.{name}" or "item.{name}"')
    return name


def _check_model_name(name: str) -> str:
    if not re.fullmatch(r"[\w.-]{1,100}(@[\w-]{1,100})?", name):
        raise ValueError("should be 1 to 100 letters, digits, dots, dashes or underscores")
    return name


Duration = Annotated[int, BeforeValidator(parse_duration), PlainSerializer(format_duration)]
FieldName = Annotated[str, AfterValidator(_check_field_name)]
ModelName = Annotated[str, AfterValidator(_check_model_name)]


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
    # Trees whose leaves are features. Too large for every commit, they are in snapshots alone.
    forest: bytes = Field(default=b"", exclude=True, repr=False)

    @field_validator("forest", mode="before")
    @classmethod
    def _refuse_forest(cls, given: object) -> object:
        if not isinstance(given, bytes):  # as nothing in a config is
            raise ValueError("is not a setting: `stream-ctr trees` makes a model with trees")
        return given

    def uncrossed(self) -> Self:
        """For a reading that needs the fields alone, in which crosses would only take time."""
        return self.model_copy(update={"crosses": ()})

    def with_forest(self, forest: bytes) -> Self:
        return self.model_copy(update={"forest": forest})

    @field_validator("crosses")
    @classmethod
    def _sort_crosses(cls, crosses: tuple[tuple[str, str], ...]) -> tuple[tuple[str, str], ...]:
        if any(left == right for left, right in crosses):
            raise ValueError("should pair two different fields")
        return tuple(sorted({(min(pair), max(pair)) for pair in crosses}))


class JoinSettings(Section):
    window: Duration = Field(default=10 * MINUTE, gt=0)
    skew: Duration = MINUTE
    grace: Duration = 30 * SECOND
    remembered_ids: int = Field(default=1 << 20, ge=1, le=1 << 28)


class GuardSettings(Section):
    enabled: bool = True
    hold_limit: Duration | None = None


class VersionSettings(Section):
    every: Duration = Field(default=HOUR, gt=0)
    keep: int = Field(default=3, ge=0, le=1000)


class ModelSettings(Section):
    """The settings that are stored in a model."""

    features: FeatureSettings = Field(default_factory=FeatureSettings)
    learner: LearnerSettings = Field(default_factory=LearnerSettings)
    join: JoinSettings = Field(default_factory=JoinSettings)


class Config(ModelSettings):
    store: str | None = Field(default=None, min_length=1, repr=False)
    model: ModelName | None = None
    serve: bool = True  # whether the model may become the served one, by being the first
    rejects: Path | None = None
    kafka: KafkaSettings = Field(default_factory=KafkaSettings)
    events: EventSettings = Field(default_factory=EventSettings)
    table: TableSettings = Field(default_factory=TableSettings)
    guard: GuardSettings = Field(default_factory=GuardSettings)
    versions: VersionSettings = Field(default_factory=VersionSettings)

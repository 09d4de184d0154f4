"""The part of a model that is small enough to write whole in every commit. Times are epoch µs."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
import orjson
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from stream_ctr.config import EventSettings, ModelSettings
from stream_ctr.errors import ModelNotFoundError
from stream_ctr.examples import NO_POSITION
from stream_ctr.features.forest import read_forest
from stream_ctr.learner.formulas import WIDTH, N
from stream_ctr.store.frames import Frame, Sections

MAX_FIELDS = 2000  # names that a model keeps

Span = tuple[int, int]  # of time, from its start up to its end
Verdict = Literal["check", "skip", "accept"]
Count = Annotated[int, Field(ge=0, lt=1 << 62)]
Amount = Annotated[float, Field(ge=0, lt=1 << 62)]
Position = Annotated[int, Field(ge=NO_POSITION, lt=1 << 15)]


class Document(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, defer_build=True)

    def dump(self) -> bytes:
        return orjson.dumps(self.model_dump(mode="json"))

    @classmethod
    def parse(cls, stored: bytes | memoryview) -> Self:
        return cls.model_validate(orjson.loads(stored))


class Counters(Document):
    """Two identities hold at every commit.

    impressions = learned + sampled_out + duplicates + rejected_impressions + skipped
    clicks = matched + repeated + late + unmatched + rejected_clicks + pending
    """

    impressions: int = 0
    learned: int = 0
    positives: int = 0
    sampled_out: int = 0
    duplicates: int = 0
    reused_ids: int = 0  # duplicates whose features differ from the first copy's
    rejected_impressions: int = 0
    skipped: int = 0
    clicks: int = 0
    matched: int = 0
    repeated: int = 0
    late: int = 0
    unmatched: int = 0
    rejected_clicks: int = 0
    pending: int = 0
    lost_offsets: int = 0  # that Kafka had deleted before they were read

    @property
    def predicted(self) -> int:
        """The impressions that a model's figures are of."""
        return self.learned + self.sampled_out


class TopicPosition(Document):
    topic_id: str
    offsets: dict[int, int] = Field(default_factory=dict)  # the next to take, by partition
    arrivals: dict[int, int] = Field(default_factory=dict)  # of the last taken
    covered_to: int = 0  # the backfill's, when this topic took over from it

    def has_reached(self, ends: dict[int, int]) -> bool:
        return all(self.offsets.get(partition, 0) >= end for partition, end in ends.items())


class Backfill(Document):
    """Where the replayed logs ended, for Kafka to take over."""

    starts_at: int = 0
    ends_at: int = 0
    covered_to: int = 0  # impressions up to this `ts` are learned, but their ids are not remembered


class Held(Document):
    reason: str
    since: int
    expires: int | None  # when Kafka's retention may delete the first held impression


class Request(Document):
    """An operator's answer to one hold."""

    held_since: int
    verdict: Verdict


class GuardState(Document):
    detectors: list[float] = Field(default_factory=list)
    held: Held | None = None
    lifted_to: int = 0  # no impression's deadline is earlier
    # Where the last held span ends, by partition, and what is to be done with it.
    span_ends: dict[int, int] = Field(default_factory=dict)
    span_verdict: Verdict = "check"


class Quality(Document):
    log_loss: float | None = None
    normalized_entropy: float | None = None
    auc: float | None = None
    calibration: float | None = None
    served_calibration: float | None = None


class Recent(Quality):
    examples: int = 0
    click_rate: float | None = None
    mean_score: float | None = None
    scores: dict[str, float] = Field(default_factory=dict)  # by percentile


class Summary(Quality):
    """What a commit's arrays come to, so that a reader needs none of them."""

    click_rate: float | None = None
    recent: Recent = Field(default_factory=Recent)
    click_delay_seconds: dict[str, float | None] = Field(default_factory=dict)
    used_slots: Count = 0


class Lag(Document):
    records: dict[str, int]  # not taken yet, of impressions and of clicks
    seconds: float  # for which the next impression has been due


class Drift(Document):
    """One detector's findings. Places are numbers of the learning curve's blocks."""

    judged_to: Count = 0
    changed_at: Count = 0
    alarms: Count = 0
    message: str = ""


class OutcomeSums(Document):
    reached: Count = 0  # examples of which it was the furthest
    # Those examples, and all examples' chances of it, weighted and in the learning curve's units.
    observed: Count = 0
    predicted: Count = 0


class State(Document):
    model: str
    lineage: str
    settings: ModelSettings
    started_at: int = 0
    committed_at: int = 0
    counters: Counters = Field(default_factory=Counters)
    warm_up: tuple[Count, Count, Count] = (0, 0, 0)
    sampling: tuple[Amount, Amount, Annotated[float, Field(gt=-1, lt=1)]] = (0.0, 0.0, 0.0)
    metric_sums: tuple[float, float] = (0.0, 0.0)
    outcomes: list[OutcomeSums] = Field(default_factory=list)  # if there are several
    # How many of `census_examples` had each field.
    fields: dict[str, int] = Field(default_factory=dict)
    census_examples: int = 0
    has_unlisted_fields: bool = False
    positions: dict[Position, int] = Field(default_factory=dict)  # examples predicted at each
    topics: dict[str, TopicPosition] = Field(default_factory=dict)
    topic_events: EventSettings = Field(default_factory=EventSettings)  # their shape
    replayed_offsets: dict[str, list[tuple[int, int]]] = Field(default_factory=dict)
    backfill: Backfill = Field(default_factory=Backfill)
    left_out: list[Span] = Field(default_factory=list)  # by a rewind, and never learned
    guard: GuardState = Field(default_factory=GuardState)
    alerts: dict[str, str] = Field(default_factory=dict)
    alert_periods: dict[str, tuple[int, int]] = Field(default_factory=dict)  # counts at their start
    summary: Summary = Field(default_factory=Summary)
    lag: Lag | None = None
    drift: dict[str, Drift] = Field(default_factory=dict)

    @property
    def has_both_labels(self) -> bool:
        return 0 < self.counters.positives < self.counters.learned

    def insist_on_both_labels(self) -> None:
        if not self.has_both_labels:
            raise ModelNotFoundError(
                f"The model {self.model!r} cannot be served until it has seen both labels: it has "
                f"learned {self.counters.learned:,} impressions, {self.counters.positives:,} of "
                "them clicked."
            )

    @property
    def reference_position(self) -> int:
        """Where scoring takes every item to stand: the first slot that is in common use."""
        common = max(self.positions.values(), default=0) / 4
        used = [slot for slot, count in self.positions.items() if count >= common]
        return min((slot for slot in used if slot != NO_POSITION), default=NO_POSITION)


def state_sections(state: State, *, whole: bool) -> dict[str, bytes]:
    """`whole` is for a frame that follows no other."""
    forest = state.settings.features.forest
    return {"state": state.dump(), **({"forest": forest} if whole and forest else {})}


def parse_state(sections: Mapping[str, memoryview], before: State | None = None) -> State:
    state = State.parse(sections["state"])
    if forest := before.settings.features.forest if before else bytes(sections.get("forest", b"")):
        if before is None:
            read_forest(forest)  # so that damage is found now, and a scorer keeps its last version
        features = state.settings.features.with_forest(forest)
        state.settings = state.settings.model_copy(update={"features": features})
    return state


def weight_sections(table: NDArray[np.float64], slots: NDArray[Any]) -> Sections:
    return {"slots": slots.astype("<u4", copy=False), "weights": table.take(slots, axis=0)}


def read_weights(frame: Frame, width: int) -> tuple[NDArray[np.uint32], NDArray[np.float64]]:
    """The slots that a frame sets, and their rows of the table."""
    slots = frame.array("slots", "<u4")
    rows = frame.array("weights", "<f8").reshape(len(slots), width)
    if not np.isfinite(rows).all() or (rows[:, N::WIDTH] < 0).any():
        raise ValueError("a weight is out of range")
    return slots, rows

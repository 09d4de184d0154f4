"""The settings that say what a model learns, and how fast."""

from typing import Annotated

from pydantic import Field, field_validator

from stream_ctr.config.section import Section

NO_OUTCOME = "none"
MAX_OUTCOMES = 8
_SHORTEST_HALF_LIFE = 100

OutcomeName = Annotated[str, Field(min_length=1, max_length=100)]


class LearnerSettings(Section):
    alpha: float = Field(default=0.2, ge=1e-6, le=1000)
    beta: float = Field(default=0.3, ge=0)
    l1: float = Field(default=0.02, ge=0)
    l2: float = Field(default=0.1, ge=0)
    negative_rate: float = Field(default=1.0, ge=0.001, le=1)  # the share of non-clicks learned
    # A slot's past counts half once it has learned so many more examples. 0 never forgets.
    half_life: int = Field(default=1_000_000, ge=0, le=10**15)
    # What a click event's `type` may be, from the nearest to the furthest. Empty for clicks alone.
    outcomes: tuple[OutcomeName, ...] = Field(default=(), max_length=MAX_OUTCOMES)

    @field_validator("half_life", mode="before")
    @classmethod
    def _check_half_life(cls, given: object) -> object:
        if isinstance(given, str) or (
            isinstance(given, int | float) and 0 < given < _SHORTEST_HALF_LIFE
        ):
            raise ValueError(
                f"should be a number of examples, from {_SHORTEST_HALF_LIFE}, or 0 to never forget"
            )
        return given

    @field_validator("outcomes")
    @classmethod
    def _check_outcomes(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if len(set(names)) < len(names) or NO_OUTCOME in names:
            raise ValueError(f"should all differ, and leave {NO_OUTCOME!r} for having no outcome")
        return names

    @property
    def outcome_names(self) -> tuple[str, ...]:
        return self.outcomes or ("click",)

"""The settings that say what a model learns, and how fast."""

from typing import Annotated

from pydantic import Field, field_validator

from stream_ctr.config.section import Section

NO_OUTCOME = "none"
MAX_OUTCOMES = 8

OutcomeName = Annotated[str, Field(min_length=1, max_length=100)]


class LearnerSettings(Section):
    alpha: float = Field(default=0.2, ge=1e-6, le=1000)
    beta: float = Field(default=0.3, ge=0)
    l1: float = Field(default=0.02, ge=0)
    l2: float = Field(default=0.1, ge=0)
    # What a click event's `type` may be, from the nearest to the furthest. Empty for clicks alone.
    outcomes: tuple[OutcomeName, ...] = Field(default=(), max_length=MAX_OUTCOMES)

    @field_validator("outcomes")
    @classmethod
    def _check_outcomes(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if len(set(names)) < len(names) or NO_OUTCOME in names:
            raise ValueError(f"should all differ, and leave {NO_OUTCOME!r} for having no outcome")
        return names

    @property
    def outcome_names(self) -> tuple[str, ...]:
        return self.outcomes or ("click",)

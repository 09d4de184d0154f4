"""Reads what `tune --json` and `select --json` printed."""

import json
from pathlib import Path
from typing import Annotated, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from stream_ctr.analysis.tuning.search_space import NAMES
from stream_ctr.config import LearnerSettings
from stream_ctr.errors import ConfigError

Amount = Annotated[float, Field(ge=0, le=1e100)]
Count = Annotated[int, Field(ge=0, lt=1 << 62)]


class _Part(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class Trial(_Part):
    alpha: Annotated[Amount, Field(ge=1e-100)]
    beta: Amount
    l1: Amount
    l2: Amount
    penalty: str
    log_loss: Amount
    nonzero_weights: Count
    examples: Count

    def is_of(self, settings: LearnerSettings) -> bool:
        """In the settings that tuning searches."""
        return all(getattr(self, name) == getattr(settings, name) for name in NAMES)


class Judged(_Part):
    log_loss: Amount


class LaterTest(_Part):
    """Of the best settings beside those that the search began with."""

    present: Judged
    best: Judged
    beyond_chance: bool


class Tuning(_Part):
    trials: list[Trial] = Field(min_length=1)
    best: Trial
    test: LaterTest | None = None

    @property
    def finalists(self) -> list[Trial]:
        """The trials that learned as much as the best, and so compare with it; the best first."""
        others = [t for t in self.trials if t.examples == self.best.examples and t != self.best]
        return [self.best, *sorted(others, key=lambda trial: trial.log_loss)]


class Step(_Part):
    l1: Amount
    fields: Count
    log_loss: Amount


class Evidence(_Part):
    field: str
    selected: bool
    verdict: str = ""
    stability: float | None = None
    permutation: float | None = None
    gain: float | None = None


class Selection(_Part):
    selected: list[str]
    path: list[Step]
    knee: Count | None
    evidence: list[Evidence]
    cross_evidence: list[Evidence] = Field(default_factory=list)

    @model_validator(mode="after")
    def _check_knee(self) -> Self:
        if self.path and self.knee is not None and self.knee >= len(self.path):
            raise ValueError("knee is past the end of path")
        return self


Study = TypeVar("Study", Tuning, Selection)


def read_study(path: Path, kind: type[Study], command: str) -> Study:
    remedy = f"Write it with `stream-ctr {command} ... --json > FILE.json`."
    try:
        # `json` reads the UTF-16 and byte order marks that PowerShell's `>` writes.
        return kind.model_validate(json.loads(path.read_bytes()))
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}. {remedy}") from None
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"]))
        reason = f"{where}: {problem['msg']}" if where else problem["msg"]
        if not where and problem["type"] == "model_type":
            reason = "it should be an object"
    except (ValueError, RecursionError) as error:
        reason = f"invalid JSON: {error}"
    raise ConfigError(f"{path} is not the output of `{command} --json` ({reason}). {remedy}")

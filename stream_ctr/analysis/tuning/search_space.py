"""Which settings of the learner `tune` tries."""

from collections.abc import Container, Sequence

import numpy as np
from numpy.typing import NDArray

from stream_ctr.config import LearnerSettings

PENALTIES = {  # whether each has an L1 and an L2
    "none": (False, False),
    "lasso": (True, False),
    "ridge": (False, True),
    "elastic-net": (True, True),
}
NAMES = ("alpha", "beta", "l1", "l2")
_LOWEST, _HIGHEST = np.log([0.03, 0.03, 0.003, 0.03]), np.log([1.0, 3.0, 1.0, 10.0])
_STEPS = np.array([0.6, 0.8, 1.0, 1.0])  # of the logarithms, in a search nearby


def penalty_of(settings: LearnerSettings) -> str:
    has = (settings.l1 > 0, settings.l2 > 0)
    return next(name for name, parts in PENALTIES.items() if parts == has)


def spread(
    count: int, penalties: Sequence[str], random: np.random.Generator
) -> list[LearnerSettings]:
    """A Latin hypercube on log scales, with the penalties in turn."""
    strata = random.permuted(np.tile(np.arange(count), (len(NAMES), 1)), axis=1).T
    shares = (strata + random.random(strata.shape)) / max(count, 1)
    points = np.exp(_LOWEST + shares * (_HIGHEST - _LOWEST))
    return [
        _settings(point * (1, 1, *PENALTIES[penalties[index % len(penalties)]]))
        for index, point in enumerate(points)
    ]


def nearby(
    centre: LearnerSettings,
    count: int,
    reach: float,
    tried: Container[LearnerSettings],
    random: np.random.Generator,
) -> list[LearnerSettings]:
    """With the same penalty, and free to leave the spread's range.

    They come in opposite pairs, so that on a slope one of each pair goes down it.
    """
    point = np.array([getattr(centre, name) for name in NAMES])
    found: list[LearnerSettings] = []
    while len(found) < count:
        step = reach * _STEPS * random.choice((-1, 1), len(point)) * random.uniform(0.4, 1.2, 4)
        pair = dict.fromkeys(_settings(point * np.exp(each)) for each in (step, -step))
        new = [each for each in pair if each not in tried and each not in found]
        found += new
        reach *= 1 if new else 1.5
    return found[:count]


def _settings(point: NDArray[np.float64]) -> LearnerSettings:
    """To three digits, so that what is printed is exactly what was tried."""
    point = point.clip((1e-6, 0, 0, 0), (1000, 1e100, 1e100, 1e100))
    return LearnerSettings.model_validate(
        {name: float(f"{value:.3g}") for name, value in zip(NAMES, point, strict=True)}
    )

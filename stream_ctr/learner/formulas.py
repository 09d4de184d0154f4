"""The model's formulas, in plain NumPy: kernels compile them, and readers need no compiler."""

from typing import Any, NamedTuple

import numpy as np

from stream_ctr.config import LearnerSettings, ModelSettings

WARM_UP_EXAMPLES = 1000  # the base values of features are frozen after these
Z, N = range(2)  # the table's columns, which repeat for each outcome
WIDTH = 2

# Stored models are served with these, so changing one changes the format.
_NEW_EMPHASIS = 2.0
_STRONG_EMPHASIS = 2.0
_STRONGEST_WEIGHT = 2.0  # a cap, as a larger value would otherwise keep enlarging its own steps


class Rates(NamedTuple):
    inverse_alpha: float
    beta: float
    l1: float
    l2: float

    @classmethod
    def of(cls, settings: LearnerSettings) -> "Rates":
        # Without a floor, beta = l2 = 0 would divide 0 by 0 in an untouched slot.
        return cls(1 / settings.alpha, settings.beta, settings.l1, max(settings.l2, 1e-100))


def table_rows(bits: int) -> int:
    """The hashed slots, and then the bias, which shares its row with nothing."""
    return (1 << bits) + 1


def table_shape(settings: ModelSettings) -> tuple[int, int]:
    return table_rows(settings.features.bits), WIDTH * len(settings.learner.outcome_names)


def within(value: Any, limit: float) -> Any:
    return np.clip(value, -limit, limit)


def proximal_weight(z: Any, root_n: Any, rates: Rates) -> Any:
    """The closed form of McMahan et al. 2013, Algorithm 1, for numbers or arrays."""
    shrunk = within(z, rates.l1) - z
    return shrunk / ((rates.beta + root_n) * rates.inverse_alpha + rates.l2)


def emphasis(proximal: Any, root_n: Any) -> Any:
    """What a feature's base value is multiplied by, from 1 to 7, given its slot's state.

    A slot learns faster while it is new, and once its weight shows that it matters. That lets
    alpha be low for the rest: common features with little to say, whose steps are mostly noise.
    """
    strength = np.abs(within(proximal, _STRONGEST_WEIGHT))
    return 1.0 + _NEW_EMPHASIS / (1.0 + root_n) + _STRONG_EMPHASIS * strength


def weight(z: Any, root_n: Any, rates: Rates) -> Any:
    """The served weight: what a slot adds to the logit for each unit of base value."""
    proximal = proximal_weight(z, root_n, rates)
    return proximal * emphasis(proximal, root_n)


def served_weights(rows: Any, rates: Rates) -> Any:
    """Of these rows of the table: a row of weights for each outcome."""
    return weight(rows.T[Z::WIDTH], np.sqrt(rows.T[N::WIDTH]), rates).astype(np.float32)


def feature_values(examples: int, plain: int, crossed: int) -> tuple[float, float]:
    """The base value of a plain feature and of a cross, from their totals in the first examples.

    They give a typical example a length of 1, so that one learning rate suits any number of
    fields. Scaling each example by its own length would let a stray field shift every score.
    """
    mean_plain = max(plain / max(examples, 1), 1.0)
    mean_crossed = crossed / max(examples, 1)
    cross_share = 0.25 * mean_plain / max(mean_plain, mean_crossed)
    plain_value = 1 / np.sqrt(mean_plain + cross_share * mean_crossed)
    return float(plain_value), float(plain_value * np.sqrt(cross_share))

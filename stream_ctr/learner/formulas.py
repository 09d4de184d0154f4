"""The model's formulas, in plain NumPy: kernels compile them, and readers need no compiler."""

from typing import Any, NamedTuple

import numpy as np

from stream_ctr.config import LearnerSettings

WARM_UP_EXAMPLES = 1000  # feature values are frozen after these
Z, N = range(2)  # the table's columns
WIDTH = 2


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


def weight(z: Any, root_n: Any, rates: Rates) -> Any:
    """The closed form of McMahan et al. 2013, Algorithm 1, for numbers or arrays."""
    shrunk = np.minimum(np.maximum(z, -rates.l1), rates.l1) - z
    return shrunk / ((rates.beta + root_n) * rates.inverse_alpha + rates.l2)


def feature_values(examples: int, plain: int, crossed: int) -> tuple[float, float]:
    """The value of a plain feature and of a cross, from their totals over the first examples.

    They give a typical example a length of 1, so that one learning rate suits any number of
    fields. Scaling each example by its own length would let a stray field shift every score.
    """
    mean_plain = max(plain / max(examples, 1), 1.0)
    mean_crossed = crossed / max(examples, 1)
    cross_share = 0.25 * mean_plain / max(mean_plain, mean_crossed)
    plain_value = 1 / np.sqrt(mean_plain + cross_share * mean_crossed)
    return float(plain_value), float(plain_value * np.sqrt(cross_share))

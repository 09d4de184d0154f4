"""Thompson sampling with FTRL's own uncertainty (after McMahan et al. 2013, section 6).

A slot's `n`, its sum of squared gradients, says how much the learner has seen of its feature. Only
an item's own features count. The context's are the same for every candidate, and a new user makes
every cross new, so those would add noise without telling which item is worth a try. Of its own
the least known counts, which measures as well as their sum and does not grow with the fields.
"""

import numpy as np
from numpy.typing import NDArray

from stream_ctr.learner.formulas import WIDTH, N
from stream_ctr.learner.frozen import Floats, Slots
from stream_ctr.learner.logit import LARGEST_LOGIT

# The scale of each slot's `n`, in four bits. Each level is twice the one below.
Evidence = NDArray[np.uint8]
Levels = NDArray[np.uint8]

_LEVELS = 16
_LEAST_N = 2.0**-5  # of level 1
_MOST_N = _LEAST_N * 2**_LEVELS
# Chosen on the simulated shop; see benchmarks/exploration.py.
_NEW_DEVIATION = 0.35  # of what an unseen feature may add to the logit, at a strength of 1
_HALVING_EVIDENCE = 10.0  # halves its variance; it is `n` for a feature whose base value is 1


def no_evidence(slots: int) -> Evidence:
    return np.zeros((slots + 1) // 2, np.uint8)


def levels_of(rows: Floats) -> Levels:
    """Of these rows of the learner's table. Every outcome is evidence about a click."""
    n = sum(np.minimum(column, _MOST_N) for column in rows.T[N::WIDTH])
    levels: Levels = np.frexp(n / _LEAST_N)[1].clip(0, _LEVELS - 1).astype(np.uint8)
    return levels


def set_levels(evidence: Evidence, slots: Slots, levels: Levels) -> None:
    """As increments, so that two slots in one byte both get theirs."""
    places, units = (slots >> 1).astype(np.intp), (slots.astype(np.uint8) & 1) * 15 + 1
    np.add.at(evidence, places, levels * units - (evidence.take(places) & 0x0F * units))


def level_deviations(plain_value: float) -> Floats:
    """For each level, the standard deviation of what a feature adds to the logit."""
    typical_n = _LEAST_N * 2 ** (np.arange(_LEVELS) - 0.5)
    typical_n[0] = 0
    deviations: Floats = _NEW_DEVIATION / np.sqrt(
        1 + typical_n / plain_value**2 / _HALVING_EVIDENCE
    )
    return deviations


def draw_odds_factors(doubts: Floats, strength: float, seed: int | None) -> Floats:
    """What to multiply each item's odds of a click by, in one plausible version of the truth.

    Each call has its own generator, so there is no stream for threads or forked workers to share.
    """
    draws = np.random.default_rng(None if seed is None else abs(seed)).standard_normal(len(doubts))
    factors: Floats = np.exp((strength * doubts * draws).clip(-LARGEST_LOGIT, LARGEST_LOGIT))
    return factors

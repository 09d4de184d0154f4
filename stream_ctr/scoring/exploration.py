"""Thompson sampling with FTRL's own uncertainty (after McMahan et al. 2013, section 6).

A slot's `n`, its sum of squared gradients, says how much the learner has seen of its feature. Only
an item's own features count. The context's are the same for every candidate, and a new user makes
every cross new, so those would add noise without telling which item is worth a try. Of its own
the least known counts, which measures as well as their sum and does not grow with the fields.
"""

import numpy as np

from stream_ctr.learner.frozen import Floats
from stream_ctr.learner.logit import LARGEST_LOGIT
from stream_ctr.scoring.tables import LEAST_N, LEVELS

# Chosen on the simulated shop; see benchmarks/exploration.py.
_NEW_DEVIATION = 0.35  # of what an unseen feature may add to the logit, at a strength of 1
_HALVING_EVIDENCE = 10.0  # halves its variance; it is `n` for a feature whose base value is 1


def level_deviations(plain_value: float) -> Floats:
    """For each level, the standard deviation of what a feature adds to the logit."""
    typical_n = LEAST_N * 2 ** (np.arange(LEVELS) - 0.5)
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

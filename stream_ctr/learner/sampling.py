"""Which unclicked examples are learned, and the one correction for those that are not.

Learning a share `r` of them multiplies every outcome's odds by `1 / r`. The learner allows for that
in its errors, so the weights are those of the whole stream and no reader corrects anything.

That alone would be exact for a perfect model. Noise in the weights lifts the stream's mean score
more than the sample's, so `r` is trimmed until the stream's clicks and predictions agree.
"""

import numpy as np
from numpy.typing import NDArray

from stream_ctr.compiled.jit import inline
from stream_ctr.compiled.machine import folded_product, signed
from stream_ctr.examples import NO_ID

# Arbitrary odd constants. Changing one changes which examples a model learns.
_SALT = signed(0x8C4F_1D37_A6B9_E25B)
_FIRST_ROUND = signed(0xBF58_476D_1CE4_E5B9)
_SECOND_ROUND = signed(0x94D0_49BB_1331_11EB)
_DRAWS = 1 << 48

PLACE, CLICKS, TRIM = range(3)  # what sampling keeps from one example to the next
_GAIN, _PRIOR_CLICKS = 4.0, 3000.0
_LARGEST_TRIM = 0.2


@inline
def is_sampled(identity: int, place: int, rate: float) -> bool:
    """By the id's hash, or without an id by the example's place among all that the model has had.

    Its features would not do, as equal rows would be all in or all out.
    """
    key = place if identity == NO_ID else identity
    draw = folded_product(folded_product(key ^ _SALT, _FIRST_ROUND), _SECOND_ROUND)
    return draw & (_DRAWS - 1) < rate * _DRAWS


@inline
def note_example(sampling: NDArray[np.float64], click: float, label: int, weight: float) -> None:
    """Of every example, sampled or not. The trim's steps shrink, so it adds no noise for long."""
    sampling[PLACE] += 1
    sampling[CLICKS] += weight * label
    step = _GAIN * weight * (label - click) / (_PRIOR_CLICKS + sampling[CLICKS])
    sampling[TRIM] = min(max(sampling[TRIM] + step, -_LARGEST_TRIM), _LARGEST_TRIM)


@inline
def chance_in_sample(chance: float, any_outcome: float, rate: float, trim: float) -> float:
    """An outcome's chance, given that the example is among those learned."""
    return chance / (any_outcome + (1.0 - any_outcome) * rate * (1.0 + trim))

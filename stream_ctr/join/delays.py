"""How long clicks take, as a histogram with eight bins to each doubling."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

BINS = 320
_BINS_PER_DOUBLING = 8
_SHORTEST = 1000  # microseconds


def delay_bin(delay: Any) -> Any:
    return min(int(np.ceil(_BINS_PER_DOUBLING * np.log2(max(delay / _SHORTEST, 1.0)))), BINS - 1)


def percentile(histogram: NDArray[np.int64], share: float) -> float | None:
    """The delay in microseconds that this share of clicks stay within, rounded up to its bin."""
    if not histogram.any():
        return None
    index = np.searchsorted(histogram.cumsum(), share * histogram.sum())
    return float(_SHORTEST * 2 ** (index / _BINS_PER_DOUBLING))

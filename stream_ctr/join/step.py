"""Finds a step down in the click rate by comparing what came before and after it.

The guard's running sums need a well-known rate. This test allows for a short history too, but sees
only a step that lasts to the end of the labels it is given.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_ctr.join.joiner import Labels

Floats = NDArray[np.floating[Any]]

_PLACES = 200  # at which a step is looked for
_LEAST_EXPECTED = 60  # clicks after the step
# The drop must be this many deviations beyond no change, and beyond an ordinary swing.
_TESTS = ((1.0, 5.5), (0.75, 3.3))


class Step(NamedTuple):
    onset: int
    certain: int
    rate: float  # before it


def find_step(labels: Labels, clicks: float, examples: float, scale: float) -> Step | None:
    """`clicks` and `examples` came before. `scale` is how many clicks count as one, at the least."""
    places = np.unique(np.linspace(0, len(labels), _PLACES).astype(np.int64))
    clicked, shown = np.flatnonzero(labels == 1), np.flatnonzero(labels >= 0)
    all_clicks = clicks + np.searchsorted(clicked, places)
    all_examples = examples + np.searchsorted(shown, places)
    to_the_end = all_clicks[-1] - all_clicks, all_examples[-1] - all_examples
    best = int(_deviations(all_clicks, all_examples, *to_the_end, ratio=1.0).argmax())

    before = all_clicks[best], all_examples[best]
    after = all_clicks - before[0], all_examples - before[1]
    rate = float(before[0] / max(before[1], 1.0))
    gaps = np.split(
        np.diff(np.searchsorted(shown, clicked)), [np.searchsorted(clicked, places[best])]
    )
    bunch = max(scale, _bunching(gaps[0][:-1]), _bunching(gaps[1]))
    is_sure = after[1] * rate >= _LEAST_EXPECTED * bunch
    for ratio, least in _TESTS:
        is_sure &= _deviations(*before, *after, ratio=ratio) >= least * np.sqrt(bunch)
    if not is_sure[-1]:
        return None
    return Step(int(places[best]), int(places[is_sure.argmax()]) - 1, rate)


def _bunching(gaps: NDArray[np.int64]) -> float:
    """About 1 if clicks are independent, and more if they come in bunches."""
    return float(gaps.var() / gaps.mean() ** 2) if len(gaps) > 1 else 1.0


def _deviations(
    clicks: Floats, examples: Floats, later_clicks: Floats, later_examples: Floats, *, ratio: float
) -> Floats:
    """How far the later clicks fall short of `ratio` times the earlier rate, by their likelihood."""
    with np.errstate(divide="ignore", invalid="ignore"):
        total = clicks + later_clicks
        expected = total * ratio * later_examples / (examples + ratio * later_examples)
        terms = (
            later_clicks * np.log(later_clicks / expected),
            clicks * np.log(clicks / (total - expected)),
        )
        gain = np.nan_to_num(terms[0]) + np.nan_to_num(terms[1])
        return np.where(later_clicks < expected, np.sqrt(2 * np.maximum(gain, 0)), 0.0)

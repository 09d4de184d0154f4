"""From a model's stored counts to the numbers that the charts draw."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv

from stream_ctr.join import delays
from stream_ctr.learner.metrics import score_at

Floats = NDArray[np.float64]
Counts = NDArray[np.int64]

_MOST_STRETCHES, _MOST_GROUPS = 50, 12
_STEADY_CLICKS = 50  # fewer in a stretch or a group, and it shows mostly chance
_SCORE_BARS = 40


class Stretches(NamedTuple):
    """Sums over successive runs of examples."""

    examples: Floats
    positives: Floats
    loss: Floats
    predicted: Floats
    ends_at: Counts | None  # epoch µs, if the examples had times and came in their order


class Reliability(NamedTuple):
    predicted: Floats
    observed: Floats
    low: Floats
    high: Floats


def stretches(points: Sequence[Mapping[str, Any]]) -> Stretches:
    sums = np.array([[point[name] for name in Stretches._fields[:4]] for point in points], float)
    wanted = np.clip(sums[:, 1].sum() // _STEADY_CLICKS, 10, _MOST_STRETCHES)
    count = int(min(wanted, len(points)))
    starts = np.arange(count) * len(points) // count
    times = np.array([points[end - 1]["time"] or 0 for end in (*starts[1:], len(points))])
    is_timed = count > 1 and times.all() and (np.diff(times) > 0).all()
    examples, positives, loss, predicted = np.add.reduceat(sums, starts).T
    return Stretches(examples, positives, loss, predicted, times if is_timed else None)


def baseline_loss(runs: Stretches) -> Floats:
    """Of always predicting the overall click rate. It needs both labels."""
    rate = runs.positives.sum() / runs.examples.sum()
    loss: Floats = -runs.positives * np.log(rate) - (runs.examples - runs.positives) * np.log1p(
        -rate
    )
    return loss


def reliability(histogram: Counts) -> Reliability:
    """Groups of about equal size, by score, each with a 95% Jeffreys interval."""
    used = np.flatnonzero(histogram.any(axis=1))
    shown, clicked = histogram[used].sum(axis=1), histogram[used, 1]
    count = np.clip(clicked.sum() // _STEADY_CLICKS, 3, _MOST_GROUPS)
    _, starts = np.unique((shown.cumsum() - shown) / shown.sum() * count // 1, return_index=True)
    sums = np.stack((shown, clicked, shown * score_at(used.astype(float) + 0.5)))
    sizes, clicks, predicted = np.add.reduceat(sums, starts, axis=1)
    low, high = (betaincinv(clicks + 0.5, sizes - clicks + 0.5, tail) for tail in (0.025, 0.975))
    observed = clicks / sizes
    return Reliability(
        predicted / sizes, observed, np.minimum(low, observed), np.maximum(high, observed)
    )


def roc(histogram: Counts) -> tuple[Floats, Floats]:
    """The shares of unclicked and of clicked examples above each cut-off, from the highest down."""
    above = np.vstack(([0, 0], histogram[histogram.any(axis=1)][::-1].cumsum(axis=0)))
    return above[:, 0] / above[-1, 0], above[:, 1] / above[-1, 1]


def clicks_in_top(histogram: Counts, share: float) -> float:
    """The share of all clicks that fell on this share of examples, the best scored."""
    unclicked, clicked = roc(histogram)
    negatives, positives = histogram.sum(axis=0)
    taken = (unclicked * negatives + clicked * positives) / (negatives + positives)
    return float(np.interp(share, taken, clicked))


def score_bars(histogram: Counts) -> tuple[Floats, Counts]:
    """Edges, and each label's counts between them. A few stray scores go in the outermost bars."""
    running = histogram.sum(axis=1).cumsum()
    first, last = np.searchsorted(running, np.array([0.0005, 0.9995]) * running[-1])
    width = (last - first) // _SCORE_BARS + 1
    edges = np.arange(first, last + width + 1, width)
    return score_at(edges.astype(float)), np.add.reduceat(histogram, np.r_[0, edges[1:-1]])


def delay_curve(histogram: Counts) -> tuple[Floats, Floats]:
    """Delays in µs, and the share of clicks that came within each."""
    running = histogram[histogram > 0].cumsum()
    within = [delays.percentile(histogram, (count - 0.5) / running[-1]) for count in running]
    return np.array(within, float), running / running[-1]

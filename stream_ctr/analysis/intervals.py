"""How far chance could move a figure.

Rows of one page, visit or burst are alike, so the units of chance are runs of consecutive rows.
`scipy.stats` is left alone, as importing it takes longer than most of these studies.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_ctr.learner.metrics import BINS, Metrics

CONFIDENCE = 0.95
FIGURES = ("log_loss", "normalized_entropy", "auc", "calibration")
_RUNS = 200
_RESAMPLES = 1000
_RANKS = 256  # a resample's AUC is taken from so many bins of about equal counts

Floats = NDArray[np.float64]


def _run_of_each(rows: int) -> NDArray[np.int64]:
    return np.arange(rows) * min(_RUNS, rows) // rows


def mean_interval(values: Floats) -> tuple[float, float]:
    """Student's, on the means of the runs."""
    from scipy.special import stdtrit

    runs = _run_of_each(len(values))
    means = np.bincount(runs, values) / np.bincount(runs)
    margin = stdtrit(len(means) - 1, (1 + CONFIDENCE) / 2) * means.std(ddof=1) / len(means) ** 0.5
    return float(values.mean() - margin), float(values.mean() + margin)


def compare(predictions: Sequence[Floats], labels: NDArray[np.int8], seed: int) -> dict[str, Any]:
    """The figures of one or two `models`, and the first's less the second's as their `difference`.

    Each has `intervals`, from a bootstrap that draws the same rows for both models.
    """
    figures, tallies = zip(*(_tally(each, labels) for each in predictions), strict=True)
    values = _with_difference(np.array(figures))
    ends = _bootstrap(np.stack(tallies), seed) if len(labels) > 1 else np.full((2, 3, 4), np.nan)
    described = [
        {name: None if np.isnan(value) else value for name, value in zip(FIGURES, row, strict=True)}
        | {
            "intervals": {
                name: None if np.isnan(pair).any() else pair
                for name, pair in zip(FIGURES, ends[:, index].T.tolist(), strict=True)
            }
        }
        for index, row in enumerate(values.tolist())
    ]
    return {
        "examples": len(labels),
        "positives": int(labels.sum()),
        "models": described[:2],
        "difference": described[2] if len(predictions) == 2 else None,
    }


def _with_difference(figures: Floats) -> Floats:
    return np.concatenate((figures, figures[:1] - figures[1:2])) if len(figures) == 2 else figures


def _figures(metrics: Metrics) -> Floats:
    figures = metrics.figures()
    return np.array([figures[name] for name in FIGURES], np.float64)  # None becomes NaN


def _tally(probabilities: Floats, labels: NDArray[np.int8]) -> tuple[Floats, Floats]:
    """The figures, and for each run its metrics' sums and histogram, which add up over runs."""
    metrics, runs = Metrics(), _run_of_each(len(labels))
    losses, bins = metrics.add(probabilities, labels)
    counts = np.bincount(bins, minlength=BINS)
    # By their middles, so that a score which very many rows share is not merged with the next.
    ranks = ((counts.cumsum() - (counts + 1) // 2) * _RANKS // len(labels))[bins]
    cells = 2 * (runs * _RANKS + ranks) + labels
    histograms = np.bincount(cells, minlength=2 * _RANKS * (runs[-1] + 1)).reshape(-1, 2 * _RANKS)
    sums = np.bincount(runs, losses), np.bincount(runs, probabilities)
    return _figures(metrics), np.column_stack((*sums, histograms))


def _bootstrap(tallies: Floats, seed: int) -> Floats:
    """The low and high ends, for each model and their difference, of each figure."""
    runs = tallies.shape[1]
    drawn = np.random.default_rng(seed).integers(runs, size=(_RESAMPLES, runs))
    times_drawn: Any = np.apply_along_axis(np.bincount, 1, drawn, minlength=runs)
    figures = [
        [_figures(Metrics(row[:2], row[2:].reshape(-1, 2))) for row in model]
        for model in times_drawn.astype(np.float64) @ tallies
    ]
    # NaN if any resample lacks a label: with so few of it, an interval would promise too much.
    tail = (1 - CONFIDENCE) / 2
    return np.quantile(_with_difference(np.array(figures)), (tail, 1 - tail), axis=1)

"""Progressive metrics in bounded memory: each prediction is judged before its update."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

BINS = 4096  # of equal width in the logit, which keeps the AUC within a few ten-thousandths
_LARGEST_LOGIT = 16.0
LOSS, PREDICTED = range(2)


class Judged(NamedTuple):
    losses: NDArray[np.float64]  # before weighting
    bins: NDArray[np.int64]


@dataclass
class Metrics:
    sums: NDArray[np.float64] = field(default_factory=lambda: np.zeros(2))
    # The weight of negatives and of positives in each bin of the prediction.
    histogram: NDArray[Any] = field(default_factory=lambda: np.zeros((BINS, 2)))

    def add(
        self,
        probabilities: NDArray[np.float64],
        labels: NDArray[np.int8],
        weights: NDArray[np.float64] | None = None,
    ) -> Judged:
        log_click, log_no_click = np.log(probabilities), np.log1p(-probabilities)
        losses = -np.where(labels, log_click, log_no_click)
        terms = np.stack((losses, probabilities), axis=1)
        if weights is not None:
            terms *= weights[:, None]
        # Summed in order, so that the result does not depend on the size of batches.
        self.sums = np.concatenate((self.sums[None], terms)).cumsum(axis=0)[-1].copy()
        scaled = (log_click - log_no_click + _LARGEST_LOGIT) * (BINS / 2 / _LARGEST_LOGIT)
        bins = scaled.clip(0, BINS - 1).astype(np.int64)
        add_in_order(self.histogram, 2 * bins + labels, weights)
        return Judged(losses, bins)

    def figures(self) -> dict[str, float | None]:
        """None stands for a figure that needs examples, or both labels, that have not come yet."""
        by_bin_negative, by_bin_positive = self.histogram.T.astype(np.float64)
        negatives, positives = float(by_bin_negative.sum()), float(by_bin_positive.sum())
        examples = negatives + positives
        loss = float(self.sums[LOSS])
        figures = {
            "log_loss": loss / examples if examples else None,
            "normalized_entropy": None,
            "auc": None,
            "calibration": float(self.sums[PREDICTED]) / positives if positives else None,
        }
        if positives and negatives:
            entropy = -sum(count * math.log(count / examples) for count in (positives, negatives))
            outranked = by_bin_negative.cumsum() - by_bin_negative / 2
            figures["normalized_entropy"] = loss / entropy
            figures["auc"] = float((by_bin_positive * outranked).sum()) / (positives * negatives)
        return figures


def add_in_order(
    histogram: NDArray[np.float64], cells: NDArray[np.int64], weights: NDArray[np.float64] | None
) -> None:
    """One at a time, unlike `bincount`, whose sums of fractions would depend on the batches."""
    np.add.at(histogram.reshape(-1), cells, 1.0 if weights is None else weights)


def percentiles(histogram: NDArray[np.float64], percents: tuple[int, ...]) -> dict[str, float]:
    """Of the predictions, each at the middle of its bin. There may be any number of bins."""
    running = (histogram[:, 0] + histogram[:, 1]).cumsum()
    bins = np.searchsorted(running, np.array(percents) / 100 * running[-1])
    scores = score_at(bins + 0.5, len(histogram)).tolist()
    return {f"p{percent}": score for percent, score in zip(percents, scores, strict=True)}


def score_at(places: NDArray[np.float64], bins: int = BINS) -> NDArray[np.float64]:
    """The predictions at these places along a histogram, where bin `i` runs from `i` to `i + 1`."""
    scores: NDArray[np.float64] = 1 / (1 + np.exp(-(places / bins * 2 - 1) * _LARGEST_LOGIT))
    return scores

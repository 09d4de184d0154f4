"""How well a model has predicted, over its whole life and lately, in a fixed amount of memory.

Both views are rows of the same sums. The curve's points span the life, so they widen as it goes on.
Blocks stay short, with a few hundred clicks each, and only the latest are kept. Rows are cut at
counts of examples and sums are whole numbers, so the size of batches changes nothing.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_ctr.examples import NO_POSITION, NO_SCORE, Records
from stream_ctr.learner import metrics
from stream_ctr.learner.metrics import Judged, Metrics

Rows = NDArray[np.int64]

# A row's columns. TIME is the `ts` of its last example, or 0; the rest add up.
EXAMPLES, POSITIVES, LOSS, PREDICTED, SERVED, SERVED_POSITIVES, TIME = range(7)
_COLUMNS = TIME + 1
UNIT = 1 << 22  # of LOSS, PREDICTED and SERVED, which leaves room for 10^12 examples

POINTS = 200
_NARROWEST_POINT = 100
KEPT_BLOCKS = 256  # more than the largest batch fills
RECENT_BLOCKS = 20  # the last of which is still filling
_BLOCK_CLICKS = 250
_SHORTEST_BLOCK, _LONGEST_BLOCK = 2000, 500_000
_COARSER = 8  # recent predictions are binned so many times less finely than lifetime ones
_BINS = metrics.BINS // _COARSER


class Curve:
    def __init__(self) -> None:
        self._points = np.zeros((POINTS, _COLUMNS), np.int64)
        self._blocks = np.zeros((KEPT_BLOCKS, _COLUMNS), np.int64)  # these two are rings
        self._histograms = np.zeros((RECENT_BLOCKS, _BINS, 2), np.int64)
        self._filling = np.zeros(2, np.int64)  # the open block's number, and its size when full

    @property
    def arrays(self) -> dict[str, Rows]:
        """All that there is to store, as flat views."""
        return {
            "curve": self._points.reshape(-1),
            "blocks": self._blocks.reshape(-1),
            "block_scores": self._histograms.reshape(-1),
            "open_block": self._filling,
        }

    @property
    def closed_blocks(self) -> int:
        return int(self._filling[0])

    def blocks(self, start: int, end: int) -> Rows:
        return self._blocks.take(np.arange(max(start, 0), end), axis=0, mode="wrap")

    def add(
        self,
        rows: Records,
        probabilities: NDArray[np.float64],
        judged: Judged,
        first_position: int = NO_POSITION,
    ) -> None:
        """`rows` are those of the examples that were learned."""
        # A served score is for the first position, and says little of the clicks in any other.
        is_first = (rows["position"] == first_position) | (rows["position"] == NO_POSITION)
        labels, served = rows["label"], np.where(is_first, rows["served"], NO_SCORE)
        terms = np.empty((TIME, len(rows)), np.int64)
        terms[EXAMPLES], terms[POSITIVES] = 1, labels
        terms[LOSS] = judged.losses * UNIT + 0.5
        terms[PREDICTED] = probabilities * UNIT + 0.5
        terms[SERVED] = np.maximum(served, 0) * UNIT + 0.5
        terms[SERVED_POSITIVES] = terms[POSITIVES] & (served >= 0)
        self._add_to_points(terms, rows["ts"])
        self._add_to_blocks(terms, rows["ts"], judged.bins // _COARSER * 2 + labels)

    def _add_to_points(self, terms: Rows, times: Rows) -> None:
        points, at = self._points, 0
        total = int(points[:, EXAMPLES].sum())
        while at < len(times):
            width = _NARROWEST_POINT << (total // (POINTS * _NARROWEST_POINT)).bit_length()
            if total == POINTS * width // 2 and width > _NARROWEST_POINT:
                points[1::2, :TIME] += points[::2, :TIME]
                points[: POINTS // 2] = points[1::2].copy()
                points[POINTS // 2 :] = 0
            end = min(at + width - total % width, len(times))
            _extend(points[total // width], terms[:, at:end], times[end - 1])
            total, at = total + end - at, end

    def _add_to_blocks(self, terms: Rows, times: Rows, cells: Rows) -> None:
        at = 0
        while at < len(times):
            number, size = self._filling.tolist()
            block = self._blocks[number % KEPT_BLOCKS]
            room = max(size, _SHORTEST_BLOCK) - int(block[EXAMPLES])
            if room <= 0:
                self._open_block(number + 1, int(block[EXAMPLES]), int(block[POSITIVES]))
                continue
            end = min(at + room, len(times))
            _extend(block, terms[:, at:end], times[end - 1])
            counts = np.bincount(cells[at:end], minlength=2 * _BINS)
            self._histograms[number % RECENT_BLOCKS] += counts.reshape(_BINS, 2)
            at = end

    def _open_block(self, number: int, last_examples: int, last_positives: int) -> None:
        size = _BLOCK_CLICKS * last_examples // max(last_positives, 1)
        self._filling[:] = number, min(size, 4 * last_examples, _LONGEST_BLOCK)
        self._blocks[number % KEPT_BLOCKS] = self._histograms[number % RECENT_BLOCKS] = 0

    def points(self) -> list[dict[str, Any]]:
        """The learning curve. Losses and predictions are sums, and times are epoch µs."""
        return [
            {
                "examples": point[EXAMPLES],
                "positives": point[POSITIVES],
                "loss": point[LOSS] / UNIT,
                "predicted": point[PREDICTED] / UNIT,
                "time": point[TIME] or None,
            }
            for point in self._points.tolist()
            if point[EXAMPLES]
        ]

    def served_calibration(self) -> float | None:
        return _served_calibration(self._points.sum(axis=0).tolist())

    def recent(self) -> dict[str, Any]:
        end = self.closed_blocks + 1
        sums = self.blocks(end - RECENT_BLOCKS, end).sum(axis=0).tolist()
        if sums[EXAMPLES] <= 0:
            return {}
        histogram = self._histograms.sum(axis=0)
        return {
            **Metrics(np.array([sums[LOSS], sums[PREDICTED]]) / UNIT, histogram).figures(),
            "served_calibration": _served_calibration(sums),
            "examples": sums[EXAMPLES],
            "click_rate": sums[POSITIVES] / sums[EXAMPLES],
            "mean_score": sums[PREDICTED] / UNIT / sums[EXAMPLES],
            "scores": metrics.percentiles(histogram, (1, 10, 50, 90, 99)),
        }


def _extend(row: Rows, terms: Rows, time: int) -> None:
    row[:TIME] += terms.sum(axis=1)
    row[TIME] = max(time, 0)


def _served_calibration(sums: list[int]) -> float | None:
    return sums[SERVED] / UNIT / sums[SERVED_POSITIVES] if sums[SERVED_POSITIVES] else None

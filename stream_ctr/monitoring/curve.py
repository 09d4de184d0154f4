"""How well a model has predicted, over its whole life and lately, in a fixed amount of memory.

Both views are rows of the same sums. The curve's points span the life, so they widen as it goes on.
Blocks stay short, with a few hundred clicks each, and only the latest are kept. Rows are cut at
counts of examples and sums are whole numbers, so the size of batches changes nothing.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_ctr.examples import NO_POSITION, Records, example_weights
from stream_ctr.learner import metrics
from stream_ctr.learner.metrics import Judged, Metrics

Rows = NDArray[np.int64]
Floats = NDArray[np.float64]

# A row's columns. TIME is the `ts` of its last example, or 0; the rest add up.
# EXAMPLES and POSITIVES count rows. The sums from SHOWN on are weighted.
EXAMPLES, POSITIVES, SHOWN, CLICKED, LOSS, PREDICTED, SERVED, SERVED_CLICKED, TIME = range(9)
_COLUMNS = TIME + 1
UNIT = 1 << 22  # of the weighted sums, which leaves room for 10^12 examples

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
        self._histograms = np.zeros((RECENT_BLOCKS, _BINS, 2))
        self._filling = np.zeros(2, np.int64)  # the open block's number, and its size when full

    @property
    def arrays(self) -> dict[str, NDArray[Any]]:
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
        """`rows` are those of the examples that were predicted."""
        terms = np.empty((TIME, len(rows)), np.int64)
        terms[EXAMPLES], terms[POSITIVES] = 1, rows["label"]
        weights = example_weights(rows)
        terms[SHOWN] = in_units(1.0, weights)
        np.multiply(terms[SHOWN], terms[POSITIVES], out=terms[CLICKED])
        terms[LOSS] = in_units(judged.losses, weights)
        terms[PREDICTED] = in_units(probabilities, weights)
        terms[SERVED] = terms[SERVED_CLICKED] = 0
        if (has_score := rows["served"] >= 0).any():
            # A served score is for the first position, and says little of the clicks in any other.
            has_score &= (rows["position"] == first_position) | (rows["position"] == NO_POSITION)
            served = np.where(has_score, rows["served"], 0).astype(np.float64)
            terms[SERVED] = in_units(served, weights)
            np.multiply(terms[CLICKED], has_score, out=terms[SERVED_CLICKED])
        self._add_to_points(terms, rows["ts"])
        cells = judged.bins // _COARSER * 2 + terms[POSITIVES]
        self._add_to_blocks(terms, rows["ts"], cells, weights)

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

    def _add_to_blocks(self, terms: Rows, times: Rows, cells: Rows, weights: Floats | None) -> None:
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
            own = None if weights is None else weights[at:end]
            metrics.add_in_order(self._histograms[number % RECENT_BLOCKS], cells[at:end], own)
            at = end

    def _open_block(self, number: int, last_examples: int, last_positives: int) -> None:
        size = _BLOCK_CLICKS * last_examples // max(last_positives, 1)
        self._filling[:] = number, min(size, 4 * last_examples, _LONGEST_BLOCK)
        self._blocks[number % KEPT_BLOCKS] = self._histograms[number % RECENT_BLOCKS] = 0

    def points(self) -> list[dict[str, Any]]:
        """The learning curve. All are weighted sums but the times, which are epoch µs."""
        return [
            {
                "examples": _count(point[SHOWN]),
                "positives": _count(point[CLICKED]),
                "loss": point[LOSS] / UNIT,
                "predicted": point[PREDICTED] / UNIT,
                "time": point[TIME] or None,
            }
            for point in self._points.tolist()
            if point[EXAMPLES]
        ]

    def served_calibration(self) -> float | None:
        return _served_calibration(_totals(self._points))

    def click_rate(self) -> float | None:
        sums = _totals(self._points)
        return sums[CLICKED] / sums[SHOWN] if sums[SHOWN] else None

    def recent(self) -> dict[str, Any]:
        end = self.closed_blocks + 1
        sums = _totals(self.blocks(end - RECENT_BLOCKS, end))
        if sums[SHOWN] <= 0:
            return {}
        histogram = self._histograms.sum(axis=0)
        return {
            **Metrics(np.array([sums[LOSS], sums[PREDICTED]]) / UNIT, histogram).figures(),
            "served_calibration": _served_calibration(sums),
            "examples": int(sums[EXAMPLES]),
            "click_rate": sums[CLICKED] / sums[SHOWN],
            "mean_score": sums[PREDICTED] / sums[SHOWN],
            "scores": metrics.percentiles(histogram, (1, 10, 50, 90, 99)),
        }


def in_units(terms: Any, weights: Floats | None) -> Any:
    """Weighted, and ready to be cut down to whole numbers."""
    return terms * (UNIT if weights is None else weights * UNIT) + 0.5


def _count(units: int) -> float:
    return units / UNIT if units % UNIT else units // UNIT


def _totals(rows: Rows) -> list[float]:
    totals: list[float] = rows.sum(axis=0, dtype=np.float64).tolist()
    return totals


def _extend(row: Rows, terms: Rows, time: int) -> None:
    row[:TIME] += terms.sum(axis=1)
    row[TIME] = max(time, 0)


def _served_calibration(sums: list[float]) -> float | None:
    return sums[SERVED] / sums[SERVED_CLICKED] if sums[SERVED_CLICKED] else None

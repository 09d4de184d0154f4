"""Counts a scorer's own calls, how long they took and what they gave.

Each figure is a plain count or sum, so those of several processes can be added up.
"""

from bisect import bisect_left
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_ctr.monitoring.table import LATENCY_BOUNDS, SCORE_BOUNDS

_SPREAD = 2_654_435_761  # a prime, so that the sampled place goes round every list


class _Tally:
    def __init__(self) -> None:
        self.calls = self.items = 0
        self.latencies, self.seconds = [0] * (len(LATENCY_BOUNDS) + 1), 0.0
        self.scores, self.score_sum = [0] * (len(SCORE_BOUNDS) + 1), 0.0

    def figures(self) -> dict[str, Any]:
        return {
            "calls": self.calls,
            "items": self.items,
            "latency_seconds": {"counts": self.latencies, "sum": self.seconds},
            "scores": {"counts": self.scores, "sum": self.score_sum},
        }


class Usage:
    """Every call is timed. One score of each is sampled, as binning them all would slow it.

    A call borrows a tally for itself, as it does a desk: a fork could leave a lock held for ever.
    """

    def __init__(self) -> None:
        self._tallies = [_Tally()]
        self._free = deque(self._tallies)

    def record(self, scores: NDArray[np.float64], seconds: float) -> None:
        try:
            tally = self._free.pop()
        except IndexError:
            self._tallies.append(tally := _Tally())
        tally.calls += 1
        tally.latencies[bisect_left(LATENCY_BOUNDS, seconds)] += 1
        tally.seconds += seconds
        if items := len(scores):
            score = scores.item(tally.calls * _SPREAD % items)
            tally.items += items
            tally.scores[bisect_left(SCORE_BOUNDS, score)] += 1
            tally.score_sum += score
        self._free.append(tally)

    def figures(self) -> Any:
        return add_up(tally.figures() for tally in self._tallies.copy())


def add_up(figures: Iterable[Any]) -> Any:
    """The sum of several processes' `usage`, or of any other counts that have one shape."""
    parts = list(figures)
    if isinstance(parts[0], Mapping):
        return {key: add_up(part[key] for part in parts) for key in parts[0]}
    if isinstance(parts[0], list):
        return [sum(column) for column in zip(*parts, strict=True)]
    return sum(parts)

"""Tells when impressions match far fewer, or far more, clicks than the trailing rate predicts.

Three cumulative sums (Page's test) each add up the gap between the clicks that came and a share
of those expected, never going under 0. One that reaches its threshold is an alarm, and the fault
began where that sum last stood at 0. While a sum is above 0, its expected rate is frozen, so that a
fault cannot become its own baseline.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_ctr.compiled.jit import inline, kernel
from stream_ctr.config import MINUTE
from stream_ctr.examples import UNLABELLED
from stream_ctr.join.joiner import Labels, Times

STOPPED, DROPPED, FLOODED, NEVER_CLICKED = range(4)
_DETECTORS = 3
_SHARES = np.array([0.2, 0.66, 2.5])  # of the trailing rate: a rate beyond this is a fault
_SIGNS = np.array([1.0, 1.0, -1.0])
_THRESHOLDS = np.array([10.0, 40.0, 50.0])  # in clicks

_MEMORY_CLICKS = 2000  # the trailing rate covers this many clicks,
_MEMORY_TIME = 30 * MINUTE  # or this long if that is more
_CLICKLESS_EXAMPLES = 200  # a new model expects its first click within this many
FIRST_CLICKS = 20  # enough for a first idea of the rate
_LOOK_AHEAD_CLICKS = 1000

# The state is one array: these figures, then each detector's sum, then each one's expected rate.
_CLICKS, _EXAMPLES, _CLICKLESS, _LAST_CLICK, _LOW_RATE, _HIGH_RATE, _SUMS = range(7)
_RATES = _SUMS + _DETECTORS
STATE_SIZE = _RATES + _DETECTORS


class Alarm(NamedTuple):
    cause: int
    onset: int  # indexes of examples: where the fault most likely began,
    earliest: int  # how early it may have,
    first: int  # where it became certain,
    last: int  # and where it last was


class Guard:
    def __init__(self, state: list[float]) -> None:
        self.state = np.array(state or [0.0] * STATE_SIZE, np.float64).reshape(STATE_SIZE)

    def copy(self) -> "Guard":
        return Guard(self.state.tolist())

    @property
    def clicks(self) -> float:
        return float(self.state[_CLICKS])

    @property
    def rate(self) -> float:
        return self.clicks / max(float(self.state[_EXAMPLES]), 1.0)

    @property
    def look_ahead(self) -> float:
        """How many examples it may take to be sure of a fault."""
        return _LOOK_AHEAD_CLICKS / self.rate if self.clicks >= FIRST_CLICKS else math.inf

    @property
    def is_calm(self) -> bool:
        thresholds = _THRESHOLDS * _threshold_scale(self.clicks)
        return bool((self.state[_SUMS:_RATES] < thresholds / 2).all())

    def calm_down(self) -> None:
        self.state[_SUMS:_RATES] = 0

    def forget(self) -> None:
        """Take whatever comes next as normal, even no clicks at all."""
        self.state[:] = 0
        self.state[_CLICKLESS] = -(2.0**60)

    def preview(self, labels: Labels, arrivals: Times) -> Alarm | None:
        """The alarm that these examples would raise."""
        trial = self.copy()
        if not self.clicks and self.state[_CLICKLESS] >= 0:
            clicked = np.flatnonzero(labels == 1)[: 5 * FIRST_CLICKS]
            clickless = self.state[_CLICKLESS] + np.count_nonzero(labels != UNLABELLED)
            if not len(clicked) and clickless >= _CLICKLESS_EXAMPLES:
                return Alarm(NEVER_CLICKED, 0, 0, 0, len(labels) - 1)
            if len(clicked) >= FIRST_CLICKS:
                # With no rate yet, judge the start by what follows its first click.
                start = slice(clicked[0], clicked[-1] + 1)
                self.watch(labels[start], arrivals[start])
                self.calm_down()
                trial = self.copy()
        return trial.watch(labels, arrivals)

    def watch(self, labels: Labels, arrivals: Times, *, adapt: bool = True) -> Alarm | None:
        """Take these examples in. Unless told not to `adapt`, they move the trailing rate."""
        rate = self.rate
        onsets = np.zeros(_DETECTORS, np.int64)
        cause, onset, first, last = _watch(labels, arrivals, adapt, self.state, onsets)
        if first < 0:
            return None
        margin = int(2 * _THRESHOLDS[cause] / (rate or self.rate))
        return Alarm(cause, onset, max(onset - margin, 0), first, last)


@inline
def _threshold_scale(clicks: float) -> float:
    """Heavy traffic has bursts that chance does not explain, and can afford more evidence."""
    return min(max(clicks / 5000, 1.0), 10.0)


@inline
def _poisson_bound(count: float, deviations: float) -> float:
    """Wilson and Hilferty's approximation of the mean that could have given this count."""
    return count * max(1 - 1 / (9 * count) + deviations / (3 * math.sqrt(count)), 0.0) ** 3


@inline
def _add_click(state: NDArray[np.float64], arrival: int) -> None:
    elapsed = max(arrival - state[_LAST_CLICK], 0.0)
    kept = 1 - min(1 / _MEMORY_CLICKS, elapsed / _MEMORY_TIME)
    state[_LAST_CLICK] = arrival
    clicks = state[_CLICKS] = state[_CLICKS] * kept + 1
    examples = state[_EXAMPLES] = max(state[_EXAMPLES] * kept, clicks)
    state[_LOW_RATE] = _poisson_bound(max(clicks - 1, 1e-9), -2.0) / examples
    state[_HIGH_RATE] = _poisson_bound(clicks + 1, 2.0) / examples


@kernel
def _watch(
    labels: Labels,
    arrivals: Times,
    adapt: bool,
    state: NDArray[np.float64],
    onsets: NDArray[np.int64],
) -> tuple[int, int, int, int]:
    cause = onset = first = last = -1
    for index in range(len(labels)):
        label = labels[index]
        if label == UNLABELLED:
            continue
        if state[_CLICKS] == 0:
            state[_CLICKLESS] += 1
        else:
            scale = _threshold_scale(state[_CLICKS])
            for detector in range(_DETECTORS):
                total = state[_SUMS + detector]
                if total == 0:
                    onsets[detector] = index
                    state[_RATES + detector] = state[
                        _HIGH_RATE if detector == FLOODED else _LOW_RATE
                    ]
                total += _SIGNS[detector] * (_SHARES[detector] * state[_RATES + detector] - label)
                threshold = _THRESHOLDS[detector] * scale
                state[_SUMS + detector] = min(max(total, 0.0), threshold)
                if total >= threshold:
                    if first < 0:
                        cause, onset, first = detector, onsets[detector], index
                    last = index
            state[_EXAMPLES] += adapt
        if label and adapt:
            _add_click(state, arrivals[index])
    return cause, onset, first, last

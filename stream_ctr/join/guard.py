"""Tells when impressions match far fewer, or far more, clicks than the trailing rate predicts.

Three cumulative sums (Page's test) each add up the gap between the clicks that came and a share
of those expected, never going under 0. One that reaches its threshold is an alarm, and the fault
began where that sum last stood at 0. While a sum is above 0, its expected rate is frozen, so that a
fault cannot become its own baseline.

Clicks come in bunches, as one keen user clicks several items of a page. The spread of the gaps
between clicks measures this, and the thresholds grow with it.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_ctr.compiled.jit import inline, kernel
from stream_ctr.config import MINUTE
from stream_ctr.examples import UNLABELLED
from stream_ctr.join.joiner import Labels, Times
from stream_ctr.join.step import find_step

STOPPED, DROPPED, FLOODED, NEVER_CLICKED = range(4)
_DETECTORS = 3
_SHARES = np.array([0.2, 0.63, 2.5])  # of the trailing rate: a rate beyond this is a fault
_SIGNS = np.array([1.0, 1.0, -1.0])
_THRESHOLDS = np.array([10.0, 40.0, 50.0])  # in clicks
_ONSET_DOUBT = np.array([20.0, 80.0, 10.0])  # in clicks: how much earlier a fault may have begun
_TOLERATED_ERROR = 1.15  # the shares leave room for a trailing rate that is this much too high
_CALM = 0.25  # a fault is over once every sum is under this share of its threshold

_MEMORY_CLICKS = 2000  # the trailing rate covers this many clicks,
_MEMORY_TIME = 30 * MINUTE  # or this long if that is more
_CLICKLESS_EXAMPLES = 200  # a new model waits for a click once it has this many,
_LONGEST_LEAD = 5000  # and for a click rate while it has more than this for each click
_FIRST_CLICKS = 20  # enough for a first idea of the rate
_CLICKS_FOR_DROPS = 300  # enough to tell a drop from a lucky start
_LOOK_AHEAD_CLICKS = 1500

# The state is one array: these figures, then each detector's sum, then each one's expected rate.
_CLICKS, _EXAMPLES, _CLICKLESS, _LAST_CLICK, _GAP, _GAP_SQUARES = range(6)
_SCALE, _NEXT_SCALE, _LOW_RATE, _NEXT_LOW_RATE, _CLICKS_TO_NEXT, _HIGH_RATE, _SUMS = range(6, 13)
_RATES = _SUMS + _DETECTORS
STATE_SIZE = _RATES + _DETECTORS


class Alarm(NamedTuple):
    cause: int
    onset: int  # indexes of examples: where the fault most likely began,
    earliest: int  # how early it may have,
    certain: int  # and where it was beyond doubt
    rate: float = 0.0  # before the fault, if that is better known than the trailing rate


class Fault(NamedTuple):
    length: int  # how many of these examples it is sure to cover
    is_over: bool


class Guard:
    def __init__(self, state: list[float]) -> None:
        self.state = np.array(state or [0.0] * STATE_SIZE, np.float64).reshape(STATE_SIZE)

    def copy(self) -> "Guard":
        return Guard(self.state.tolist())

    @property
    def rate(self) -> float:
        return float(self.state[_CLICKS] / max(self.state[_EXAMPLES], 1.0))

    @property
    def awaits_first_click(self) -> bool:
        return bool(self.state[_CLICKS] == 0 and self.state[_CLICKLESS] >= 0)

    @property
    def look_ahead(self) -> float:
        """How many examples it may take to be sure of a fault."""
        if not self._knows_rate:
            return math.inf
        return _LOOK_AHEAD_CLICKS * float(self.state[_SCALE]) / self.rate

    @property
    def _knows_rate(self) -> bool:
        return round(float(self.state[_CLICKS])) >= _FIRST_CLICKS

    def preview(self, labels: Labels, arrivals: Times, judged: int | None = None) -> Alarm | None:
        """The alarm that the first `judged` of these examples would raise.

        A new guard looks for its first clicks in all of them, and keeps the rate that it finds.
        """
        if not self._knows_rate and self.state[_CLICKLESS] >= 0:
            trial = self.copy()
            lead = trial.find_rate(labels, arrivals)
            if trial._knows_rate:
                self.state = trial.state
            elif not lead.is_over:
                most = max(_CLICKLESS_EXAMPLES, _LONGEST_LEAD * self.state[_CLICKS])
                allowed = max(int(most - self.state[_CLICKLESS] - self.state[_EXAMPLES]), 1)
                shown = np.flatnonzero(labels != UNLABELLED)
                if len(shown) >= allowed:
                    return Alarm(NEVER_CLICKED, 0, 0, int(shown[allowed - 1]))
        labels = labels[:judged]
        alarm = self.copy().watch(labels, arrivals[:judged])
        # In a young model the sums find a drop late, once it has pulled their rate down.
        step = self._find_step(labels) if alarm is None or alarm.cause == DROPPED else None
        return step if step and (alarm is None or step.certain < alarm.onset) else alarm

    def _find_step(self, labels: Labels) -> Alarm | None:
        if not self._knows_rate or len(labels) * self.rate < _FIRST_CLICKS:
            return None
        clicks, examples, scale = self.state[[_CLICKS, _EXAMPLES, _SCALE]].tolist()
        step = find_step(labels, clicks, examples, scale if clicks >= _CLICKS_FOR_DROPS else 1.0)
        if step is None:
            return None
        margin = int(_ONSET_DOUBT[STOPPED] / step.rate)
        return Alarm(DROPPED, step.onset, max(step.onset - margin, 0), step.certain, step.rate)

    def watch(self, labels: Labels, arrivals: Times) -> Alarm | None:
        """Take these examples into the trailing rate, and return their first alarm."""
        onsets = np.zeros(_DETECTORS, np.int64)
        cause, onset, certain, margin = _watch(labels, arrivals, self.state, onsets)
        return None if certain < 0 else Alarm(cause, onset, max(onset - margin, 0), certain)

    def find_rate(self, labels: Labels, arrivals: Times) -> Fault:
        """Follow the clickless start of a new model, as far as it takes to trust the clicks."""
        clicked = np.flatnonzero(labels == 1)[:_FIRST_CLICKS].tolist()
        length = 0 if self.state[_CLICKS] else min(clicked, default=len(labels))
        end = clicked[-1] + 1 if len(clicked) == _FIRST_CLICKS else len(labels)
        self.watch(labels[:end], arrivals[:end])
        self.calm_down()
        clicks, examples, lead = self.state[[_CLICKS, _EXAMPLES, _CLICKLESS]]
        is_chance = clicks and max(lead, examples / clicks) <= _LONGEST_LEAD
        return Fault(length, bool(is_chance or self._knows_rate))

    def sound(self, alarm: Alarm) -> None:
        """Take a fault as certain. A stop that turns into a drop is still one fault."""
        for detector in (FLOODED,) if alarm.cause == FLOODED else (STOPPED, DROPPED):
            self.state[_SUMS + detector] = _THRESHOLDS[detector] * self.state[_SCALE]
            self.state[_RATES + detector] = alarm.rate or _expected_rate(self.state, detector)

    def follow(self, labels: Labels) -> Fault:
        """Follow a fault that has been sounded, leaving the trailing rate as it is."""
        return Fault(*_follow(labels, self.state))

    def calm_down(self) -> None:
        self.state[_SUMS:_RATES] = 0

    def start_over(self, labels: Labels, arrivals: Times) -> None:
        """Take the rate of these examples as normal, even if they have no click at all."""
        self.state[:] = 0
        self.state[_CLICKLESS] = -(2.0**60)
        self.watch(labels, arrivals)
        self.calm_down()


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
    state[_GAP_SQUARES] = state[_GAP_SQUARES] * kept + (state[_GAP] * clicks / examples) ** 2
    state[_GAP] = 0
    bunch = min(max(state[_GAP_SQUARES] / clicks - 1, 1.0), 20.0)
    # Heavy traffic has swings that chance does not explain, and can afford more evidence.
    scale = max(bunch, min(clicks / 5000, 10.0))
    bunch += 50 / clicks  # the first few clicks may all be one bunch
    state[_HIGH_RATE] = bunch * _poisson_bound(clicks / bunch + 1, 2.0) / examples
    # The low rate and the scale lag, or a drop could drag them along and never be found.
    state[_CLICKS_TO_NEXT] -= 1
    if state[_CLICKS_TO_NEXT] <= 0:
        state[_LOW_RATE], state[_CLICKS_TO_NEXT] = state[_NEXT_LOW_RATE], clicks / 5
        lagged, state[_NEXT_SCALE] = max(state[_NEXT_SCALE], 1.0), scale
        state[_SCALE] = max(lagged, min(scale, 1.5 * lagged))
        fewest = bunch * _poisson_bound(clicks / bunch, -3.0)
        state[_NEXT_LOW_RATE] = min(_TOLERATED_ERROR * fewest, clicks) / examples


@inline
def _expected_rate(state: NDArray[np.float64], detector: int) -> float:
    if detector == DROPPED and state[_CLICKS] < _CLICKS_FOR_DROPS:
        return 0.0
    return float(state[_HIGH_RATE if detector == FLOODED else _LOW_RATE])


@inline
def _add_evidence(state: NDArray[np.float64], detector: int, label: int) -> float:
    """Returns the detector's sum as a share of its threshold."""
    total = state[_SUMS + detector]
    if total == 0:
        state[_RATES + detector] = _expected_rate(state, detector)
    total += _SIGNS[detector] * (_SHARES[detector] * state[_RATES + detector] - label)
    threshold = _THRESHOLDS[detector] * state[_SCALE]
    state[_SUMS + detector] = min(max(total, 0.0), threshold)
    return float(total / threshold)


@kernel
def _watch(
    labels: Labels, arrivals: Times, state: NDArray[np.float64], onsets: NDArray[np.int64]
) -> tuple[int, int, int, int]:
    cause = onset = certain = margin = -1
    for index in range(len(labels)):
        label = labels[index]
        if label == UNLABELLED:
            continue
        if state[_CLICKS] == 0:
            state[_CLICKLESS] += 1
        else:
            for detector in range(_DETECTORS):
                if state[_SUMS + detector] == 0:
                    onsets[detector] = index
                if _add_evidence(state, detector, label) >= 1 and certain < 0:
                    cause, onset, certain = detector, onsets[detector], index
                    doubt = _ONSET_DOUBT[detector] * state[_SCALE]
                    margin = int(doubt * state[_EXAMPLES] / state[_CLICKS])
            state[_EXAMPLES] += 1
            state[_GAP] += 1
        if label:
            _add_click(state, arrivals[index])
    return cause, onset, certain, margin


@kernel
def _follow(labels: Labels, state: NDArray[np.float64]) -> tuple[int, bool]:
    length = 0
    for index in range(len(labels)):
        if labels[index] == UNLABELLED:
            continue
        worst = 0.0
        for detector in range(_DETECTORS):
            worst = max(worst, _add_evidence(state, detector, labels[index]))
        if worst >= 1:
            length = index + 1
        elif worst < _CALM:
            return length, True
    return length, False

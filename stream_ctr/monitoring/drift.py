"""Finds sudden changes in a model's loss and scores, with River's Page-Hinkley detector.

A detector is made afresh for each look, and given the blocks before the new ones as its baseline.
So there is none to store, and slow changes, such as the model's own learning, are no drift.
"""

import functools
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_ctr.monitoring.curve import (
    CLICKED,
    EXAMPLES,
    KEPT_BLOCKS,
    LOSS,
    PREDICTED,
    RECENT_BLOCKS,
    SHOWN,
    Curve,
    Rows,
)
from stream_ctr.store.state import Drift

Floats = NDArray[np.float64]

_BASELINE, _SHORTEST_BASELINE = 32, 4  # blocks
_INFANCY = 3  # blocks in which a new model says more of itself than of the stream
_TOLERATED, _THRESHOLD = 1.0, 5.0  # in standard deviations of a block's value
_MEDIAN_STEP = 0.954  # between two draws of a standard normal


def _mean(blocks: Rows, column: int, extra: float = 1e-7) -> Floats:
    """With one more example, of the value `extra`, so that no logarithm is of 0."""
    examples = blocks[:, EXAMPLES]
    mean = blocks[:, column] / np.maximum(blocks[:, SHOWN], 1)
    return np.asarray((mean * examples + extra) / (examples + 1))


def _normalized_entropy(blocks: Rows) -> Floats:
    """Unlike the log loss, it does not follow the click rate up and down."""
    rate = _mean(blocks, CLICKED, 0.5)
    entropy = -(rate * np.log(rate) + (1 - rate) * np.log1p(-rate))
    return np.asarray(_mean(blocks, LOSS) / entropy)


def _mean_score(blocks: Rows) -> Floats:
    return _mean(blocks, PREDICTED)


class _Signal(NamedTuple):
    measure: Callable[[Rows], Floats]
    mode: str
    least_noise: float  # relative; so a very steady stream raises no alarm over a trifle
    message: str


_SIGNALS = {
    "loss_drift": _Signal(
        _normalized_entropy,
        "up",
        0.012,
        "The loss has drifted: normalized entropy rose from {:.3f} to {:.3f}. The model is adapting. "
        "If users have not changed, look for a field that has.",
    ),
    "score_drift": _Signal(
        _mean_score,
        "both",
        0.09,
        "Scores have drifted: their mean went from {:.3g} to {:.3g}. Look for a change in traffic, "
        "in a field or in the click feed, and check whatever uses scores as probabilities.",
    ),
}


def judge(curve: Curve, drifts: dict[str, Drift]) -> bool:
    """Look at the blocks that have closed since the last call. Returns whether any raised an alarm."""
    end, has_alarmed = curve.closed_blocks, False
    for kind, signal in _SIGNALS.items():
        drift = drifts.setdefault(kind, Drift())
        while drift.judged_to < end:
            oldest = max(drift.changed_at + 1, _INFANCY, end + 1 - KEPT_BLOCKS)
            start = max(oldest, drift.judged_to - _BASELINE)
            values = signal.measure(curve.blocks(start, end))
            found = _first_change(values, signal, drift.judged_to - start)
            if found is None:
                drift.judged_to = end
                continue
            drift.message = signal.message.format(np.median(values[:found]), values[found])
            drift.changed_at, drift.judged_to = start + found, start + found + 1
            drift.alarms, has_alarmed = drift.alarms + 1, True
    return has_alarmed


def standing_alarm(drift: Drift | None, curve: Curve) -> str | None:
    """An alarm stands for as long as its change is in the recent figures."""
    if drift and drift.alarms and curve.closed_blocks - drift.changed_at < RECENT_BLOCKS:
        return drift.message
    return None


def _first_change(values: Floats, signal: _Signal, first_new: int) -> int | None:
    if len(values) <= _SHORTEST_BASELINE:
        return None
    logs = np.log(values)
    noise = max(float(np.median(np.abs(np.diff(logs)))) / _MEDIAN_STEP, signal.least_noise)
    detector = _page_hinkley()(_SHORTEST_BASELINE + 1, _TOLERATED, _THRESHOLD, mode=signal.mode)
    for index, value in enumerate((logs / noise).tolist()):
        detector.update(value)
        if detector.drift_detected and index >= first_new:
            return index
    return None


@functools.cache
def _page_hinkley() -> Any:
    """Loads that one module. All of `river.drift` would stop training for a second, to load SciPy."""
    package = find_spec("river.drift")
    spec = package and PathFinder.find_spec("page_hinkley", package.submodule_search_locations)
    if not (spec and spec.loader):
        return import_module("river.drift").PageHinkley
    spec.loader.exec_module(module := module_from_spec(spec))
    return module.PageHinkley

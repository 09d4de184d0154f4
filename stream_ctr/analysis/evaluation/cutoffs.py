"""Chooses a minimum score for `rank` on an earlier slice of the logs, and judges it on a later one.

Rows get the score that `rank` would give them, at the reference position, and keep the label that
they earned where they were shown. So the confusion matrix is that of `rank(min_score=...)`.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_ctr.analysis.evaluation.judging import judge
from stream_ctr.analysis.evaluation.subjects import Subject
from stream_ctr.analysis.reading import Logs, saying_things_once
from stream_ctr.errors import InputError
from stream_ctr.examples import NO_POSITION

_TIED = 1e-9  # scores closer than this, relatively, differ only by rounding
_FEWEST_KEPT = 30  # a precision among fewer is luck

Scores = NDArray[np.float64]
Labels = NDArray[np.int8]


class Goal(NamedTuple):
    """The lowest cost within the bounds. Without costs, the most of whichever is not bounded."""

    costs: tuple[float, float] | None = None  # of a false positive and of a false negative
    min_precision: float | None = None
    min_recall: float | None = None


def find_threshold(logs: Logs, subjects: Sequence[Subject], goal: Goal) -> dict[str, Any]:
    with saying_things_once():
        judged = judge(logs, subjects)
    (subject,), (rows,) = judged.subjects, judged.predictions
    scores, middle = subject.rank_scores(rows.odds, rows.positions), len(rows.labels) // 2
    earlier, later = ((scores[part], rows.labels[part]) for part in np.s_[:middle, middle:])
    if not all(0 < labels.sum() < len(labels) for _, labels in (earlier, later)):
        raise InputError(
            f"The {len(scores):,} examples to judge, {rows.labels.sum():,} of them clicked, are too "
            "few to split into 2 slices of time that each have both labels."
        )
    cutoff, position = choose(*earlier, goal), subject.reference_position
    return {
        "model": subject.name,
        "version": subject.version,
        "threshold": cutoff,
        "reference_position": None if position == NO_POSITION else position,
        "choose": confusion(*earlier, cutoff, goal),
        "test": confusion(*later, cutoff, goal),
        **judged.figures(),
    }


def choose(scores: Scores, labels: Labels, goal: Goal) -> float:
    order = (-scores).argsort(kind="stable")
    falling = np.concatenate(([np.inf], scores[order], [0.0]))
    kept = np.flatnonzero(falling[1:] < falling[:-1] * (1 - _TIED))  # at each possible cut
    hits = np.append(0, labels[order].cumsum(dtype=np.int64))[kept]
    precision, recall = hits / kept.clip(1), hits / hits[-1]

    is_allowed = recall >= (goal.min_recall or 0)
    if goal.min_precision is not None or not goal.costs:
        is_allowed &= kept >= min(_FEWEST_KEPT, len(scores))
    if goal.min_precision is not None:
        best = np.where(is_allowed, precision, -1).argmax()
        if precision[best] < goal.min_precision:
            also = f" with a recall of {goal.min_recall:g}" if goal.min_recall else ""
            raise InputError(
                f"No cut-off reaches a precision of {goal.min_precision:g}{also}. The most within "
                f"reach is {np.floor(precision[best] * 1e4) / 1e4:g}, which keeps {kept[best]:,} of "
                f"{len(scores):,} impressions at a recall of {recall[best]:.3g}."
            )
        is_allowed &= precision >= goal.min_precision
    if goal.costs:
        merit = -(goal.costs[0] * (kept - hits) + goal.costs[1] * (hits[-1] - hits))
    else:
        merit = recall if goal.min_recall is None else precision
    cut = kept[np.where(is_allowed, merit, -np.inf).argmax()]
    return 1.0 if cut == 0 else 0.0 if cut == len(scores) else _between(*falling[[cut + 1, cut]])


def _between(low: float, high: float) -> float:
    """A short number well inside the gap, so that it cuts the same once it is printed."""
    middle = (low + high) / 2
    rounded = (float(f"{middle:.{digits}g}") for digits in range(1, 18))
    return next(each for each in rounded if abs(each - middle) < 0.4 * (high - low))


def confusion(scores: Scores, labels: Labels, cutoff: float, goal: Goal) -> dict[str, Any]:
    cells = np.bincount(2 * (scores >= cutoff) + labels, minlength=4).tolist()
    true_negatives, misses, false_alarms, hits = cells
    precision, recall = hits / max(hits + false_alarms, 1), hits / (hits + misses)
    figures = {
        "examples": len(labels),
        "true_positives": hits,
        "false_positives": false_alarms,
        "false_negatives": misses,
        "true_negatives": true_negatives,
        "precision": precision if hits + false_alarms else None,
        "recall": recall,
        "meets_bounds": precision >= (goal.min_precision or 0) and recall >= (goal.min_recall or 0),
    }
    if goal.costs:
        figures["cost"] = goal.costs[0] * false_alarms + goal.costs[1] * misses
        figures["cost_keeping_all"] = goal.costs[0] * (false_alarms + true_negatives)
        figures["cost_keeping_none"] = goal.costs[1] * (hits + misses)
    return figures

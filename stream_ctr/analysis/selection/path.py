"""The L1 path: what a penalty on whole fields and crosses keeps, against the held-out loss."""

import math
from typing import NamedTuple

import numpy as np

from stream_ctr.analysis.learning import losses
from stream_ctr.analysis.selection.additive import probabilities
from stream_ctr.analysis.selection.search import Search, with_fields
from stream_ctr.analysis.selection.trials import standard_error
from stream_ctr.analysis.selection.views import Floats, Term

_POINTS = 20
_LEAST_L1 = 0.5


class Point(NamedTuple):
    l1: float
    terms: set[Term]
    losses: Floats


def l1_path(search: Search, learned_rows: int) -> list[Point]:
    """From the penalty that keeps nothing, downwards. The rows after `learned_rows` are held out."""
    model = search.start(np.arange(len(search.labels)) < learned_rows)
    evidence = {view: model.assess(view).evidence for view in search.views if view.term}
    views = sorted(evidence, key=lambda view: -evidence[view])
    highest = 1.01 * math.sqrt(2 * max([2.0, *evidence.values()]))
    path = []
    for l1 in np.geomspace(highest, _LEAST_L1, _POINTS).tolist():
        model.refit(l1)
        for view in views:
            # What was far below the penalty at the start need not be looked at yet.
            if view not in model.effects and math.sqrt(2 * max(evidence[view], 0)) + 2 > l1:
                model.fit(view, l1)
        model.refit(l1)
        model.fit(search.position)
        held_out = probabilities(model.logits[learned_rows:].astype(np.float64))
        terms = with_fields(view.term for view in model.effects)
        path.append(Point(l1, terms, losses(held_out, search.labels[learned_rows:])))
    return path


def knee(path: list[Point]) -> int:
    """The first point that is within a standard error of the best."""
    best = min(path, key=lambda point: point.losses.mean())
    excesses = (point.losses - best.losses for point in path)
    return next(i for i, excess in enumerate(excesses) if excess.mean() <= standard_error(excess))

"""Finds, among thousands of crosses, the few that might explain what a model does not."""

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from itertools import product

import numpy as np
from numpy.typing import NDArray

from stream_ctr.analysis.selection.views import Codes, Field, Term, View, cross, shortened
from stream_ctr.compiled.jit import kernel
from stream_ctr.config import FeatureSettings
from stream_ctr.features.plan import lineage

_PROMISING = 2.5  # standard errors
_MOST_CELLS = 1 << 18  # beyond which they are hashed
_PAIRS_IN_A_TASK = 50


def allowed_crosses(features: FeatureSettings, names: Sequence[str]) -> list[Term]:
    """The pairs of these fields that the settings cross."""
    named = {name for pair in features.crosses for name in pair}
    group = {name: next((above for above in lineage(name) if above in named), "") for name in names}
    under = {above: [name for name in names if above in lineage(group[name])] for above in named}
    return sorted(
        {
            (min(one, other), max(one, other))
            for left, right in features.crosses
            for one, other in product(under[left], under[right])
            if group[one] != group[other]
        }
    )


def promising_crosses(
    pairs: Sequence[Term],
    fields: Mapping[str, Field],
    residuals: NDArray[np.float32],
    pool: Executor,
) -> list[Term]:
    """The pairs whose cells' residuals agree more than by chance, best first."""
    rows, no_starts = len(residuals), np.empty(0, np.int64)
    scanned = {name: [shortened(v, rows) for v in field.scanned] for name, field in fields.items()}
    starts = {
        view: view.starts(rows) if len(view.rows) else no_starts
        for views in scanned.values()
        for view in views
    }

    def scan(first: int) -> list[float]:
        table = np.empty((_MOST_CELLS, 2), np.float32)

        def agreement(one: View, other: View) -> float:
            cells = table[: one.levels * other.levels]
            cells.fill(0)
            sides = one.codes, starts[one], other.codes, starts[other]
            return _agreement(*sides, other.levels, residuals, cells)

        return [
            max(agreement(*views) for views in product(scanned[left], scanned[right]))
            for left, right in pairs[first : first + _PAIRS_IN_A_TASK]
        ]

    scores = [z for part in pool.map(scan, range(0, len(pairs), _PAIRS_IN_A_TASK)) for z in part]
    ranked = sorted(zip(scores, pairs, strict=True), key=lambda entry: -entry[0])
    return [pair for score, pair in ranked if score > _PROMISING]


def cross_views(pair: Term, fields: Mapping[str, Field], rows: int) -> list[View]:
    left, right = (fields[name].crossed for name in pair)
    return [cross(one, other, rows) for one, other in product(left, right)]


@kernel
def _agreement(
    ones: Codes,
    one_starts: NDArray[np.int64],
    others: Codes,
    other_starts: NDArray[np.int64],
    width: int,
    residuals: NDArray[np.float32],
    cells: NDArray[np.float32],
) -> float:
    """Each residual times the sum of those before it in its cell, in standard errors."""
    total, variance = 0.0, 1.0
    is_hashed, has_lists = len(cells) == _MOST_CELLS, len(one_starts) + len(other_starts) > 0
    for row in range(len(residuals)):
        residual = residuals[row]
        square = residual * residual
        if not (has_lists or is_hashed):  # the usual case, which is twice as fast on its own
            cell = np.uint32(ones[row] * width + others[row])
            total += residual * cells[cell, 0]
            variance += square * cells[cell, 1]
            cells[cell, 0] += residual
            cells[cell, 1] += square
            continue
        first, end = (one_starts[row], one_starts[row + 1]) if len(one_starts) else (row, row + 1)
        low, high = (
            (other_starts[row], other_starts[row + 1]) if len(other_starts) else (row, row + 1)
        )
        for one in range(first, end):
            for other in range(low, high):
                place = ones[one] * width + others[other]
                if is_hashed:
                    place = (place * 2654435761 >> 14) & (_MOST_CELLS - 1)
                total += residual * cells[place, 0]
                variance += square * cells[place, 1]
                cells[place, 0] += residual
                cells[place, 1] += square
    return total / math.sqrt(variance)

"""The ways to look at a field or a cross. Each sorts the rows into levels, which have effects."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_ctr.analysis.matrix import Column
from stream_ctr.analysis.serials import is_serial

Term = tuple[str, ...]  # a field, or the two of a cross; empty for what is no candidate
Codes = NDArray[np.uint32]
Floats = NDArray[np.float64]

ABSENT = 0  # the level of rows without a value
_CURVE_BINS = 128
_WAVES = 12
_TIME_BLOCKS = 200
_COARSE_BINS, _FINE_BINS = 4, 16
_MOST_CROSSED_VALUES = 16  # of one row's list
_NO_ROWS = np.empty(0, np.uint32)


@dataclass(frozen=True, eq=False)
class View:
    term: Term
    codes: Codes  # each row's level
    levels: int
    rows: Codes  # for lists, the row of each code; otherwise empty. Every row has a code.
    basis: Floats | None = None  # if given, the levels' effects are a blend of its columns

    def starts(self, rows: int) -> NDArray[np.int64]:
        """Where each row's codes start, and then where the last end."""
        wanted = np.arange(rows + 1)
        return self.rows.searchsorted(wanted) if len(self.rows) else wanted


@dataclass(frozen=True)
class Field:
    name: str
    presence: float
    values: View  # as the model tells them apart
    ranks: NDArray[np.float32] | None  # of a number, centred and of length 1, for correlations
    alone: list[View]
    scanned: list[View]  # enough to notice a cross
    crossed: list[View]  # enough to fit one
    is_serial: bool

    @property
    def is_squeezed(self) -> bool:
        """Whether it is a decimal whose spread the model's buckets are too wide to see."""
        if self.values in self.scanned:
            return False
        return bool(_commonest_share(self.values) > 0.9 > 0.5 > _commonest_share(self.alone[-1]))


def describe(name: str, column: Column, rows: int) -> Field:
    counts = np.bincount(column.rows, minlength=rows)
    values = _by_value(name, column, counts)
    alone, scanned, crossed, ranks = [values], [values], [values], None
    serial = False
    if counts.min() < counts.max():
        alone.append(_view((name,), counts.clip(max=_MOST_CROSSED_VALUES)))
    if column.is_numeric:
        numbers = np.nan_to_num(column.spread(column.numbers, rows), nan=np.nan)
        serial = not len(values.rows) and is_serial(numbers, values.levels - 1)
        curve, shares = _curve((name,), numbers)
        if curve.levels > 3:
            alone.append(curve)
            centred = (shares - 0.5)[curve.codes].astype(np.float32)
            ranks = centred / np.sqrt(np.square(centred).sum())
        if curve.levels > _COARSE_BINS + 2:
            coarse, fine = (_merged(curve, shares, bins) for bins in (_COARSE_BINS, _FINE_BINS))
            as_ids = [values] if (column.numbers == np.floor(column.numbers)).all() else []
            scanned = [coarse, *as_ids]
            crossed = [*scanned, fine] if curve.levels > _FINE_BINS or not as_ids else scanned
    return Field(name, float((counts > 0).mean()), values, ranks, alone, scanned, crossed, serial)


def time_views(rows: int) -> list[View]:
    """These take up a drifting click rate, for which a drifting field would else get the credit."""
    order = np.arange(rows)
    return [_curve((), order.astype(np.float32))[0], _view((), order * _TIME_BLOCKS // rows)]


def position_view(positions: NDArray[np.int16]) -> View:
    return _view((), np.unique(positions, return_inverse=True)[1])


def shortened(view: View, rows: int) -> View:
    """With only the start of long lists, as crosses multiply their lengths."""
    if not len(view.rows):
        return view
    kept = np.arange(len(view.rows)) - view.starts(rows)[view.rows] < _MOST_CROSSED_VALUES
    return View(view.term, view.codes[kept], view.levels, view.rows[kept])


def cross(left: View, right: View, rows: int) -> View:
    left, right = shortened(left, rows), shortened(right, rows)
    ones, others, owners = left.codes, right.codes, _NO_ROWS
    if len(left.rows) or len(right.rows):
        left_starts, right_starts = left.starts(rows), right.starts(rows)
        widths = np.diff(right_starts)
        sizes = np.diff(left_starts) * widths
        owners = np.arange(rows, dtype=np.uint32).repeat(sizes)
        within = np.arange(len(owners)) - (sizes.cumsum() - sizes)[owners]
        ones = ones[left_starts[owners] + within // widths[owners]]
        others = others[right_starts[owners] + within % widths[owners]]
    codes = ones.astype(np.int64) * right.levels + others
    if left.levels * right.levels > rows:
        codes = np.unique(codes, return_inverse=True)[1]
    return _view(left.term + right.term, codes, owners)


def _commonest_share(view: View) -> float:
    counts = np.bincount(view.codes)[ABSENT + 1 :]
    return float(counts.max() / counts.sum())


def _view(term: Term, codes: NDArray[Any], rows: Codes = _NO_ROWS) -> View:
    return View(term, codes.astype(np.uint32), int(codes.max()) + 1, rows)


def _by_value(name: str, column: Column, counts: NDArray[np.int64]) -> View:
    known, found = np.unique(column.keys, return_inverse=True)
    found += 1
    if counts.max() <= 1:
        codes = np.full(len(counts), ABSENT)
        codes[column.rows] = found
        return _view((name,), codes)
    levels = len(known) + 1
    entries = column.rows.astype(np.int64) * levels + found, np.flatnonzero(counts == 0) * levels
    owners, codes = np.divmod(np.unique(np.concatenate(entries)), levels)
    return _view((name,), codes, owners.astype(np.uint32))


def _curve(term: Term, numbers: NDArray[np.float32]) -> tuple[View, Floats]:
    """Smooth effects of a number, and the share of its values below the middle of each level.

    A line or a U is found with far fewer clicks than an effect for each bucket would need.
    """
    is_known = ~np.isnan(numbers)
    known = np.sort(numbers[is_known])
    if not len(known):
        return _view(term, is_known), np.array([0.5])
    # Bins are narrower in the tails, where values lie further apart.
    cuts = (1 - np.cos(np.linspace(0, np.pi, _CURVE_BINS, endpoint=False))) / 2
    edges = np.unique(known[(cuts * len(known)).astype(int)])
    codes = np.where(is_known, edges.searchsorted(numbers, "right"), ABSENT)
    bounds = np.append(known.searchsorted(edges), len(known))
    middles = (bounds[:-1] + bounds[1:]) // 2
    shares = (bounds[:-1] + bounds[1:]) / 2 / len(known)
    weights, amounts = np.diff(bounds) / len(known), known[middles].astype(np.float64)
    amounts -= (weights * amounts).sum()
    amounts /= np.sqrt((weights * amounts**2).sum()) or 1.0
    waves = np.arange(1, _WAVES + 1)
    basis = np.zeros((len(edges) + 1, _WAVES + 1))
    basis[1:, :-1] = np.cos(np.pi * shares[:, None] * waves) * 3 / (1 + waves**2 / 2)
    basis[1:, -1] = amounts.clip(-8, 8)
    return View(term, codes.astype(np.uint32), len(basis), _NO_ROWS, basis), np.append(0.5, shares)


def _merged(curve: View, shares: Floats, bins: int) -> View:
    levels = (shares * bins).astype(np.uint32) + 1
    levels[ABSENT] = ABSENT
    return _view(curve.term, levels[curve.codes])

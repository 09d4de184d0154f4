"""A logistic model with an effect for each level of some views, and the evidence for any view.

The learner's own L1 acts on single weights, so it keeps noise of few values long after it has
dropped a useful field of many. Here a view is judged whole. Its *evidence* is the log of a Bayes
factor: how much likelier the labels are if its levels have normally distributed effects than if
they have none, given the rest of the model. That puts 2 levels and 5,000 on one scale, on which
noise seldom passes 3.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_ctr.analysis.selection.views import Codes, Floats, View
from stream_ctr.compiled.jit import kernel

# The effects' possible variances. Above 1, two lucky clicks in a rare level would count for much.
_VARIANCES = np.array([4.0**power for power in range(-7, 1)])
_GRADIENT, _CURVATURE, _SQUARES = range(3)
_LONGEST_STEP = 1.5  # Newton's method overshoots on rare levels with many clicks
_LARGEST_LOGIT = 20.0

Singles = NDArray[np.float32]


class Assessment(NamedTuple):
    evidence: float
    effects: Floats


class Additive:
    """Learns from the rows that are `used`, and keeps the logits of all."""

    def __init__(self, labels: NDArray[np.int8], used: NDArray[np.bool_]) -> None:
        self.effects: dict[View, Floats] = {}
        self._labels, self._used = labels.astype(np.float32), used.astype(np.float32)
        rate = (labels[used].sum() + 0.5) / (used.sum() + 1)
        self.logits = np.full(len(labels), math.log(rate / (1 - rate)), np.float32)
        self.residuals, self._curvatures = np.empty((2, len(labels)), np.float32)
        self._shift(np.zeros(len(labels), np.uint32), np.zeros(1, np.float32), 0.0)

    def emptied(self) -> "Additive":
        return Additive(self._labels.astype(np.int8), self._used > 0)

    def assess(self, view: View) -> Assessment:
        """Given all the model's other views."""
        sums = np.zeros((view.levels, 3))
        own = self.effects.get(view, np.empty(0))
        _add_up(view.codes, view.rows, own, self.residuals, self._curvatures, sums)
        gradient, curvature = sums[:, _GRADIENT], sums[:, _CURVATURE]
        total = curvature.sum() + 1e-12
        gradient -= curvature * (gradient.sum() / total)  # which the bias would take
        if view.basis is None:
            evidence, variance = _best_variance(sums, _VARIANCES)
            return Assessment(evidence, gradient / (curvature + 1 / variance))
        basis = view.basis - curvature @ view.basis / total
        curvature, rotation = np.linalg.eigh(basis.T * curvature @ basis)
        basis = basis @ rotation
        gradient = gradient @ basis
        sums = np.column_stack((gradient, curvature, curvature))
        evidence, variance = _best_variance(sums, _VARIANCES)
        return Assessment(evidence, basis @ (gradient / (curvature + 1 / variance)))

    def fit(self, view: View, l1: float = 0.0) -> None:
        """One step. `l1` shrinks the view as a whole, as in the group lasso, or takes it out."""
        evidence, effects = self.assess(view)
        strength = math.sqrt(2 * max(evidence, 1e-12))
        if strength <= l1:
            self.remove(view)
            return
        own = self.effects.get(view, 0.0)
        step = (effects * (1 - l1 / strength) - own).clip(-_LONGEST_STEP, _LONGEST_STEP)
        step *= len(self.logits) / len(view.codes)  # a list's values all move its row at once
        self.effects[view] = own + step
        self._move(view, step)

    def refit(self, l1: float = 0.0) -> None:
        for view in list(self.effects):
            self.fit(view, l1)

    def remove(self, view: View) -> None:
        if view in self.effects:
            self._move(view, -self.effects.pop(view))

    def _move(self, view: View, step: Floats) -> None:
        codes, change = view.codes, step.astype(np.float32)
        if len(view.rows):  # a list's rows each have a change of their own
            change = np.bincount(view.rows, change.take(codes)).astype(np.float32)
            codes = np.arange(len(change), dtype=np.uint32)
        unexplained = self.residuals.sum() - _weighted_sum(codes, change, self._curvatures)
        bias_step = unexplained / (self._curvatures.sum() + 1e-6)
        self._shift(codes, change, float(np.clip(bias_step, -_LONGEST_STEP, _LONGEST_STEP)))

    def _shift(self, codes: Codes, change: Singles, bias_step: float) -> None:
        """This is most of a search, so it makes no array, and leaves `exp` to NumPy's faster one."""
        odds_against = self.residuals
        _shift_logits(codes, change + np.float32(bias_step), self.logits, odds_against)
        np.exp(odds_against, out=odds_against)
        _settle(self._labels, self._used, self.residuals, self._curvatures)


def probabilities(logits: NDArray[Any]) -> NDArray[Any]:
    chances: NDArray[Any] = 1 / (1 + np.exp(-logits.clip(-_LARGEST_LOGIT, _LARGEST_LOGIT)))
    return chances


@kernel
def _weighted_sum(codes: Codes, change: Singles, weights: Singles) -> float:
    total = 0.0
    for row in range(len(codes)):
        total += change[codes[row]] * weights[row]
    return total


@kernel
def _shift_logits(codes: Codes, change: Singles, logits: Singles, negated: Singles) -> None:
    largest = np.float32(_LARGEST_LOGIT)
    for row in range(len(codes)):
        logits[row] += change[codes[row]]
    for row in range(len(codes)):
        negated[row] = min(max(-logits[row], -largest), largest)


@kernel
def _settle(labels: Singles, used: Singles, residuals: Singles, curvatures: Singles) -> None:
    """`residuals` come in as the odds against a click."""
    one = np.float32(1)
    for row in range(len(labels)):
        chance = one / (one + residuals[row])
        residuals[row] = (labels[row] - chance) * used[row]
        curvatures[row] = chance * (one - chance) * used[row]


@kernel
def _add_up(
    codes: Codes,
    rows: Codes,
    own: Floats,
    residuals: Singles,
    curvatures: Singles,
    sums: Floats,
) -> None:
    """For each level, as if the view's `own` effects were not in the model."""
    is_list, is_in_model = len(rows) > 0, len(own) > 0
    for index in range(len(codes)):
        code, row = codes[index], rows[index] if is_list else index
        residual = float(residuals[row])
        if is_in_model:
            residual += curvatures[row] * own[code]
        sums[code, _GRADIENT] += residual
        sums[code, _CURVATURE] += curvatures[row]
        sums[code, _SQUARES] += residual * residual


@kernel
def _best_variance(sums: Floats, variances: Floats) -> tuple[float, float]:
    """The most evidence at any variance, and that variance.

    Each row's own square gives way to its expectation, so only agreement between rows counts.
    """
    best, best_variance = -math.inf, variances[0]
    for variance in variances:
        total, product = 0.0, 1.0
        for level in range(len(sums)):
            gradient, curvature = sums[level, _GRADIENT], sums[level, _CURVATURE]
            widening = 1 + variance * curvature
            total += (gradient * gradient - sums[level, _SQUARES] + curvature) * variance / widening
            product *= widening
            if product > 1e200:  # one logarithm serves many levels
                total, product = total - math.log(product), 1.0
        evidence = (total - math.log(product)) / 2
        if evidence > best:
            best, best_variance = evidence, variance
    return best, best_variance

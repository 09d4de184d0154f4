"""Puts scored items in order: by their chance of a click, or by their expected value."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stream_ctr.config import NO_OUTCOME, suggest
from stream_ctr.errors import RequestError
from stream_ctr.learner.frozen import Floats
from stream_ctr.scoring.desk import Result
from stream_ctr.scoring.exploration import draw_odds_factors
from stream_ctr.scoring.kernel import pick_best

_LARGEST_AMOUNT = 1e100  # so that no product of two overflows
_MOST_PICKED = 64  # for more than these, sorting all is faster


@dataclass(slots=True)
class Order:
    indexes: NDArray[np.intp]  # best first
    values: Floats  # of all the items: the scores themselves, unless exploring or given amounts


def put_in_order(
    result: Result,
    outcomes: Sequence[str],
    k: int | None = None,
    min_score: float | None = None,
    worth: Mapping[str, ArrayLike] | None = None,
    bids: ArrayLike | None = None,
    explore: float = 0.0,
    seed: int | None = None,
) -> Order:
    scores = result.scores
    if explore:
        result = _plausible(result, explore, seed)
    values = result.scores
    if worth is not None:
        values = _expected_worth(outcome_chances(result, outcomes), worth, len(scores))
    if bids is not None:
        values = values * _amounts(bids, len(scores), "bids")
    if min_score is None:
        return Order(_best_first(values, k), values)
    allowed = np.flatnonzero(scores >= min_score)
    return Order(allowed[_best_first(values[allowed], k)], values)


def count_picks(items: int, k: int | None) -> int:
    """How many to ask a kernel for, or 0 if all should be sorted."""
    count = items if k is None or k > items else k
    return count if count <= _MOST_PICKED else 0


def _best_first(values: Floats, k: int | None) -> NDArray[np.intp]:
    if not (picks := count_picks(len(values), k)):
        return (-values).argsort(kind="stable")[:k]
    best = np.empty(picks, np.intp)
    pick_best(values, best)
    return best


def outcome_chances(result: Result, outcomes: Sequence[str]) -> dict[str, Floats]:
    columns = [result.scores] if result.chances is None else result.chances
    return {NO_OUTCOME: 1 - result.scores, **dict(zip(outcomes, columns, strict=True))}


def _plausible(result: Result, strength: float, seed: int | None) -> Result:
    """With each item's odds of a click redrawn. The outcomes keep their shares of a click."""
    assert result.doubts is not None
    factors = draw_odds_factors(result.doubts, strength, seed)
    gains = factors / (1 - result.scores + result.scores * factors)
    chances = None if result.chances is None else result.chances * gains
    return replace(result, scores=result.scores * gains, chances=chances)


def _expected_worth(chances: dict[str, Floats], worth: Any, items: int) -> Floats:
    if not (isinstance(worth, Mapping) and worth):
        raise RequestError('worth should give amounts by outcome, as {"click": 0.5} does.', "worth")
    if unknown := [name for name in worth if name not in chances]:
        advice = suggest(str(unknown[0]), list(chances))
        raise RequestError(f"The model has no outcome {unknown[0]!r}. {advice}", "worth")
    values = np.zeros(items)
    for name, chance in chances.items():
        if name in worth:
            values += chance * _amounts(worth[name], items, "worth")
    return values


def _amounts(given: Any, items: int, where: str) -> Floats:
    try:
        amounts = np.asarray(given)
        # Decimals and huge integers come as objects.
        is_numeric = amounts.dtype.kind in "iufO" and not _has_booleans(given)
        if is_numeric and amounts.shape in ((), (items,)):
            amounts = amounts.astype(np.float64)
            if (np.abs(amounts) <= _LARGEST_AMOUNT).all():
                return amounts
    except (TypeError, ValueError, OverflowError):
        pass
    raise RequestError(
        f"An amount in {where} should be a finite number, or a list with one for each of the "
        f"{items:,} items.",
        where,
    )


def _has_booleans(given: Any) -> bool:
    """Among numbers, NumPy would take them for 0 and 1."""
    if isinstance(given, np.ndarray) and given.dtype.kind != "O":
        return False
    return isinstance(given, Iterable) and not {bool, np.bool_}.isdisjoint(map(type, given))

"""Grows an additive model by the views with most evidence, on all rows or on resamples."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stream_ctr.analysis.selection.additive import Additive
from stream_ctr.analysis.selection.crosses import cross_views, promising_crosses
from stream_ctr.analysis.selection.views import Field, Term, View, position_view, time_views
from stream_ctr.examples import Records

DOUBT = 1.0  # evidence within this of its bar needs the other measures to agree
RESAMPLES = 10
_CROSSES_IN_A_ROUND = 40
_MOST_ROUNDS = 4
_STALE = 3  # refit once so many times a newcomer's evidence has come in since the last refit


@dataclass(frozen=True)
class Search:
    labels: NDArray[np.int8]
    position: View
    views: list[View]  # every field's, and those of the crosses that showed promise
    bars: dict[int, float]  # the evidence needed, by the size of the term
    found: dict[Term, float]  # each term's evidence, given the others
    passed_over: dict[Term, float]

    @property
    def sure(self) -> set[Term]:
        return {term for term, size in self.found.items() if size >= self.bars[len(term)] + DOUBT}

    def start(self, used: NDArray[np.bool_]) -> Additive:
        model = Additive(self.labels, used)
        _enter(model, self.position)
        return model


def search(
    rows: Records, fields: Mapping[str, Field], pairs: Sequence[Term], pool: Executor
) -> Search:
    """Fields go first, so that no cross gets the credit for what one of its fields does alone."""
    views = time_views(len(rows)) + [view for field in fields.values() for view in field.alone]
    # The more candidates, the luckier the luckiest. A false cross would bring in two fields.
    field_bar = max(math.log(len(views)) - 2.75, 2.6)
    bars = {0: field_bar, 1: field_bar, 2: math.log(len(pairs) + 20) + 1.5}
    result = Search(rows["label"].copy(), position_view(rows["position"]), views, bars, {}, {})
    model = result.start(np.ones(len(rows), bool))
    _grow(model, views, bars)
    _swap(model, views)
    _grow(model, views, bars)
    untried = list(pairs)
    for _ in range(_MOST_ROUNDS):
        tried = promising_crosses(untried, fields, model.residuals, pool)[:_CROSSES_IN_A_ROUND]
        for crossed in pool.map(lambda pair: cross_views(pair, fields, len(rows)), tried):
            views += [view for view in crossed if model.assess(view).evidence > bars[2] / 2]
        _grow(model, views, bars)
        if not any(view.term in tried for view in model.effects):
            break
        untried = sorted(set(untried) - set(tried))
    _shed(model, bars)
    for view in filter(lambda view: view.term, views):
        among = result.found if view in model.effects else result.passed_over
        among[view.term] = max(among.get(view.term, 0.0), model.assess(view).evidence)
    return result


def stability(whole: Search, pool: Executor) -> dict[Term, float]:
    """The share of random halves of the rows on which the search finds each term."""
    bars = {size: bar / 2 for size, bar in whole.bars.items()}  # as evidence grows with the rows
    uncrossed = [view for view in whole.views if len(view.term) < 2]

    def found_in_half(seed: int) -> set[Term]:
        # Each half is followed by its complement.
        half = np.random.default_rng(seed // 2).integers(2, size=len(whole.labels)) == seed % 2
        model = whole.start(half)
        _grow(model, uncrossed, bars)
        _grow(model, [view for view in whole.views if len(view.term) == 2], bars)
        return with_fields(view.term for view in model.effects)

    counts = Counter(term for found in pool.map(found_in_half, range(RESAMPLES)) for term in found)
    return {term: counts[term] / RESAMPLES for term in with_fields(v.term for v in whole.views)}


def with_fields(terms: Iterable[Term]) -> set[Term]:
    """A model cannot have a cross without its fields."""
    return {part for term in terms if term for part in (term, term[:1], term[-1:])}


def sizes(terms: set[Term]) -> dict[str, int]:
    fields = sum(len(term) == 1 for term in terms)
    return {"fields": fields, "crosses": len(terms) - fields}


def _enter(model: Additive, view: View) -> None:
    model.fit(view)
    model.fit(view)


def _grow(model: Additive, views: Sequence[View], bars: Mapping[int, float]) -> None:
    """Evidence seldom rises as the model grows, so only the leader's is kept up to date."""

    def margin(view: View) -> float:
        return model.assess(view).evidence - bars[len(view.term)]

    for _ in range(2):  # a second look, as fitting strong effects brings weak ones into sight
        margins = {view: margin(view) for view in views if view not in model.effects}
        if max(margins.values(), default=0) <= 0:
            return
        added, fresh = 0.0, set(margins)
        while margins and margins[leader := max(margins, key=margins.__getitem__)] > 0:
            evidence = margins[leader] + bars[len(leader.term)]
            if leader not in fresh:
                margins[leader] = margin(leader)
                fresh.add(leader)
            elif added > _STALE * evidence:
                model.refit()  # or a noisy copy would come in to finish its original's work
                added, fresh = 0.0, set()
            else:
                _enter(model, leader)
                del margins[leader]
                added, fresh = added + evidence, set()
        if added:
            model.refit()


def _swap(model: Additive, views: Sequence[View]) -> None:
    """With other effects fitted, an original is easier to tell from a close copy that came first."""
    empty = model.emptied()
    rivals = [
        v for v in views if v.term and v not in model.effects and empty.assess(v).evidence > 3
    ]
    for view in [view for view in model.effects if view.term] if rivals else ():
        model.remove(view)
        outside = (rival for rival in (view, *rivals) if rival not in model.effects)
        best = max(outside, key=lambda rival: model.assess(rival).evidence)
        _enter(model, best)
        model.fit(best)


def _shed(model: Additive, bars: Mapping[int, float]) -> None:
    """Take out what later arrivals have made needless."""
    for view in list(model.effects):
        if view.term and model.assess(view).evidence < bars[len(view.term)] - DOUBT:
            model.remove(view)
            model.refit()

"""Adds or drops one term at a time, by what the real learner makes of it."""

from concurrent.futures import Executor
from typing import NamedTuple

from stream_ctr.analysis.dataset import Dataset
from stream_ctr.analysis.learning import losses
from stream_ctr.analysis.selection import trials
from stream_ctr.analysis.selection.views import Floats, Term
from stream_ctr.config import ModelSettings

_CLEARLY = 2.0  # standard errors
_WARM_UP = 0.25  # the share of rows whose losses say more about a fast start than a good model


class Stepwise(NamedTuple):
    data: Dataset
    settings: ModelSettings
    pool: Executor

    def restore(self, terms: set[Term], left_out: set[Term], spares: set[Term]) -> set[Term]:
        """If the learner does clearly better with all that is `left_out`, add `spares` to catch up.

        In one pass, it gains from fields that overlap, such as a coarse one beside a fine one.
        """
        current, goal = self.pool.map(self._losses, (terms, terms | left_out))
        if _excess(current, goal, _CLEARLY) <= 0:
            return terms
        listed = sorted(spares)
        means = self.pool.map(lambda term: self._losses(terms | {term}).mean(), listed)
        for _, term in sorted(zip(means, listed, strict=True)):
            with_it = self._losses(terms | {term})
            if _excess(current, with_it) > 0:
                terms, current = terms | {term}, with_it
            if current.mean() <= goal.mean():
                break
        return terms

    def prune(self, terms: set[Term]) -> set[Term]:
        """Backward elimination: drop each term without which the loss is within a standard error."""
        current, tested = self._losses(terms), set[Term]()
        # A field can go only after its crosses.
        while free := sorted(t for t in terms - tested if not any({*t} < {*o} for o in terms)):
            tested.update(free)
            trials_without = self.pool.map(self._losses, [terms - {term} for term in free])
            harms = [_excess(without, current) for without in trials_without]
            for term in (term for harm, term in sorted(zip(harms, free, strict=True)) if harm <= 0):
                without = self._losses(terms - {term})  # again, as its stand-in may just have gone
                if _excess(without, current) <= 0:
                    terms, current = terms - {term}, without
        return terms

    def _losses(self, terms: set[Term]) -> Floats:
        """Progressive: each row's is from before it was learned."""
        each = losses(trials.learn(self.data, terms, self.settings)[1], self.data.labels)
        return each[int(_WARM_UP * len(each)) :]


def _excess(ours: Floats, others: Floats, errors: float = 1.0) -> float:
    """How much higher the first loss is than the other, beyond so many standard errors."""
    return float((ours - others).mean()) - errors * trials.standard_error(ours - others)

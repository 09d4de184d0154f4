"""One score, taken apart into the features that made it."""

import math
from collections import defaultdict
from dataclasses import dataclass
from itertools import islice

import numpy as np

from stream_ctr.examples import NO_POSITION
from stream_ctr.features.origins import ITS_AMOUNT
from stream_ctr.learner.frozen import Frozen
from stream_ctr.scoring.naming import Traced
from stream_ctr.scoring.vocabulary import FieldCheck


@dataclass(frozen=True, repr=False)
class Explanation:
    """`contributions` sum to `logit`, and with one outcome, `score` is its sigmoid.

    >>> why = scorer.explain({"device": "tablet"}, {"id": "sku89", "price": 37.99})
    >>> list(why.contributions)[:3]
    ['bias', 'context.device=tablet x item.id=sku89', 'item.price in [32, 45.25)']
    """

    score: float
    logit: float
    contributions: dict[str, float]  # by feature, strongest first; "bias" is one of them
    position: int | None  # where the item is taken to stand, if the model has learned positions
    unknown: tuple[str, ...]  # fields that training never saw, which have no effect
    missing: tuple[str, ...]  # fields that were always logged, but not given
    version: str
    outcome: str | None = None  # in a model with several, the one whose logit this is

    def lines(self, top: int = 15) -> list[str]:
        """A table of the strongest contributions, and the sum of the rest."""
        rows = list(islice(self.contributions.items(), top))
        if rest := list(self.contributions.values())[top:]:
            rows.append((f"({len(rest):,} more)", math.fsum(rest)))
        whose = f" of {self.outcome} against none" if self.outcome else ""
        lines = [f"score {self.score:.4g}, logit {self.logit:+.4f}{whose}, version {self.version}"]
        lines += [f"{value:+9.4f}  {name}" for name, value in rows]
        if self.unknown:
            lines.append(f"No effect, as training never saw them: {', '.join(self.unknown)}")
        if self.missing:
            lines.append(f"Always logged, but not given: {', '.join(self.missing)}")
        return lines

    def __repr__(self) -> str:
        return "\n".join(line if line.isprintable() else repr(line)[1:-1] for line in self.lines())


def explain(
    traced: Traced, model: Frozen, score: float, check: FieldCheck, position: int, version: str
) -> Explanation:
    own, other = traced.origins.T
    values = np.where(other >= 0, model.cross_value, model.plain_value)
    values[other == ITS_AMOUNT] *= traced.sightings["number"][own[other == ITS_AMOUNT]]
    terms = values * model.weights[0, traced.slots]
    # A list may repeat a value, or hold several numbers of one bucket.
    sums = defaultdict(float, bias=float(model.weights[0, -1]))
    for origin, term in zip(traced.origins.tolist(), terms.tolist(), strict=True):
        sums[traced.feature(*origin).name] += term
    return Explanation(
        score,
        math.fsum(sums.values()),
        dict(sorted(sums.items(), key=lambda named: (-abs(named[1]), named[0]))),
        None if position == NO_POSITION else position,
        tuple(sorted(check.unknown)),
        tuple(sorted(check.missing)),
        version,
    )

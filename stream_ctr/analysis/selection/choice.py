"""Weighs the measures of each field and cross, and gives each its verdict."""

from concurrent.futures import Executor
from typing import Any

import numpy as np

from stream_ctr.analysis.dataset import Dataset
from stream_ctr.analysis.matrix import field_columns
from stream_ctr.analysis.reading import Show
from stream_ctr.analysis.selection import gain, trials
from stream_ctr.analysis.selection.additive import Additive
from stream_ctr.analysis.selection.crosses import allowed_crosses
from stream_ctr.analysis.selection.path import knee, l1_path
from stream_ctr.analysis.selection.screening import screen
from stream_ctr.analysis.selection.search import search, sizes, stability, with_fields
from stream_ctr.analysis.selection.stepwise import Stepwise
from stream_ctr.analysis.selection.views import Field, Term, describe
from stream_ctr.config import ModelSettings

_STABLE = 0.6


def choose(
    earlier: Dataset,
    learned: Dataset,
    held_out: Dataset,
    settings: ModelSettings,
    prune: bool,
    pool: Executor,
    show: Show,
) -> tuple[set[Term], dict[str, Any]]:
    show(0.0, "Screening fields")
    described, alone = _describe(earlier, pool)
    dropped = screen(described, alone)
    fields = {field.name: field for field in described if field.name not in dropped}
    pairs = allowed_crosses(settings.features, list(fields))
    pending_gains = pool.submit(gain.gain_shares, earlier, fields)

    show(0.15, f"Searching {len(fields):,} fields and {len(pairs):,} crosses")
    whole = search(earlier.examples.rows, fields, pairs, pool)
    show(0.5, "Following the L1 path, and resampling")
    pending_path = pool.submit(l1_path, whole, len(learned))
    stable, path = stability(whole, pool), pending_path.result()
    at_knee = path[knee(path)].terms
    evident = with_fields(
        whole.sure | {term for term in at_knee & whole.found.keys() if stable[term] >= _STABLE}
    )
    show(0.7, "Checking with the learner")
    stepwise, left_out = Stepwise(earlier, settings, pool), with_fields(zip(fields)) - evident
    spares = {term for term in left_out if alone[term[0]] > whole.bars[1]}
    terms = shortlist = stepwise.restore(evident, left_out, spares) if spares else evident
    contenders = with_fields([*whole.found, *terms]) | {term for term in at_knee if len(term) == 1}
    rises = trials.permutation_importance(learned, held_out, contenders, settings, pool)
    if prune:
        show(0.8, "Pruning")
        terms = stepwise.prune(shortlist)
    further = _for_further_outcomes(earlier, settings, fields, pairs, pool)
    further = {term: outcome for term, outcome in further.items() if term not in terms}
    terms, gains = terms | further.keys(), pending_gains.result()

    def verdict(term: Term) -> str:
        if term in further:
            return f"selected for {further[term]}"
        if term in terms - evident:
            return "selected, as it helps the learner"
        if term in terms:
            return "selected" if term in whole.found else "selected for a cross"
        if term in shortlist:
            return "pruned"
        if term in whole.found:
            return "too doubtful"
        if term[0] in dropped:
            return dropped[term[0]]
        return "adds nothing to the others" if alone[term[0]] > whole.bars[1] else "no evidence"

    def evidence(term: Term) -> dict[str, Any]:
        return {
            "field": " x ".join(term),
            "selected": term in terms,
            "verdict": verdict(term),
            "evidence": whole.found.get(term, whole.passed_over.get(term)),
            "l1": next((point.l1 for point in path if term in point.terms), None),
            "stability": stable.get(term),
            "permutation": rises.get(term),
            "gain": gains.get(term[0]) if gains and len(term) == 1 else None,
        }

    def best_first(among: list[Term]) -> list[Term]:
        def strength(term: Term) -> float:
            found = [size for other, size in whole.found.items() if {*term} <= {*other}]
            return max(found, default=whole.passed_over.get(term, -1.0))

        return sorted(among, key=lambda term: (term not in terms, -strength(term), term))

    singles = best_first([(field.name,) for field in described])
    crosses = best_first([term for term in {*whole.found, *further} if len(term) == 2])
    return terms, {
        "selected": [term[0] for term in singles if term in terms],
        "crosses": [list(term) for term in crosses if term in terms],
        "candidate_crosses": len(pairs),
        "evidence": list(map(evidence, singles)),
        "cross_evidence": list(map(evidence, crosses)),
        "path": [
            {"l1": l1, **sizes(kept), "log_loss": float(losses.mean())} for l1, kept, losses in path
        ],
        "knee": knee(path),
        "warnings": [
            f"Nearly all of {name} falls in one bucket, so the model can make little of it. Give "
            "it edges in the config, as `stream-ctr check --numbers quantiles` does."
            for name, field in fields.items()
            if (name,) in evident and field.is_squeezed and name not in settings.features.fields
        ],
        "hint": gain.HINT if gains is None else None,
    }


def _for_further_outcomes(
    data: Dataset,
    settings: ModelSettings,
    fields: dict[str, Field],
    pairs: list[Term],
    pool: Executor,
) -> dict[Term, str]:
    """A field may say nothing of who clicks, and much of who buys. Each term's nearest outcome."""
    needed: dict[Term, str] = {}
    for reached, outcome in enumerate(settings.learner.outcomes[1:], 2):
        rows = data.examples.rows.copy()
        rows["label"] = rows["outcome"] >= reached
        needed = (
            dict.fromkeys(with_fields(search(rows, fields, pairs, pool).sure), outcome) | needed
        )
    return needed


def _describe(data: Dataset, pool: Executor) -> tuple[list[Field], dict[str, float]]:
    """The candidates, and each one's evidence by itself."""
    columns, empty = field_columns(data), Additive(data.labels, np.ones(len(data), bool))
    columns.pop("position", None)
    fields = list(pool.map(lambda name: describe(name, columns[name], len(data)), columns))
    alone = pool.map(lambda field: max(empty.assess(v).evidence for v in field.alone), fields)
    return fields, dict(zip(columns, alone, strict=True))

"""Tries a choice of fields beside all of them, on rows that played no part in it."""

from concurrent.futures import Executor
from typing import Any

import numpy as np

from stream_ctr.analysis.dataset import Dataset
from stream_ctr.analysis.selection import trials
from stream_ctr.analysis.selection.crosses import allowed_crosses
from stream_ctr.analysis.selection.search import sizes, with_fields
from stream_ctr.analysis.selection.views import Term
from stream_ctr.config import ModelSettings
from stream_ctr.examples import MAX_FEATURES
from stream_ctr.learner.metrics import Metrics


def compare(
    earlier: Dataset,
    test: Dataset,
    selected: set[Term],
    settings: ModelSettings,
    pool: Executor,
    warnings: list[str],
) -> dict[str, Any]:
    names = [name for name in earlier.fields if name != "position"]
    pairs, everything = allowed_crosses(settings.features, names), with_fields(zip(names))
    counts = np.bincount(test.cells["field"], minlength=len(test.fields)) / len(test)
    usual = dict(zip(test.fields, counts.tolist(), strict=True))
    if sum(usual[one] * usual[other] for one, other in pairs) + counts.sum() > MAX_FEATURES:
        warnings.append(
            f"With all {len(pairs):,} crosses, an example would pass the limit of {MAX_FEATURES:,} "
            "features, so all fields are tried without crosses."
        )
    else:
        everything.update(pairs)

    def judge(terms: set[Term]) -> tuple[dict[str, Any], Any]:
        model, metrics = trials.learn(earlier, terms, settings)[0].freeze(), Metrics()
        judged = metrics.add(trials.predict(model, test, {*terms, trials.POSITION}), test.labels)
        weights = {"nonzero_weights": int(np.count_nonzero(model.weights))}
        return sizes(terms) | metrics.figures() | weights, judged.losses

    (of_all, all_losses), (of_selected, losses) = pool.map(judge, (everything, selected))
    change, error = float((losses - all_losses).mean()), trials.standard_error(losses - all_losses)
    if change > 2 * error:
        warnings.append("The selected fields did clearly worse than all fields on the test slice.")
    return {"selected": of_selected, "all": of_all, "difference": change, "standard_error": error}

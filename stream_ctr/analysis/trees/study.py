"""Fits trees on the earliest examples, and judges them on the latest."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from stream_ctr.analysis.dataset import load_dataset
from stream_ctr.analysis.intervals import compare
from stream_ctr.analysis.learning import losses, new_learner
from stream_ctr.analysis.reading import Logs, Show
from stream_ctr.analysis.trees.boosting import boost, matrix_of
from stream_ctr.analysis.trees.combining import Leafy, WarmUp, plain_warm_up
from stream_ctr.analysis.trees.conversion import Converted, convert
from stream_ctr.analysis.trees.inputs import choose_inputs
from stream_ctr.analysis.trees.labels import Labels
from stream_ctr.config import FeatureSettings, ModelSettings
from stream_ctr.features.forest import SHARED
from stream_ctr.learner.formulas import feature_values
from stream_ctr.learner.learner import Learner

SHARES = {"fit": 0.65, "check": 0.15}  # the rest is the test
# The length of all of an example's leaves, where its other features have a length of about 1.
# Strong trees need long ones; weak ones, which mostly add noise, need short ones.
_LENGTHS = (1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)
_MOST_THREADS = 3  # as each has a table of weights


class Wanted(NamedTuple):
    trees: int
    leaves: int
    per_item: str | None = None
    heavy: int = 0
    most_rows: int | None = None


class Grown(NamedTuple):
    features: FeatureSettings  # with the forest
    warm_up: WarmUp
    converted: Converted
    report: dict[str, Any]


def grow(logs: Logs, wanted: Wanted, show: Show = lambda *_: None) -> Grown:
    config, labels = logs.config, Labels(wanted.per_item)
    data, read = load_dataset(
        logs, config, by_field=True, most_rows=wanted.most_rows, on_batch=labels.add
    )
    slices = fit, check, test = data.split(*SHARES.values())
    show(0.0, "Fitting trees")
    inputs = choose_inputs(fit, config.features, wanted.per_item, wanted.heavy)
    converted = convert(boost(inputs, fit, check, wanted.trees, wanted.leaves), labels)

    show(0.5, "Learning with and without them")
    plain, warm_up = new_learner(config), plain_warm_up(fit)
    shared = int((converted.forest.owners == SHARED).sum())
    unit = 1 / (feature_values(*warm_up)[0] * shared**0.5)
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        learning = pool.submit(lambda: [plain.learn(part.examples) for part in (fit, check)])
        leafy = [Leafy.of(part, converted, config.features.bits, pool.map) for part in slices]
        tries = pool.map(
            lambda length: _try(config, warm_up, leafy[0], leafy[1], length * unit), _LENGTHS
        )
        _, leaf_value, both = min(tries, key=lambda each: each[0])
        learning.result()

    frozen = both.freeze()
    with_leaves = np.concatenate([*map(frozen.predict, leafy[2].examples(leaf_value))])
    paired = compare([with_leaves, plain.freeze().predict(test.examples)], test.labels, seed=0)
    alone = compare([converted.boosted.predict(matrix_of(test, inputs))], test.labels, seed=0)
    report = read | {
        "slices": dict(zip((*SHARES, "test"), map(len, slices), strict=True)),
        "trees": shared,
        "leaves": int(converted.forest.is_leaf.sum()),
        "leaf_value": leaf_value,
        "gain": converted.boosted.gain_shares(),
        "left_out": dict(sorted(inputs.left_out.items())),
        "per_item": _per_item(converted),
        "test": {
            "trees_alone": alone["models"][0],
            "lr_alone": paired["models"][1],
            "both": paired["models"][0],
            "difference": paired["difference"],  # of both, less LR alone
        },
        "verdict": _verdict(paired["difference"]["intervals"]["log_loss"]),
    }
    features = config.features.with_forest(converted.stored(leaf_value))
    return Grown(features, warm_up, converted, report)


def _try(
    settings: ModelSettings, warm_up: WarmUp, fit: Leafy, check: Leafy, leaf_value: float
) -> tuple[float, float, Learner]:
    """With the loss on examples that the shared trees have not seen."""
    learner, loss = new_learner(settings, warm_up), 0.0
    for batch in fit.examples(leaf_value):
        learner.learn(batch)
    for batch in check.examples(leaf_value):
        loss += losses(learner.learn(batch), batch.rows["label"]).sum()
    return loss, leaf_value, learner


def _per_item(converted: Converted) -> dict[str, Any] | None:
    forest, inputs = converted.forest, converted.boosted.inputs
    if inputs.router is None:
        return None
    owners, counts = np.unique(forest.owners[forest.owners != SHARED], return_counts=True)
    names = forest.inputs[forest.router].labels or []
    own = [
        {"item": names[owner], "trees": count}
        for owner, count in zip(owners.tolist(), counts.tolist(), strict=True)
    ]
    return {"field": inputs.router, "heavy": len(inputs.heavy), "own_trees": own}


def _verdict(interval: list[float] | None) -> str:
    if interval is None or interval[0] <= 0 <= interval[1]:
        return "unclear"
    return "helps" if interval[1] < 0 else "hurts"

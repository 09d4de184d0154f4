"""Fits LightGBM: trees that all examples share, and on top of them, each heavy item's own."""

from collections.abc import Iterator
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from stream_ctr.analysis.dataset import Dataset
from stream_ctr.analysis.matrix import field_columns
from stream_ctr.analysis.trees.inputs import Inputs
from stream_ctr.errors import ConfigError, InputError
from stream_ctr.features.forest import SHARED
from stream_ctr.learner.logit import LARGEST_LOGIT

Matrix = NDArray[np.float32]

_SETTINGS = {
    "objective": "binary",
    "learning_rate": 0.15,
    "max_bin": 127,  # a field's thresholds must fit a byte's codes
    "min_data_in_leaf": 50,
    "lambda_l2": 10.0,
    "cat_smooth": 50.0,
    "max_cat_threshold": 16,
    "feature_pre_filter": False,
    # The same trees on any machine. Its threads also spin when they have to share a core.
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}
_SPARE_DEPTH = 3  # beyond a balanced tree's, as a walk takes as long as the deepest leaf
_PATIENCE = 5  # trees, for an item's own to prove useful


def import_lightgbm() -> ModuleType:
    try:
        import lightgbm
    except ImportError:
        raise ConfigError(
            'Fitting trees needs LightGBM. Install the extra in a clone: pip install ".[trees]". '
            "Training and scoring a model with trees do not need it."
        ) from None
    except OSError as error:
        raise ConfigError(
            f"LightGBM is installed but cannot load ({error}). It needs OpenMP: "
            "`apt-get install libgomp1`, or `brew install libomp`."
        ) from None
    return lightgbm


class Boosted(NamedTuple):
    inputs: Inputs
    boosters: dict[int, Any]  # by owner, in order

    def parts(self, matrix: Matrix) -> Iterator[tuple[int, NDArray[np.intp]]]:
        """Each owner that some of these rows have, and those rows."""
        for owner in self.boosters:
            if len(rows := _rows_of(owner, matrix, self.inputs)):
                yield owner, rows

    def predict(self, matrix: Matrix) -> NDArray[np.float64]:
        logits = np.zeros(len(matrix))
        for owner, rows in self.parts(matrix):
            logits[rows] += _logits(self.boosters[owner], matrix[rows])
        return np.asarray(expit(logits.clip(-LARGEST_LOGIT, LARGEST_LOGIT)))

    def gain_shares(self) -> dict[str, float]:
        gains: Any = sum(booster.feature_importance("gain") for booster in self.boosters.values())
        shares = zip(self.inputs.layout.fields, (gains / gains.sum()).tolist(), strict=True)
        return dict(sorted(shares, key=lambda named: -named[1]))


def matrix_of(data: Dataset, inputs: Inputs) -> Matrix:
    return inputs.layout.matrix(field_columns(data), len(data))


def boost(inputs: Inputs, fit: Dataset, check: Dataset, trees: int, leaves: int) -> Boosted:
    """An item keeps as many of its own trees as lower its loss on `check`, which may be none."""
    lightgbm = import_lightgbm()
    depth = (leaves - 1).bit_length() + _SPARE_DEPTH
    settings = _SETTINGS | {"num_leaves": leaves, "max_depth": depth}

    def table(data: Dataset, matrix: Matrix, rows: Any, **more: Any) -> Any:
        return lightgbm.Dataset(
            matrix[rows],
            data.labels[rows].copy(),
            categorical_feature=inputs.layout.categorical,
            params=settings,
            **more,
        )

    slices = [(data, matrix_of(data, inputs)) for data in (fit, check)]
    whole = table(*slices[0], slice(None))
    shared = lightgbm.train(settings, whole, trees)
    if not shared.feature_importance().any():
        raise InputError(
            f"LightGBM found nothing to split on in {len(fit):,} examples. Give it more logs."
        )
    boosters = {SHARED: shared}
    for owner in inputs.heavy:
        chosen = [_rows_of(owner, matrix, inputs) for _, matrix in slices]
        if not all(map(len, chosen)):
            continue
        starts = [_logits(shared, m[rows]) for (_, m), rows in zip(slices, chosen, strict=True)]
        # With the shared trees' bins, so that all trees have the same thresholds.
        own, later = (
            table(*each, rows, init_score=start, reference=whole)
            for each, rows, start in zip(slices, chosen, starts, strict=True)
        )
        stop = lightgbm.early_stopping(_PATIENCE, verbose=False)
        booster = lightgbm.train(settings, own, trees, [later], callbacks=[stop])
        signs = np.where(check.labels[chosen[1]], -1, 1)
        before, after = (
            np.logaddexp(0, signs * (starts[1] + added)).mean()
            for added in (0, _logits(booster, slices[1][1][chosen[1]]))
        )
        if after < before and booster.feature_importance().any():
            boosters[owner] = booster
    return Boosted(inputs, boosters)


def _logits(booster: Any, matrix: Matrix) -> Any:
    return booster.predict(matrix, raw_score=True, num_threads=1)


def _rows_of(owner: int, matrix: Matrix, inputs: Inputs) -> NDArray[np.intp]:
    if owner == SHARED or inputs.router is None:
        return np.arange(len(matrix))
    return np.flatnonzero(matrix[:, inputs.layout.fields.index(inputs.router)] == owner)

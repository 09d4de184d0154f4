"""A second opinion, from LightGBM: how much of its trees' gain each field brings."""

from collections.abc import Collection

from stream_ctr.analysis.dataset import Dataset
from stream_ctr.analysis.matrix import MatrixLayout, field_columns

HINT = 'For LightGBM\'s gain too, install the trees extra: pip install ".[trees]" in a clone.'
_MOST_ROWS = 60_000
_TREES = 60
_SETTINGS = {
    "objective": "binary",
    "learning_rate": 0.15,
    "num_leaves": 12,
    "max_bin": 31,
    "min_data_in_leaf": 50,
    "num_threads": 1,  # it runs beside the search
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}


def gain_shares(data: Dataset, names: Collection[str]) -> dict[str, float] | None:
    """None without LightGBM. Text of many values is not measured."""
    try:
        import lightgbm
    except (ImportError, OSError):  # the second is for a missing OpenMP library
        return None
    data = data.take(slice(-_MOST_ROWS, None))
    columns = {name: column for name, column in field_columns(data).items() if name in names}
    layout = MatrixLayout.of(columns)
    if not layout.fields:
        return {}
    matrix = layout.matrix(columns, len(data))
    table = lightgbm.Dataset(matrix, data.labels.copy(), categorical_feature=layout.categorical)
    gains = lightgbm.train(_SETTINGS, table, _TREES).feature_importance("gain")
    return dict(zip(layout.fields, (gains / (gains.sum() or 1)).tolist(), strict=True))

"""Which fields the trees may split on, and which items get trees of their own."""

import re
from typing import NamedTuple

import numpy as np

from stream_ctr.analysis.dataset import Dataset
from stream_ctr.analysis.matrix import MOST_CATEGORIES, Column, MatrixLayout, field_columns
from stream_ctr.analysis.serials import follows_time, is_serial
from stream_ctr.config import FeatureSettings, suggest
from stream_ctr.errors import ConfigError, InputError
from stream_ctr.features.census import MAX_NAME_LENGTH
from stream_ctr.scoring.naming import settings_of

FEWEST_OWN_ROWS = 500  # for an item's own trees

_ID_NAME = re.compile(
    r"[._-](ids?|uuid|guid|sku)$|(user|item|ad|product|session|order|request)ids?$"
)
_ID_SIZE = 1e9  # whole numbers this large that hardly ever repeat are ids


class Inputs(NamedTuple):
    layout: MatrixLayout
    left_out: dict[str, str]  # why, by field
    router: str | None  # the field that names the item
    heavy: list[int]  # its codes that may have trees of their own


def choose_inputs(
    data: Dataset, features: FeatureSettings, router: str | None, most_heavy: int
) -> Inputs:
    columns = {name: each for name, each in field_columns(data).items() if len(each.rows)}
    if (
        router
        and router in columns
        and _is_bucketed(columns[router], settings_of(router, features).kind)
    ):
        raise ConfigError(
            f"--per-item: {router!r} is learned in ranges, so its values cannot have trees of their "
            'own. Name a field that tells items apart, or give this one kind = "category".'
        )
    for name, column in columns.items():
        if settings_of(name, features).kind == "category" or name == router:
            columns[name] = column._replace(numbers=np.full_like(column.numbers, np.nan))
    if router and router not in columns:
        advice = suggest(router, sorted(columns))
        raise ConfigError(f"--per-item: the logs have no field {router!r}. {advice}")

    left_out = {
        name: why for name, each in columns.items() if (why := _flaw(name, each, len(data)))
    }
    layout = MatrixLayout.of({name: columns[name] for name in sorted(columns.keys() - left_out)})
    many = columns.keys() - left_out - set(layout.fields)
    left_out |= dict.fromkeys(many, f"over {MOST_CATEGORIES} categories")
    if not layout.fields:
        found = "; ".join(f"{name}: {why}" for name, why in sorted(left_out.items())[:10])
        raise InputError(
            f"Trees need numbers, or text of at most {MOST_CATEGORIES} values, and these logs have "
            f"neither ({found or 'they have no fields'}). Use `stream-ctr replay` without trees."
        )
    if not router:
        return Inputs(layout, left_out, None, [])

    keys, counts = np.unique(columns[router].keys, return_counts=True)
    commonest = (-counts).argsort(kind="stable")[:most_heavy]
    heavy = np.sort(keys[commonest[counts[commonest] >= FEWEST_OWN_ROWS]])
    if not len(heavy):
        return Inputs(layout, left_out, router, [])
    if router not in layout.categories:
        layout.fields.append(router)
        layout.categories[router] = heavy
        del left_out[router]
    return Inputs(layout, left_out, router, layout.categories[router].searchsorted(heavy).tolist())


def _is_bucketed(column: Column, kind: str) -> bool:
    if kind == "category" or not column.is_numeric:
        return False
    numbers = column.numbers[~np.isnan(column.numbers)]
    return kind != "auto" or not np.array_equal(numbers, numbers.round())


def _flaw(name: str, column: Column, rows: int) -> str | None:
    if len(name) >= MAX_NAME_LENGTH:
        return "its name is too long"
    if _ID_NAME.search(name):
        return "an id"
    numbers = column.numbers[~np.isnan(column.numbers)]
    values, places, counts = np.unique(
        numbers if column.is_numeric else column.keys, return_inverse=True, return_counts=True
    )
    if len(values) == 1:
        return "constant" if len(column.rows) >= rows else None
    if not column.is_numeric:
        return None
    ranks = (counts.cumsum() - counts / 2)[places]
    distinct = len(np.unique(column.keys))
    if follows_time(ranks) or is_serial(numbers, distinct):
        return "a serial number or a time"
    is_id = np.median(np.abs(values)) >= _ID_SIZE and distinct >= 0.95 * len(numbers)
    return "an id" if is_id else None

"""Chooses on the earlier 80% of the logs, and then tries the choice on the rest."""

import logging
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from stream_ctr.analysis.dataset import load_dataset
from stream_ctr.analysis.reading import Logs, Show
from stream_ctr.analysis.selection.choice import choose
from stream_ctr.analysis.selection.comparison import compare
from stream_ctr.config import ModelSettings
from stream_ctr.errors import InputError

logger = logging.getLogger(__name__)

_LEARNED, _HELD_OUT = 0.6, 0.2  # the shares for the path and for permutation; the rest is the test
_FEW_CLICKS = 200


def select_fields(logs: Logs, show: Show, *, most_rows: int | None, prune: bool) -> dict[str, Any]:
    config = logs.config
    # Crosses are made later, from the cells: all of them together might not fit in memory.
    uncrossed = config.features.uncrossed()
    settings = ModelSettings(features=uncrossed, learner=config.learner, join=config.join)
    data, read = load_dataset(logs, settings, by_field=True, most_rows=most_rows)
    learned, held_out, test = data.split(_LEARNED, _HELD_OUT)
    if not set(data.fields) - {"position"}:
        raise InputError("The logs have no fields to choose from. See `stream-ctr check`.")
    earlier = data.take(slice(len(learned) + len(held_out)))
    warnings: list[str] = []
    if (rarer := int(np.bincount(earlier.labels).min())) < _FEW_CLICKS:
        warnings.append(
            f"The rarer label has only {rarer:,} examples to choose by, so weak fields will be missed."
        )
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        terms, report = choose(earlier, learned, held_out, config, prune, pool, show)
        warnings += report.pop("warnings")
        show(0.9, "Trying the choice")
        compared = compare(earlier, test, terms, config, pool, warnings)
    for warning in warnings:
        logger.warning("%s", warning)
    read["warnings"] += warnings
    slices = {"learned": len(learned), "held_out": len(held_out), "test": len(test)}
    return report | {"test": compared, "slices": slices} | read

"""The feature rules: what one value of one field becomes."""

from typing import Any

import numpy as np

from stream_ctr.compiled.jit import inline
from stream_ctr.compiled.machine import Bytes, rarely
from stream_ctr.features.hashing import BUCKET_SALT, EXACT_SALT, TEXT_SALT, feature_key, hash_text
from stream_ctr.features.numbers import Number, log_bucket
from stream_ctr.features.plan import AUTO, CATEGORY, LINEAR, MUTED, Plan

SMALLEST_BUCKETED = 4  # below it, a whole number would be alone in its bucket


@inline
def set_text(atom: Any, data: Bytes, start: int, end: int, member: Any) -> None:
    atom["key"] = feature_key(int(member["field"]), TEXT_SALT, hash_text(data, start, end))
    atom["extra"], atom["value"] = 0, np.nan


@inline
def set_number(atom: Any, number: Number, member: Any, plan: Plan) -> None:
    field, kind = int(member["field"]), member["kind"]
    exact = feature_key(field, EXACT_SALT, number.identity)
    bucket = feature_key(field, BUCKET_SALT, log_bucket(number.value))
    atom["value"] = number.value
    if not rarely(kind != AUTO and kind != MUTED):
        atom["key"] = exact if number.whole else bucket
        atom["extra"] = bucket * (number.whole & (abs(number.value) >= SMALLEST_BUCKETED))
    elif kind == CATEGORY:
        atom["key"], atom["extra"] = exact, 0
    else:
        atom["key"], atom["extra"] = bucket, 0
        rule = plan.rules[member["rule"]]
        if kind == LINEAR:
            scaled = (number.value - rule["mean"]) / rule["scale"]
            # In single precision, so that a longer spelling of a number gives the same value.
            atom["value"] = np.float32(max(-rule["clip"], min(scaled, rule["clip"])))
            atom["extra"] = field | 1
        elif rule["edges_end"] > rule["edges_start"]:
            passed = _edges_passed(number.value, plan.edges, rule["edges_start"], rule["edges_end"])
            atom["key"] = feature_key(field, BUCKET_SALT, passed)


@inline
def _edges_passed(value: float, edges: Any, start: int, end: int) -> int:
    passed = 0
    for index in range(start, end):
        passed += value >= edges[index]
    return passed

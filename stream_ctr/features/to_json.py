"""Writes a caller's context and items as the JSON that a producer would have logged."""

import dataclasses
import math
from collections.abc import Mapping, Set
from decimal import Decimal
from enum import Enum
from typing import Any

import numpy as np
import orjson

from stream_ctr.errors import RequestError
from stream_ctr.features.problems import MAX_DEPTH, TOO_DEEP, explain


def to_json(document: Any) -> bytes:
    try:
        return orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)
    except TypeError:
        pass
    try:
        return orjson.dumps(_simplify(document, 0), option=orjson.OPT_SERIALIZE_NUMPY)
    except TypeError as error:
        raise RequestError(
            f"{error}. Give text, numbers, booleans, None, and lists or dicts of those."
        ) from None


def _simplify(value: Any, depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise RequestError(explain(TOO_DEEP, b"", {}))
    if isinstance(value, np.ndarray) and not value.ndim:
        value = None if np.ma.is_masked(value) else value[()]
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {_name(key): _simplify(member, depth + 1) for key, member in value.items()}
    if isinstance(value, list | tuple | Set | np.ndarray):
        return [_simplify(element, depth + 1) for element in value]
    if isinstance(value, Decimal):
        return orjson.Fragment(str(value)) if value.is_finite() and math.isfinite(value) else None
    if isinstance(value, float | np.longdouble):
        return float(value)
    if isinstance(value, int) and value.bit_length() > 63:
        return f"{Decimal(value):f}"  # decimal text has the same features as the number
    return value


def _name(key: Any) -> str:
    """The key as a JSON library would write it."""
    if isinstance(key, Enum):
        key = key.value
    if key is None or isinstance(key, bool | np.bool_):
        return orjson.dumps(key, option=orjson.OPT_SERIALIZE_NUMPY).decode()
    return str(key)

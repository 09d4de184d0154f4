"""Writes a caller's context and items as the JSON that a producer would have logged."""

from collections.abc import Mapping, Set
from decimal import Decimal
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
    if isinstance(value, Mapping):
        return {str(key): _simplify(member, depth + 1) for key, member in value.items()}
    if isinstance(value, list | tuple | Set) or (isinstance(value, np.ndarray) and value.ndim):
        return [_simplify(element, depth + 1) for element in value]
    if isinstance(value, Decimal):
        return orjson.Fragment(str(value)) if value.is_finite() else None
    if isinstance(value, int) and value.bit_length() > 63:
        return f"{Decimal(value):f}"  # decimal text has the same features as the number
    return value

"""Checks the parts of a call that the scanner does not: that it has items, and its options."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np
import orjson

from stream_ctr.errors import RequestError, TooLargeError
from stream_ctr.features.origins import value_json
from stream_ctr.features.plan import CAPTURES, FIRST_ID
from stream_ctr.features.problems import MAX_REQUEST_ITEMS
from stream_ctr.features.shapes import REQUEST

Fields = Mapping[str, Any]

MOST_STRENGTH = 10  # of exploration

_DECODER = json.JSONDecoder()  # unlike orjson, it can stop at the end of a value
_NEEDS_ITEMS = "items should be a list with a dict of fields for each candidate."


def as_list(items: Iterable[Fields]) -> list[Fields]:
    if type(items) is not list:
        if isinstance(items, Mapping | str | bytes) or not isinstance(items, Iterable):
            raise RequestError(_NEEDS_ITEMS)
        items = list(items)
    if len(items) > MAX_REQUEST_ITEMS:
        raise TooLargeError(
            f"{len(items):,} items are over the limit of {MAX_REQUEST_ITEMS:,} a call."
        )
    return items


def insist_on_items(body: bytes) -> None:
    """To the scanner, a body without `items` is an empty page."""
    if orjson.loads(body).get("items") is None:
        raise RequestError(_NEEDS_ITEMS)


def check_k(k: Any) -> int | None:
    if k is None or (type(k) is int and k >= 0):
        return k
    if not (isinstance(k, Integral) and int(k) >= 0):
        raise RequestError(f"k should be a whole number, 0 or more, not {k!r}.", "k")
    return int(k)


def check_min_score(least: Any) -> float | None:
    if least is None:
        return None
    if not _is_number(least) or not 0 <= least <= 1:
        raise RequestError(f"min_score should be a number from 0 to 1, not {least!r}.", "min_score")
    return float(least)


def check_explore(strength: Any) -> float:
    """0 is off, and True is 1."""
    if strength is None or isinstance(strength, bool | np.bool_):
        return 1.0 if strength else 0.0
    if not _is_number(strength) or not 0 <= strength <= MOST_STRENGTH:
        raise RequestError(
            f"explore should be true, false or a number from 0 to {MOST_STRENGTH}, not {strength!r}.",
            "explore",
        )
    return float(strength)


def check_seed(seed: Any) -> int | None:
    if seed is not None and (isinstance(seed, bool) or not isinstance(seed, Integral)):
        raise RequestError(f"seed should be a whole number, not {seed!r}.", "seed")
    return None if seed is None else int(seed)


def _is_number(value: Any) -> bool:
    is_real = isinstance(value, Real) and not isinstance(value, bool)
    return is_real or (isinstance(value, Decimal) and value.is_finite())


# A body's optional keys, which are arguments of `rank` too, each with the check of its value.
# Amounts are checked where they are used.
OPTIONS: dict[str, Callable[[Any], Any] | None] = {
    "k": check_k,
    "min_score": check_min_score,
    "worth": None,
    "bids": None,
    "explore": check_explore,
    "seed": check_seed,
}
EXPLORE_OPTION = list(OPTIONS).index("explore")
# A request has no id, so the scanner's captures of an id's parts find the options as it passes.
WITH_OPTIONS = replace(REQUEST, ids=tuple(OPTIONS))
OPTION_CAPTURES = slice(FIRST_ID, FIRST_ID + len(OPTIONS))
assert OPTION_CAPTURES.stop <= CAPTURES


def read_options(body: bytes, starts: list[int]) -> dict[str, Any]:
    """Those that a scanned body has. `starts` is where each one's value is, or 0."""
    return {
        name: check(_read_number(body, at, name)) if check else _read_any(body, at)
        for (name, check), at in zip(OPTIONS.items(), starts, strict=True)
        if at
    }


def _read_any(body: bytes, at: int) -> Any:
    return _DECODER.raw_decode(body[at:].decode())[0]


def _read_number(body: bytes, at: int, name: str) -> Any:
    if name == "explore" and body[at] in b"tf":
        return body[at] == ord("t")
    if body[at] in b"[{tf":
        raise RequestError(f"{name} should be a number.", name)
    value = orjson.loads(value_json(body, at))
    # JSON has one kind of number.
    return int(value) if isinstance(value, float) and value.is_integer() else value

"""Checks the parts of a call that the scanner does not: that it has items, and its `k`."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import orjson

from stream_ctr.errors import RequestError, TooLargeError
from stream_ctr.features.problems import MAX_REQUEST_ITEMS

Fields = Mapping[str, Any]

_NUMBER_OR_NULL = re.compile(rb"null|[-+.eE0-9]+")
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


def check_k(k: Any) -> None:
    if k is not None and not (hasattr(k, "__index__") and k >= 0):
        raise RequestError(f"k should be a whole number, 0 or more, not {k!r}.", "k")


def read_k(body: bytes, at: int) -> int | None:
    if not at:
        return None
    if not (token := _NUMBER_OR_NULL.match(body, at)):
        raise RequestError("k should be a whole number, 0 or more.", "k")
    k = orjson.loads(token[0])
    k = int(k) if isinstance(k, float) and k.is_integer() else k  # JSON has one kind of number
    check_k(k)
    return None if k is None else min(int(k), MAX_REQUEST_ITEMS)

"""Names a leaf by its tree and its conditions: `tree 3: item.price > 20 & context.device=phone`."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from stream_ctr.features.forest import CODES, LARGEST_NUMBER, MISSING, SHARED, Forest, Input

_MOST_LISTED = 4
_NEAR_ZERO = 1e-30  # LightGBM parts 0 from its neighbours with thresholds smaller than this

Unscale = Callable[[str, float], float]  # from a linear field's scaled number to the one given


def leaf_name(forest: Forest, leaf: int, unscale: Unscale) -> str:
    """The tests on one field are merged, and fields come in the order that the tree asks."""
    path, node, trees = [], leaf, len(forest.owners)
    # Children come in pairs after the roots.
    while node >= trees:
        is_right = (node - trees) % 2
        node = int(np.argmax(forest.nodes["left"] == node - is_right))
        path.append((forest.nodes[node], is_right))
    allowed: dict[int, NDArray[np.bool_]] = {}
    for test, is_right in reversed(path):
        codes = allowed.setdefault(int(test["input"]), np.ones(CODES, np.bool_))
        codes &= np.unpackbits(test["goes_right"], bitorder="little") == is_right

    owner = int(forest.owners[node])
    tree = f"tree {node - forest.owners.searchsorted(owner) + 1}"
    if owner != SHARED:
        router = forest.inputs[forest.router]
        tree += f" of {router.field}={(router.labels or [])[owner]}"
    conditions = (
        _numbers(each, codes, unscale) if each.labels is None else _categories(each, codes)
        for each, codes in ((forest.inputs[index], codes) for index, codes in allowed.items())
    )
    return f"{tree}: {' & '.join(conditions) or 'always'}"


def _categories(given: Input, allowed: NDArray[np.bool_]) -> str:
    """Unknown categories go with missing ones, so that side is named by what it is not."""
    is_rest = allowed[MISSING]
    labels = sorted(
        each for code, each in enumerate(given.labels or ()) if allowed[code] != is_rest
    )
    if len(labels) == 1:
        return f"{given.field}{'!=' if is_rest else '='}{labels[0]}"
    more = [f"{len(labels) - _MOST_LISTED} more"] * (len(labels) > _MOST_LISTED)
    return f"{given.field} {'not in' if is_rest else 'in'} {{{', '.join(labels[:_MOST_LISTED] + more)}}}"


def _numbers(given: Input, allowed: NDArray[np.bool_], unscale: Unscale) -> str:
    field, edges = given.field, [-math.inf, *given.bounds.tolist(), math.inf]
    codes = np.flatnonzero(allowed[: len(edges) - 1])
    if not len(codes) or edges[codes[0]] >= LARGEST_NUMBER:
        return f"{field} is missing"
    low, high = edges[codes[0]], edges[codes[-1] + 1]
    above, up_to = (
        f"{unscale(field, 0.0 if abs(edge) < _NEAR_ZERO else edge):.6g}" for edge in (low, high)
    )
    # A threshold just under 0 puts 0 itself above it.
    has_low, lacks_high = (-_NEAR_ZERO < edge < 0 for edge in (low, high))
    if low > -math.inf and high < LARGEST_NUMBER:
        span = f"in {'[' if has_low else '('}{above}, {up_to}{')' if lacks_high else ']'}"
    elif low > -math.inf:
        span = f"{'>=' if has_low else '>'} {above}"
    elif high < LARGEST_NUMBER:
        span = f"{'<' if lacks_high else '<='} {up_to}"
    else:
        span = "is given"
    return f"{field} {span}{' or missing' if allowed[MISSING] else ''}"

"""Walks a model's trees, and adds the leaves that an example reaches to its atoms.

A leaf is a linear feature (He et al. 2014, "Practical Lessons from Predicting Clicks on Ads at
Facebook"). Its atom's `key` is the node, for naming it.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_ctr.compiled.jit import inline, routine
from stream_ctr.compiled.machine import unsigned
from stream_ctr.examples import Records
from stream_ctr.features.forest import LARGEST_NUMBER, MAX_INPUTS, MISSING, NO_INPUT, SHARED, TREES
from stream_ctr.features.hashing import EXACT_SALT, feature_key, hash_path
from stream_ctr.features.plan import MUTED
from stream_ctr.features.workspace import LEAF_MEMBER

_FIELD = hash_path(TREES)


@inline
def leaf_key(node: int) -> int:
    return feature_key(_FIELD, EXACT_SALT, node)


@routine
def add_leaves(
    start: int,
    end: int,
    layout: Any,
    rules: Records,
    edges: NDArray[np.float64],
    groves: Records,
    nodes: Records,
    members: Records,
    atoms: Records,
    scratch: NDArray[np.int64],
) -> int:
    """Returns the atoms' new end. It takes arrays, as passing a whole plan would slow its caller."""
    codes, reached = scratch[:MAX_INPUTS], scratch[MAX_INPUTS:]
    for index in range(layout["tree_inputs"]):
        codes[index] = MISSING
    for index in range(end - 1, start - 1, -1):  # backwards, so that a list's first value stays
        atom = atoms[unsigned(index)]
        member = members[unsigned(atom["member"])]
        rule = rules[unsigned(member["rule"])]
        is_input = rule["tree_input"] != NO_INPUT and rule["hash"] == member["field"]
        if is_input and member["kind"] != MUTED:
            codes[unsigned(rule["tree_input"])] = _code(atom, rule, edges)

    count = _walk(groves[0], nodes, codes, reached, 0)
    if layout["router"] != NO_INPUT:
        count = _walk(groves[codes[layout["router"]] - SHARED], nodes, codes, reached, count)
    for index in range(count):
        atom, node = atoms[unsigned(end + index)], int(reached[unsigned(index)])
        atom["key"], atom["extra"] = node, leaf_key(node)
        atom["value"] = nodes[unsigned(node)]["value"]
        atom["member"], atom["at"] = LEAF_MEMBER, 0
    return end + count


@inline
def _code(atom: Any, rule: Any, edges: NDArray[np.float64]) -> int:
    start, end = int(rule["bounds_start"]), int(rule["bounds_end"])
    if rule["has_categories"]:
        key = float((int(atom["key"]) >> 32) & 0xFFFF_FFFF)
        place = _first_not_below(key, edges, start, end)
        return place - start if place < end and edges[unsigned(place)] == key else MISSING
    if math.isnan(atom["value"]):
        return MISSING
    # In single precision, as the trees were fitted.
    number = float(np.float32(max(-LARGEST_NUMBER, min(atom["value"], LARGEST_NUMBER))))
    return _first_not_below(number, edges, start, end) - start


@inline
def _first_not_below(value: float, edges: NDArray[np.float64], start: int, end: int) -> int:
    """A binary search whose branches do not depend on the value."""
    size = end - start
    while size:
        half = size >> 1
        start += (size - half) * int(edges[unsigned(start + half)] < value)
        size = half
    return start


@inline
def _walk(
    grove: Any, nodes: Records, codes: NDArray[np.int64], reached: NDArray[np.int64], count: int
) -> int:
    """All trees take a step in turn, so that none waits for memory or for a mispredicted branch."""
    end = count + int(grove["trees"])
    for index in range(count, end):
        reached[unsigned(index)] = grove["first"] + index - count
    for _ in range(grove["depth"]):
        for index in range(count, end):
            node = nodes[unsigned(reached[unsigned(index)])]
            code = int(codes[unsigned(node["input"])])
            is_right = (int(node["goes_right"][unsigned(code >> 3)]) >> (code & 7)) & 1
            reached[unsigned(index)] = node["left"] + is_right
    return end

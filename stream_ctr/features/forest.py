"""A model's trees, as they are stored. The layout is part of the stored format.

    size of the header (4 bytes) | header (JSON) | bounds (f8) | owners (i2) | nodes (NODE)

Each input turns its field's value into a code from 0 to 255, by its bounds: for a number, how many
of them lie below it; for a category, the place of its key among them. A node sends a set of codes
right, so one test serves numbers, categories and missing values. Tree `t` starts at node `t`.
"""

import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from stream_ctr.errors import CorruptModelError
from stream_ctr.examples import Records

TREES = "trees"  # stands for the field of a leaf
CODES = 256
MISSING = CODES - 1  # also for text in place of a number, and for a category that is not known
SHARED = -1  # the owner of a tree that every example walks
NO_INPUT = -1
MAX_INPUTS = 2000
MAX_TREES = 1000  # of one owner
MAX_TREE_DEPTH = 64
LARGEST_NUMBER = float(np.finfo(np.float32).max)

# The right child follows the left. A leaf is its own left child, and sends nothing right.
NODE = np.dtype(
    [("goes_right", "u1", CODES // 8), ("left", "<i4"), ("input", "<i4"), ("value", "<f8")],
    align=True,
)
_LAYOUT = 1
_LARGEST_VALUE = 1000
_SIZE = struct.Struct("<I")


class Input(NamedTuple):
    field: str
    bounds: NDArray[np.float64]  # rising: thresholds, or the high halves of categories' keys
    labels: list[str] | None  # the categories, for people; None for a number


class Forest(NamedTuple):
    inputs: Sequence[Input]
    router: int  # the input whose code picks an item's own trees, or NO_INPUT
    owners: NDArray[np.int16]  # for each tree, SHARED or one of the router's codes; never falling
    nodes: Records  # a leaf's `value` is that of its feature

    def to_bytes(self) -> bytes:
        header = orjson.dumps(
            {
                "layout": _LAYOUT,
                "inputs": [(each.field, len(each.bounds), each.labels) for each in self.inputs],
                "router": self.router,
                "trees": len(self.owners),
            }
        )
        bounds = (each.bounds.astype("<f8") for each in self.inputs)
        arrays = (array.tobytes() for array in (*bounds, self.owners.astype("<i2"), self.nodes))
        return b"".join((_SIZE.pack(len(header)), header, *arrays))

    @property
    def is_leaf(self) -> NDArray[np.bool_]:
        is_leaf: NDArray[np.bool_] = self.nodes["left"] == np.arange(len(self.nodes))
        return is_leaf

    def depths(self) -> NDArray[np.int64]:
        """The most steps that each tree takes."""
        depths, is_leaf = np.zeros(len(self.owners), np.int64), self.is_leaf
        level = trees = np.arange(len(self.owners))
        for depth in range(MAX_TREE_DEPTH + 1):
            depths[trees] = depth
            trees, left = trees[~is_leaf[level]], self.nodes["left"][level[~is_leaf[level]]]
            if not len(left):
                return depths
            trees, level = np.tile(trees, 2), np.concatenate((left, left + 1))
        raise ValueError("a tree is too deep")


NO_FOREST = Forest((), NO_INPUT, np.zeros(0, np.int16), np.zeros(0, NODE))


@lru_cache(4)
def read_forest(stored: bytes) -> Forest:
    """Kernels check no index, so every one that they will follow is checked here."""
    if not stored:
        return NO_FOREST
    try:
        forest = _parse(stored)
        _check_inputs(forest)
        _check_trees(forest)
    except (ValueError, LookupError, TypeError, OverflowError, struct.error) as error:
        raise CorruptModelError(
            f"The stored model's trees are damaged ({str(error)[:200]}). Restore the store from a "
            "copy, or make a new model with `stream-ctr trees`."
        ) from None
    return forest


def _insist(holds: object, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)


def _parse(stored: bytes) -> Forest:
    at = _SIZE.size + _SIZE.unpack_from(stored)[0]
    header = orjson.loads(stored[_SIZE.size : at])
    if header["layout"] != _LAYOUT:
        raise CorruptModelError(
            "The model's trees are in a layout that this release of stream-ctr does not read. "
            "Upgrade stream-ctr."
        )
    inputs = []
    for field, count, labels in header["inputs"]:
        _insist(0 <= count <= MISSING - (labels is None), "an input has too many bounds")
        inputs.append(Input(field, np.frombuffer(stored, "<f8", count, at), labels))
        at += inputs[-1].bounds.nbytes
    _insist(header["trees"] > 0, "there are none")
    owners = np.frombuffer(stored, "<i2", header["trees"], at)
    # A copy is aligned and writable like NO_FOREST's nodes, so kernels see one type.
    nodes = np.frombuffer(stored, NODE, offset=at + owners.nbytes).copy()
    return Forest(inputs, header["router"], owners, nodes)


def _check_inputs(forest: Forest) -> None:
    _insist(0 < len(forest.inputs) <= MAX_INPUTS, "the number of inputs is out of range")
    _insist(len({each.field for each in forest.inputs}) == len(forest.inputs), "a field repeats")
    for field, bounds, labels in forest.inputs:
        is_field = isinstance(field, str) and field.partition(".")[0] in ("context", "item")
        _insist(is_field, "an input is no field")
        _insist(np.isfinite(bounds).all() and (bounds[1:] > bounds[:-1]).all(), "bounds are astray")
        if labels is not None:
            are_texts = isinstance(labels, list) and all(isinstance(each, str) for each in labels)
            _insist(are_texts and len(labels) == len(bounds), "labels do not fit their keys")
    router, owners = forest.router, forest.owners
    _insist(type(router) is int and NO_INPUT <= router < len(forest.inputs), "no such router")
    items = 0 if router == NO_INPUT else len(forest.inputs[router].labels or ())
    are_sorted = (owners[1:] >= owners[:-1]).all()
    _insist(are_sorted and owners[0] >= SHARED and owners[-1] < items, "a tree has no owner")
    _insist(np.bincount(owners - SHARED).max() <= MAX_TREES, "there are too many")


def _check_trees(forest: Forest) -> None:
    nodes, is_leaf, trees = forest.nodes, forest.is_leaf, len(forest.owners)
    left = nodes["left"][~is_leaf].astype(np.int64)
    children = np.sort(np.concatenate((left, left + 1)))
    has_one_parent_each = np.array_equal(children, np.arange(trees, len(nodes)))
    lead_on = (left > np.flatnonzero(~is_leaf)).all()
    _insist(trees <= len(nodes) and has_one_parent_each and lead_on, "nodes do not form trees")
    _insist(not nodes["goes_right"][is_leaf].any(), "a leaf has a test")
    _insist(((nodes["input"] >= 0) & (nodes["input"] < len(forest.inputs))).all(), "no such input")
    _insist((abs(nodes["value"]) <= _LARGEST_VALUE).all(), "a leaf's value is out of range")
    forest.depths()

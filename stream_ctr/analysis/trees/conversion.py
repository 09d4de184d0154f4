"""Rewrites LightGBM's trees in our own layout, to reach the same leaves."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_ctr.analysis.trees.boosting import Boosted, Matrix
from stream_ctr.analysis.trees.labels import Labels
from stream_ctr.features.forest import CODES, MISSING, NO_INPUT, NODE, Forest, Input

NO_LEAF = -1
_AS_ZERO = float(np.float32(1e-35))  # LightGBM reads any number up to this size as 0

Split = dict[str, Any]  # a node of LightGBM's dump


class Converted(NamedTuple):
    boosted: Boosted
    forest: Forest
    node_of: NDArray[np.int32]  # by tree, and LightGBM's number for the leaf

    def leaves(self, matrix: Matrix) -> NDArray[np.int32]:
        """The nodes that LightGBM itself reaches: a row for each example, padded with NO_LEAF."""
        owners, boosters = self.forest.owners, self.boosted.boosters
        shared, *own = np.unique(owners, return_counts=True)[1].tolist()
        reached = np.full((len(matrix), shared + max(own, default=0)), NO_LEAF, np.int32)
        for owner, rows in self.boosted.parts(matrix):
            trees = np.flatnonzero(owners == owner)
            found = boosters[owner].predict(matrix[rows], pred_leaf=True, num_threads=1)
            first = shared if trees[0] else 0
            reached[rows, first : first + len(trees)] = self.node_of[trees, found]
        return reached

    def stored(self, leaf_value: float) -> bytes:
        nodes = self.forest.nodes.copy()
        nodes["value"] = leaf_value * self.forest.is_leaf
        return self.forest._replace(nodes=nodes).to_bytes()


def convert(boosted: Boosted, labels: Labels) -> Converted:
    owners, splits = [], []
    for owner, booster in boosted.boosters.items():
        for tree in booster.dump_model()["tree_info"]:
            owners.append(owner)
            splits.append(tree["tree_structure"])
    trees, lefts = list(range(len(splits))), []
    for index, split in enumerate(splits):  # which grows, a level at a time
        lefts.append(len(splits) if "left_child" in split else index)
        if "left_child" in split:
            splits += split["left_child"], split["right_child"]
            trees += [trees[index]] * 2

    inputs, router = _inputs(boosted, splits, labels)
    places = {column: place for place, column in enumerate(inputs)}
    nodes = np.zeros(len(splits), NODE)
    nodes["left"] = lefts
    node_of = np.zeros((len(owners), np.bincount(trees).max()), np.int32)
    for index, split in enumerate(splits):
        if "left_child" in split:
            goes_right = _goes_right(split, inputs[split["split_feature"]].bounds)
            nodes["goes_right"][index] = np.packbits(goes_right, bitorder="little")
            nodes["input"][index] = places[split["split_feature"]]
        else:
            node_of[trees[index], split.get("leaf_index", 0)] = index
    router = places.get(router, NO_INPUT)
    forest = Forest([*inputs.values()], router, np.array(owners, np.int16), nodes)
    return Converted(boosted, forest, node_of)


def _inputs(boosted: Boosted, splits: list[Split], labels: Labels) -> tuple[dict[int, Input], int]:
    """By the matrix's column, those that are in use. And the router's column."""
    layout, used = boosted.inputs.layout, defaultdict(list)
    for split in splits:
        if "left_child" in split:
            used[split["split_feature"]].append(split)
    has_router = len(boosted.boosters) > 1
    router = layout.fields.index(str(boosted.inputs.router)) if has_router else NO_INPUT
    inputs = {}
    for column, field in enumerate(layout.fields):
        if column not in used and column != router:
            continue
        if (keys := layout.categories.get(field)) is None:
            inputs[column] = Input(field, np.unique([*map(_threshold, used[column])]), None)
        else:
            inputs[column] = Input(field, keys.astype(np.float64), labels.of(field, keys))
    return inputs, router


def _threshold(split: Split) -> float:
    threshold = float(split["threshold"])
    return float(np.nextafter(-_AS_ZERO, -1)) if -_AS_ZERO <= threshold < 0 else threshold


def _goes_right(split: Split, bounds: NDArray[np.float64]) -> NDArray[np.bool_]:
    if split["decision_type"] == "==":
        goes_right = np.ones(CODES, np.bool_)
        goes_right[[int(code) for code in str(split["threshold"]).split("||")]] = False
        return goes_right
    goes_right = np.arange(CODES) > bounds.searchsorted(_threshold(split))
    # Where LightGBM saw no value missing, it takes a missing one for 0.
    knows_missing = split["missing_type"] == "NaN"
    goes_right[MISSING] = not split["default_left"] if knows_missing else _threshold(split) < 0
    return goes_right

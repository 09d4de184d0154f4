"""Where a forest's leaves have their weights."""

import numpy as np
from numpy.typing import NDArray

from stream_ctr.features.forest import Forest
from stream_ctr.features.hashing import slot_of
from stream_ctr.features.leaves import leaf_key


def leaf_slots(forest: Forest, bits: int) -> NDArray[np.uint32]:
    """By node. One that is no leaf has 0."""
    slots, leaves = np.zeros(len(forest.nodes), np.uint32), np.flatnonzero(forest.is_leaf)
    slots[leaves] = [slot_of(leaf_key(leaf), bits) for leaf in leaves.tolist()]
    return slots

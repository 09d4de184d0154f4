"""Tries the learner with and without leaves, without encoding the logs again for each try."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_ctr.analysis.dataset import Dataset
from stream_ctr.analysis.trees.boosting import matrix_of
from stream_ctr.analysis.trees.conversion import NO_LEAF, Converted
from stream_ctr.analysis.trees.leaf_slots import leaf_slots
from stream_ctr.compiled.jit import kernel
from stream_ctr.examples import MAX_FEATURES, Examples
from stream_ctr.learner.formulas import WARM_UP_EXAMPLES

_BATCH_ROWS = 1 << 14

WarmUp = tuple[int, int, int]


def plain_warm_up(data: Dataset) -> WarmUp:
    """A finished warm-up, as if there were no leaves.

    Counted among the features, fifty leaves would shrink the base values of a dozen fields to less
    than half, and an item's own weight would be learned several times more slowly.
    """
    first = data.examples.rows[:WARM_UP_EXAMPLES]
    plain, linear, crossed = (
        round(int(first[part].sum()) * WARM_UP_EXAMPLES / len(first))
        for part in ("plain", "linear", "crossed")
    )
    return WARM_UP_EXAMPLES, plain + linear, crossed


class Leafy(NamedTuple):
    """Examples, and the slots of the leaves that they reach."""

    batches: list[tuple[Examples, NDArray[np.int32]]]
    slot_of_node: NDArray[np.uint32]

    @classmethod
    def of(
        cls, data: Dataset, converted: Converted, bits: int, map_: Callable[..., Any] = map
    ) -> "Leafy":
        """`map_` may be a pool's."""
        edges = np.concatenate(([0], data.slot_counts.cumsum(dtype=np.int64)))
        value_edges = np.concatenate(([0], data.examples.rows["linear"].cumsum(dtype=np.int64)))
        matrix, (rows, slots, values) = matrix_of(data, converted.boosted.inputs), data.examples

        def batch(start: int) -> tuple[Examples, NDArray[np.int32]]:
            end = min(start + _BATCH_ROWS, len(data))
            own = slots[edges[start] : edges[end]], values[value_edges[start] : value_edges[end]]
            return Examples(rows[start:end], *own), converted.leaves(matrix[start:end])

        batches = list(map_(batch, range(0, len(data), _BATCH_ROWS)))
        return cls(batches, leaf_slots(converted.forest, bits))

    def examples(self, leaf_value: float) -> Iterator[Examples]:
        for plain, leaves in self.batches:
            slots = np.empty(len(plain.slots) + leaves.size, np.uint32)
            out = Examples(plain.rows.copy(), slots, np.empty(len(plain.values) + leaves.size))
            added = _add_leaves(plain, leaves, self.slot_of_node, leaf_value, out)
            yield Examples(
                out.rows, slots[: len(plain.slots) + added], out.values[: len(plain.values) + added]
            )


@kernel
def _add_leaves(
    plain: Examples,
    leaves: NDArray[np.int32],
    slot_of_node: NDArray[np.uint32],
    leaf_value: float,
    out: Examples,
) -> int:
    """As the encoder would: each row's leaves follow its own linear features. Returns how many."""
    slot = value = added = 0
    for index in range(len(plain.rows)):
        row = out.rows[index]
        before = np.int64(row["plain"]) + row["linear"]
        for _ in range(before):
            out.slots[slot + added] = plain.slots[slot]
            slot += 1
        for _ in range(row["linear"]):
            out.values[value + added] = plain.values[value]
            value += 1
        # The encoder would reject a row that has no room for its leaves.
        if before + row["crossed"] + leaves.shape[1] <= MAX_FEATURES:
            for tree in range(leaves.shape[1]):
                if leaves[index, tree] != NO_LEAF:
                    out.slots[slot + added] = slot_of_node[leaves[index, tree]]
                    out.values[value + added] = leaf_value
                    added += 1
                    row["linear"] += 1
        for _ in range(row["crossed"]):
            out.slots[slot + added] = plain.slots[slot]
            slot += 1
    return added

"""Tries the learner with and without leaves, without encoding the logs again for each try."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_ctr.analysis.dataset import Dataset
from stream_ctr.analysis.trees.boosting import matrix_of
from stream_ctr.analysis.trees.conversion import NO_LEAF, Converted
from stream_ctr.analysis.trees.leaf_slots import leaf_slots
from stream_ctr.config import ModelSettings
from stream_ctr.examples import MAX_FEATURES, Examples
from stream_ctr.learner.formulas import WARM_UP_EXAMPLES, table_shape
from stream_ctr.learner.ftrl import Learner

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


def new_learner(settings: ModelSettings, warm_up: WarmUp = (0, 0, 0)) -> Learner:
    return Learner(settings.learner, np.zeros(table_shape(settings)), warm_up)


class Leafy(NamedTuple):
    """Examples, and the slots of the leaves that they reach."""

    batches: list[tuple[Examples, NDArray[np.int32]]]
    slot_of_node: NDArray[np.uint32]

    @classmethod
    def of(cls, data: Dataset, converted: Converted, bits: int) -> "Leafy":
        batches = []
        edges = np.concatenate(([0], data.slot_counts.cumsum(dtype=np.int64)))
        value_edges = np.concatenate(([0], data.examples.rows["linear"].cumsum(dtype=np.int64)))
        leaves = converted.leaves(matrix_of(data, converted.boosted.inputs))
        rows, slots, values = data.examples
        for start in range(0, len(data), _BATCH_ROWS):
            end = min(start + _BATCH_ROWS, len(data))
            own = slots[edges[start] : edges[end]], values[value_edges[start] : value_edges[end]]
            batches.append((Examples(rows[start:end], *own), leaves[start:end]))
        return cls(batches, leaf_slots(converted.forest, bits))

    def examples(self, leaf_value: float) -> Iterator[Examples]:
        """As the encoder would make them: each row's leaves follow its own linear features."""
        for (rows, slots, values), leaves in self.batches:
            sizes = rows["plain"].astype(np.int64) + rows["linear"] + rows["crossed"]
            # The encoder would reject a row that has no room for its leaves.
            is_reached = (leaves != NO_LEAF) & (sizes + leaves.shape[1] <= MAX_FEATURES)[:, None]
            counts, longer = is_reached.sum(axis=1), rows.copy()
            longer["linear"] += counts
            places = (sizes.cumsum() - rows["crossed"]).repeat(counts)
            yield Examples(
                longer,
                np.insert(slots, places, self.slot_of_node[leaves[is_reached]]),
                np.insert(values, rows["linear"].cumsum().repeat(counts), leaf_value),
            )

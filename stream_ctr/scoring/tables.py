"""What a scorer keeps of each slot, and how the learner's rows become that."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import stream_ctr.learner.ftrl  # noqa: F401 - it makes `weight` a part of kernels
from stream_ctr.compiled.jit import kernel
from stream_ctr.compiled.machine import float_bits
from stream_ctr.learner.formulas import WIDTH, N, Rates, Z, table_rows, weight
from stream_ctr.learner.frozen import Floats, Slots, Weights
from stream_ctr.store.state import State

# The level of each slot's `n`, summed over outcomes. Each level is twice the one below.
Evidence = NDArray[np.uint8]
LEVELS = 16
LEAST_N = 2.0**-5  # of level 1

_EXPONENT_SHIFT, _EXPONENT_OF_HALF = 52, 1022


class Patch(NamedTuple):
    slots: Slots
    rows: Floats  # of the learner's table
    rates: Rates


class Tables(NamedTuple):
    weights: Weights
    evidence: Evidence

    @classmethod
    def empty(cls, state: State) -> "Tables":
        shape = weights_shape(state)
        return cls(np.zeros(shape, np.float32), np.zeros(shape[1], np.uint8))

    def copy(self) -> "Tables":
        return Tables(self.weights.copy(), self.evidence.copy())

    def apply(self, patch: Patch) -> None:
        """If it fails, the tables are left half changed."""
        if not _set_slots(self.weights, self.evidence, *patch):
            raise ValueError("a slot or its weight is out of range")


def weights_shape(state: State) -> tuple[int, int]:
    return len(state.settings.learner.outcome_names), table_rows(state.settings.features.bits)


@kernel
def _set_slots(
    weights: Weights, evidence: Evidence, slots: Slots, rows: Floats, rates: Rates
) -> bool:
    """In one call, because a ranker's thread waits each time that the follower takes the GIL."""
    for index in range(len(slots)):
        slot, all_n = slots[index], 0.0
        if slot >= len(evidence):
            return False
        for outcome in range(len(weights)):
            z, n = rows[index, WIDTH * outcome + Z], rows[index, WIDTH * outcome + N]
            weights[outcome, slot] = served = np.float32(weight(z, np.sqrt(n), rates))
            if not np.isfinite(served):
                return False
            all_n += n
        level = (float_bits(all_n / LEAST_N) >> _EXPONENT_SHIFT) - _EXPONENT_OF_HALF
        evidence[slot] = min(max(level, 0), LEVELS - 1)
    return True

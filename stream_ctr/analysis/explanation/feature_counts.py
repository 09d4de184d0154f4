"""Counts the features of logs in bounded memory, however many different ones there are.

`Sieve` takes a first reading, and finds the slots that may hold a common feature. `Tally` takes a
second, and counts and names the features of a chosen few of those slots, exactly.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_ctr.compiled.jit import kernel
from stream_ctr.examples import Records
from stream_ctr.features.encoder import Encoded
from stream_ctr.features.origins import ITS_AMOUNT, ITS_BUCKET, ITSELF, feature_keys
from stream_ctr.features.workspace import LEAF_MEMBER
from stream_ctr.learner.frozen import Weights
from stream_ctr.scoring.naming import Feature, Traced

# What a feature is, or what a slot may hold. A NUMBER is a bucket or a linear field's amount.
PLAIN, CROSS, NUMBER = 1, 2, 4
MOST_NAMED = 100_000  # rare features, and as many more common ones

_SKETCH_BITS = 25
_FULL = np.iinfo(np.uint16).max
_COUNT = np.dtype(
    [
        ("key", "i8"),
        ("slot", "u4"),
        ("kind", "u1"),
        ("support", "i8"),
        ("clicks", "i8"),
        ("exact_weights", "f8"),  # of the whole numbers in a bucket, summed over its examples
    ]
)


class Batch(NamedTuple):
    """An element for each slot of each example."""

    encoded: Encoded
    keys: NDArray[np.int64]
    is_counted: NDArray[np.bool_]

    @classmethod
    def of(
        cls, encoded: Encoded, wanted_rows: NDArray[np.bool_], is_known: Callable[[str], bool]
    ) -> "Batch":
        keys, seen = np.empty(len(encoded.origins), np.int64), encoded.sightings
        feature_keys(seen, encoded.origins, keys)
        is_left_out = ~(wanted_rows[seen["row"]] & _is_of(encoded, is_known))
        return cls(encoded, keys, ~_involves(encoded, is_left_out))


def _is_of(encoded: Encoded, test: Callable[[str], bool]) -> NDArray[np.bool_]:
    """For each sighting, whether its field passes."""
    passes = np.zeros(max(encoded.member_names) + 1, np.bool_)
    passes[[member for member, name in encoded.member_names.items() if test(name)]] = True
    return passes.take(encoded.sightings["member"])


def _involves(encoded: Encoded, marked: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """For each slot, whether one of these sightings had a part in it."""
    own, other = encoded.origins.T
    if not marked.any() or marked.all():
        return np.full(len(own), marked.any())
    involved: NDArray[np.bool_] = marked.take(own) | marked.take(np.where(other < 0, own, other))
    return involved


def _kinds(encoded: Encoded, is_category: Callable[[str], bool]) -> NDArray[np.uint8]:
    seen, (own, other) = encoded.sightings, encoded.origins.T
    # A number with no second feature is a bucket, or is too small to share one.
    is_bucket = ~np.isnan(seen["number"]) & (seen["extra"] == 0) & ~_is_of(encoded, is_category)
    is_number = (other == ITS_BUCKET) | (other == ITS_AMOUNT)
    is_number |= (other == ITSELF) & is_bucket.take(own)
    is_number &= seen["member"].take(own) != LEAF_MEMBER
    kinds = np.where(other >= 0, np.uint8(CROSS), np.uint8(PLAIN))
    kinds |= is_number * np.uint8(NUMBER)
    return kinds


class Sieve:
    """Counts by hash, so a rare feature may pass for common, but a common one is never missed."""

    def __init__(
        self,
        slots: int,
        min_support: int,
        is_wanted: Callable[[str], bool],
        is_category: Callable[[str], bool],
    ) -> None:
        self.holds = np.zeros(slots, np.uint8)  # the kinds of each slot's common features
        self.is_category = is_category
        self._sketch = np.zeros(1 << _SKETCH_BITS, np.uint16)
        self._enough, self._is_wanted = min(min_support, _FULL), is_wanted

    def add(self, batch: Batch) -> None:
        encoded = batch.encoded
        is_sifted = batch.is_counted & _involves(encoded, _is_of(encoded, self._is_wanted))
        kinds, slots = _kinds(encoded, self.is_category) * is_sifted, encoded.examples.slots
        _sift(_cells(batch.keys), slots, kinds, self._enough, self._sketch, self.holds)

    def is_common(self, keys: NDArray[np.int64]) -> NDArray[np.bool_]:
        return self._sketch[_cells(keys)] >= self._enough


def _cells(keys: NDArray[np.int64]) -> NDArray[np.uint64]:
    return keys.view(np.uint64) >> np.uint64(64 - _SKETCH_BITS)


@kernel
def _sift(
    cells: NDArray[np.uint64],
    slots: NDArray[np.uint32],
    kinds: NDArray[np.uint8],
    enough: int,
    sketch: NDArray[np.uint16],
    holds: NDArray[np.uint8],
) -> None:
    for index in range(len(cells)):
        if kinds[index]:
            count = min(sketch[cells[index]] + 1, enough)
            sketch[cells[index]] = count
            if count == enough:
                holds[slots[index]] |= kinds[index]


class Tally:
    def __init__(self, slots: NDArray[np.intp], sieve: Sieve, weights: Weights) -> None:
        self.counts: Records = np.zeros(0, _COUNT)  # in the order of their keys
        self.features: dict[int, Feature] = {}  # by key
        self.has_unnamed = np.zeros(len(weights), np.bool_)  # by slot: there was no room for some
        self.lost_common = False
        self._is_chosen = np.zeros(len(weights), np.bool_)
        self._is_chosen[slots] = True
        self._sieve, self._weights = sieve, weights
        self._room = {False: MOST_NAMED, True: MOST_NAMED}  # by whether a feature is common

    def add(self, batch: Batch, traced: Traced) -> None:
        slots, rows = traced.slots, batch.encoded.examples.rows
        places = np.flatnonzero(self._is_chosen.take(slots) & batch.is_counted)
        in_row = traced.sightings["row"][traced.origins[places, 0]]
        keys, firsts, which = np.unique(batch.keys[places], return_index=True, return_inverse=True)
        firsts = places[firsts]
        self._admit(firsts, batch, traced)
        # A list may give one example the same feature twice.
        once = np.unique(which * len(rows) + in_row, return_index=True)[1]
        places, in_row, which = places[once], in_row[once], which[once]
        # A whole number's own slot comes just before its bucket's.
        exact = self._weights[slots[places - 1]] * (traced.origins[places, 1] == ITS_BUCKET)
        is_named = np.isin(keys, self.counts["key"], assume_unique=True)
        self.has_unnamed[slots[firsts[~is_named]]] = True
        at = self.counts["key"].searchsorted(keys[is_named])
        sums = {"support": None, "clicks": rows["label"][in_row], "exact_weights": exact}
        for name, amounts in sums.items():
            column = self.counts[name]
            column[at] += np.bincount(which, amounts, len(keys))[is_named].astype(column.dtype)

    def _admit(self, places: NDArray[np.intp], batch: Batch, traced: Traced) -> None:
        """A feature is taken in when first seen or never, so its count is whole."""
        places = places[~np.isin(batch.keys[places], self.counts["key"], assume_unique=True)]
        is_common = self._sieve.is_common(batch.keys[places])
        self.lost_common |= bool(is_common.sum() > self._room[True])
        parts = {common: places[is_common == common][:room] for common, room in self._room.items()}
        self._room = {common: self._room[common] - len(part) for common, part in parts.items()}
        if not len(places := np.concatenate([*parts.values()])):
            return
        new = np.zeros(len(places), _COUNT)
        new["key"], new["slot"] = batch.keys[places], traced.slots[places]
        new["kind"] = _kinds(batch.encoded, self._sieve.is_category)[places]
        for key, origin in zip(new["key"].tolist(), traced.origins[places].tolist(), strict=True):
            self.features[key] = traced.feature(*origin)
        counts = np.concatenate([self.counts, new])
        self.counts = counts[counts["key"].argsort()]

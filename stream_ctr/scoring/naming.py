"""Names features for people: `item.id=sku9`, `item.price in [16, 22.63)`, and crosses of two."""

import math
from bisect import bisect_right
from decimal import Decimal
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_ctr.compiled.machine import Bytes
from stream_ctr.config import FeatureSettings
from stream_ctr.config.settings import FieldSettings
from stream_ctr.examples import Records
from stream_ctr.features.forest import TREES, read_forest
from stream_ctr.features.origins import ITS_AMOUNT, ITS_BUCKET, ITSELF, value_text
from stream_ctr.features.plan import lineage
from stream_ctr.scoring.leaf_names import leaf_name

_LONGEST_VALUE = 200
_ROOT_TWO = math.sqrt(2)
_AUTO = FieldSettings()


class Feature(NamedTuple):
    name: str
    fields: tuple[str, ...]  # two for a cross
    span: tuple[float, float] | None = None  # the lowest and highest number that it stands for
    value: float = 1.0  # what its weight is always multiplied by, which for a leaf is not 1


class Traced:
    """Slots, with the values that made them."""

    def __init__(
        self,
        features: FeatureSettings,
        data: Bytes,
        slots: NDArray[np.uint32],
        sightings: Records,
        origins: NDArray[np.int32],
        member_names: dict[int, str],
    ) -> None:
        self.slots, self.sightings, self.origins = slots, sightings, origins
        self._features, self._data, self._member_names = features, data, member_names
        self._described: dict[tuple[int, int], Feature] = {}

    def feature(self, own: int, other: int) -> Feature:
        """Of a row of `origins`."""
        if other < 0:
            return self._part(own, other)
        left, right = self._part(own, ITSELF), self._part(other, ITSELF)
        return Feature(f"{left.name} x {right.name}", left.fields + right.fields)

    def _part(self, sighting: int, role: int) -> Feature:
        if (sighting, role) not in self._described:
            self._described[sighting, role] = self._describe(sighting, role)
        return self._described[sighting, role]

    def _describe(self, sighting: int, role: int) -> Feature:
        """The inverse of `features.values.set_number`."""
        seen = self.sightings[sighting]
        field, number, at = self._member_names[seen["member"]], float(seen["number"]), seen["at"]
        if field == TREES:
            name = leaf_name(read_forest(self._features.forest), int(seen["key"]), self._unscale)
            return Feature(name, (TREES,), value=number)
        if math.isnan(number) and not at:
            return Feature(f"{field} is missing", (field,))
        text = value_text(self._data, at) if at else f"{number:.0f}"
        exact = f"{field}={text[:_LONGEST_VALUE]}{'...' * (len(text) > _LONGEST_VALUE)}"
        if math.isnan(number):
            return Feature(exact, (field,))
        rule = settings_of(field, self._features)
        if role == ITS_AMOUNT:
            return Feature(f"{field} (linear, per {rule.scale:g} above {rule.mean:g})", (field,))
        is_exact = rule.kind == "category" or (rule.kind == "auto" and _is_whole(text, number))
        if is_exact and role != ITS_BUCKET:
            return Feature(exact, (field,), (number, number))
        if rule.edges:
            return _between_edges(field, number, rule.edges)
        # A linear field's sighting has the scaled number, but its crosses bucket the one given.
        return _log_bucket(field, float(text) if rule.kind == "linear" else number)

    def _unscale(self, field: str, number: float) -> float:
        rule = settings_of(field, self._features)
        return number * rule.scale + rule.mean


def settings_of(field: str, features: FeatureSettings) -> FieldSettings:
    given = features.fields
    return next((given[name] for name in lineage(field) if name in given), _AUTO)


def _is_whole(text: str, number: float) -> bool:
    """By its digits, as a float may have lost a fraction."""
    if not number:
        return not text.lower().partition("e")[0].strip("-0.")
    return Decimal(text) == Decimal(text).to_integral_value()


def _between_edges(field: str, number: float, edges: tuple[float, ...]) -> Feature:
    passed = bisect_right(edges, number)
    low, high = (-math.inf, *edges, math.inf)[passed : passed + 2]
    if not passed:
        span = f"< {high:.15g}"
    else:
        span = f">= {low:.15g}" if passed == len(edges) else f"in [{low:.15g}, {high:.15g})"
    return Feature(f"{field} {span}", (field,), (low, high))


def _log_bucket(field: str, number: float) -> Feature:
    if not number:
        return Feature(f"{field}=0", (field,), (0.0, 0.0))
    fraction, exponent = math.frexp(min(abs(number), np.finfo(float).max))
    power = math.ldexp(0.5, exponent)
    middle = power * _ROOT_TWO
    low, high = (middle, 2 * power) if 2 * fraction >= _ROOT_TWO else (power, middle)
    if number < 0:
        return Feature(f"{field} in (-{_short(high)}, -{_short(low)}]", (field,), (-high, -low))
    return Feature(f"{field} in [{_short(low)}, {_short(high)})", (field,), (low, high))


def _short(bound: float) -> str:
    """Rounded up where the fraction goes, so that whole numbers stay on their side of it."""
    return str(math.ceil(bound)) if 1000 <= bound < 1e12 else f"{bound:.4g}"

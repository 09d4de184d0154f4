"""Pages of impressions, and the clicks that follow them, as JSON. Times are epoch ms."""

import math
from collections.abc import Callable
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
import orjson

from stream_ctr.simulation.chance import Chance, Floats, Integers
from stream_ctr.simulation.shop import PAGE_SIZE, Shop, attention

# Delays are log-normal. At a median of 20 s, one click in 60 takes over 10 minutes.
_DELAY_SPREAD = 1.6
_DOUBLE_CLICK_MS = 150


class Shown(NamedTuple):
    """A run of impressions. The arrays have a row for each, and none for a duplicate."""

    events: list[bytes]  # with the duplicates
    users: Integers
    items: Integers
    probabilities: Floats  # the true chance of a click, sooner or later, at the position shown
    clicked: Integers


class Traffic:
    """A shop's visitors. They get pages picked by popularity, whatever their tastes.

    Only the clicks that are not yet due are held in memory.

    >>> traffic = Traffic(Shop(), seed=0)
    >>> impressions = traffic.show(1767225600000 + np.arange(1000)).events
    >>> clicks = traffic.clicks_due(until_ms=1767225660000)
    """

    def __init__(
        self,
        shop: Shop,
        seed: int = 0,
        *,
        median_delay_ms: float = 20_000,
        duplicate_share: float = 0.01,
        id_prefix: str = "",
    ) -> None:
        self.shop = shop
        self.moment = 0
        self._chance = Chance(seed)
        self.median_delay_ms = median_delay_ms
        self._duplicate_share = duplicate_share
        escaped_prefix = orjson.dumps(id_prefix)[1:-1].replace(b"%", b"%%")
        self._id_format = b'"%bs%d-r%%d-%%d"' % (escaped_prefix, seed)
        self._pending = np.empty((0, 2), np.int64)  # each click's time, and its impression's moment

    def show(self, times_ms: Integers) -> Shown:
        """The next impressions, one at each of these times, which must not run backwards."""
        moments = np.arange(self.moment, self.moment + len(times_ms))
        self.moment += len(times_ms)
        pages, positions = _places(moments)
        users = self._chance.below(self.shop.users, "visitor", pages)
        items = self.shop.stock(self._pick_shelves(pages, positions), moments)
        probabilities = self.shop.click_probability(users, items, moments) * attention(positions)
        clicked = self._chance.uniform("click", moments) < probabilities
        self._schedule_clicks(moments[clicked], times_ms[clicked])

        template = b'{"id":%b,"ts":%%d,"position":%%d,"context":%%b,"item":%%b}' % self._id_format
        rows = np.repeat(np.arange(len(moments)), 1 + self._is_duplicated("impression", moments))
        fields = zip(
            *(column[rows].tolist() for column in (pages, positions, times_ms, positions)),
            _as_json(self.shop.contexts, users[rows]),
            _as_json(self.shop.listings, items[rows]),
            strict=True,
        )
        events = [template % values for values in fields]
        return Shown(events, users, items, probabilities, clicked.astype(np.int64))

    def clicks_due(self, until_ms: float = math.inf) -> list[bytes]:
        """Hand over the clicks made by this time, in time order. By default, all that are left."""
        is_due = self._pending[:, 0] <= until_ms
        times_ms, moments = self._pending[is_due].T
        self._pending = self._pending[~is_due]
        order = np.lexsort((moments, times_ms))
        template = b'{"impression_id":%b,"ts":%%d}' % self._id_format
        fields = np.column_stack([*_places(moments), times_ms])[order]
        return [template % tuple(values) for values in fields.tolist()]

    def share_of_clicks_within(self, window_ms: float) -> float:
        return NormalDist(math.log(self.median_delay_ms), _DELAY_SPREAD).cdf(math.log(window_ms))

    def _pick_shelves(self, pages: Integers, positions: Integers) -> Integers:
        """Shelves are dealt into as many aisles as a page has places, so no page repeats an item.

        Each page starts at a random aisle, so an item's position says nothing about the item.
        """
        aisles = (self._chance.below(PAGE_SIZE, "first aisle", pages) + positions) % PAGE_SIZE
        aisle_lengths = (self.shop.shelves - aisles + PAGE_SIZE - 1) // PAGE_SIZE
        draws = self._chance.uniform("depth", pages * PAGE_SIZE + positions)
        depths = ((aisle_lengths + 1) ** draws).astype(np.int64) - 1  # close to Zipf's law
        shelves: Integers = np.minimum(depths, aisle_lengths - 1) * PAGE_SIZE + aisles
        return shelves

    def _schedule_clicks(self, moments: Integers, shown_ms: Integers) -> None:
        spread = np.exp(_DELAY_SPREAD * self._chance.normal("delay", moments))
        delays_ms = np.ceil(self.median_delay_ms * spread).astype(np.int64)
        clicks = np.column_stack([shown_ms + delays_ms, moments])
        doubles = clicks[self._is_duplicated("click", moments) == 1]
        doubles[:, 0] += _DOUBLE_CLICK_MS
        self._pending = np.concatenate([self._pending, clicks, doubles])

    def _is_duplicated(self, kind: str, moments: Integers) -> Integers:
        draws = self._chance.uniform(f"duplicate {kind}", moments)
        return (draws < self._duplicate_share).astype(np.int64)


def _places(moments: Integers) -> tuple[Integers, Integers]:
    """The page and position of each impression."""
    return moments // PAGE_SIZE, moments % PAGE_SIZE + 1


def _as_json(
    describe: Callable[[Integers], list[dict[str, Any]]], numbers: Integers
) -> list[bytes]:
    distinct, rows = np.unique(numbers, return_inverse=True)
    texts = [orjson.dumps(description) for description in describe(distinct)]
    return [texts[row] for row in rows.tolist()]

"""The shop's users and items, and the truth about who clicks what.

Users and items are numbers. A *moment* is the count of impressions shown so far, so the shop's
story is the same at any pace. The catalogue is a row of shelves, the front ones shown most; each
new item takes the shelf of the oldest.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stream_ctr.simulation.chance import Chance, Floats, Integers


class Segment(NamedTuple):
    name: str
    loves: str
    likes: str
    price_taste: float  # log-odds gained for each standard deviation of log price


SEGMENTS = (
    Segment("gamer", loves="games", likes="audio", price_taste=0.0),
    Segment("hiker", loves="outdoor", likes="shoes", price_taste=0.2),
    Segment("student", loves="books", likes="games", price_taste=-0.5),
    Segment("cook", loves="kitchen", likes="books", price_taste=0.0),
    Segment("runner", loves="shoes", likes="outdoor", price_taste=-0.2),
    Segment("musician", loves="audio", likes="kitchen", price_taste=0.4),
)
CATEGORIES = tuple(segment.loves for segment in SEGMENTS)
COLOURS = ("black", "blue", "green", "red", "white")
DEVICES = ("phone", "laptop", "tablet")
PAGE_SIZE = 6

_BASE_LOG_ODDS = -2.75
_CATEGORY_TASTE = np.array(
    [[1.7 * (name == s.loves) + 0.8 * (name == s.likes) for name in CATEGORIES] for s in SEGMENTS]
)
_PRICE_TASTE = np.array([segment.price_taste for segment in SEGMENTS])


def attention(positions: Integers) -> Floats:
    """The chance that a user looks at a position at all. The first, position 1, is always seen."""
    return 1 / np.sqrt(positions)


@dataclass(frozen=True)
class Shop:
    """Everything here is a function of these settings, so a shop has no state.

    >>> shop = Shop(seed=0)
    >>> shop.contexts(np.array([7]))
    [{'user': 'u7', 'segment': 'hiker', 'device': 'phone'}]
    """

    seed: int = 0
    users: int = 3000
    shelves: int = 240  # at least PAGE_SIZE
    new_item_every: int = 5000  # moments; 0 for a fixed catalogue
    taste_change_at: int | None = None  # the moment when each segment takes on another's tastes

    def stock(self, shelves: Integers, moments: Integers | int) -> Integers:
        """The items that stand on these shelves at these moments."""
        arrivals = moments // self.new_item_every if self.new_item_every else 0
        restockings = (arrivals + shelves) // self.shelves  # from the back shelf to the front
        return shelves + restockings * self.shelves

    def click_probability(
        self, users: Integers, items: Integers, moments: Integers | int
    ) -> Floats:
        """The truth at position 1; multiply by `attention` for others. Arguments broadcast."""
        tastes = self._segments(users)
        if self.taste_change_at is not None:
            # Segments are of one size, so trading tastes leaves the overall click rate as it was.
            traded = (tastes + len(SEGMENTS) // 2) % len(SEGMENTS)
            tastes = np.where(moments >= self.taste_change_at, traded, tastes)
        log_odds = (
            _BASE_LOG_ODDS
            + 0.2 * self._chance.normal("eagerness", users)
            + 0.4 * self._chance.normal("quality", items)
            + 0.3 * self._on_sale(items)
            + _CATEGORY_TASTE[tastes, self._categories(items)]
            + _PRICE_TASTE[tastes] * self._dearness(items)
        )
        probabilities: Floats = 1 / (1 + np.exp(-log_odds))
        return probabilities

    def contexts(self, users: Integers) -> list[dict[str, Any]]:
        """Each user as the `context` of an event or a request."""
        devices = self._chance.below(len(DEVICES), "device", users)
        return [
            {"user": f"u{user}", "segment": SEGMENTS[segment].name, "device": DEVICES[device]}
            for user, segment, device in _rows(users, self._segments(users), devices)
        ]

    def listings(self, items: Integers) -> list[dict[str, Any]]:
        """Each item as the `item` of an event or a request."""
        prices = np.round(np.ceil(30 * np.exp(0.8 * self._dearness(items))) - 0.01, 2)
        colours = self._chance.below(len(COLOURS), "colour", items)
        return [
            {
                "id": f"sku{item}",
                "category": CATEGORIES[category],
                "price": price,
                "tags": [COLOURS[colour], "sale"] if on_sale else [COLOURS[colour]],
            }
            for item, category, price, colour, on_sale in _rows(
                items, self._categories(items), prices, colours, self._on_sale(items)
            )
        ]

    @property
    def _chance(self) -> Chance:
        return Chance(self.seed)

    def _segments(self, users: Integers) -> Integers:
        return users % len(SEGMENTS)

    def _categories(self, items: Integers) -> Integers:
        return self._chance.below(len(CATEGORIES), "category", items)

    def _dearness(self, items: Integers) -> Floats:
        return self._chance.normal("price", items)

    def _on_sale(self, items: Integers) -> Integers:
        return (self._chance.uniform("sale", items) < 0.2).astype(np.int64)


def _rows(*columns: Integers | Floats) -> list[tuple[Any, ...]]:
    return list(zip(*(column.tolist() for column in columns), strict=True))

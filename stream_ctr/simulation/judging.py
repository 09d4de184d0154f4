"""Rankings judged against the shop's truth, with no sampling of clicks."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from stream_ctr.simulation.chance import Chance, Floats, Integers
from stream_ctr.simulation.shop import Shop

Score = Callable[[dict[str, Any], list[dict[str, Any]]], Any]


class ClickRates(NamedTuple):
    """The expected click rate of the top pick, for each way of picking it."""

    random: float
    most_popular: float
    stream_ctr: float
    best_possible: float


def fresh_requests(
    shop: Shop, moment: int, *, requests: int, candidates: int
) -> tuple[Integers, Integers]:
    """A user for each request, and a row of distinct candidates drawn evenly from the catalogue."""
    chance = Chance(shop.seed)
    users = chance.below(shop.users, "requester", np.arange(requests))
    draws = chance.uniform("candidate", np.arange(requests * shop.shelves)).reshape(requests, -1)
    return users, shop.stock(np.argsort(draws)[:, :candidates], moment)


def judge(
    shop: Shop, moment: int, users: Integers, items: Integers, score: Score, clicked_items: Integers
) -> ClickRates:
    """`clicked_items` has the item of each click seen so far, which decides what is popular."""
    truth = shop.click_probability(users[:, None], items, moment)
    scores = [
        score(context, shop.listings(row))
        for context, row in zip(shop.contexts(users), items, strict=True)
    ]
    clicks = np.bincount(clicked_items, minlength=items.max() + 1)

    def rate_of_top(merits: Floats | Integers) -> float:
        return float(truth[np.arange(len(users)), merits.argmax(axis=1)].mean())

    return ClickRates(
        random=float(truth.mean()),
        most_popular=rate_of_top(clicks[items]),
        stream_ctr=rate_of_top(np.array(scores)),
        best_possible=rate_of_top(truth),
    )

"""Clicks earned by exploring, against greedy ranking, where a model learns only from what it shows."""

from collections import deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import orjson
from scipy import special, stats

from benchmarks.report import Row, Table, progress
from stream_ctr.config import EventSettings, ModelSettings
from stream_ctr.features.encoder import Encoder
from stream_ctr.features.records import pack
from stream_ctr.features.shapes import impression_shape
from stream_ctr.scoring.ordering import put_in_order
from stream_ctr.scoring.served import Draft, Served
from stream_ctr.simulation.chance import Integers
from stream_ctr.simulation.shop import Shop, attention
from stream_ctr.store.frames import decode_frame, encode_frame
from stream_ctr.store.state import State
from stream_ctr.training.model import Model

EVENTS = 40_000  # requests in each run
SEEDS = range(100, 108)  # the strengths were chosen on other seeds, and other shops
_ROUND = 500  # requests from one commit to the next
_DELAY_ROUNDS = 2  # that pass before a round is learned
_EPSILON = 0.015
_BOUND_DEVIATIONS = 0.7

Rule = Callable[[Served, bytes, np.random.Generator], Integers]  # a request's items, best first


class Setting(NamedTuple):
    users: int
    shelves: int
    candidates: int  # drawn from the shelves at random, for each request
    shown: int
    new_item_every: int  # requests; 0 for never
    head_start: int = 3000  # requests ranked at random, and learned before the count begins


SETTINGS = {
    "1 of 24": Setting(3000, 24, 24, 1, 1000),
    "4 of 50": Setting(600, 50, 50, 4, 700),
    "3 of 20, drawn from 240": Setting(3000, 240, 20, 3, 250),
    "1 of 24, no new items": Setting(3000, 24, 24, 1, 0),
    "4 of 50, no new items, all well known": Setting(600, 50, 50, 4, 0, head_start=50_000),
}


def greedy(served: Served, request: bytes, _: np.random.Generator) -> Integers:
    return put_in_order(served.score(request), served.vocabulary.outcomes).indexes


def thompson(served: Served, request: bytes, chance: np.random.Generator) -> Integers:
    """What `rank(..., explore=True)` does."""
    result, seed = served.score(request, explores=True), int(chance.integers(1 << 62))
    return put_in_order(result, served.vocabulary.outcomes, explore=1.0, seed=seed).indexes


def upper_bound(served: Served, request: bytes, _: np.random.Generator) -> Integers:
    result = served.score(request, explores=True)
    return (-special.logit(result.scores) - _BOUND_DEVIATIONS * result.doubts).argsort()


def epsilon_greedy(served: Served, request: bytes, chance: np.random.Generator) -> Integers:
    order = greedy(served, request, chance)
    return chance.permutation(order) if chance.random() < _EPSILON else order


RULES = {"explore=True": thompson, "upper bound": upper_bound, "epsilon-greedy": epsilon_greedy}


class _Loop:
    """A trainer's commits go straight to a scorer's tables, without a store between them."""

    def __init__(self) -> None:
        state = State(model="shop", lineage="shop", settings=ModelSettings())
        self._encoder = Encoder(state.settings.features, impression_shape(EventSettings(label="y")))
        self._model, self._draft = Model(state), Draft(state)
        self._model.start_training()
        self.served = self._draft.finish(None)

    def learn(self, impressions: list[bytes]) -> None:
        for encoded in self._encoder.encode_all(pack(impressions)):
            self._model.note_fields(encoded.census, len(encoded.examples.rows))
            self._model.learn(encoded.examples, None)
        self._draft.patch(decode_frame(encode_frame("", "", self._model.take_changes())))
        self.served = self._draft.finish(self.served)


def earn(rule: Rule, setting: Setting, seed: int, requests: int) -> float:
    """The clicks to be expected from what `rule` shows. The model learns from clicks that are drawn.

    With one seed, every rule meets the same users, candidates and luck.
    """
    shop = Shop(seed, setting.users, setting.shelves, setting.new_item_every)
    traffic, chance = np.random.default_rng(seed).spawn(2)
    contexts = [*map(orjson.dumps, shop.contexts(np.arange(shop.users)))]
    last_item = shop.stock(np.arange(shop.shelves), requests).max()
    listings = [*map(orjson.dumps, shop.listings(np.arange(last_item + 1)))]
    all_shelves = np.tile(np.arange(shop.shelves), (_ROUND, 1))
    loop, unlearned, clicks = _Loop(), deque(), 0.0
    for moment in range(-setting.head_start, requests, _ROUND):
        users = traffic.integers(shop.users, size=_ROUND)
        shelves = traffic.permuted(all_shelves, axis=1)[:, : setting.candidates]
        candidates = shop.stock(shelves, max(moment, 0))
        shown = candidates[:, : setting.shown].copy()
        for index, user in enumerate(users.tolist() if moment >= 0 else ()):
            items = b",".join([listings[item] for item in candidates[index].tolist()])
            request = b'{"context":%s,"items":[%s]}' % (contexts[user], items)
            shown[index] = candidates[index, rule(loop.served, request, chance)[: setting.shown]]
        truth = shop.click_probability(users[:, None], shown, moment)
        truth *= attention(np.arange(1, setting.shown + 1))
        clicks += truth.sum() * (moment >= 0)
        clicked = traffic.random(shown.shape) < truth
        unlearned.append(
            [
                b'{"y":%d,"position":%d,"context":%s,"item":%s}'
                % (clicked[index, place], place + 1, contexts[users[index]], listings[item])
                for (index, place), item in np.ndenumerate(shown)
            ]
        )
        if len(unlearned) > _DELAY_ROUNDS:
            loop.learn(unlearned.popleft())
    return clicks


def gains(
    rules: Iterable[Rule], setting: Setting, seeds: Iterable[int], requests: int
) -> list[list[float]]:
    """For each rule and seed, how many percent more clicks it earns than greedy ranking."""
    bases = {seed: earn(greedy, setting, seed, requests) for seed in seeds}
    return [
        [100 * (earn(rule, setting, seed, requests) / base - 1) for seed, base in bases.items()]
        for rule in rules
    ]


def compare(name: str, requests: int) -> Row:
    progress(f"  {name}")
    row: Row = {"shown of candidates": name}
    for rule, each in zip(
        RULES, gains(RULES.values(), SETTINGS[name], SEEDS, requests), strict=True
    ):
        low, high = stats.ttest_1samp(each, 0).confidence_interval()
        row[rule] = f"{np.mean(each):+.1f} ({low:+.1f} to {high:+.1f})"
    return row


def run(events: int) -> Table:
    return Table(
        f"Percent more clicks than greedy ranking, in {events:,} requests",
        [compare(name, events) for name in SETTINGS],
        f"Means of {len(SEEDS)} seeds, with 95% intervals. Each {_ROUND} requests are learned "
        f"{_DELAY_ROUNDS * _ROUND:,} requests later.",
    )

"""The simulated shop as encoded examples, for experiments too long to write out as logs.

Each pair of a user and an item is encoded once, and traffic is drawn from the pairs.
"""

from typing import NamedTuple

import numpy as np
import orjson
from scipy.special import expit, logit

from stream_ctr.analysis.dataset import Dataset
from stream_ctr.config import EventSettings, FeatureSettings, LearnerSettings
from stream_ctr.examples import Examples
from stream_ctr.features.encoder import Encoder
from stream_ctr.features.records import pack
from stream_ctr.features.shapes import impression_shape
from stream_ctr.learner.formulas import WIDTH, table_rows
from stream_ctr.learner.learner import Learner
from stream_ctr.simulation.shop import Shop

FEATURES = FeatureSettings(bits=20)


class Drawn(NamedTuple):
    examples: Examples
    truth: np.ndarray  # each one's real chance of a click


class EncodedShop:
    """`log_odds` is added to every pair's, to make clicks rarer or commoner."""

    def __init__(self, users: int = 1000, items: int = 240, log_odds: float = 0, seed: int = 0):
        shop = Shop(seed, users, items, new_item_every=0, taste_change_at=1)
        self._users, self._items, self._random = users, items, np.random.default_rng(seed)
        pairs = np.divmod(np.arange(users * items), items)
        self._truths = [
            expit(logit(shop.click_probability(*pairs, at)) + log_odds) for at in (0, 1)
        ]
        contexts, listings = shop.contexts(np.arange(users)), shop.listings(np.arange(items))
        events = [
            orjson.dumps({"id": 1, "ts": 1, "context": context, "item": listing})
            for context in contexts
            for listing in listings
        ]
        encoder = Encoder(FEATURES, impression_shape(EventSettings()))
        parts = [[*map(np.copy, batch.examples)] for batch in encoder.encode_all(pack(events))]
        examples = Examples(*map(np.concatenate, zip(*parts, strict=True)))
        self._pairs = Dataset(examples, [], *[np.empty(0)] * 3)

    def draw(self, count: int, *, has_changed: bool = False) -> Drawn:
        """Items are shown by Zipf's law. Once tastes have changed, segments have traded them."""
        random = self._random
        items = ((self._items + 1) ** random.random(count)).astype(np.int64) - 1
        pairs = random.integers(self._users, size=count) * self._items + items
        examples, truth = self._pairs.take(pairs).examples, self._truths[has_changed][pairs]
        examples.rows["id"] = random.integers(1, 1 << 62, count)
        examples.rows["label"] = random.random(count) < truth
        return Drawn(examples, truth)


def new_learner(**settings: float) -> Learner:
    table = np.zeros((table_rows(FEATURES.bits), WIDTH))
    return Learner(LearnerSettings(**settings), table, (0, 0, 0))


def excess_loss(scores: np.ndarray, truth: np.ndarray) -> float:
    """The expected log loss over that of the truth, as a share. The labels' luck plays no part."""

    def loss(chances: np.ndarray) -> float:
        return -float(truth @ np.log(chances) + (1 - truth) @ np.log1p(-chances))

    return loss(scores) / loss(truth) - 1


class Versions:
    """Judges versions of a model, as scorers would get them, on traffic that none has learned."""

    def __init__(self, fresh: Drawn) -> None:
        self._fresh = fresh
        self.calibrations: list[float] = []
        self.excess_losses: list[float] = []

    def judge(self, learner: Learner) -> None:
        scores, truth = learner.freeze().predict(self._fresh.examples), self._fresh.truth
        self.calibrations.append(float(scores.sum() / truth.sum()))
        self.excess_losses.append(excess_loss(scores, truth))

"""A trainer without Kafka, which learns the shop's events and commits when it is told to."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from benchmarks.data import shop
from benchmarks.data.logs import SEED
from stream_ctr.features.encoder import Encoder
from stream_ctr.features.records import pack
from tests.events import IMPRESSION
from tests.store_tools import Teacher, teaching

DISTINCT_EVENTS = 100_000


class ShopTeacher:
    def __init__(self, teacher: Teacher) -> None:
        self.model, self.commit = teacher.model, teacher.commit
        self._encoder = Encoder(self.model.state.settings.features, IMPRESSION)
        drawn = shop.SHOP.draw(np.random.default_rng(SEED), np.arange(DISTINCT_EVENTS))
        self._events = itertools.cycle(
            zip(drawn.impressions.splitlines(), drawn.clicked, strict=True)
        )

    def learn(self, count: int) -> None:
        lines, labels = zip(*itertools.islice(self._events, count), strict=True)
        for encoded in self._encoder.encode_all(pack(list(lines))):
            rows = encoded.examples.rows
            rows["label"] = labels[encoded.first : encoded.first + len(rows)]
            self.model.note_fields(encoded.census, len(rows))
            self.model.learn(encoded.examples, None)
        self.model.has_changed = True


@contextmanager
def shop_teacher(store: str, bits: int = 22) -> Iterator[ShopTeacher]:
    with teaching(store, features={"bits": bits}) as teacher:
        yield ShopTeacher(teacher)


def commit_for_ever(store: str, events_a_commit: int) -> None:
    with shop_teacher(store) as teacher:
        while True:
            teacher.learn(events_a_commit)
            teacher.commit()

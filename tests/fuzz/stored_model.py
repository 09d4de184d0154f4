"""A small model in every stored form: a head, a snapshot, a log and a scorer's cache file."""

import functools
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import orjson

from stream_ctr.config import ModelSettings
from stream_ctr.features.encoder import Encoder
from stream_ctr.features.records import pack
from stream_ctr.scoring.cache import write_cache
from stream_ctr.scoring.served import Draft
from stream_ctr.sources.files.lines import Mark
from stream_ctr.store.base import Store
from stream_ctr.store.history import load, make_version
from stream_ctr.store.journal import Journal
from stream_ctr.store.serving import Serving
from stream_ctr.store.state import Held, State, TopicPosition
from stream_ctr.training.model import Model
from tests.events import CLICK, IMPRESSION, traffic

NAME, CACHE = "default", "cache"


class OneRecord(Store):
    address = "memory"

    def __init__(self, stored):
        self.stored = stored

    def read(self, record, fields):
        return [self.stored.get(field) for field in fields]

    def write(self, record, *, expect, put, delete=()):
        self.stored = {name: old for name, old in self.stored.items() if name not in delete} | put
        return True

    def fields(self, record):
        return set(self.stored)

    def close(self):
        self.stored = {}


def _learn_more(model, step):
    def encode(shape, events):
        encoder = Encoder(model.state.settings.features, shape)
        (batch,) = encoder.encode_all(pack(list(map(orjson.dumps, events))))
        return batch, np.zeros(len(events), np.int64)

    impressions, clicks = traffic(20, seed=step, prefix=f"{step}-")
    batch, times = encode(CLICK, clicks)
    model.joiner.add_clicks(batch.examples.rows, times)
    batch, times = encode(IMPRESSION, [{**event, "position": 1} for event in impressions])
    model.joiner.join(batch.examples.rows, times, times)
    model.note_fields(batch.census, len(times))
    model.learn(batch.examples, None)
    model.files.add(Mark(step))


@functools.cache
def make_stored():
    """The store's fields by name, and the cache file's bytes under CACHE."""
    settings = ModelSettings(features={"bits": 8}, join={"remembered_ids": 30})
    state = State(model=NAME, lineage="first", settings=settings, committed_at=1)
    state.topics["clicks"] = TopicPosition(topic_id="t", offsets={0: 1}, arrivals={0: 1})
    state.guard.held = Held(reason="no clicks", since=1, expires=2)
    model, store = Model(state), OneRecord({})
    model.start_training()
    journal = Journal(store, NAME, b"token")
    for step in range(1, 4):
        _learn_more(model, step)
        version, changes = make_version(step, "abc"), model.take_changes()
        if step == 1:
            model.write_snapshot(journal, "s", version)
        else:
            journal.append(version, changes)
    with TemporaryDirectory() as folder:
        served = load(store, NAME, Draft, served_only=True)[1].finish(None)
        write_cache(Path(folder, CACHE), served, Serving())
        return store.stored | {CACHE: Path(folder, CACHE).read_bytes()}

"""Short ways to train a stored model by hand, to read it back, and to wait for it."""

import multiprocessing
import time
from contextlib import contextmanager
from pathlib import Path

import orjson

from stream_ctr.config import DEFAULT_MODEL, Config
from stream_ctr.features.encoder import Encoder
from stream_ctr.features.records import pack
from stream_ctr.store import open_store
from stream_ctr.store.history import read_head, record_of
from stream_ctr.store.state import Counters
from stream_ctr.training.rejects import rejects_file
from stream_ctr.training.runtime import Runtime
from stream_ctr.training.session import Trainer
from stream_ctr.training.status import status
from tests.events import IMPRESSION, traffic

PATIENCE_SECONDS = 120
SMALL = {"bits": 12}
RECORD = record_of(DEFAULT_MODEL)
USER, ITEMS = {"user": "u1"}, [{"id": name} for name in "abcd"]


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.005)
    return result


def forked(action):
    """A started child, which need not load the kernels that this process has."""
    child = multiprocessing.get_context("fork").Process(target=action, daemon=True)
    child.start()
    return child


def exit_code(child):
    child.join(PATIENCE_SECONDS)
    code = child.exitcode
    child.kill()
    return code


def stored_figures(address, model=None):
    with open_store(address) as store:
        return status(store, model)


def outcome(figures):
    """What must not depend on how a run was broken."""
    return {name: figures[name] for name in ("digest", *Counters.model_fields)}


def stored_head(address):
    with open_store(address) as store:
        return read_head(store, DEFAULT_MODEL)


def make_trainer(store, *, stand_by=False, runtime=None, **settings):
    config = Config.model_validate({"features": SMALL, **settings})
    rejects = rejects_file(Path("rejects.jsonl"))
    return Trainer(config, store, rejects, runtime or Runtime(), stand_by=stand_by)


class Teacher:
    """Learns and commits exactly when a test says."""

    def __init__(self, session):
        self.model, self.committer = session
        self._encoder = Encoder(self.model.state.settings.features, IMPRESSION)

    def learn(self, impressions, labels):
        """Returns what the learner predicted for each, before learning it."""
        predictions = []
        for encoded in self._encoder.encode_all(pack([*map(orjson.dumps, impressions)])):
            assert not encoded.problems.any()
            rows = encoded.examples.rows
            rows["label"] = labels[encoded.first :][: len(rows)]
            self.model.note_fields(encoded.census, len(rows))
            self.model.learn(encoded.examples, lambda scores, _: predictions.extend(scores))
        self.model.has_changed = True
        return predictions

    def learn_traffic(self, count=200, **options):
        impressions, clicks = traffic(count, seed=self.model.state.counters.learned, **options)
        clicked = {click["impression_id"] for click in clicks}
        self.learn(impressions, [shown["id"] in clicked for shown in impressions])

    def commit(self):
        self.committer.commit()
        return self.model.version

    def teach(self, count=200, **options):
        self.learn_traffic(count, **options)
        return self.commit()

    @property
    def digest(self):
        return self.model.report()["digest"]


@contextmanager
def teaching(address, **settings):
    with open_store(address) as store, make_trainer(store, **settings).session() as session:
        yield Teacher(session)

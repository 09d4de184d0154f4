"""Models written in each released format must go on opening, whole.

`fixtures/format-N.db` is never rewritten. It holds a snapshot and a log of commits from `_learn`,
and `format-N.json` what that release made of it. Run this file to write a new format's pair.
"""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import orjson
import pytest

from stream_ctr import Scorer
from stream_ctr.backfill.replay import replay
from stream_ctr.config import Config
from stream_ctr.store import open_store
from stream_ctr.store.frames import FORMAT
from stream_ctr.training.status import status
from tests.events import traffic, write_log

FIXTURES = Path(__file__).parent / "fixtures"
FEATURES = {
    "bits": 10,
    "fields": {
        "item.price": {"kind": "number", "edges": [5, 20], "missing": True},
        "item.rating": {"kind": "linear", "mean": 3, "scale": 2},
    },
}
CONTEXT = {"user": "u3", "visits": 12}
ITEMS = [
    {"id": "a", "price": 19.9, "rating": 4.5, "tags": ["é", "x"]},
    {"id": "b", "rating": 1, "tags": [0.25]},
]
FIGURES = [
    "version",
    "digest",
    "learned",
    "positives",
    "log_loss",
    "auc",
    "nonzero_weights",
    "fields",
]


def _learn(store, folder, parts):
    for part in parts:
        impressions, clicks = traffic(400, seed=part, prefix=f"{part}-")
        for index, event in enumerate(impressions):
            event["position"] = 1 + index % 3
            event["context"]["visits"] = index % 15
            event["item"] = {**ITEMS[index % 2], **event["item"]}
        shown = write_log(Path(folder, "shown.jsonl"), impressions)
        clicked = write_log(Path(folder, "clicked.jsonl"), clicks)
        figures = replay(Config(store=str(store), features=FEATURES), [shown], [clicked])
    return figures


def _observe(store, folder):
    with open_store(store) as opened:
        figures = status(opened, None)
    with Scorer.open(store) as scorer:
        scores = scorer.score(CONTEXT, ITEMS).tolist()
    # The first part again shows that the marks on files were kept; the fourth, the learner's state.
    later = _learn(store, folder, [0, 3])
    exact = {name: figures[name] for name in FIGURES} | {"learned_later": later["learned"]}
    return {"exact": exact, "close": [*scores, later["log_loss"]]}


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_stored_model_opens_scores_and_trains_on_as_it_did(tmp_path, version):
    expected = orjson.loads((FIXTURES / f"format-{version}.json").read_bytes())
    observed = _observe(shutil.copy(FIXTURES / f"format-{version}.db", tmp_path), tmp_path)
    assert observed["exact"] == expected["exact"]
    assert observed["close"] == pytest.approx(expected["close"], rel=1e-6)
    assert observed["exact"]["learned_later"] == 1600


if __name__ == "__main__":
    fixture = FIXTURES / f"format-{FORMAT}.db"
    assert not fixture.exists()
    with TemporaryDirectory() as scratch:
        _learn(fixture, scratch, range(3))
        with closing(sqlite3.connect(fixture)) as database:
            database.execute("VACUUM")  # freed pages still name the machine that held the lease
        seen = _observe(shutil.copy(fixture, scratch), scratch)
    fixture.with_suffix(".json").write_bytes(orjson.dumps(seen, option=orjson.OPT_INDENT_2))

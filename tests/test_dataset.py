"""Logs held in memory for a study, and the origins of their slots."""

import random
from pathlib import Path

import numpy as np
import orjson
import pytest

from stream_ctr import Scorer
from stream_ctr.analysis import dataset as datasets
from stream_ctr.analysis.dataset import load_dataset
from stream_ctr.analysis.reading import Logs
from stream_ctr.config import Config
from stream_ctr.errors import InputError
from stream_ctr.features.encoder import Encoder
from stream_ctr.features.origins import ITS_AMOUNT, ITS_BUCKET, ITSELF, value_text
from stream_ctr.features.records import pack
from stream_ctr.learner.formulas import WIDTH, table_rows
from stream_ctr.learner.learner import Learner
from tests.encoding import EVERY_KIND
from tests.events import IMPRESSION, impression, replay_events, traffic, write_log

CONFIG = Config.model_validate({"features": {"bits": 16}})


def load(impressions, clicks, **options):
    files = [write_log("shown.jsonl", impressions)], [write_log("clicked.jsonl", clicks)]
    return load_dataset(Logs(CONFIG, *files), CONFIG, **options)


def test_a_window_that_misses_many_clicks_is_pointed_out(caplog):
    impressions, clicks = traffic(1000)
    load(impressions, clicks)
    assert "too late" not in caplog.text
    load(impressions, [e | {"ts": e["ts"] + n % 2 * 1_200_000} for n, e in enumerate(clicks)])
    assert "50% of clicks came too late for the 10m window" in caplog.text


def test_each_slot_is_traced_to_the_values_that_made_it():
    context = {"a": ['q"é', 7], "b": {"a": 1200, "x": 1}, "c": 2.5, "d": True}
    events = [
        impression("i", context=context, item={"a": 10, "b": 1, "e": "x"}, position=3),
        impression("j", item={"e": "007"}),
    ]
    raw = pack([orjson.dumps(event).replace("é".encode(), rb"\u00e9") for event in events])
    (encoded,) = Encoder(EVERY_KIND, IMPRESSION).encode_all(raw, inspect=True)
    seen = encoded.sightings
    named = [
        f"{encoded.member_names[member]}={value_text(raw.data, at) if at else '?'}"
        for member, at in seen[["member", "at"]].tolist()
    ]
    assert named == [
        *('context.a=q"é', "context.a=7", "context.b.a=1200", "context.c=2.5", "context.d=true"),
        *("item.a=10", "item.b=1", "item.e=x", "position=?"),
        *("item.e=007", "context.a=?", "item.b=?"),
    ]
    keys, kinds = seen["key"].tolist(), {}
    for slot, (first, second) in zip(encoded.examples.slots, encoded.origins.tolist(), strict=True):
        kinds.setdefault(min(second, 0), []).append(named[first])
        if second >= ITSELF:
            key = keys[first] * (keys[second] if second >= 0 else 1)
            assert slot == key % 2**64 >> 64 - EVERY_KIND.bits
    assert (kinds[ITS_BUCKET], kinds[ITS_AMOUNT]) == (["context.b.a=1200"], ["item.a=10"])
    assert len(kinds[0]) == 2 * 3 + 1 + 2


@pytest.mark.parametrize("by_field", [False, True])
def test_learning_a_dataset_gives_what_a_replay_serves(by_field):
    impressions, clicks = traffic(3000)
    impressions += [*impressions[:50], b"not JSON"]
    dataset, read = load(impressions, clicks, by_field=by_field)
    assert not list(Path().glob("*rejects*"))
    assert (read["examples"], read["duplicates"], read["rejected"]) == (3000, 50, 1)
    learner = Learner(CONFIG.learner, np.zeros((table_rows(16), WIDTH)), (0, 0, 0))
    for part in dataset.split(0.2, 0.5):
        learner.learn(part.examples)
    replay_events(impressions, clicks, features={"bits": 16})
    with Scorer.open("stream-ctr.db") as scorer:
        served = [scorer.score(each["context"], [each["item"]])[0] for each in impressions[:99]]
    assert learner.freeze().predict(dataset.examples)[:99].tolist() == served


def test_rows_come_in_time_order_with_their_own_terms_and_cells():
    impressions, clicks = traffic(500)
    for number, shown in enumerate(impressions):
        shown["item"]["sizes"] = [number + 0.5] * (number % 3)
    ordered, _ = load(impressions, clicks, by_field=True)
    random.Random(0).shuffle(impressions)
    shuffled, _ = load(impressions, clicks, by_field=True)
    assert shuffled.examples.slots.tolist() == ordered.examples.slots.tolist()
    row = shuffled.take(np.array([7]))
    terms = [(row.fields[one], row.fields[other]) for one, other in row.terms.tolist()]
    fields = ["context.user", "item.id", "item.sizes"]
    assert terms == [*zip(fields, fields, strict=True), *((fields[0], name) for name in fields[1:])]
    assert [row.fields[field] for field in row.cells["field"]] == fields
    assert row.cells["number"][2] == 7.5


def test_reading_stops_at_the_limits(monkeypatch):
    monkeypatch.setattr("stream_ctr.sources.files.lines.CHUNK_BYTES", 50_000)
    events = traffic(5000)
    assert load(*events, most_rows=300)[1]["examples"] == 300
    monkeypatch.setattr(datasets, "MOST_BYTES", 1000)
    dataset, read = load(*events)
    assert len(dataset) < 5000
    assert f"first {len(dataset):,} examples" in read["warnings"][-1]


def test_a_slice_without_clicks_is_refused():
    impressions, clicks = traffic(100)
    with pytest.raises(InputError, match="too few to split"):
        load(impressions, clicks[:3])[0].split(0.8)

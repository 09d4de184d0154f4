"""The River classifier is the model that `replay` trains and a `Scorer` serves."""

import copy
import doctest
import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from river import checks, datasets, evaluate, metrics, preprocessing

from stream_ctr import ConfigError, FTRLClassifier, RequestError, Scorer
from stream_ctr.estimator import classifier
from tests.logs import cli_json, learn, write_table

ITEM = ["sku", "Price"]


def rows(count, seed=0):
    draw = random.Random(seed)
    for _ in range(count):
        x = {"user": f"u{draw.randrange(30)}", "visits": draw.choice([None, 1, 7, 250])}
        x |= {"sku": f"s{draw.randrange(20)}", "Price": round(draw.uniform(1, 90), 2)}
        yield x, draw.random() < (0.6 if x["sku"] < "s14" else 0.1)


def taught(examples, **settings):
    model = FTRLClassifier(**{"bits": 14, "item": ITEM, **settings})
    for x, y in examples:
        model.predict_proba_one({**x, "never_learned": 1})
        model.learn_one(x, y)
    return model


def saved(model, store):
    model.save(store)
    return cli_json("status", "--store", store)


def replayed(examples, store, item=ITEM, name="rows.csv"):
    table = write_table(name, [{**x, "y": int(y)} for x, y in examples])
    return learn(table, store=store, events={"label": "y", "item": item})


def test_it_passes_rivers_checks_and_its_own_example():
    assert not FTRLClassifier()._unit_test_skips()
    checks.check_estimator(FTRLClassifier(bits=12))
    failed, attempted = doctest.testmod(classifier)
    assert attempted and not failed


def test_it_learns_in_a_pipeline():
    model = preprocessing.StandardScaler() | FTRLClassifier(bits=14, crosses=())
    score = evaluate.progressive_val_score(datasets.Phishing(), model.clone(), metrics.ROCAUC())
    assert score.get() > 0.85


def test_the_same_rows_give_replays_model_and_replay_carries_on():
    first, then = list(rows(5000)), list(rows(300, seed=1))
    ours, theirs = saved(taught(first), "ours.db"), replayed(first, "theirs.db")
    same = "digest", "impressions", "learned", "positives", "log_loss", "auc", "fields", "curve"
    for name in (*same, "used_slots"):
        assert ours[name] == theirs[name], name
    whole = saved(taught(first + then), "whole.db")
    assert replayed(then, "ours.db", name="more.csv")["digest"] == whole["digest"]


@pytest.mark.parametrize("item", [["item"], ["sku"]])
def test_columns_named_for_a_side_are_columns(item):
    named = [({"context": x["user"], "item": x["Price"], "SKU": x["sku"]}, y) for x, y in rows(200)]
    ours, theirs = saved(taught(named, item=item), "a.db"), replayed(named, "b.db", item)
    assert (ours["digest"], ours["fields"]) == (theirs["digest"], theirs["fields"])


def test_no_key_is_special():
    x = {"id": 1.5, "ts": "noon", "position": "top", "served": 1, 7: "x"}
    fields = saved(taught([(x, True)], item=None), "a.db")["fields"]
    assert fields == sorted(f"context.{key}" for key in x)


@pytest.mark.parametrize("count", [40, 1500])
def test_a_scorer_serves_the_same_probabilities(count):
    model = taught(rows(count), fields={"item.price": {"kind": "linear", "scale": 30}})
    version = model.save("model.db", "mine")
    with Scorer.open("model.db") as scorer:
        assert scorer.version == version
        for x, _ in rows(50, seed=2):
            context = {name: x[name] for name in x if name not in ITEM}
            item = {name: x[name] for name in ITEM}
            probability = model.predict_proba_one(x)[True]
            assert model.predict_proba_one({"context": context, "item": item})[True] == probability
            assert scorer.score(context, [item])[0] == pytest.approx(probability, rel=1e-12)


def test_saving_never_replaces_a_model():
    before = saved(taught(rows(50)), "a.db")["digest"]
    other = taught(rows(60))
    for name, message in ((None, "already has"), ("a@1", "version"), ("a b", "letters")):
        with pytest.raises(ConfigError, match=message):
            other.save("a.db", name)
    other.save("a.db", "second")
    assert cli_json("status", "--store", "a.db")["digest"] == before


def test_a_pickle_is_small_and_carries_on_exactly():
    examples = list(rows(400))
    model = taught(examples[:200], bits=22)
    pickled = pickle.dumps(model)
    assert len(pickled) < 100_000
    figures = []
    for index, each in enumerate((pickle.loads(pickled), copy.deepcopy(model), model)):
        for x, y in examples[200:]:
            each.learn_one(x, y)
        status = saved(each, f"{index}.db")
        figures.append([status[name] for name in ("digest", "learned", "log_loss", "used_slots")])
    assert figures[0] == figures[1] == figures[2]
    assert figures[0][1] == 400


@pytest.mark.parametrize(
    "make", [pd.DataFrame, lambda listed: pd.DataFrame(listed).convert_dtypes(), pl.DataFrame]
)
def test_frames_are_read_as_their_rows(make):
    days = [None, datetime(2026, 1, 2), datetime(2026, 1, 3, 4, 5, 6, 7)]
    examples = [({**x, "day": days[i % 3]}, y) for i, (x, y) in enumerate(rows(4200))]
    frame, labels = make([x for x, _ in examples]), make([{"y": y} for _, y in examples])["y"]
    one, many = taught(examples), taught([])
    many.learn_many(frame, labels)
    assert saved(one, "one.db")["digest"] == saved(many, "many.db")["digest"]
    predicted = many.predict_proba_many(frame[5:25])
    assert type(predicted) is type(frame)
    expected = [one.predict_proba_one(x)[True] for x, _ in examples[5:25]]
    assert predicted.to_numpy()[:, 1].tolist() == expected
    assert list(many.predict_many(frame[5:25])) == [p > 0.5 for p in expected]


def test_ever_new_keys_are_all_learned():
    model = taught((({f"w{i}": 1, "always": "a"}, i % 2) for i in range(9000)), item=None)
    status = saved(model, "a.db")
    assert status["learned"] == 9000
    assert {"context.always", "context.w0"} <= set(status["fields"])


def test_threads_may_share_it():
    model, asked = taught(rows(300)), [x for x, _ in rows(2000, seed=3)]
    with ThreadPoolExecutor(4) as pool:
        predicted = list(pool.map(model.predict_proba_one, asked))
    assert predicted == list(map(model.predict_proba_one, asked))


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ({"a": 1}, 2, "A label is"),
        ({"a": 1}, np.nan, "A label is"),
        ({"a": object()}, 1, "Give text"),
        ({"a": "x" * (1 << 21)}, 1, "over the limit"),
        ({"a": list(range(20_000))}, 1, "features"),
        ([1, 2], 1, "a dict of fields"),
    ],
)
def test_a_bad_row_is_refused_and_leaves_no_trace(x, y, message):
    model = taught(rows(20))
    with pytest.raises(RequestError, match=message):
        model.learn_one(x, y)
    assert pickle.dumps(model) == pickle.dumps(taught(rows(20)))


def test_bad_settings_and_lengths_are_refused():
    with pytest.raises(ConfigError, match=r"alpha \(given -1\) should be greater"):
        FTRLClassifier(alpha=-1)
    with pytest.raises(RequestError, match="2 rows, but 1 labels"):
        taught([]).learn_many(pd.DataFrame({"a": [1, 2]}), [True])

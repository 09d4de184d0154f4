"""Predicting and then learning one dict at a time, beside River's own FTRL."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import orjson
from river import base, linear_model, optim
from sklearn.metrics import log_loss

from benchmarks import product
from benchmarks.data.criteo import CRITEO
from benchmarks.data.logs import SEED
from benchmarks.report import Table
from benchmarks.timing import Run, best_runs
from stream_ctr import FTRLClassifier

EVENTS = 30_000
RIVER = "River, FTRL logistic regression"

Row = dict[str, Any]


def river_model() -> base.Classifier:
    return linear_model.LogisticRegression(optimizer=optim.FTRLProximal())


def one_hot(row: Row) -> Row:
    return {f"{name}={value}": 1.0 for name, value in row.items()}


def time_stream(make: Callable[[], base.Classifier], rows: list[Row], labels: list[bool]) -> Run:
    warm, model, predicted = make(), make(), []
    warm.learn_one(rows[0], labels[0])  # loads the kernels
    warm.predict_proba_one(rows[0])
    start = time.process_time()
    for row, label in zip(rows, labels, strict=True):
        predicted.append(model.predict_proba_one(row)[True])
        model.learn_one(row, label)
    return Run(time.process_time() - start, log_loss=float(log_loss(labels, predicted)))


def run(events: int) -> Table:
    chunk = CRITEO.draw(np.random.default_rng(SEED), np.arange(events))
    rows = [orjson.loads(line)["context"] for line in chunk.impressions.splitlines()]
    labels = chunk.clicked.tolist()
    runs = best_runs(
        {
            product.NAME: partial(time_stream, FTRLClassifier, rows, labels),
            RIVER: partial(time_stream, river_model, list(map(one_hot, rows)), labels),
        }
    )
    return Table(
        f"Estimator: predict_proba_one and learn_one on {events:,} Criteo-shaped rows",
        [
            {
                "program": name,
                "rows_a_second": round(events / best.seconds),
                "log_loss": best.log_loss,
                "vs_river": runs[RIVER].seconds / best.seconds,
            }
            for name, best in runs.items()
        ],
        "By CPU time. River is given its rows already one-hot encoded, which is not timed.",
    )

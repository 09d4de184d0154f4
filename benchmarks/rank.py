"""Ranking candidates: from Python dicts to the best ten, with every field crossed."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pylibvw
from vowpalwabbit import PredictionType, Workspace

import stream_ctr
from benchmarks import product, vowpal
from benchmarks.data import shop
from benchmarks.data.logs import SEED, generate
from benchmarks.report import Row, Table, expect, progress
from benchmarks.timing import scratch

EVENTS = 300_000
TOP = 10
# Distinct requests for each number of candidates.
POOL_SIZES = {1: 2000, 10: 2000, 100: 2000, 1000: 200, 10_000: 20}
MIN_CALLS_FOR_P99 = 1000
TURNS = 4

PUBLIC = f"{vowpal.NAME}, predict()"
INTERNAL = f"{vowpal.NAME}, internal calls"

Request = tuple[shop.Fields, list[shop.Fields]]
Ranker = Callable[[shop.Fields, list[shop.Fields]], list]
Predictor = Callable[[Workspace, list[str]], list[float]]


def predict_publicly(workspace: Workspace, lines: list[str]) -> list[float]:
    return [workspace.predict(line, PredictionType.SCALAR) for line in lines]


def predict_internally(workspace: Workspace, lines: list[str]) -> list[float]:
    """One parse for all lines, and no Python wrapper per example.

    This beats dict examples, and swapping the item's namespace in one reused example.
    """
    predict, finish = pylibvw.vw.predict, workspace._finish_example
    scores = []
    for example in workspace._parse("\n".join(lines)):
        predict(workspace, example)
        scores.append(example.get_simplelabel_prediction())
        finish(example)
    return scores


def rank_with_vowpal(
    predict: Predictor, workspace: Workspace, context: shop.Fields, items: list[shop.Fields]
) -> list[tuple[int, float, shop.Fields]]:
    shared = shop.VOWPAL_CONTEXT % context
    scores = predict(workspace, [f"{shared} {shop.VOWPAL_ITEM % item}" for item in items])
    best = sorted(range(len(items)), key=scores.__getitem__, reverse=True)[:TOP]
    return [(index, scores[index], items[index]) for index in best]


@contextmanager
def vowpal_rankers(model: Path) -> Iterator[dict[str, Ranker]]:
    with Workspace(arg_list=["-i", str(model), "-t", "--link", "logistic", "--quiet"]) as workspace:
        yield {
            PUBLIC: partial(rank_with_vowpal, predict_publicly, workspace),
            INTERNAL: partial(rank_with_vowpal, predict_internally, workspace),
        }


def draw_requests(candidates: int, count: int) -> list[Request]:
    random = np.random.default_rng([SEED, candidates])
    return [
        (context, shop.items(random.choice(shop.ITEMS, candidates, replace=False)))
        for context in shop.contexts(random, count)
    ]


def time_calls(rankers: Mapping[str, Ranker], requests: list[Request]) -> dict[str, list[float]]:
    """Microseconds per call. The rankers take turns, and none is timed twice on one request."""
    warm_up, *timed = requests
    times: dict[str, list[float]] = {name: [] for name in rankers}
    for turn in range(TURNS):
        for name, ranker in rankers.items():
            expect(f"Items ranked by {name}", len(ranker(*warm_up)), min(TOP, len(warm_up[1])))
            for context, items in timed[turn::TURNS]:
                start = time.perf_counter()
                ranker(context, items)
                times[name].append((time.perf_counter() - start) * 1e6)
    return times


def compare(rankers: Mapping[str, Ranker], candidates: int) -> list[Row]:
    progress(f"  {candidates:,} candidates")
    times = time_calls(rankers, draw_requests(candidates, POOL_SIZES[candidates] + 1))
    medians = {name: float(np.median(calls)) for name, calls in times.items()}
    return [
        {
            "candidates": candidates,
            "program": name,
            "p50_us": medians[name],
            "p99_us": float(np.percentile(calls, 99)) if len(calls) >= MIN_CALLS_FOR_P99 else None,
            "vs_predict": medians[PUBLIC] / medians[name],
            "vs_internal": medians[INTERNAL] / medians[name],
        }
        for name, calls in times.items()
    ]


def run(events: int) -> Table:
    logs = generate(shop.SHOP, events)
    with scratch() as folder:
        store, model = folder / "shop.db", folder / "shop.vw"
        product.replay(logs, store)
        vowpal.replay(logs, *shop.VOWPAL_CROSSES, model=model)
        with stream_ctr.Scorer.open(str(store)) as scorer, vowpal_rankers(model) as peers:
            rankers = {product.NAME: partial(scorer.rank, k=TOP), **peers}
            rows = [row for candidates in POOL_SIZES for row in compare(rankers, candidates)]
    return Table(
        f"Rank: top {TOP}, 10 context and 6 item fields, all crossed, after {events:,} events",
        rows,
        f"Ratios are speeds at p50. predict() is {vowpal.NAME}'s documented way;\n"
        "the internal calls skip its Python wrapper through private methods.",
    )

"""Ranking candidates: from Python dicts to the best ten, with every field crossed."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np
import pylibvw
from vowpalwabbit import PredictionType, Workspace

import stream_ctr
from benchmarks import product, vowpal
from benchmarks.data import shop
from benchmarks.data.logs import SEED, generate
from benchmarks.report import Cell, Row, Table, expect, progress
from benchmarks.timing import scratch, time_process

EVENTS = 300_000
TOP = 10
# Distinct requests for each number of candidates.
POOL_SIZES = {1: 2000, 10: 2000, 100: 2000, 1000: 200, 10_000: 20}
MIN_CALLS_FOR_P99 = 1000
TURNS = 4
SHAPE_CANDIDATES, SHAPE_POOL_SIZE = 100, 400

PUBLIC = f"{vowpal.NAME}, predict()"
INTERNAL = f"{vowpal.NAME}, internal calls"

Request = tuple[shop.Fields, list[shop.Fields]]
Ranker = Callable[[shop.Fields, list[shop.Fields]], list]
Predictor = Callable[[Workspace, list[str]], list[float]]


class Shape(NamedTuple):
    """A kind of call: what becomes of each of the shop's items, and its text for Vowpal Wabbit."""

    change: Callable[[shop.Fields, Random], shop.Fields] = lambda item, _: item
    text: Callable[[shop.Fields], str] = shop.VOWPAL_ITEM.__mod__
    k: int | None = TOP


def _all_new(item: shop.Fields, chance: Random) -> shop.Fields:
    texts = {name: f"{chance.getrandbits(40):x}" for name in ("id", "category", "brand")}
    return item | texts | {name: chance.getrandbits(30) for name in ("stars", "reviews")}


def _in_chinese(item: shop.Fields, _: Random) -> shop.Fields:
    hanzi = str.maketrans("0123456789", "零一二三四五六七八九")
    return item | {name: item[name][-5:].translate(hanzi) for name in ("id", "category", "brand")}


def _with_floats(item: shop.Fields, chance: Random) -> shop.Fields:
    return item | {name: item[name] * chance.random() for name in ("stars", "reviews", "discount")}


def _with_list(item: shop.Fields, chance: Random) -> shop.Fields:
    return item | {"tags": [f"tag{chance.randrange(300)}" for _ in range(chance.randrange(9))]}


USUAL = Shape()
SHAPES = {
    "usual": USUAL,
    "new text and whole numbers": Shape(_all_new),
    "Chinese text": Shape(_in_chinese),
    "floats in full": Shape(
        _with_floats,
        "|i a%(id)s b%(category)s c%(brand)s d:%(stars)g e:%(reviews)g f:%(discount)g".__mod__,
    ),
    "lists of up to 8": Shape(
        _with_list, lambda item: f"{shop.VOWPAL_ITEM % item} {' '.join(item['tags'])}"
    ),
    "every item returned": Shape(k=None),
}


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
    predict: Predictor,
    workspace: Workspace,
    shape: Shape,
    context: shop.Fields,
    items: list[shop.Fields],
) -> list[tuple[int, float, shop.Fields]]:
    shared = shop.VOWPAL_CONTEXT % context
    scores = predict(workspace, [f"{shared} {text}" for text in map(shape.text, items)])
    best = sorted(range(len(items)), key=scores.__getitem__, reverse=True)[: shape.k]
    return [(index, scores[index], items[index]) for index in best]


def rankers_for(shape: Shape, scorer: stream_ctr.Scorer, workspace: Workspace) -> dict[str, Ranker]:
    return {
        product.NAME: partial(scorer.rank, k=shape.k),
        PUBLIC: partial(rank_with_vowpal, predict_publicly, workspace, shape),
        INTERNAL: partial(rank_with_vowpal, predict_internally, workspace, shape),
    }


def draw_requests(candidates: int, count: int, shape: Shape = USUAL) -> list[Request]:
    random, chance = np.random.default_rng([SEED, candidates]), Random(SEED)
    drawn = [
        (context, shop.items(random.choice(shop.ITEMS, candidates, replace=False)))
        for context in shop.contexts(random, count)
    ]
    return [(context, [shape.change(item, chance) for item in items]) for context, items in drawn]


def time_calls(rankers: Mapping[str, Ranker], requests: list[Request]) -> dict[str, list[float]]:
    """Microseconds per call. The rankers take turns, and none is timed twice on one request."""
    warm_up, *timed = requests
    times: dict[str, list[float]] = {name: [] for name in rankers}
    for turn in range(TURNS):
        wanted = len(next(iter(rankers.values()))(*warm_up))
        for name, ranker in rankers.items():
            expect(f"Items ranked by {name}", len(ranker(*warm_up)), wanted)
            for context, items in timed[turn::TURNS]:
                start = time.perf_counter()
                ranker(context, items)
                times[name].append((time.perf_counter() - start) * 1e6)
    return times


def compare(rankers: Mapping[str, Ranker], requests: list[Request], **labels: Cell) -> list[Row]:
    progress("".join(f"  {name}: {label}" for name, label in labels.items()))
    times = time_calls(rankers, requests)
    medians = {name: float(np.median(calls)) for name, calls in times.items()}
    return [
        {
            **labels,
            "program": name,
            "p50_us": medians[name],
            "p99_us": float(np.percentile(calls, 99)) if len(calls) >= MIN_CALLS_FOR_P99 else None,
            "vs_predict": medians[PUBLIC] / medians[name],
            "vs_internal": medians[INTERNAL] / medians[name],
        }
        for name, calls in times.items()
    ]


def teach_tags(folder: Path, store: Path) -> None:
    """A scorer would pass over a field that its model has never seen."""
    (log := folder / "tags.jsonl").write_text('{"y": 0, "item": {"tags": ["tag0"]}}\n')
    time_process([product.NAME, "replay", log, "--label", "y", "--store", store])


def run(events: int) -> dict[str, Table]:
    logs = generate(shop.SHOP, events)
    by_size: list[Row] = []
    by_shape: list[Row] = []
    with scratch() as folder:
        store, model = folder / "shop.db", folder / "shop.vw"
        product.replay(logs, store)
        teach_tags(folder, store)
        vowpal.replay(logs, *shop.VOWPAL_CROSSES, model=model)
        flags = ["-i", str(model), "-t", "--link", "logistic", "--quiet"]
        with stream_ctr.Scorer.open(store) as scorer, Workspace(arg_list=flags) as workspace:
            for candidates, count in POOL_SIZES.items():
                requests = draw_requests(candidates, count + 1)
                by_size += compare(
                    rankers_for(USUAL, scorer, workspace), requests, candidates=candidates
                )
            for name, shape in SHAPES.items():
                requests = draw_requests(SHAPE_CANDIDATES, SHAPE_POOL_SIZE + 1, shape)
                by_shape += compare(rankers_for(shape, scorer, workspace), requests, items=name)
            expect("Calls with unknown fields", scorer.stats()["calls_with_unknown_fields"], 0)
    return {
        "rank": Table(
            f"Rank: top {TOP}, 10 context and 6 item fields, all crossed, after {events:,} events",
            by_size,
            f"Ratios are speeds at p50. predict() is {vowpal.NAME}'s documented way;\n"
            "the internal calls skip its Python wrapper through private methods.",
        ),
        "rank_shapes": Table(
            f"Rank: {SHAPE_CANDIDATES} candidates of other kinds", by_shape, "With the same models."
        ),
    }

"""What trees cost in `rank`, and with --data, what they gain on Criteo's log."""

import json
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

import stream_ctr
from benchmarks import accuracy, product, rank
from benchmarks.data import shop
from benchmarks.data.logs import generate
from benchmarks.report import Row, Table, expect, progress
from benchmarks.timing import Argument, scratch, time_process

EVENTS = 300_000
TREES = 50
CANDIDATES = 100
CRITEO = accuracy.LOGS[0]
CONTENDERS = {"trees_alone": "trees alone", "lr_alone": "LR alone", "both": "both"}


def fit(store: Path, *logs: Argument) -> dict:
    options = "--trees", str(TREES), "--model", "both", "--store", store, "--json"
    report = json.loads(time_process([product.NAME, "trees", *logs, *options]).stdout)
    expect("Trees fitted", report["trees"], TREES)
    return report


def speed(events: int, store: Path) -> dict[str, Row]:
    logs, rates = generate(shop.SHOP, events), {}
    files = logs.impressions, "--clicks", logs.clicks
    fit(store, *files)
    with ExitStack() as stack:
        rankers = {}
        for model in ("lr_alone", "both"):
            run = product.learn(logs, "replay", *files, "--store", store, "--model", model)
            rates[model] = round(events / run.seconds)
            scorer = stack.enter_context(stream_ctr.Scorer.open(str(store), model))
            rankers[model] = partial(scorer.rank, k=rank.TOP)
        requests = rank.draw_requests(CANDIDATES, rank.POOL_SIZES[CANDIDATES] + 1)
        times = rank.time_calls(rankers, requests)
    medians = {model: float(np.median(calls)) for model, calls in times.items()}
    return {
        model: {
            "rank_p50_us": median,
            "times_plain": median / medians["lr_alone"],
            "replayed_a_second": rates[model],
        }
        for model, median in medians.items()
    }


def quality(data: Path, store: Path) -> dict[str, Row]:
    progress(f"  {CRITEO.name}")
    test = fit(store, (data / CRITEO.file).absolute(), "--label", accuracy.LABEL)["test"]
    figures = ("normalized_entropy", "auc")
    return {key: {f"criteo_{each}": test[key][each] for each in figures} for key in CONTENDERS}


def run(events: int, data: Path | None = None) -> Table:
    with scratch() as folder:
        speeds = speed(events, folder / "shop.db")
        qualities = quality(data, folder / "criteo.db") if data else {}
    return Table(
        f"{TREES} trees: top {rank.TOP} of {CANDIDATES} candidates, after {events:,} events",
        [
            {"model": name, **speeds.get(key, {}), **qualities.get(key, {})}
            for key, name in CONTENDERS.items()
            if key in speeds or key in qualities
        ],
        "Replay is timed as a whole process. Criteo's figures, given with --data, are on the last\n"
        "fifth of its rows, which no model has learned.",
    )

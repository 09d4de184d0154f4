"""How soon a scorer that is in use serves a promoted model, or a version rolled back to."""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import stream_ctr
from benchmarks import product
from benchmarks.data import shop
from benchmarks.data.logs import generate
from benchmarks.rank import draw_requests
from benchmarks.report import BenchmarkError, Row, Table
from benchmarks.timing import scratch, time_process
from stream_ctr.store import open_store
from stream_ctr.store.serving import read_serving
from tests.redis_tools import RedisServer

EVENTS = 1_000_000
THREADS = 4
CALL_PAUSE_SECONDS = 0.002
ROUNDS = 3


@contextmanager
def ranking(scorer: stream_ctr.Scorer) -> Iterator[list[tuple[float, str]]]:
    """When each call returned, and the version that answered it."""
    calls, done, requests = [], threading.Event(), draw_requests(100, 50)

    def rank() -> None:
        while not done.wait(CALL_PAUSE_SECONDS):
            best = scorer.rank(*requests[len(calls) % len(requests)], k=1)[0]
            calls.append((time.time(), best.version))

    threads = [threading.Thread(target=rank) for _ in range(THREADS)]
    for thread in threads:
        thread.start()
    try:
        yield calls
    finally:
        survived = all(thread.is_alive() for thread in threads)
        done.set()
    if not survived:
        raise BenchmarkError("A call to rank failed")


def switch(url: str, scorer: stream_ctr.Scorer, *command: str) -> Row:
    with ranking(scorer) as calls:
        process = time_process([product.NAME, *command, "--store", url, "--json"])
        wanted, give_up_at = json.loads(process.stdout)["version"], time.time() + 30
        while calls[-1][1] != wanted:
            if time.time() > give_up_at:
                raise BenchmarkError(f"The scorer did not follow {' '.join(command)}")
            time.sleep(0.01)
    with open_store(url) as store:
        chosen_at = read_serving(store).chosen_at / 1e6
    served_at = min(at for at, version in calls if version == wanted)
    return {
        "command": " ".join(command),
        "command_seconds": process.seconds,
        "served_after_seconds": served_at - chosen_at,
    }


def run(events: int) -> Table:
    logs = generate(shop.SHOP, events)
    commands = ["promote next", "promote default", "rollback", "rollback --undo"]
    with scratch() as folder, RedisServer(folder / "redis") as redis:
        store = "--store", redis.url
        for model in ("default", "next"):
            product.learn(
                logs, "replay", logs.impressions, "--clicks", logs.clicks, "--model", model, *store
            )
        time_process([product.NAME, "snapshot", *store])
        (folder / "later.csv").write_text("click,user\n0,a\n1,b\n")
        time_process([product.NAME, "replay", folder / "later.csv", "--label", "click", *store])
        figures = json.loads(time_process([product.NAME, "status", *store, "--json"]).stdout)
        with stream_ctr.Scorer.open(redis.url) as scorer:
            rows = [switch(redis.url, scorer, *each.split()) for each in commands * ROUNDS]
    return Table(
        f"Switching: {figures['nonzero_weights']:,} nonzero weights on Redis, worst of {ROUNDS}",
        [
            max(rows[index :: len(commands)], key=lambda row: row["served_after_seconds"])
            for index in range(len(commands))
        ],
        f"From the command's write to the first call that it answers, while {THREADS} threads rank.",
    )

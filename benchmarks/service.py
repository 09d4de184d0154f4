"""Ranking over HTTP on one worker, under wrk, beside the usual FastAPI and scikit-learn service."""

import json
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from itertools import islice
from pathlib import Path

import orjson

from benchmarks import product
from benchmarks.data import shop
from benchmarks.data.logs import Logs, generate
from benchmarks.rank import TOP, draw_requests
from benchmarks.report import BenchmarkError, Row, Table, expect, progress
from benchmarks.timing import REPEATS, Argument, failure, scratch, started

EVENTS = 300_000
PEER_EVENTS = 20_000  # its weights are a dense array, so more would not change its speed
CANDIDATES = 100
REQUESTS = 2000
CONNECTIONS = 8
SECONDS = 5
START_SECONDS = 180

CROSSED, PLAIN = "FastAPI + scikit-learn, same crosses", "FastAPI + scikit-learn, no crosses"
SCRIPT = Path(__file__).with_name("wrk.lua")
PEER = Path(__file__).with_name("usual_service.py")


def fit_peer(logs: Logs, crosses: bool, path: Path) -> None:
    from benchmarks import usual_service  # slow to load, and of no use to other benchmarks

    with logs.impressions.open("rb") as impressions, logs.clicks.open("rb") as clicks:
        events = [orjson.loads(line) for line in islice(impressions, PEER_EVENTS)]
        clicked = {orjson.loads(line)["impression_id"] for line in clicks}
    usual_service.fit(events, [event["id"] in clicked for event in events], crosses, path)


@contextmanager
def serving(command: Sequence[Argument], body: bytes) -> Iterator[str]:
    """Runs a command with a free port as its last argument. Gives its URL once it has ranked."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url, give_up_at = f"http://127.0.0.1:{port}/v1/rank", time.monotonic() + START_SECONDS
    request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with scratch() as folder, started([*command, str(port)], folder) as process:
        while True:
            try:
                with opener.open(request, timeout=START_SECONDS) as answer:
                    expect("Items ranked", len(json.load(answer)["ranked"]), TOP)
                break
            except OSError:
                if process.poll() is not None or time.monotonic() > give_up_at:
                    raise failure(command, folder) from None
                time.sleep(0.1)
        yield url
        process.terminate()
        process.wait()


def load(name: str, url: str, bodies: Path) -> Row:
    command = ["wrk", "-t1", f"-c{CONNECTIONS}", f"-d{SECONDS}s", "-s", SCRIPT, url, "--", bodies]
    finished = subprocess.run(command, capture_output=True, text=True)
    if finished.returncode:
        raise BenchmarkError(f"wrk failed: {finished.stderr}")
    figures = json.loads(finished.stdout.splitlines()[-1])
    expect(f"Requests that {name} failed", figures["failures"], 0)
    return {
        "program": name,
        "requests_a_second": round(figures["requests"] / figures["seconds"]),
        "p50_ms": figures["p50_us"] / 1000,
        "p99_ms": figures["p99_us"] / 1000,
    }


def compare(urls: dict[str, str], bodies: Path) -> list[Row]:
    """Each one's fastest run. They take turns, so that a slow spell of the machine is shared."""
    runs: dict[str, list[Row]] = {name: [] for name in urls}
    for repeat in range(1, REPEATS + 1):
        for name, url in urls.items():
            progress(f"  {name}, run {repeat} of {REPEATS}")
            runs[name].append(load(name, url, bodies))
    best = {name: max(runs[name], key=lambda row: row["requests_a_second"]) for name in runs}
    speeds = {name: row["requests_a_second"] for name, row in best.items()}
    return [
        row
        | {"vs_crosses": speeds[name] / speeds[CROSSED], "vs_plain": speeds[name] / speeds[PLAIN]}
        for name, row in best.items()
    ]


def run(events: int) -> Table:
    if not shutil.which("wrk"):
        raise BenchmarkError("It needs wrk: sudo apt-get install -y wrk, or brew install wrk")
    logs = generate(shop.SHOP, events)
    bodies = [
        orjson.dumps({"context": context, "items": items, "k": TOP})
        for context, items in draw_requests(CANDIDATES, REQUESTS)
    ]
    with scratch() as folder, ExitStack() as services:
        (folder / "bodies").write_bytes(b"\n".join(bodies))
        product.replay(logs, folder / "shop.db")
        commands = {product.NAME: [product.NAME, "serve", "--store", folder / "shop.db", "--port"]}
        for name, crosses in ((CROSSED, True), (PLAIN, False)):
            fit_peer(logs, crosses, model := folder / f"{crosses}.pickle")
            commands[name] = [sys.executable, PEER, model]
        urls = {
            name: services.enter_context(serving(command, bodies[0]))
            for name, command in commands.items()
        }
        rows = compare(urls, folder / "bodies")
    versions = ", ".join(
        f"{name} {version(name)}" for name in ("fastapi", "scikit-learn", "uvicorn")
    )
    return Table(
        f"HTTP: top {TOP} of {CANDIDATES}, 10 context and 6 item fields, one worker, "
        f"{CONNECTIONS} connections",
        rows,
        f"Ratios are requests a second. {product.NAME} always crosses all fields. Latency includes\n"
        f"the wait behind other connections. All run on Uvicorn with uvloop. {versions}.",
    )

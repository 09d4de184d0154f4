"""The HTTP service as an operator meets it: starting, stopping, workers, outages and the archive."""

import asyncio
import os
import signal
import socket
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import orjson
import pytest

from stream_ctr import Scorer
from stream_ctr.errors import ConfigError
from stream_ctr.http import archive
from stream_ctr.http.app import Service
from stream_ctr.http.settings import ServeSettings, read_token
from tests.events import command, run
from tests.http_tools import REQUEST, answer_on, serving
from tests.redis_tools import LOOPBACK, RedisServer, free_port
from tests.store_tools import ITEMS, USER, teaching, wait_until

BODY = orjson.dumps(REQUEST)


@pytest.fixture
def store():
    with teaching("store.db") as teacher:
        teacher.teach()
    return "store.db"


def archived(folder):
    lines = [line for file in Path(folder).iterdir() for line in file.read_bytes().splitlines()]
    return [orjson.loads(line) for line in lines]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


def ask_each_worker(server, body, times):
    """Pauses the others, as the system picks which worker takes a connection."""
    workers = wait_until(lambda: len(found := server.workers()) == 2 and found)
    answers = []
    for other in workers:
        os.kill(other, signal.SIGSTOP)
        answers += [server.ok("/v1/score", body) for _ in range(times)]
        os.kill(other, signal.SIGCONT)
    return answers


def test_it_is_alive_but_not_ready_while_it_waits_for_a_model():
    def probe_and_then_train():
        try:
            with httpx.Client(base_url=f"http://{LOOPBACK}:{port}", trust_env=False) as client:
                wait_until(lambda: is_listening(port))
                answers = (
                    client.get("/healthz"),
                    client.get("/readyz"),
                    client.post("/v1/rank", content=BODY),
                )
        finally:
            with teaching("store.db") as teacher:
                teacher.teach()
        return [answer.status_code for answer in answers]

    port = free_port()
    with ThreadPoolExecutor(1) as threads:
        early = threads.submit(probe_and_then_train)
        with serving("store.db", "--port", port, "--wait", "5m") as server:
            assert early.result() == [200, 503, 503]
            assert server.ok("/readyz")["status"] == "ok"


def test_a_missing_model_is_told_once():
    finished = run("serve", "--port", 0, "--workers", 3, "--store", "absent.db")
    assert finished.returncode == 1
    [line] = finished.stderr.splitlines()
    assert line.startswith("error: ") and "absent.db" in line


def test_a_start_says_that_it_compiles(store, tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    arguments = command("serve", "--port", 0, "--store", store)
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, env=environment) as process:
        first_line = process.stderr.readline()
        process.kill()
    assert "Compiling" in first_line


def test_a_port_in_use_is_told_once(store):
    with socket.create_server((LOOPBACK, 0)) as taken:
        finished = run("serve", "--port", taken.getsockname()[1], "--workers", 3, "--store", store)
    assert finished.returncode == 2
    [line] = finished.stderr.splitlines()
    assert "already in use" in line


def test_a_missing_extra_is_named():
    program = "import sys; sys.modules['uvicorn'] = None; import stream_ctr.__main__"
    arguments = [sys.executable, "-c", program, "serve", "--port", "0"]
    finished = subprocess.run(arguments, capture_output=True, text=True)
    assert (
        finished.stderr == "error: serve needs the http extra. In a clone: pip install '.[http]'\n"
    )


@pytest.mark.parametrize(
    "wrong", [{"port": 70_000}, {"workers": 0}, {"archive_rate": float("nan")}, {"host": ""}]
)
def test_impossible_settings_are_refused(wrong):
    with pytest.raises(ConfigError, match=next(iter(wrong)).replace("_", "-")):
        ServeSettings(**{"port": 0} | wrong)


def test_a_token_comes_from_a_file_first_and_is_never_empty(monkeypatch):
    assert read_token(None) is None
    monkeypatch.setenv("STREAM_CTR_TOKEN", "")
    Path("token").write_text("secret\n")
    assert read_token(Path("token")) == b"secret"
    with pytest.raises(ConfigError, match="not empty"):
        read_token(None)
    with pytest.raises(ConfigError) as refusal:
        read_token(Path("secret"))
    assert "secret" not in str(refusal.value)


def test_totals_cover_every_worker_and_outlive_a_dead_one(store):
    def totals():
        metrics = server.metrics()
        return {
            metrics["stream_ctr_http_requests_total", "/v1/score", "200"],
            metrics["stream_ctr_http_request_seconds_bucket", "+Inf", "/v1/score"],
            metrics["stream_ctr_scorer_calls_total",],
            server.ok("/v1/stats")["usage"]["calls"],
        }

    with serving(store, "--workers", 2) as server:
        ask_each_worker(server, BODY, 5)
        wait_until(lambda: totals() == {10})
        os.kill(dead := server.workers().pop(), signal.SIGKILL)
        wait_until(lambda: dead not in server.workers())
        ask_each_worker(server, BODY, 1)
        wait_until(lambda: totals() == {12})


def test_promotions_under_load_fail_and_mix_no_request(store):
    with teaching(store, model="challenger", features={"bits": 13}) as teacher:
        teacher.teach(liked="d")
    expected = {}
    for name in ("default", "challenger"):
        with Scorer.open(store, name) as scorer:
            expected[name] = {
                "version": scorer.version,
                "scores": scorer.score(USER, ITEMS).tolist(),
            }
    done, latest = threading.Event(), {}

    def keep_asking(client):
        while not done.is_set():
            latest[client] = server.ok("/v1/score", BODY)
            assert latest[client] in expected.values()

    def promote(name):
        assert run("promote", name, "--store", store).returncode == 0
        wait_until(
            lambda: [*latest.values()] == [expected[name]] * 4 or any(c.done() for c in clients)
        )

    with serving(store, "--workers", 2) as server, ThreadPoolExecutor(4) as threads:
        clients = [threads.submit(keep_asking, client) for client in range(4)]
        try:
            promote("challenger")
            promote("default")
        finally:
            done.set()
        for client in clients:
            client.result()


def test_a_shadow_is_reported_and_strictness_names_the_field(store):
    with teaching(store, model="challenger") as teacher:
        teacher.teach(liked="d")
    with serving(store, "--shadow", "challenger", "--strict") as server:
        server.ok("/v1/rank", REQUEST)
        shadow = server.ok("/v1/stats")["shadow"]
        assert (shadow["model"], shadow["calls"], shadow["same_best"]) == ("challenger", 1, 0)
        status, answer = server.send("/v1/rank", REQUEST | {"context": USER | {"usr": "u1"}})
        assert (status, answer["where"]) == (422, "context.usr")


def test_an_outage_of_redis_is_shown_and_stops_nothing(tmp_path):
    redis = RedisServer(tmp_path / "redis")
    redis.start()
    try:
        with teaching(redis.url) as teacher:
            teacher.teach()
        with serving(redis.url) as server:
            before = server.ok("/v1/rank", REQUEST)
            assert server.ok("/readyz")["status"] == "ok"
            redis.kill()
            os.kill(dead := server.workers().pop(), signal.SIGKILL)
            wait_until(lambda: dead not in server.workers())
            wait_until(lambda: server.ok("/readyz")["status"] == "stale")
            assert server.metrics()["stream_ctr_store_problem", "default"] == 1
            assert server.ok("/v1/rank", REQUEST) == before
    finally:
        redis.kill()


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGINT])
def test_stopping_finishes_requests_and_the_archive(store, ending):
    spaced = orjson.dumps(REQUEST, option=orjson.OPT_INDENT_2)
    with serving(store, "--workers", 2, "--archive", "kept", "--archive-rate", 1) as server:
        answers = ask_each_worker(server, spaced, 10)
        assert server.send("/v1/score", b"{")[0] == 400
        with server.begin(f"Content-Length: {len(BODY)}", "Expect: 100-continue") as connection:
            assert b"100 Continue" in connection.recv(100)
            server.process.send_signal(ending)
            wait_until(lambda: not is_listening(server.port))
            connection.sendall(BODY)
            assert answer_on(connection) == (200, answers[0])
        assert server.process.wait() == 0
        assert sum("Compiling" not in line for line in server.log.splitlines()) == 1
    records = archived("kept")
    assert [(r["request"], r["response"]) for r in records] == [(REQUEST, answers[0])] * 21
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (Path("kept"), *Path("kept").iterdir())]
    assert modes[0] == 0o700 and set(modes[1:]) == {0o600} and len(modes) >= 3


def test_workers_do_not_outlive_a_killed_parent(store):
    with serving(store) as server, server.connect() as connection:
        connection.request("GET", "/healthz")
        connection.getresponse().read()
        connection.sock.settimeout(60)  # less than an idle connection is kept
        server.process.kill()
        assert connection.sock.recv(1) == b""


def test_health_checks_are_answered_while_a_huge_request_is_scored(store):
    """The scorer is held up until a health check has been answered."""
    entered, released = threading.Event(), threading.Event()

    class SlowScorer(Scorer):
        def score_json(self, *arguments, **options):
            entered.set()
            assert released.wait(30)
            return super().score_json(*arguments, **options)

    async def exchange(service):
        transport = httpx.ASGITransport(service)
        async with httpx.AsyncClient(transport=transport, base_url="http://test") as client:
            huge = asyncio.create_task(client.post("/v1/score", content=BODY.ljust(1 << 20)))
            assert await asyncio.to_thread(entered.wait, 30)
            health = await client.get("/healthz")
            released.set()
            return health.status_code, (await huge).status_code

    with SlowScorer.open(store) as scorer:
        assert asyncio.run(exchange(Service(ServeSettings(0), scorer, Path()))) == (200, 200)


def test_the_archive_takes_a_share(tmp_path):
    kept = archive.Archive(tmp_path, 0.1)
    for _ in range(5000):
        kept.offer("/v1/score", BODY, b"{}")
    kept.close()
    assert 350 < len(archived(tmp_path)) == kept.outcomes["written"] < 650  # seven deviations


def test_a_stuck_disk_costs_samples_and_not_memory(tmp_path, monkeypatch):
    freed, opener = threading.Event(), archive._private
    monkeypatch.setattr(archive, "_private", lambda *given: freed.wait() and opener(*given))
    monkeypatch.setattr(archive, "MOST_QUEUED_BYTES", 35_000)
    kept = archive.Archive(tmp_path, 1)
    for _ in range(10):
        kept.offer("/v1/score", BODY.ljust(10_000), b"{}")
    freed.set()
    kept.close()
    assert kept.outcomes == {"written": 3, "dropped": 7}


def test_a_broken_archive_is_told_once(tmp_path, caplog):
    kept = archive.Archive(tmp_path / "gone", 1)
    for _ in range(3):
        kept.offer("/v1/score", BODY, b"{}")
    kept.close()
    assert kept.outcomes["dropped"] == 3 and len(caplog.records) == 1

"""A crash, or a message lost, at any write of a commit or snapshot changes nothing that is learned."""

import itertools
import os
import signal
import sqlite3
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from stream_ctr import ModelNotFoundError, Scorer, UnavailableError
from stream_ctr.store import open_store
from stream_ctr.store.redis import RedisStore
from stream_ctr.store.sqlite import SqliteStore
from stream_ctr.training import committer, session
from stream_ctr.training.runtime import Runtime
from tests.events import replay_events, traffic
from tests.redis_tools import Proxy, RedisServer
from tests.store_tools import (
    ITEMS,
    SMALL,
    USER,
    exit_code,
    forked,
    outcome,
    stored_figures,
    stored_head,
    teaching,
)

IMPRESSIONS, CLICKS = traffic(1500)
# The logs grow by these steps: a first snapshot, commits, and two snapshots that trim.
SIZES = (100, 200, 500, 600, 1500)


@pytest.fixture(autouse=True)
def _short_logs(monkeypatch):
    monkeypatch.setattr(committer, "SHORTEST_LOG", 0)


@pytest.fixture
def server(tmp_path):
    with RedisServer(tmp_path / "redis") as running:
        yield running


def replay_to(size, address):
    return replay_events(IMPRESSIONS[:size], CLICKS, address, features=SMALL)


@pytest.fixture
def unbroken():
    """The outcome after each step."""
    outcomes, snapshots = {}, set()
    for size in SIZES:
        outcomes[size] = outcome(replay_to(size, "unbroken.db"))
        snapshots.add(stored_head("unbroken.db").snapshot.id)
    assert len(snapshots) == 3
    return outcomes


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def replay_and_die_after(writes, address):
    left = itertools.count(writes - 1, -1)

    def fatal(write):
        def write_and_count(*arguments, **options):
            written = write(*arguments, **options)
            # The lease's thread writes by the clock, and would shift the count.
            if threading.current_thread() is threading.main_thread() and not next(left):
                die()
            return written

        return write_and_count

    for kind in (RedisStore, SqliteStore):
        kind.write = fatal(kind.write)
    for size in SIZES:
        replay_to(size, address)


@pytest.mark.parametrize("kind", ["sqlite", "redis"])
def test_a_kill_after_any_write_leaves_a_whole_model_that_resumes(kind, server, unbroken):
    for writes in itertools.count(1):
        server.client.flushall()
        address = server.url if kind == "redis" else f"{writes}.db"
        code = exit_code(forked(lambda: replay_and_die_after(writes, address)))  # noqa: B023
        if code == 0:
            break
        assert code == -signal.SIGKILL
        with suppress(ModelNotFoundError):
            left = outcome(stored_figures(address))
            assert left == unbroken[left["learned"]]
        assert outcome(replay_to(SIZES[-1], address)) == unbroken[SIZES[-1]]
        with Scorer.open(address) as scorer:
            assert scorer.rank(USER, ITEMS)[0].item == {"id": "a"}
    assert writes > 30


def test_a_kill_inside_a_write_to_a_file_is_rolled_back(unbroken):
    replay_to(SIZES[0], "store.db")
    connect = sqlite3.connect

    def connect_to_die(*arguments, **options):
        database = connect(*arguments, **options)
        database.set_trace_callback(lambda statement: statement == "COMMIT" and die())
        return database

    def overwrite():
        sqlite3.connect = connect_to_die
        # More than SQLite's cache holds, so that it reaches the file before the commit.
        open_store("store.db").write("model:default", expect={}, put={"head": bytes(9 << 20)})

    assert exit_code(forked(overwrite)) == -signal.SIGKILL
    assert Path("store.db").stat().st_size > 1 << 20
    assert outcome(stored_figures("store.db")) == unbroken[SIZES[0]]


class Hasty(Runtime):
    def sleep(self, duration):
        super().sleep(duration // 50)


@pytest.mark.parametrize("what", ["request", "reply"])
def test_a_message_lost_at_any_write_changes_nothing(server, what):
    def train(address):
        with teaching(address, runtime=Hasty()) as teacher:
            for _ in range(4):
                teacher.teach()
            return teacher.model.report()

    expected = outcome(train("unbroken.db"))
    with Proxy(server.port) as proxy:
        for writes in itertools.count():
            server.client.flushall()
            proxy.lose(what, b"", after=writes)
            figures = train(proxy.url)
            assert outcome(figures) == expected
            assert figures["version"].startswith("00000004-")
            assert figures.items() <= stored_figures(server.url).items()
            if proxy.losses == writes:
                break
    assert writes > 15


def test_a_lost_reply_is_not_reported_as_a_refusal(server):
    with Proxy(server.port) as proxy, open_store(proxy.url) as store:
        proxy.lose("reply", b"")
        with pytest.raises(UnavailableError):
            store.write("r", expect={"a": None}, put={"a": b"1"})
        assert store.read_one("r", "a") == b"1"


def test_a_write_that_never_gets_through_is_an_error_and_not_a_loop(server):
    with Proxy(server.port) as proxy, open_store(proxy.url) as store:
        proxy.lose("request", b"", times=100)
        with pytest.raises(UnavailableError):
            store.write("r", expect={}, put={"a": b"1"})
        assert store.fields("r") == set()


def test_a_commit_that_is_slower_than_the_leases_pulse_gets_through(server, monkeypatch):
    monkeypatch.setattr(session, "PULSE_INTERVAL", 10_000)
    with Proxy(server.port) as proxy, teaching(proxy.url) as teacher:
        teacher.teach()
        teacher.learn_traffic()
        proxy.bytes_per_second = 50_000
        assert teacher.commit() == stored_head(server.url).version
        proxy.bytes_per_second = None

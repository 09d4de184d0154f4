"""Live training from Kafka while trainers stall, and Redis fails over, fills up or forgets."""

import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from stream_ctr import Scorer, UnavailableError
from stream_ctr.config import HOUR, MINUTE, SECOND, Config
from stream_ctr.store import catalog, open_store
from stream_ctr.store.history import sequence_of
from stream_ctr.store.lease import HOLDER, read_pulse
from stream_ctr.training import committer
from stream_ctr.training.live import run as live
from stream_ctr.training.runtime import Runtime
from tests.events import command, replay_events, traffic
from tests.kafka_tools import make_topic, publish
from tests.redis_tools import Proxy, RedisServer
from tests.store_tools import (
    ITEMS,
    PATIENCE_SECONDS,
    RECORD,
    SMALL,
    USER,
    make_trainer,
    outcome,
    stored_figures,
    stored_head,
    teaching,
    wait_until,
)

KEY = f"stream-ctr:{RECORD}"
JOIN = {"window": "100ms", "grace": "50ms"}


class Shop:
    """Traffic on one impression partition, whose right outcome replay can tell."""

    def __init__(self, servers):
        self.kafka = {
            "servers": servers,
            "impressions_topic": make_topic(servers),
            "clicks_topic": make_topic(servers),
        }
        self.impressions, self.clicks = [], []

    def send(self, count=300):
        sent = len(self.impressions)
        impressions, clicks = traffic(count, seed=sent, prefix=f"{sent}-")
        # Clicks first, so that no label depends on how busy the machine is.
        publish(self.kafka["servers"], self.kafka["clicks_topic"], clicks)
        publish(self.kafka["servers"], self.kafka["impressions_topic"], impressions)
        self.impressions += impressions
        self.clicks += clicks

    def await_in(self, scorer):
        wait_until(lambda: scorer.stats()["learned"] == len(self.impressions))

    @contextmanager
    def training(self, address):
        settings = {"store": address, "kafka": self.kafka, "features": SMALL, "join": JOIN}
        runtime = Runtime()
        with ThreadPoolExecutor() as threads:
            trainer = threads.submit(live.train, Config.model_validate(settings), runtime=runtime)
            try:
                yield trainer
            finally:
                runtime.stopping = True
                trainer.result()

    def assert_learned_once(self, address, scorer):
        expected = replay_events(self.impressions, self.clicks, features=SMALL, join=JOIN)
        stored = stored_figures(address)
        assert outcome(stored) == outcome(expected)
        wait_until(lambda: scorer.version == stored["version"])
        with Scorer.open("stream-ctr.db") as unbroken:
            assert scorer.score(USER, ITEMS).tolist() == unbroken.score(USER, ITEMS).tolist()


@pytest.fixture
def shop(services):
    opened = Shop(services.kafka)
    opened.send()
    return opened


@pytest.fixture
def server(tmp_path):
    with RedisServer(tmp_path / "redis") as running:
        yield running


@pytest.fixture
def replica(tmp_path):
    with RedisServer(tmp_path / "replica") as running:
        yield running


@pytest.fixture(autouse=True)
def _frequent_checks(monkeypatch):
    monkeypatch.setattr(committer, "_CHECK_INTERVAL", SECOND // 20)


def open_scorer(address):
    return Scorer.open(address, wait=PATIENCE_SECONDS)


def test_a_paused_trainer_that_wakes_after_a_takeover_writes_nothing(shop, server):
    Path("config.toml").write_text("[features]\nbits = 12\n")
    flags = {**JOIN, **shop.kafka, "store": server.url, "config": "config.toml"}
    flags["kafka"] = flags.pop("servers")
    arguments = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
    log = Path("log")
    with log.open("w") as errors:
        paused = subprocess.Popen(command("train", *arguments), stderr=errors)
    try:
        with open_scorer(server.url) as scorer, open_store(server.url) as store:
            shop.await_in(scorer)
            paused.send_signal(signal.SIGSTOP)
            shop.send()
            with shop.training(server.url):
                shop.await_in(scorer)
                head = stored_head(server.url)
                paused.send_signal(signal.SIGCONT)
                wait_until(lambda: "Standing by" in log.read_text())
                assert "has taken over" in log.read_text()
                assert stored_head(server.url) == head
            shop.send()
            shop.await_in(scorer)
            assert read_pulse(store, "default").pid == paused.pid
            paused.terminate()
            assert paused.wait() == 0
            shop.assert_learned_once(server.url, scorer)
    finally:
        paused.kill()
        paused.wait()


@pytest.mark.parametrize("more", [0, 300], ids=["idle", "busy"])
def test_a_trainer_writes_again_what_a_failover_lost(shop, server, replica, more):
    with Proxy(server.port) as proxy, shop.training(proxy.url), open_scorer(proxy.url) as scorer:
        shop.await_in(scorer)
        replica.become_copy_of(server)
        shop.send()
        shop.await_in(scorer)
        lost = sequence_of(scorer.version)
        assert sequence_of(stored_head(replica.url).version) < lost
        server.kill()
        proxy.switch_to(replica.port)
        shop.send(more)
        wait_until(lambda: sequence_of(scorer.version) > lost)
        shop.await_in(scorer)
        shop.assert_learned_once(replica.url, scorer)


@pytest.mark.parametrize("outgrown", [False, True], ids=["shorter", "longer"])
def test_a_scorer_leaves_a_lost_history_for_the_new_one(shop, server, replica, outgrown):
    with shop.training(server.url), open_scorer(server.url) as scorer:
        shop.await_in(scorer)
    replica.become_copy_of(server)
    with Proxy(server.port) as proxy, open_scorer(proxy.url) as scorer:
        with shop.training(server.url):
            for _ in range(3):
                shop.send()
                shop.await_in(scorer)
        lost = scorer.version
        proxy.switch_to(None)
        server.kill()
        with shop.training(replica.url), open_scorer(replica.url) as watcher:
            shop.await_in(watcher)
            while outgrown and sequence_of(watcher.version) <= sequence_of(lost):
                shop.send()
                shop.await_in(watcher)
        assert scorer.version == lost
        proxy.switch_to(replica.port)
        shop.assert_learned_once(replica.url, scorer)


def test_while_redis_is_full_the_last_model_serves_and_nothing_is_lost(shop, server, caplog):
    with shop.training(server.url), open_scorer(server.url) as scorer:
        shop.await_in(scorer)
        expected = scorer.rank(USER, ITEMS)
        server.client.config_set("maxmemory", 1)
        shop.send()
        wait_until(lambda: "is full. Raise its maxmemory" in caplog.text)
        with Scorer.open(server.url) as newcomer:
            assert scorer.rank(USER, ITEMS) == newcomer.rank(USER, ITEMS) == expected
        server.client.config_set("maxmemory", 0)
        shop.await_in(scorer)
        shop.assert_learned_once(server.url, scorer)


def test_commits_are_prompt_again_after_a_long_outage(server):
    class AnHourAway(Runtime):
        skipped = 0

        def now(self):
            return super().now() + self.skipped

        def sleep(self, _):
            self.skipped += HOUR
            server.client.config_set("maxmemory", 0)

    runtime = AnHourAway()
    with teaching(server.url, runtime=runtime) as teacher:
        teacher.teach()
        server.client.config_set("maxmemory", 1)
        teacher.teach()
        assert runtime.skipped == HOUR
        teacher.learn_traffic()
        runtime.skipped += MINUTE
        assert teacher.committer.is_due(busy=True)


def evict_everything(server):
    server.client.config_set("maxmemory-policy", "allkeys-lru", "maxmemory", 1)
    wait_until(lambda: server.client.info("stats")["evicted_keys"] >= 2)
    server.client.config_set("maxmemory", 0)


def restart_empty(server):
    server.kill()
    server.start()


LOSSES = {
    "flushed": lambda server: server.client.flushall(),
    "evicted": evict_everything,
    "restarted empty": restart_empty,
    "part deleted": lambda server: server.client.hdel(
        KEY, next(stored_head(server.url).snapshot.fields())
    ),
    "commit deleted": lambda server: server.client.hdel(KEY, "log/2"),
    "head damaged": lambda server: server.client.hset(KEY, "head", b"damaged"),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_an_idle_trainer_restores_what_redis_lost(shop, server, loss):
    with shop.training(server.url), open_scorer(server.url) as scorer:
        shop.await_in(scorer)
        version, scores = scorer.version, scorer.score(USER, ITEMS).tolist()

        def is_restored():
            assert scorer.score(USER, ITEMS).tolist() == scores
            return scorer.version != version

        LOSSES[loss](server)
        wait_until(is_restored)
        with open_store(server.url) as store:
            wait_until(lambda: catalog.served_model(store) == "default")
        shop.send()
        shop.await_in(scorer)
        shop.assert_learned_once(server.url, scorer)


def test_a_commit_into_a_flushed_store_restores_the_model_and_the_choice_of_served_one(server):
    with teaching(server.url, model="served") as served, teaching(server.url) as other:
        served.teach()
        other.teach()
        server.client.flushall()
        other.teach()
        served.teach()
        assert stored_figures(server.url)["digest"] == served.digest
        assert stored_figures(server.url, "default")["digest"] == other.digest


def test_a_standby_that_has_seen_the_model_waits_for_it_and_never_starts_afresh(
    shop, server, caplog
):
    caplog.set_level("INFO")
    with teaching(server.url, join=JOIN) as teacher:
        teacher.teach()
        with shop.training(server.url), open_scorer(server.url) as scorer:
            wait_until(lambda: "Standing by" in caplog.text)
            server.client.flushall()
            wait_until(lambda: "will not start it afresh" in caplog.text)
            assert server.client.keys() == []
            teacher.teach()
            server.client.hdel(KEY, HOLDER)
            wait_until(lambda: scorer.stats()["learned"] == 400 + len(shop.impressions))


def test_a_flush_just_as_a_standby_looks_leaves_the_lease_to_the_trainer(server, monkeypatch):
    """Only the trainer still has the model, in its memory."""
    runtime = Runtime()
    with teaching(server.url) as teacher, open_store(server.url) as store:
        teacher.teach()
        read = store.read

        def flush_and_read(record, fields):
            if HOLDER in fields:
                server.client.flushall()
            return read(record, fields)

        def commit_meanwhile(_):
            teacher.teach()
            raise InterruptedError

        monkeypatch.setattr(store, "read", flush_and_read)
        monkeypatch.setattr(runtime, "sleep", commit_meanwhile)
        standby = make_trainer(store, stand_by=True, runtime=runtime)
        with pytest.raises(InterruptedError), standby.session():
            pass
        assert stored_figures(server.url)["digest"] == teacher.digest


def test_a_trainer_whose_every_write_is_evicted_says_so_and_can_be_stopped(server, monkeypatch):
    monkeypatch.setattr("stream_ctr.training.runtime._PATIENCE_WHEN_STOPPING", 0)
    runtime = Runtime()
    with teaching(server.url, runtime=runtime, features={"bits": 21}) as teacher:
        teacher.teach()
        teacher.model.table[:] = 1  # 40 MB as a snapshot, in eight parts
        room = server.client.info("memory")["used_memory"] + (35 << 20)
        server.client.config_set("maxmemory-policy", "allkeys-lru", "maxmemory", room)
        server.client.flushall()
        runtime.stopping = True
        with pytest.raises(UnavailableError, match="maxmemory"):
            teacher.teach()

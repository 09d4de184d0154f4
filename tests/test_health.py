"""/metrics, /healthz and /readyz of trainers and workers, and `status --watch`, on real servers."""

import signal
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from urllib.error import HTTPError, URLError
from urllib.request import ProxyHandler, build_opener

import numba
import orjson
import pytest
from prometheus_client.parser import text_string_to_metric_families

from stream_ctr.errors import ConfigError, StoppedError
from stream_ctr.monitoring.table import (
    MODEL_METRICS,
    PROCESS_METRICS,
    TRAINER_METRICS,
    WORKER_METRICS,
)
from stream_ctr.sources.kafka.group import KafkaGroup
from stream_ctr.store import open_store
from stream_ctr.training.live import run as live
from stream_ctr.training.live import vitals
from stream_ctr.training.runtime import Runtime
from stream_ctr.training.scale.working import work
from stream_ctr.training.watch import watch
from tests.events import command, replay_events, traffic
from tests.live_tools import HOUR_MS, QUICK, Site, past_traffic


def eventually(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


class Endpoints:
    def __init__(self):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]

    def get(self, path):
        try:
            with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{self.port}{path}") as page:
                return page.status, page.read().decode()
        except HTTPError as error:
            return error.code, error.read().decode()
        except URLError:
            return None, ""

    def wait_for(self, path, status, text=""):
        eventually(lambda: (got := self.get(path))[0] == status and text in got[1])

    def metrics(self):
        families = text_string_to_metric_families(self.get("/metrics")[1])
        return {
            sample.name.removeprefix("stream_ctr_"): sample.value
            for family in families
            for sample in family.samples
        }


@contextmanager
def monitored(site, on_learned=None, **settings):
    endpoints, runtime = Endpoints(), Runtime()
    options = {"metrics_at": ("127.0.0.1", endpoints.port), "on_learned": on_learned}
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(live.train, site.config(**settings), runtime=runtime, **options)
        try:
            yield endpoints
        finally:
            runtime.stopping = True
    with suppress(StoppedError):
        running.result()


def test_a_hold_fails_readiness_alone_and_every_metric_is_given(services):
    site = Site(
        services,
        topic_config={"retention.ms": str(100 * HOUR_MS)},
        learner_outcomes=["click"],
        **QUICK,
    )
    impressions, clicks = past_traffic(3000)
    for event in impressions:
        event["served"] = {"score": 0.2}
    site.send(impressions, clicks)
    with monitored(site) as trainer:
        eventually(lambda: trainer.metrics().get("learned_total") == 3000)
        assert trainer.get("/readyz") == (200, "ok\n")
        metrics = trainer.metrics()
        assert (metrics["lag_seconds"], metrics["held"], metrics["trainer_active"]) == (0, 0, 1)
        assert metrics["recent_auc"] == site.status()["recent"]["auc"]

        site.show(past_traffic(3000, hours_ago=24, prefix="unclicked")[0])
        trainer.wait_for("/readyz", 503, "Learning is held. ")
        assert trainer.get("/healthz")[0] == 200
        metrics = trainer.metrics()
        assert (metrics["held"], metrics["trainer_ready"]) == (1, 0)
        assert metrics["held_retention_seconds"] == pytest.approx(76 * 3600, abs=600)
        later = trainer.metrics()
        assert later["lag_seconds"] > metrics["lag_seconds"] > 0
        trainer.wait_for("/metrics", 200, 'topic="impressions"} 3000.0')
        assert 0 < site.status()["lag"]["records"]["impressions"] <= 3000
        for metric in (*MODEL_METRICS, *TRAINER_METRICS, *PROCESS_METRICS):
            assert metric.name.removeprefix("stream_ctr_") in metrics


def test_a_worker_is_ready_once_in_its_group_and_gives_its_own_metrics(services, monkeypatch):
    site = Site(services, partitions=(3, 1))
    site.send(*past_traffic(500))
    config = site.config(kafka_examples_topic=f"{site.shown}-examples")
    worker, runtime, may_join = Endpoints(), Runtime(), threading.Event()
    share = KafkaGroup.share
    monkeypatch.setattr(KafkaGroup, "share", lambda group: may_join.wait() and share(group))
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(work, config, metrics_at=("127.0.0.1", worker.port), runtime=runtime)
        try:
            worker.wait_for("/readyz", 503, "Joining the group.")
            assert worker.get("/healthz")[0] == 200
            with monkeypatch.context() as patch:
                patch.setattr(vitals, "STUCK_SECONDS", 0.1)
                worker.wait_for("/healthz", 503, "stuck")
            may_join.set()
            eventually(lambda: worker.metrics().get("worker_records_total") == 500)
            eventually(lambda: worker.metrics()["worker_lag_records"] == 0)
            assert worker.get("/readyz") == worker.get("/healthz") == (200, "ok\n")
            metrics = worker.metrics()
        finally:
            may_join.set()
            runtime.stopping = True
    own = {metric.name.removeprefix("stream_ctr_") for metric in WORKER_METRICS}
    ours = {name for name in metrics if not name.startswith("process_")}
    assert ours == own | {"kafka_problem", "store_problem"}
    assert (metrics["worker_partitions"], metrics["worker_orders_total"]) == (3, 0)
    assert metrics["worker_bytes_total"] == running.result()["worker"]["bytes"] > 0


def test_a_stuck_loop_fails_liveness_but_neither_quiet_nor_compiling_does(services, monkeypatch):
    monkeypatch.setattr(vitals, "STUCK_SECONDS", 0.4)
    site = Site(services, guard_enabled=False, **QUICK)
    compiled, freed, is_compiling = threading.Event(), threading.Event(), threading.Event()

    def slow_to_compile():
        pass

    @numba.extending.overload(slow_to_compile)
    def _():
        is_compiling.set()
        compiled.wait(120)
        return lambda: None

    def stall(*_):
        numba.njit(lambda: slow_to_compile())()
        freed.wait(120)

    with monitored(site, stall) as trainer:
        try:
            trainer.wait_for("/readyz", 200)
            time.sleep(0.6)
            trainer.wait_for("/healthz", 200)
            site.send(*past_traffic(10))
            assert is_compiling.wait(120)
            time.sleep(0.6)
            assert trainer.get("/healthz")[0] == 200
            assert trainer.get("/readyz")[1].startswith("Compiling")
            compiled.set()
            trainer.wait_for("/healthz", 503, "stuck")
            assert trainer.metrics()["trainer_ready"] == 0
        finally:
            compiled.set()
            freed.set()
        trainer.wait_for("/healthz", 200)


def test_a_standby_is_ready_only_if_it_could_take_over(services):
    site = Site(services, **QUICK)
    with monitored(site) as first:
        first.wait_for("/metrics", 200, "learned_total")
        with monitored(site, features_bits=15) as misfit:
            misfit.wait_for("/readyz", 503, "features.bits")
        with monitored(site) as standby:
            standby.wait_for("/readyz", 200)
            metrics = standby.metrics()
            assert metrics["trainer_active"] == 0 and "learned_total" not in metrics


@pytest.mark.parametrize(("server", "flag"), [("redis", "store"), ("kafka", "kafka")])
def test_an_outage_fails_readiness_alone_for_an_idle_trainer_and_its_standby(
    services, server, flag
):
    site = Site(services, **QUICK)
    with monitored(site) as first:
        first.wait_for("/metrics", 200, "learned_total")
        with monitored(site) as standby:
            standby.wait_for("/readyz", 200)
            services.kill(server)
            try:
                for trainer in (first, standby):
                    trainer.wait_for("/readyz", 503, server.title())
                    assert trainer.get("/healthz")[0] == 200
                    metrics = trainer.metrics()
                    assert metrics[f"{flag}_problem"] == 1
                    assert metrics["store_problem"] + metrics["kafka_problem"] == 1
            finally:
                services.up()
            for trainer in (first, standby):
                trainer.wait_for("/readyz", 200)


def test_a_port_in_use_is_a_clear_error(services):
    refused = pytest.raises(ConfigError, match="another --metrics-port")
    with socket.create_server(("127.0.0.1", 0)) as taken, refused:
        live.train(Site(services).config(), metrics_at=taken.getsockname())


def test_watching_gives_rates_and_outlasts_the_store(services, redis_url):
    replay_events(*traffic(300), redis_url, features={"bits": 12})
    with open_store(redis_url) as store:
        looks = watch(store, None)
        assert next(looks)["learned"] == 300
        assert next(looks)["per_second"]["learned"] == 0
        replay_events(*traffic(200, prefix="more"), redis_url)
        figures = next(looks)
        assert figures["learned"] == 500 and figures["per_second"]["learned"] > 0
        services.kill("redis")
        try:
            figures = next(looks)
        finally:
            services.up()
        assert figures["learned"] == 500 and "Redis" in figures["store_problem"]
        eventually(lambda: next(looks)["store_problem"] is None)


def test_watch_prints_a_json_line_for_each_refresh_until_ctrl_c():
    replay_events(*traffic(300), features={"bits": 12})
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command("status", "--watch", "--json"), **pipes) as watching:
        try:
            first, second = (orjson.loads(watching.stdout.readline()) for _ in range(2))
        finally:
            watching.send_signal(signal.SIGINT)
        assert (watching.communicate()[1], watching.returncode) == (b"", 0)
    assert first["learned"] == 300 and second["age"] > first["age"]

"""`stream-ctr demo`, on files and through a real Kafka and Redis."""

import os
import re
import signal
import subprocess
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import pytest
import redis
from kafka import KafkaAdminClient

from stream_ctr.errors import ConfigError
from tests.events import command, replay_events, run, traffic
from tests.logs import cli, cli_json

SHORT = ("--events", "20000")


@pytest.fixture(autouse=True)
def _log_level_restored(caplog):
    """The demo turns it down."""
    caplog.set_level("INFO", "stream_ctr")


def demo_topics(servers):
    with KafkaAdminClient(bootstrap_servers=servers) as admin:
        return [topic for topic in admin.list_topics() if "demo" in topic]


def contents(redis_url):
    with redis.Redis.from_url(redis_url) as client:
        return {key: client.hgetall(key) for key in client.scan_iter()}


def test_it_learns_ranks_well_and_leaves_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("STREAM_CTR_STORE", "mine.db")
    figures = cli_json("demo")
    assert not list(Path().iterdir())
    assert figures["learned"] == 200_000
    assert figures["duplicates"] > 0

    gaps = [span["expected_loss"] - span["best_possible"] for span in figures["losses"]]
    assert all(earlier > later > 0 for earlier, later in pairwise(gaps))
    assert gaps[-1] < gaps[0] / 4
    ends = [0, *(span["until"] for span in figures["losses"])]
    total = sum(
        span["expected_loss"] * (end - start)
        for span, (start, end) in zip(figures["losses"], pairwise(ends), strict=True)
    )
    assert total / 200_000 == pytest.approx(figures["log_loss"], rel=0.02)

    favourites = {
        ranking["context"]["segment"]: ranking["top"][0]["item"]["category"]
        for ranking in figures["rankings"]
    }
    assert favourites == {"gamer": "games", "cook": "kitchen"}

    rates = figures["click_rates"]
    assert rates["stream_ctr"] > 1.5 * rates["most_popular"] > 1.5 * rates["random"]
    assert 0.9 * rates["best_possible"] < rates["stream_ctr"] < rates["best_possible"]


def test_it_fits_80_columns_of_plain_ascii():
    result = run("demo", *SHORT, env={**os.environ, "COLUMNS": "200", "PYTHONIOENCODING": "ascii"})
    assert result.returncode == 0, result.stderr
    assert max(map(len, result.stdout.splitlines())) <= 80
    for text in ("best possible", "a gamer", "most popular", "####", "stream-ctr simulate"):
        assert text in result.stdout
    assert "compiles" in result.stderr


def test_a_closed_pipe_and_json_logs_leave_it_silent():
    reader, writer = os.pipe()
    os.close(reader)
    demo = command("demo", "--events", "10000", "--log-format", "json")
    ended = subprocess.run(demo, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (ended.returncode, ended.stderr) == (141, b"")


@pytest.mark.parametrize(
    ("flags", "advice"),
    [("--live", 'eval "$(scripts/services up)"'), ("--store mine.db", "only with --live")],
)
def test_it_explains_missing_and_unused_servers(flags, advice):
    with pytest.raises(ConfigError, match=re.escape(advice)):
        cli("demo", *flags.split())


def test_live_learns_the_same_model_and_leaves_the_servers_as_they_were(services, redis_url):
    replay_events(*traffic(500), store=redis_url)
    before = contents(redis_url)
    live = cli_json("demo", *SHORT, "--live", "--kafka", services.kafka, "--store", redis_url)
    on_files = cli_json("demo", *SHORT)
    for name in ("digest", "positives", "losses", "rankings", "click_rates"):
        assert live[name] == on_files[name]
    assert contents(redis_url) == before != {}
    assert demo_topics(services.kafka) == []


def test_live_cleans_up_after_ctrl_c(services, redis_url, monkeypatch):
    monkeypatch.setenv("STREAM_CTR_KAFKA", services.kafka)
    monkeypatch.setenv("STREAM_CTR_STORE", redis_url)
    with subprocess.Popen(command("demo", *SHORT, "--live"), stderr=subprocess.PIPE) as process:
        try:
            while not contents(redis_url):  # until training has begun
                assert process.poll() is None
                time.sleep(0.02)
            process.send_signal(signal.SIGINT)
            errors = process.communicate(timeout=120)[1]
        finally:
            process.kill()
    assert process.returncode == 130
    assert b"data is removed" in errors
    assert contents(redis_url) == {}
    assert demo_topics(services.kafka) == []

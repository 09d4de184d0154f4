"""The compose file's processes expose every series that the alerts and the dashboard select."""

import os
import re
import socket
import subprocess
import sys
import time
import uuid
from contextlib import ExitStack, suppress
from urllib.request import urlopen

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests import deployment
from tests.deployment import DEPLOY
from tests.events import command, replay_events, traffic
from tests.kafka_tools import make_topic, publish
from tests.live_tools import now_ms

PATIENCE_SECONDS = 200  # the first run compiles


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture
def start():
    def start(arguments, variables=None):
        process = stack.enter_context(
            subprocess.Popen(arguments, env=os.environ | (variables or {}))
        )
        stack.callback(process.terminate)
        return process

    with ExitStack() as stack:
        yield start


def scrape(job, port):
    """Each series' labels, with its name among them."""
    with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/metrics", timeout=1) as answer:
        return [
            {"__name__": sample.name, "job": job, **sample.labels}
            for family in text_string_to_metric_families(answer.read().decode())
            for sample in family.samples
        ]
    return []


def is_exposed(selector, series):
    """A healthy scorer has answered with no error, so `status` only has to be a label."""
    name, _, matchers = selector.partition("{")
    found = [labels for labels in series if labels["__name__"] == name]
    for label, operator, pattern in re.findall(r'(\w+)(=~|!~|=)"([^"]*)"', matchers):
        pattern = r"\d+" if label == "status" else pattern
        found = [
            labels
            for labels in found
            if label in labels and bool(re.fullmatch(pattern, labels[label])) != (operator == "!~")
        ]
    return bool(found)


def test_every_selected_series_is_exposed(services, redis_url, start):
    prefix = uuid.uuid4().hex
    local = {
        "STREAM_CTR_KAFKA": services.kafka,
        "STREAM_CTR_STORE": redis_url,
        "STREAM_CTR_IMPRESSIONS_TOPIC": f"{prefix}-impressions",
        "STREAM_CTR_CLICKS_TOPIC": f"{prefix}-clicks",
        "STREAM_CTR_DEAD_LETTER_TOPIC": f"{prefix}-rejects",
        "STREAM_CTR_WINDOW": "200ms",
        "STREAM_CTR_GRACE": "200ms",
    }

    def start_service(name, *flags):
        """A repeated flag overrides the compose file's."""
        arguments, variables = deployment.compose_processes()[name]
        return start(command(*arguments, *flags), variables | local)

    replay_events(
        *traffic(100)
    )  # on a new machine, or both trainers would compile the same kernels
    assert start_service("topics").wait() == 0
    impressions, clicks = traffic(3000, start_ms=now_ms())
    publish(services.kafka, f"{prefix}-clicks", clicks)
    served = {"served": {"score": 0.2, "version": "1"}}
    publish(services.kafka, f"{prefix}-impressions", [event | served for event in impressions])

    learning, held, working, scoring = (free_port() for _ in range(4))
    metrics = "--metrics-host", "127.0.0.1", "--metrics-port"
    no_clicks = "--model", "held", "--clicks-topic", make_topic(services.kafka)
    processes = [
        start_service("trainer", *metrics, learning),
        start_service("trainer", *metrics, held, *no_clicks),
        start_service("worker", *metrics, working, "--examples-topic", f"{prefix}-examples"),
        start_service("scorer", "--host", "127.0.0.1", "--port", scoring, "--cache", "model.cache"),
    ]
    queries = "\n".join([*deployment.alert_rules().values(), *deployment.dashboard_queries()])
    missing = set(re.findall(r"stream_ctr_\w+(?:\{[^}]*\})?", queries))
    assert missing
    ranker, give_up_at = None, time.monotonic() + PATIENCE_SECONDS
    while missing:
        assert time.monotonic() < give_up_at, missing
        assert [process.args for process in processes if process.poll() is not None] == []
        time.sleep(0.3)
        series = scrape("stream-ctr-scorer", scoring)
        if series and not ranker:
            ranker = start([sys.executable, DEPLOY / "ranker.py", f"http://127.0.0.1:{scoring}"])
        series += scrape("stream-ctr-trainer", learning) + scrape("stream-ctr-trainer", held)
        series += scrape("stream-ctr-worker", working)
        missing = {selector for selector in missing if not is_exposed(selector, series)}

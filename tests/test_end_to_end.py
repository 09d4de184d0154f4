"""Events published to a real Kafka change what a scorer on a real Redis ranks first."""

import signal
import subprocess
import time

import orjson
import pytest

from stream_ctr import Scorer
from tests.events import assert_all_accounted_for, command, traffic
from tests.kafka_tools import make_topic, publish

ITEMS = [{"id": name} for name in "abcd"]


@pytest.mark.parametrize("client", ["kafka-python", "confluent-kafka"])
def test_a_change_of_taste_reaches_an_open_scorer(services, redis_url, tmp_path, client):
    shown, clicked = make_topic(services.kafka, 3), make_topic(services.kafka, 2)
    (tmp_path / "config.toml").write_text(f'[kafka]\nclient = "{client}"\n')

    def send(count, liked):
        now_ms = int(time.time() * 1000)
        impressions, clicks = traffic(count, start_ms=now_ms, step_ms=0, liked=liked, prefix=liked)
        publish(services.kafka, shown, impressions)
        publish(services.kafka, clicked, clicks)
        return len(clicks)

    arguments = command(
        *("train", "--kafka", services.kafka, "--store", redis_url, "--config", "config.toml"),
        *("--impressions-topic", shown, "--clicks-topic", clicked),
        *("--window", "1s", "--grace", "1s", "--json"),
    )
    clicks = send(2000, "a")
    with subprocess.Popen(arguments, stdout=subprocess.PIPE) as trainer:
        try:
            with Scorer.open(redis_url, wait=180) as scorer:

                def best_after(learned):
                    while scorer.stats()["learned"] < learned:
                        assert trainer.poll() is None
                        time.sleep(0.02)
                    return scorer.rank({"user": "u1"}, ITEMS, k=1)[0].item["id"]

                assert best_after(2000) == "a"
                clicks += send(6000, "c")
                assert best_after(8000) == "c"
        finally:
            trainer.send_signal(signal.SIGTERM)
        figures = orjson.loads(trainer.stdout.read())
    assert trainer.returncode == 0
    assert (figures["learned"], figures["positives"], figures["version"]) == (
        8000,
        clicks,
        scorer.version,
    )
    assert_all_accounted_for(figures)

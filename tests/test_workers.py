"""Workers and a trainer of blocks, on real Kafka, against a single process."""

import re
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
from kafka import KafkaAdminClient

from stream_ctr import ConfigError
from stream_ctr.config import SECOND
from stream_ctr.errors import InputError
from stream_ctr.training.runtime import Runtime
from stream_ctr.training.scale import block_reader
from stream_ctr.training.scale.working import work
from tests.events import impression, replay_events, run_json
from tests.kafka_tools import add_partitions, make_topic, publish, read_all
from tests.live_tools import (
    CLIENTS,
    HOUR_MS,
    QUICK,
    Site,
    now_ms,
    past_traffic,
    transactional_producer,
)
from tests.logs import cli, cli_json
from tests.store_tools import outcome
from tests.test_holds import FAULTY, HEALTHY, break_feed
from tests.test_outcomes import NAMES, funnel


@pytest.fixture(autouse=True)
def _little_patience(monkeypatch):
    monkeypatch.setattr(block_reader, "PATIENCE", SECOND // 4)


@pytest.fixture
def topic():
    return f"examples-{uuid.uuid4().hex}"


@contextmanager
def working(site, topic, **settings):
    runtime = Runtime()
    with ThreadPoolExecutor(1) as pool:
        config = site.config(kafka_examples_topic=topic, **settings)
        running = pool.submit(work, config, runtime=runtime)
        try:
            yield running
        finally:
            runtime.stopping = True
    running.result()


def publish_all(site, topic, **settings):
    config = site.config(kafka_examples_topic=topic, **settings)
    return work(config, until_caught_up=True)["worker"]


def alone(site, **settings):
    """What a single process makes of the topics, in a model of its own."""
    model = site.model
    site.start_new_model()
    figures, site.model = site.catch_up(**settings), model
    return figures


@pytest.mark.parametrize("client", CLIENTS)
def test_blocks_give_the_single_processs_weights_counts_and_rejects(services, topic, client):
    fields = {"item.price": {"kind": "linear"}}
    site = Site(services, partitions=(3, 2), kafka_client=client, features_fields=fields)
    shown, clicks = past_traffic(3000)
    for number, each in enumerate(shown):
        each["item"] |= {"price": number % 7, "tags": list(range(number % 4))}
    site.send(shown + shown[:40], clicks)
    site.show([b"not JSON", b"\xff" * 70_000], stamps_ms=[shown[-1]["ts"]] * 2)
    site.show([impression("stray", shown[-1]["ts"])], stamps_ms=[1])
    assert publish_all(site, topic)["examples"] == 3041
    figures = site.catch_up(kafka_examples_topic=topic, rejects="blocks.jsonl")
    expected = alone(site, rejects="alone.jsonl")
    assert (outcome(figures), figures["fields"]) == (outcome(expected), expected["fields"])
    assert (figures["duplicates"], figures["rejected"]) == (40, 2)
    assert Path("blocks.jsonl").read_bytes() == Path("alone.jsonl").read_bytes()
    assert publish_all(site, topic)["examples"] == 0


def test_a_model_moves_between_the_arrangements_and_rewinds_with_no_gap_or_repeat(services, topic):
    site = Site(services, partitions=(2, 1))
    spells = [past_traffic(400, hours_ago=50 - hour, prefix=f"h{hour}-") for hour in range(4)]
    site.send(*spells[0])
    site.catch_up()
    cli("snapshot", *site.model_arguments())
    with working(site, topic):
        for number, examples_topic in ((1, topic), (2, None), (3, topic)):
            site.send(*spells[number])
            figures = site.catch_up(kafka_examples_topic=examples_topic)
            assert (figures["learned"], figures["duplicates"]) == (400 * (number + 1), 0)
        assert figures["digest"] == alone(site)["digest"]
        cli("rollback", "--rewind", *site.model_arguments())
        with KafkaAdminClient(bootstrap_servers=site.servers) as admin:
            admin.delete_topics([topic])
        assert site.catch_up(kafka_examples_topic=topic)["digest"] == figures["digest"]


def test_blocks_stay_under_a_small_limit_and_follow_new_partitions_and_transactions(services):
    site = Site(services, partitions=(2, 1), **QUICK)
    topic = make_topic(site.servers, 1, **{"max.message.bytes": "4000"})
    site.send(*past_traffic(1000))
    with working(site, topic), site.training(kafka_examples_topic=topic) as trainer:
        trainer.wait_for(learned=1000)
        producer = transactional_producer(site.servers)
        producer.begin_transaction()
        producer.produce(site.shown, b"aborted", partition=0)
        producer.flush()
        producer.abort_transaction()
        add_partitions(site.servers, site.shown, 3)
        site.show(past_traffic(5, hours_ago=1, prefix="new")[0], partition=2)
        figures = site.catch_up(kafka_examples_topic=topic)
    assert (figures["learned"], figures["rejected"]) == (1005, 0)
    assert 3000 > max(map(len, read_all(site.servers, topic))) > 2000


def test_with_no_worker_lag_shows_and_catching_up_fails(services, topic):
    site = Site(services)
    site.send(*past_traffic(300))
    publish_all(site, topic)
    site.show(past_traffic(5, hours_ago=24, prefix="unencoded")[0])
    with pytest.raises(InputError, match="No blocks come"):
        site.catch_up(kafka_examples_topic=topic, guard_hold_limit="3s")
    lag = site.status()["lag"]
    assert site.status()["learned"] == 300
    assert lag["records"]["impressions"] == 5
    assert lag["seconds"] > 23 * 3600


def test_somebody_elses_topic_is_left_alone(services):
    site, other = Site(services, partitions=(2, 1)), Site(services)
    for each in (site, other):
        each.send(*past_traffic(20))
    with pytest.raises(ConfigError, match="left alone"):
        publish_all(site, other.shown)
    with pytest.raises(ConfigError, match="left alone"):
        site.catch_up(kafka_examples_topic=other.shown)
    assert len(read_all(site.servers, other.shown)) == 20


def test_a_block_of_other_features_is_refused_until_workers_send_the_right_ones(
    services, topic, caplog
):
    site, refusal = Site(services), r'"bits":15.*"bits":14.*None was learned'
    site.send(*past_traffic(500))
    publish_all(site, topic, features_bits=15)
    # Old blocks do not stop a trainer, but a worker that still sends such blocks does.
    with (
        pytest.raises(ConfigError, match=refusal),
        site.training(kafka_examples_topic=topic) as trainer,
    ):
        trainer.idle(1.3)
        assert re.search(f"No blocks come.*{refusal}", caplog.text)
        publish(site.servers, topic, read_all(site.servers, topic))
        has_waited = True
        trainer.wait_for(impressions=1)
    assert has_waited
    assert site.status()["impressions"] == 0
    with pytest.raises(ConfigError, match=r"features\.bits = 14, not 15"):
        publish_all(site, topic, features_bits=15)
    publish_all(site, topic)
    assert site.catch_up(kafka_examples_topic=topic)["digest"] == alone(site)["digest"]


def test_the_commands_carry_on_from_a_backfill_with_the_models_settings(services, topic):
    site = Site(services, partitions=(2, 2))
    shown, clicks = past_traffic(1500)
    site.send(shown, clicks)
    replay_events(shown[:700], clicks, site.store, model=site.model, features={"bits": 14})
    _, *flags = site.train_arguments()
    flags += ["--examples-topic", topic, "--until-caught-up"]
    assert run_json("join", *flags)["examples"] == 1500
    figures = run_json("train", *flags)
    assert (figures["learned"], figures["positives"]) == (1500, len(clicks))


def test_a_hold_by_the_guard_goes_back_through_the_blocks_on_resume(services, topic):
    site = Site(services, partitions=(2, 1), **QUICK)
    with working(site, topic) as worker, site.training(kafka_examples_topic=topic) as trainer:
        sent, _ = break_feed(site, trainer, keep=slice(0, None, 2))
        trainer.idle(0.5)
        assert cli_json("resume", *site.model_arguments())["action"] == "learn"
        trainer.wait_for(learned=HEALTHY + FAULTY, positives=sent, duplicates=0, held=None)
    assert worker.result()["worker"]["examples"] >= HEALTHY + FAULTY


def test_two_workers_at_once_catch_up_on_a_model_of_several_outcomes(services, topic):
    site = Site(services, partitions=(4, 2), learner_outcomes=NAMES)
    shown, clicks, reached = funnel(4000, now_ms() - 48 * HOUR_MS)
    site.send(shown, clicks)
    with ThreadPoolExecutor(2) as pool:
        done = list(pool.map(lambda name: publish_all(site, topic, kafka_client=name), CLIENTS))
    assert sum(each["examples"] for each in done) >= 4000
    figures = site.catch_up(kafka_examples_topic=topic)
    assert outcome(figures) == outcome(alone(site))
    assert figures["positives"] == sum(map(bool, reached))

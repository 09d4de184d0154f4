"""The learner's and the encoder's threads change when work is done, and nothing else."""

import threading
import time

import pytest

from stream_ctr.features.encoder import Encoder
from stream_ctr.sources.kafka import confluent_reader, kafka_python_reader
from stream_ctr.training.committer import Committer
from stream_ctr.training.live import lane, loop, ripening
from stream_ctr.training.model import Model
from stream_ctr.training.runtime import Aside
from tests.live_tools import Site, past_traffic
from tests.store_tools import outcome


@pytest.mark.parametrize("is_long", [False, True])
def test_jobs_run_in_order_and_finishing_raises_their_error_once(is_long):
    aside, done = Aside(), []
    aside.start(lambda: time.sleep(0.02) or done.append(1), is_long=is_long)
    aside.start(lambda: done.append(2) or 1 / 0, is_long=is_long)
    assert not aside.is_finished
    with pytest.raises(ZeroDivisionError):
        aside.finish()
    aside.finish()
    assert (done, aside.is_finished) == ([1, 2], True)


def test_a_slow_learner_on_its_thread_gives_the_same_model_and_whole_commits(services, monkeypatch):
    site = Site(services, partitions=(2, 1))
    site.send(*past_traffic(4000))
    expected = site.catch_up()
    learn, take_changes, threads, unaccounted = Model.learn, Model.take_changes, set(), []

    def learn_late(*arguments):
        threads.add(threading.current_thread())
        time.sleep(0.02)
        learn(*arguments)

    def note_commit(model):
        unaccounted.append(model.state.counters.impressions - model.state.counters.learned)
        return take_changes(model)

    monkeypatch.setattr(loop, "_FEATURES_FOR_A_THREAD", 0)
    monkeypatch.setattr(ripening, "CAPACITY", 1000)
    monkeypatch.setattr(ripening, "_PIECE_FEATURES", 1500)
    monkeypatch.setattr(Committer, "is_due", lambda *_, **__: True)
    monkeypatch.setattr(Model, "learn", learn_late)
    monkeypatch.setattr(Model, "take_changes", note_commit)
    site.start_new_model()
    assert outcome(site.catch_up()) == outcome(expected)
    assert threads
    assert threading.current_thread() not in threads
    assert set(unaccounted) == {0}


def test_a_backlog_encoded_on_a_thread_gives_the_same_model_and_rejects(services, monkeypatch):
    site = Site(services, partitions=(2, 1))
    shown, clicks = past_traffic(3000)
    stamps = [1 if number % 50 == 7 else each["ts"] for number, each in enumerate(shown)]
    site.click(clicks)
    site.show(shown, stamps_ms=stamps)  # a poll then needs the encoder too, for these events' times
    site.show([b"not JSON"], stamps_ms=stamps[-1:])
    expected = site.catch_up()
    encode, busy, threads = Encoder._encode_from, set(), set()

    def encode_slowly(encoder, *arguments):
        assert encoder not in busy
        busy.add(encoder)
        threads.add(threading.current_thread())
        time.sleep(0.01)
        encoded = encode(encoder, *arguments)
        busy.remove(encoder)
        return encoded

    monkeypatch.setattr(Encoder, "_encode_from", encode_slowly)
    monkeypatch.setattr(lane, "_RECORDS_FOR_A_THREAD", 0)
    monkeypatch.setattr(lane, "_PART_BYTES", 10_000)
    monkeypatch.setattr(lane, "BATCH_FEATURES", 1)
    for reader in (confluent_reader, kafka_python_reader):
        monkeypatch.setattr(reader, "POLL_RECORDS", 200)
    site.start_new_model()
    figures = site.catch_up()
    assert (outcome(figures), figures["rejected"]) == (outcome(expected), 1)
    assert threads - {threading.current_thread()}


def test_an_error_on_the_learners_thread_ends_training_with_its_batch_uncommitted(
    services, monkeypatch
):
    monkeypatch.setattr(loop, "_FEATURES_FOR_A_THREAD", 0)
    site = Site(services)
    site.send(*past_traffic(500))
    with pytest.raises(ZeroDivisionError):
        site.catch_up(on_learned=lambda *_: 1 / 0)
    assert site.status()["impressions"] == 0
    assert site.catch_up()["learned"] == 500

"""An open scorer follows the store, and keeps its last good version when it cannot."""

import gc
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from stream_ctr import ConfigError, ModelNotFoundError, Scorer, UnavailableError
from stream_ctr.scoring.mirror import Mirror
from stream_ctr.store import catalog, open_store
from stream_ctr.training import committer
from tests.events import impression
from tests.redis_tools import Proxy, RedisServer
from tests.store_tools import (
    ITEMS,
    PATIENCE_SECONDS,
    RECORD,
    USER,
    exit_code,
    forked,
    stored_head,
    teaching,
    wait_until,
)


@pytest.fixture
def server(tmp_path):
    with RedisServer(tmp_path / "redis") as running:
        yield running


@pytest.fixture
def short_logs(monkeypatch):
    monkeypatch.setattr(committer, "SHORTEST_LOG", 0)


def fresh_ranking(address):
    with Scorer.open(address) as scorer:
        return scorer.rank(USER, ITEMS)


def assert_catches_up(scorer, address):
    expected = fresh_ranking(address)
    wait_until(lambda: scorer.version == expected[0].version and not problem_of(scorer))
    assert scorer.rank(USER, ITEMS) == expected


def problem_of(scorer):
    return scorer.stats()["store_problem"]


def test_opening_a_missing_model_says_what_there_is(store_address):
    with pytest.raises(ModelNotFoundError, match="nor any other"):
        Scorer.open(store_address)
    with teaching(store_address, model="homepage") as teacher:
        teacher.teach()
    with pytest.raises(ModelNotFoundError, match="Did you mean 'homepage'"):
        Scorer.open(store_address, "home-page")


@pytest.mark.parametrize("label", [0, 1])
def test_a_model_is_served_only_once_it_has_seen_both_labels(label):
    with teaching("store.db") as teacher, ThreadPoolExecutor() as threads:
        teacher.learn([impression("i")] * 5, [label] * 5)
        teacher.commit()
        opening = threads.submit(Scorer.open, "store.db", wait=120)
        with pytest.raises(ModelNotFoundError, match="both labels"):
            Scorer.open("store.db", wait=0.1)
        version = teacher.teach()
        with opening.result() as scorer:
            assert scorer.version == version


def test_commits_that_touch_different_weights_add_up_to_a_fresh_load(store_address):
    with teaching(store_address) as teacher:
        teacher.teach()
        with Scorer.open(store_address) as scorer:
            for item in ITEMS * 2:
                teacher.learn([impression("i", context=USER, item=item)], [1])
                teacher.commit()
                assert_catches_up(scorer, store_address)


def test_a_field_starts_to_count_once_the_model_has_learned_it():
    item = {"id": "a", "badge": "new"}
    with teaching("store.db") as teacher:
        teacher.teach()
        with Scorer.open("store.db") as scorer:
            plain, badged = scorer.score(USER, [{"id": "a"}, item])
            assert badged == plain
            teacher.learn([impression("i", context=USER, item=item)] * 9, [1] * 9)
            teacher.commit()
            assert_catches_up(scorer, "store.db")
            plain, badged = scorer.score(USER, [{"id": "a"}, item])
            assert badged > plain


def test_calls_from_many_threads_during_commits_each_see_one_whole_version(
    store_address, short_logs
):
    done, seen = threading.Event(), set()

    def call():
        while not done.is_set():
            # Long enough for commits to arrive in mid-call.
            ranked = scorer.rank(USER, ITEMS * 250)
            seen.add(frozenset((one.version, one.item["id"], one.score) for one in ranked))
            done.wait(0.02)

    def committed():
        ranked = fresh_ranking(store_address)
        return frozenset((one.version, one.item["id"], one.score) for one in ranked)

    with teaching(store_address) as teacher:
        teacher.teach()
        versions = {committed()}
        with Scorer.open(store_address) as scorer, ThreadPoolExecutor(4) as threads:
            callers = [threads.submit(call) for _ in range(4)]
            try:
                while len(seen) < 12 and not any(caller.done() for caller in callers):
                    teacher.teach(20)
                    versions.add(committed())
            finally:
                done.set()
    assert [caller.exception() for caller in callers] == [None] * 4
    assert seen <= versions


def test_a_call_that_outlasts_many_commits_keeps_its_version():
    def items():
        for _ in range(4):
            teacher.teach()
            assert_catches_up(scorer, "store.db")
        yield from ITEMS

    with teaching("store.db") as teacher:
        teacher.teach()
        with Scorer.open("store.db") as scorer:
            expected = scorer.rank(USER, ITEMS)
            assert scorer.rank(USER, items()) == expected


def test_forked_children_and_their_parent_keep_updating(store_address):
    def follow():
        wait_until(lambda: scorer.stats()["learned"] == 2000)
        assert_catches_up(scorer, store_address)

    with teaching(store_address) as teacher:
        teacher.teach()
        with Scorer.open(store_address) as scorer:
            children = []
            for _ in range(3):
                children.append(forked(follow))
                teacher.teach(600)
            assert [*map(exit_code, children)] == [0, 0, 0]
            follow()


def test_a_closed_scorer_answers_and_leaves_no_thread_and_nor_does_a_dropped_one():
    with teaching("store.db") as teacher:
        version = teacher.teach()
        before = set(threading.enumerate())
        closed, dropped = Scorer.open("store.db"), Scorer.open("store.db")
        closed.close()
        closed.close()
        del dropped
        gc.collect()
        wait_until(lambda: set(threading.enumerate()) <= before)
        teacher.teach()
    assert closed.rank(USER, ITEMS)[0].version == version


def test_a_scorer_that_fell_behind_the_trimmed_log_reloads(server, short_logs):
    with teaching(server.url) as teacher, Proxy(server.port) as proxy:
        teacher.teach()
        with Scorer.open(proxy.url) as scorer:
            proxy.switch_to(None)
            for _ in range(20):
                teacher.teach()
            assert not server.client.hexists(f"stream-ctr:{RECORD}", "log/2")
            proxy.switch_to(server.port)
            assert_catches_up(scorer, server.url)


def test_a_damaged_commit_is_not_served_and_the_next_snapshot_is(server, monkeypatch):
    with teaching(server.url) as teacher, Proxy(server.port) as proxy:
        teacher.teach()
        with Scorer.open(proxy.url) as scorer:
            expected = scorer.rank(USER, ITEMS)
            proxy.switch_to(None)
            teacher.teach()
            teacher.teach()
            server.client.hset(f"stream-ctr:{RECORD}", "log/3", b"damaged")
            proxy.switch_to(server.port)
            wait_until(lambda: "damaged" in (problem_of(scorer) or ""))
            assert scorer.rank(USER, ITEMS) == expected
            monkeypatch.setattr(committer, "SHORTEST_LOG", 0)
            assert teacher.teach() == stored_head(server.url).snapshot.version
            assert_catches_up(scorer, server.url)


def test_a_fresh_model_of_the_same_name_does_not_replace_the_served_one(store_address):
    with teaching(store_address) as teacher:
        teacher.teach()
    with Scorer.open(store_address) as scorer, open_store(store_address) as store:
        expected = scorer.rank(USER, ITEMS)
        catalog.delete_model(store, "default")
        wait_until(lambda: "has gone" in (problem_of(scorer) or ""))
        with teaching(store_address) as teacher:
            teacher.teach(liked="b")
        wait_until(lambda: "started afresh" in problem_of(scorer))
        assert scorer.rank(USER, ITEMS) == expected


def test_a_scorer_outlives_a_restart_of_redis_and_follows_it_again(server):
    with teaching(server.url) as teacher:
        teacher.teach()
        with Scorer.open(server.url) as scorer:
            expected = scorer.rank(USER, ITEMS)
            server.client.save()
            server.kill()
            assert server.url in wait_until(lambda: problem_of(scorer))
            assert scorer.rank(USER, ITEMS) == expected
            server.start()
            teacher.teach()
            assert_catches_up(scorer, server.url)


def test_with_redis_down_a_scorer_starts_from_its_cache_and_later_catches_up(server):
    with teaching(server.url) as teacher:
        teacher.teach()
        with Scorer.open(server.url, cache="caches/model") as scorer:
            teacher.teach()
            assert_catches_up(scorer, server.url)
        expected = scorer.rank(USER, ITEMS)
        teacher.teach()
    server.client.save()
    server.kill()
    for options in ({}, {"cache": "absent"}, {"cache": "caches/model", "model": "other"}):
        with pytest.raises(UnavailableError):
            Scorer.open(server.url, **options)
    with Scorer.open(server.url, cache="caches/model") as scorer:
        assert scorer.rank(USER, ITEMS) == expected
        assert problem_of(scorer)
        server.start()
        assert_catches_up(scorer, server.url)


def test_a_damaged_cache_is_never_served_and_is_written_again():
    with teaching("store.db") as teacher:
        teacher.teach()
    Scorer.open("store.db", cache="cache").close()
    whole = Path("cache").read_bytes()
    Path("cache").write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
    with pytest.raises(ModelNotFoundError):
        Scorer.open("absent.db", cache="cache")
    Scorer.open("store.db", cache="cache").close()
    assert Path("cache").read_bytes() == whole


def test_a_cache_that_cannot_be_written_is_only_a_warning(caplog):
    with teaching("store.db") as teacher:
        version = teacher.teach()
    with Scorer.open("store.db", cache="store.db/cache") as scorer:
        assert scorer.version == version
    assert "Cannot write the cache" in caplog.text


def test_a_cache_may_not_overwrite_the_store():
    with teaching("store.db") as teacher:
        version = teacher.teach()
    with pytest.raises(ConfigError, match="cache"):
        Scorer.open("store.db", cache="./store.db")
    assert stored_head("store.db").version == version


def test_a_cache_may_not_overwrite_another_kind_of_file(caplog):
    with teaching("store.db") as teacher:
        teacher.teach()
    Path("notes.txt").write_text("the only copy")
    Scorer.open("store.db", cache="notes.txt").close()
    assert Path("notes.txt").read_text() == "the only copy"
    assert "another kind of file" in caplog.text


def test_each_reason_for_waiting_is_logged_once(caplog):
    with ThreadPoolExecutor(1) as pool:
        opening = pool.submit(Scorer.open, "store.db", wait=PATIENCE_SECONDS)
        wait_until(lambda: caplog.messages)
        with teaching("store.db") as teacher:
            for _ in range(3):  # the count in the reason changes, and the reason does not
                teacher.learn([impression("i", item={"id": "a"})], [0])
                teacher.commit()
                wait_until(lambda: "both labels" in caplog.text)
                time.sleep(0.15)
            teacher.teach()
        opening.result().close()
    reasons = [message for message in caplog.messages if "Waiting" in message]
    assert len(reasons) == len(set(reasons)) > 1
    assert sum("both labels" in reason for reason in reasons) == 1


def test_a_file_at_rest_is_read_only_now_and_then_until_it_changes():
    path, long_ago = Path("store.db"), (1e9, 1e9)
    with teaching(path) as teacher:
        teacher.teach()
    os.utime(path, long_ago)
    mirror = Mirror(str(path), None, None, 0)
    mirror.refresh()
    whole = path.read_bytes()
    path.write_bytes(bytes(len(whole)))  # any read would now fail
    os.utime(path, long_ago)
    for _ in range(40):
        mirror.refresh()
    with pytest.raises(ConfigError, match="not a database"):
        for _ in range(10):
            mirror.refresh()
    path.write_bytes(whole)
    with teaching(path) as teacher:
        version = teacher.teach()
    mirror.refresh()
    assert mirror.served.version == version

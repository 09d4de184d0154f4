"""What every store promises, and the lease and catalog on it.

Each test runs on SQLite, on Redis, and as the docs' trainer user on Sentinel and on Cluster.
"""

from concurrent.futures import ThreadPoolExecutor

import pytest

from stream_ctr import ConfigError, ModelNotFoundError, Scorer
from stream_ctr.config import HOUR, SECOND
from stream_ctr.store import catalog, open_store
from stream_ctr.store.lease import EXPIRY, Lease, read_pulse
from tests.events import START_MS
from tests.redis_groups import cluster_of, watched_pair
from tests.store_tools import RECORD, exit_code, forked, stored_figures, teaching

NOW = START_MS * 1000


@pytest.fixture(scope="module")
def sentinel(tmp_path_factory):
    with watched_pair(tmp_path_factory.mktemp("sentinel")) as group:
        yield group


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with cluster_of(tmp_path_factory.mktemp("cluster")) as group:
        yield group


@pytest.fixture(params=["sqlite", "redis", "sentinel", "cluster"])
def store_address(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "store.db")
    if request.param == "redis":
        return request.getfixturevalue("redis_url")
    group = request.getfixturevalue(request.param)
    for primary in group.primaries:
        primary.client.flushall()
    return group.url("trainer")


@pytest.fixture
def store(store_address):
    with open_store(store_address) as opened:
        yield opened


def test_an_unknown_record_reads_as_empty(store):
    assert store.read("r", ["a", "b"]) == [None, None]
    assert store.read("r", []) == []
    assert store.fields("r") == set()


def test_values_come_back_byte_for_byte(store):
    values = {"empty": b"", "binary": bytes(range(256)), "名/1": b"007", "big": b"\0" * (9 << 20)}
    assert store.write("r", expect={}, put=values)
    assert store.read("r", [*values, "absent"]) == [*values.values(), None]
    assert store.fields("r") == set(values)
    assert store.fields("R") == set()


@pytest.mark.parametrize(
    "expect", [{"a": b"2"}, {"a": None}, {"empty": None}, {"b": b""}, {"a": b"1", "b": b"1"}]
)
def test_a_write_with_a_wrong_expectation_changes_nothing(store, expect):
    store.write("r", expect={}, put={"a": b"1", "empty": b""})
    assert not store.write("r", expect=expect, put={"b": b"2"}, delete=["a"])
    assert store.read("r", ["a", "b"]) == [b"1", None]


def test_a_write_deletes_and_then_puts(store):
    store.write("r", expect={}, put={"a": b"1", "b": b"1"})
    assert store.write("r", expect={"a": b"1", "c": None}, put={"a": b"2"}, delete=["a", "b", "c"])
    assert store.read("r", ["a", "b"]) == [b"2", None]


def test_a_write_of_nothing_only_checks(store):
    assert store.write("r", expect={}, put={})
    assert store.write("r", expect={"a": None}, put={})
    assert not store.write("r", expect={"a": b"1"}, put={})
    assert store.fields("r") == set()


def test_one_write_deletes_tens_of_thousands_of_fields(store):
    fields = {f"log/{number}": b"x" for number in range(40_000)}
    store.write("r", expect={}, put=fields)
    assert store.write("r", expect={}, put={}, delete=fields.keys())
    assert store.fields("r") == set()


def test_racing_threads_and_forked_children_lose_no_update_and_see_no_half(store):
    def count_to(times):
        while times:
            one, other = store.read("r", ["one", "other"])
            assert one == other
            more = b"%d" % (int(one or 0) + 1)
            times -= store.write("r", expect={"one": one}, put={"one": more, "other": more})

    count_to(1)
    children = [forked(lambda: count_to(20)) for _ in range(2)]
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(count_to, [20] * 3))
    assert [*map(exit_code, children)] == [0, 0]
    assert store.read_one("r", "one") == b"101"


def test_a_lease_is_not_taken_while_its_holder_renews(store):
    holder, rival = Lease(store, "m", "holder"), Lease(store, "m", "rival")
    assert holder.try_acquire(NOW)
    for now in range(NOW, NOW + 3 * EXPIRY, SECOND):
        holder.renew(now)
        assert not rival.try_acquire(now)
    assert rival.rival == read_pulse(store, "m")
    assert Lease(store, "another model", "rival").try_acquire(NOW)


def test_a_silent_holder_loses_its_lease_and_cannot_disturb_the_next(store):
    holder, rival = Lease(store, "m", "holder"), Lease(store, "m", "rival")
    holder.try_acquire(NOW)
    assert not rival.try_acquire(NOW)
    assert not rival.try_acquire(NOW + EXPIRY - 1)
    assert rival.try_acquire(NOW + EXPIRY)
    holder.renew(NOW + 2 * EXPIRY)
    holder.release()
    assert not holder.reclaim(NOW + 2 * EXPIRY)
    assert read_pulse(store, "m").time == NOW + EXPIRY


def test_a_lease_that_was_released_or_is_long_dead_is_taken_at_once(store):
    first = Lease(store, "m", "first")
    first.try_acquire(NOW)
    first.release()
    assert Lease(store, "m", "second").try_acquire(NOW)
    assert Lease(store, "m", "third").try_acquire(NOW + HOUR)


def test_the_lease_of_a_process_that_exited_is_taken_at_once(store):
    assert exit_code(forked(lambda: Lease(store, "m", "child").try_acquire(NOW))) == 0
    assert read_pulse(store, "m").has_exited()
    assert Lease(store, "m", "parent").try_acquire(NOW)


def test_a_holder_takes_back_a_lease_that_the_store_forgot(store):
    holder = Lease(store, "default", "holder")
    holder.try_acquire(NOW)
    store.write(RECORD, expect={}, put={}, delete=store.fields(RECORD))
    assert holder.reclaim(NOW)
    assert not Lease(store, "default", "rival").try_acquire(NOW)


def test_a_second_trainer_that_does_not_stand_by_is_told_who_trains(store_address):
    refused = pytest.raises(ConfigError, match=r"being trained by process \d+ on")
    with teaching(store_address), refused, teaching(store_address):
        pass


def test_the_first_model_that_is_fit_to_serve_stays_the_served_one(store, store_address):
    with teaching(store_address, model="unfit") as teacher:
        teacher.learn([{"id": 1, "ts": START_MS}], [0])
        teacher.commit()
    assert (catalog.served_model(store), catalog.choose_model(store, None)) == (None, "unfit")
    for name in ("first", "default"):
        with teaching(store_address, model=name) as teacher:
            teacher.teach()
    assert catalog.model_names(store) == ["default", "first", "unfit"]
    assert stored_figures(store_address)["model"] == "first"
    assert stored_figures(store_address, "default")["model"] == "default"


def test_deleting_a_model_leaves_nothing_of_it_and_all_of_the_others(store, store_address):
    for name in ("default", "other"):
        with teaching(store_address, model=name) as teacher:
            version = teacher.teach()
    catalog.delete_model(store, "default")
    assert (store.fields(RECORD), catalog.model_names(store)) == (set(), ["other"])
    assert stored_figures(store_address)["version"] == version
    with pytest.raises(ModelNotFoundError, match="There are: other"):
        Scorer.open(store_address, "default")

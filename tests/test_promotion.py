"""Promotion and rollback, as open scorers see them."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from stream_ctr import ConfigError, ModelNotFoundError, Scorer
from stream_ctr.store import catalog, open_store
from stream_ctr.store.history import record_of
from stream_ctr.training import committer
from tests.events import impression
from tests.kafka_tools import delete_records
from tests.live_tools import Site, past_traffic
from tests.logs import cli, cli_json
from tests.redis_tools import RedisServer
from tests.store_tools import ITEMS, USER, outcome, stored_figures, teaching, wait_until

OTHER_FEATURES = {"bits": 14, "crosses": [], "fields": {"context.user": {"kind": "ignore"}}}


def answer(scorer):
    ranked = scorer.rank(USER, ITEMS)
    return ranked[0].version, tuple((each.index, each.score) for each in ranked)


def answer_of(address, model=None):
    with Scorer.open(address, model) as scorer:
        return answer(scorer)


def teach(address, model="default", liked="a", **settings):
    with teaching(address, model=model, **settings) as teacher:
        return teacher.teach(1000, liked=liked)


@contextmanager
def ranking_throughout(scorer):
    """Gives the set of all answers that four threads got. Their errors are raised."""
    answers, done = set(), threading.Event()

    def rank():
        while not done.wait(0.0002):
            answers.add(answer(scorer))

    with ThreadPoolExecutor(4) as pool:
        running = [pool.submit(rank) for _ in range(4)]
        try:
            yield answers
        finally:
            done.set()
        for each in running:
            each.result()


def test_every_call_belongs_to_one_version_through_promotions_and_rollbacks(store_address):
    store = "--store", store_address
    teach(store_address)
    cli("snapshot", *store)
    old = answer_of(store_address)
    teach(store_address, liked="b")
    teach(store_address, "challenger", "c", features=OTHER_FEATURES)
    new, challenger = answer_of(store_address), answer_of(store_address, "challenger")
    steps = [
        (("promote", "challenger"), challenger),
        (("promote", "default"), new),
        (("rollback",), old),
        (("rollback", "--undo"), new),
        (("promote", f"default@{old[0]}"), old),
    ]
    with Scorer.open(store_address) as scorer, ranking_throughout(scorer) as answers:
        for command, expected in steps * 2:
            cli(*command, *store)
            wait_until(lambda expected=expected: answer(scorer) == expected)
            assert answer_of(store_address) == expected
            assert scorer.stats()["pinned"] == (expected == old)
            wait_until(lambda expected=expected: expected in answers)
    assert answers == {old, new, challenger}


def test_a_scorer_of_a_named_model_heeds_its_rollback_but_no_promotion(store_address):
    store = "--store", store_address
    first = teach(store_address)
    cli("snapshot", *store)
    teach(store_address)
    teach(store_address, "challenger")
    with Scorer.open(store_address, "default") as scorer:
        cli("promote", "challenger", *store)
        assert not cli_json("rollback", "--model", "default", *store)["served"]
        wait_until(lambda: scorer.version == first)


def test_a_scorer_follows_the_promoted_models_training(store_address):
    teach(store_address)
    with Scorer.open(store_address) as scorer, teaching(store_address, model="new") as teacher:
        teacher.teach()
        assert cli_json("promote", "new", "--store", store_address)["trainer"]
        version = teacher.teach()
        wait_until(lambda: scorer.version == version)


def test_a_model_started_afresh_is_served_once_it_is_promoted():
    teach("stream-ctr.db")
    with Scorer.open("stream-ctr.db") as scorer:
        cli("delete", "default", "--force")
        version = teach("stream-ctr.db")
        wait_until(lambda: "started afresh" in (scorer.stats()["store_problem"] or ""))
        cli("promote", "default")
        wait_until(lambda: scorer.version == version)


def test_each_rollback_goes_one_version_further_back():
    versions = []
    for _ in range(3):
        versions.append(teach("stream-ctr.db"))
        cli("snapshot")
    assert [cli_json("rollback")["version"] for _ in range(2)] == versions[1::-1]
    with pytest.raises(ModelNotFoundError, match="from before"):
        cli("rollback")
    assert cli_json("rollback", "3")["version"] == versions[2]
    assert f"Scorers serve version {versions[2]}" in cli("status")
    for number in "09":
        with pytest.raises(ModelNotFoundError, match=f"It keeps: {versions[0]}"):
            cli("rollback", number)
    assert cli_json("promote", "default@2")["version"] == versions[1]
    assert cli_json("export", "pinned.db")["version"] == versions[1]
    assert answer_of("stream-ctr.db", "default@1")[0] == versions[0]


def test_what_cannot_be_served_is_not_promoted():
    version = teach("stream-ctr.db")
    with teaching("stream-ctr.db", model="unfit") as teacher:
        teacher.learn([impression("i")], [0])
        teacher.commit()
    with teaching("stream-ctr.db", model="itemless") as teacher:
        teacher.learn([impression("i", context={"id": "a"})] * 2, [0, 1])
        teacher.commit()
    for name, error, message in [
        ("defalt", ModelNotFoundError, "Did you mean 'default'"),
        ("unfit", ModelNotFoundError, "both labels"),
        ("itemless", ConfigError, r"item\.id.*--force"),
    ]:
        with pytest.raises(error, match=message):
            cli("promote", name)
    assert answer_of("stream-ctr.db")[0] == version
    assert cli_json("promote", "itemless", "--force")["previous_model"] == "default"


def test_a_flush_does_not_undo_a_rollback(tmp_path):
    with RedisServer(tmp_path / "redis") as server:
        good = teach(server.url)
        cli("snapshot", "--store", server.url)
        teach(server.url, liked="b")
        cli("rollback", "--store", server.url)
        with teaching(server.url) as teacher, Scorer.open(server.url, cache="cache") as scorer:
            server.client.flushall()
            latest = teacher.teach(liked="b")
            wait_until(lambda: "has gone" in (scorer.stats()["store_problem"] or ""))
            assert scorer.version == good
            with pytest.raises(ModelNotFoundError, match="It is pinned"):
                Scorer.open(server.url)
            with Scorer.open(server.url, cache="cache") as restarted:
                assert restarted.version == good
            cli("rollback", "--undo", "--store", server.url)
            wait_until(lambda: scorer.version == latest)


def test_a_lost_promotion_is_kept_by_scorers_and_put_back_by_a_trainer(store_address, monkeypatch):
    monkeypatch.setattr(committer, "_CHECK_INTERVAL", 0)
    teach(store_address)
    promoted = teach(store_address, "new")
    with open_store(store_address) as store:
        before = store.read_one("catalog", "served")
        with Scorer.open(store_address) as scorer, teaching(store_address) as teacher:
            cli("promote", "new", "--store", store_address)
            wait_until(lambda: scorer.version == promoted)
            teacher.committer.check()
            store.write("catalog", expect={}, put={"served": before})  # as a failover would
            wait_until(lambda: "lost the last promotion" in (scorer.stats()["store_problem"] or ""))
            teacher.committer.check()
            assert (catalog.served_model(store), scorer.version) == ("new", promoted)
            wait_until(lambda: not scorer.stats()["store_problem"])


def test_a_rewound_trainer_learns_again_what_came_after_and_can_leave_a_span_out(services):
    site = Site(services, partitions=(2, 1))
    good = past_traffic(600, hours_ago=50, prefix="good")
    bad = past_traffic(400, hours_ago=49, prefix="bad", liked="b")
    later = past_traffic(300, hours_ago=48, prefix="later")
    site.send(*good)
    site.catch_up()
    kept = cli_json("snapshot", *site.model_arguments())["version"]
    site.send(*bad)
    site.send(*later)
    unbroken = site.catch_up()
    with site.training() as trainer:
        done = cli_json("rollback", "--rewind", *site.model_arguments())
        again = trainer.wait_for(
            lambda figures: figures["version"] > unbroken["version"], learned=1300
        )
        assert again["digest"] == unbroken["digest"]
        assert stored_figures(site.store, done["kept_before_rewind"])["learned"] == 1300
        span = f"{bad[0][0]['ts']}/{later[0][0]['ts']}"
        cli("rollback", "--undo", *site.model_arguments())
        cli("snapshot", *site.model_arguments())
        for flags, message in [
            (
                (done["kept_before_rewind"].partition("@")[2], "--leave-out", span),
                "would not unlearn",
            ),
            (("--leave-out", f"{bad[0][0]['ts']}/2199-01-01"), "in the future"),
        ]:
            with pytest.raises(ConfigError, match=message):
                cli("rollback", "--rewind", *flags, *site.model_arguments())
        cli("rollback", "--rewind", "--leave-out", span, *site.model_arguments())
        mended = trainer.wait_for(learned=900, skipped=400)
        assert answer_of(site.store, site.model)[0] == kept
        assert len(mended["left_out"]) == 1
        cli("rollback", "--undo", *site.model_arguments())
        assert (
            cli_json("rollback", *site.model_arguments())["version"] == kept
        )  # none that was undone
    clean = Site(services, partitions=(2, 1))
    for events in (good, later):
        clean.send(*events)
    assert mended["digest"] == clean.catch_up()["digest"]


def test_a_rewind_to_records_that_kafka_has_deleted_is_refused(services):
    site = Site(services)
    for hours_ago in (50, 49):
        site.send(*past_traffic(300, hours_ago=hours_ago, prefix=str(hours_ago)))
        latest = site.catch_up()["version"]
        cli("snapshot", *site.model_arguments())
    delete_records(site.servers, site.shown, 0, 400)
    with pytest.raises(ConfigError, match="no longer holds"):
        cli("rollback", "--rewind", "--kafka", site.servers, *site.model_arguments())
    assert answer_of(site.store, site.model)[0] == latest


def test_damage_to_one_model_or_version_does_not_block_replacing_or_deleting_it():
    version = teach("stream-ctr.db")
    cli("snapshot")
    teach("stream-ctr.db", "next")
    with open_store("stream-ctr.db") as store:
        for name in ("default", f"default@{version}"):
            store.write(record_of(name), expect={}, put={"head": b"damaged"})
        cli("promote", "next")
        cli("delete", "default")
        assert not store.fields(record_of(f"default@{version}"))
    assert [each["model"] for each in cli_json("models")["models"]] == ["next"]


def test_a_rewind_mends_a_damaged_model(store_address):
    teach(store_address)
    cli("snapshot", "--store", store_address)
    expected = outcome(stored_figures(store_address))
    teach(store_address)
    with open_store(store_address) as store:
        store.write(record_of("default"), expect={}, put={"head": b"damaged"})
    assert cli_json("rollback", "--rewind", "--store", store_address)["kept_before_rewind"] is None
    assert outcome(stored_figures(store_address)) == expected

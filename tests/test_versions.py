"""Keeping, listing, moving and deleting models and their versions."""

from pathlib import Path

import pytest

from stream_ctr import ConfigError, ModelNotFoundError, Scorer
from stream_ctr.config import HOUR, MINUTE
from stream_ctr.sources.files.lines import Mark
from stream_ctr.store import catalog, open_store
from stream_ctr.store.history import record_of
from stream_ctr.training.runtime import Runtime
from tests.events import replay_events, run, traffic
from tests.logs import cli, cli_json
from tests.redis_tools import RedisServer
from tests.store_tools import ITEMS, USER, outcome, stored_figures, teaching


class Clock(Runtime):
    ahead = 0

    def now(self):
        return super().now() + self.ahead


def kept(address="stream-ctr.db"):
    (model,) = cli_json("models", "--store", address)["models"]
    return [each["version"] for each in reversed(model["versions"])]


def test_the_last_three_hourly_versions_are_kept_with_the_pinned_and_the_asked_for(store_address):
    clock, hourly = Clock(), []
    with teaching(store_address, runtime=clock) as teacher:
        asked_for = teacher.teach()
        assert kept(store_address) == []
        cli("snapshot", "--store", store_address)
        for hour in range(6):
            clock.ahead += 31 * MINUTE
            teacher.teach()
            clock.ahead += 30 * MINUTE
            hourly.append(teacher.teach())
            if hour == 1:
                cli("rollback", "--store", store_address)
        digest = teacher.digest
    assert kept(store_address) == [asked_for, hourly[0], *hourly[3:]]
    assert stored_figures(store_address, f"default@{hourly[-1]}")["digest"] == digest
    with open_store(store_address) as store:
        assert not store.fields(record_of(f"default@{hourly[1]}"))


def test_restarts_neither_hasten_nor_put_off_the_next_version():
    clock, made = Clock(), []
    for _ in range(6):
        with teaching("stream-ctr.db", runtime=clock) as teacher:
            made.append(teacher.teach())
        clock.ahead += 35 * MINUTE
    assert kept() == [made[1], made[3]]  # each as it stood before a session learned more


def test_versions_can_be_turned_off():
    clock = Clock()
    with teaching("stream-ctr.db", runtime=clock, versions={"keep": 0}) as teacher:
        clock.ahead = 2 * HOUR
        teacher.teach()
    assert kept() == []


def test_a_version_that_a_crash_left_unfinished_is_not_listed_and_is_cleared():
    clock = Clock()
    with teaching("stream-ctr.db", runtime=clock) as teacher, open_store("stream-ctr.db") as store:
        teacher.teach()
        catalog.list_version(store, "default@1", catalog.Keeping(since=0, is_automatic=False))
        store.write(record_of("default@1"), expect={}, put={"snapshot/x/0": b"part"})
        assert kept() == []
        clock.ahead = 2 * HOUR
        version = teacher.teach()
        assert [each.version for each in catalog.kept_versions(store, "default")] == [version]
        assert not store.fields(record_of("default@1"))


def test_a_version_that_does_not_fit_in_redis_is_dropped_and_training_goes_on(tmp_path, caplog):
    clock = Clock()
    with RedisServer(tmp_path / "redis") as server, teaching(server.url, runtime=clock) as teacher:
        teacher.model.files = {Mark(number) for number in range(42_000)}  # 2 MB of snapshot
        teacher.teach()
        server.client.config_set("maxmemory", server.client.info()["used_memory"] + 1_500_000)
        clock.ahead = 2 * HOUR
        teacher.teach()
        assert "Cannot keep a version" in caplog.text
        assert teacher.teach() == stored_figures(server.url)["version"]
        assert len(server.client.keys()) == 2


def test_delete_frees_a_full_redis(tmp_path):
    with RedisServer(tmp_path / "redis") as server:
        for name in ("default", "old"):
            with teaching(server.url, model=name) as teacher:
                teacher.teach()
        server.client.config_set("maxmemory", 1)
        cli("delete", "old", "--store", server.url)
        assert len(server.client.keys()) == 2


def test_an_exported_model_serves_imports_and_trains_on_as_the_original(redis_url):
    impressions, clicks = traffic(3000)
    replay_events(impressions[:2000], clicks)
    exported = cli_json("export", "copy.db")
    assert cli_json("import", "copy.db", "--store", redis_url, "--model", "moved")["served"]
    scores = []
    for address in ("stream-ctr.db", "copy.db", redis_url):
        with Scorer.open(address) as scorer:
            scores.append((scorer.version, scorer.score(USER, ITEMS).tolist()))
    assert scores == [(exported["version"], scores[0][1])] * 3
    moved = replay_events(impressions, clicks, redis_url, model="moved")
    assert outcome(moved) == outcome(replay_events(impressions, clicks))
    assert (moved["model"], moved["learned"], moved["duplicates"]) == ("moved", 3000, 0)


def test_export_and_import_overwrite_nothing():
    first = replay_events(*traffic(500))
    cli("snapshot")
    second = replay_events(*traffic(500, prefix="later"))
    cli("export", "copy.db", "--model", f"default@{first['version']}")
    Path("notes.txt").write_text(
        "not a store, but long enough to be taken for the start of one" * 9
    )
    for arguments, message in [
        (("export", "copy.db"), "exists"),
        (("export", "absent/copy.db"), "no folder"),
        (("import", "copy.db"), "already has a model"),
        (("import", "absent.db"), "no file"),
        (("import", "notes.txt"), "not a database"),
    ]:
        with pytest.raises(ConfigError, match=message):
            cli(*arguments)
    assert not cli_json("import", "copy.db", "--model", "older")["served"]
    assert stored_figures("stream-ctr.db", "older")["digest"] == first["digest"]
    assert stored_figures("stream-ctr.db")["digest"] == second["digest"]


def test_what_is_in_use_is_not_deleted():
    with teaching("stream-ctr.db") as teacher:
        version = teacher.teach()
        cli("snapshot")
        teacher.teach()
        cli("rollback")
        for name, message in [("default", "being trained"), (f"default@{version}", "is pinned")]:
            with pytest.raises(ConfigError, match=message):
                cli("delete", name, "--force")
    with pytest.raises(ConfigError, match="served one"):
        cli("delete", "default")
    with pytest.raises(ModelNotFoundError):
        cli("delete", "absent")
    cli("delete", "default", "--force")
    assert cli_json("models") == {"served_model": None, "models": []}
    with open_store("stream-ctr.db") as store:
        assert not store.fields(record_of(f"default@{version}"))


def test_another_models_trainer_does_not_serve_a_deleted_model_again():
    with teaching("stream-ctr.db") as teacher:
        teacher.teach()
    with teaching("stream-ctr.db", model="other") as teacher:
        cli("delete", "default", "--force")
        teacher.teach()
    assert cli_json("models")["served_model"] == "other"


def test_the_listed_loss_is_that_of_the_whole_stream():
    figures = replay_events(*traffic(2000), learner={"negative_rate": 0.1})
    assert cli_json("models")["models"][0]["log_loss"] == figures["log_loss"]


def test_a_version_cannot_be_trained():
    version = replay_events(*traffic(500))["version"]
    cli("snapshot")
    with pytest.raises(ConfigError, match="never changes"):
        replay_events(*traffic(500), model=f"default@{version}")


def test_the_listing_shows_versions_and_survives_a_damaged_model():
    version = replay_events(*traffic(500))["version"]
    replay_events(*traffic(500), model="broken")
    cli("snapshot")
    with open_store("stream-ctr.db") as store:
        store.write(record_of("broken"), expect={}, put={"head": b"damaged"})
    _, broken, default, version_row = run("models").stdout.splitlines()
    assert broken.split(maxsplit=1) == ["broken", "lost or damaged"]
    assert default.split()[:2] == ["default", version] and default.endswith("served")
    assert version_row.split()[0] == version and version_row.endswith("on demand")

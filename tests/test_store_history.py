"""Commits, snapshots and their trimming, and what damage to them does, on SQLite and Redis."""

import pytest

from stream_ctr import CorruptModelError, Scorer
from stream_ctr.store import frames, open_store
from stream_ctr.store.history import load, make_version, read_head
from stream_ctr.store.journal import Journal, RefusedError
from stream_ctr.store.lease import EXPIRY, Lease
from stream_ctr.training import committer
from stream_ctr.training.stored import StoredModel
from tests.store_tools import RECORD, stored_figures, teaching


@pytest.fixture
def store(store_address):
    with open_store(store_address) as opened:
        yield opened


@pytest.fixture
def short_logs(monkeypatch):
    monkeypatch.setattr(committer, "SHORTEST_LOG", 0)


@pytest.fixture
def history(store, store_address):
    """A snapshot and three commits. The names of their fields."""
    with teaching(store_address) as teacher:
        for _ in range(4):
            teacher.teach()
    return [*read_head(store, "default").snapshot.fields(), "log/2", "log/3", "log/4"]


def contents(store):
    fields = sorted(store.fields(RECORD))
    return dict(zip(fields, store.read(RECORD, fields), strict=True))


def journal_of(store, token):
    journal = Journal(store, "default", token)
    journal.refresh()
    return journal


def assert_trainer_refuses(address):
    with pytest.raises(CorruptModelError, match="restore the store"), teaching(address):
        pass


def test_every_commit_loads_as_it_was_in_memory(store_address, short_logs):
    with teaching(store_address) as teacher:
        for _ in range(12):
            teacher.teach()
            assert teacher.model.report().items() <= stored_figures(store_address).items()


def test_only_two_snapshots_and_their_logs_are_kept(store, store_address, short_logs):
    snapshots = []
    with teaching(store_address) as teacher:
        for _ in range(40):
            teacher.teach()
            if (snapshot := read_head(store, "default").snapshot) not in snapshots:
                snapshots.append(snapshot)
            stored = contents(store)
            kept = {field for snapshot in snapshots[-2:] for field in snapshot.fields()}
            assert {field for field in stored if field.startswith("snapshot/")} == kept
            assert sum(map(len, stored.values())) < 5 * snapshot.size
    assert len(snapshots) > 5


@pytest.mark.parametrize("snapshots", [1, 2])
def test_a_load_that_snapshots_overtake_gives_a_committed_state(
    store, store_address, short_logs, snapshots
):
    with teaching(store_address) as teacher:
        digests = {teacher.teach(): teacher.digest}
        seen = {read_head(store, "default").snapshot.id}

        def start(state):
            while len(seen) <= snapshots:
                version = teacher.teach()
                digests[version] = teacher.digest
                seen.add(read_head(store, "default").snapshot.id)
            return StoredModel(state)

        head, model = load(store, "default", start)
    assert model.report()["digest"] == digests[head.version]
    assert head.version == (min if snapshots == 1 else max)(digests)


def test_writes_without_the_lease_are_refused(store, history):
    old, new = Lease(store, "default", "old"), Lease(store, "default", "new")
    old.try_acquire(0)
    journal = journal_of(store, old.token)
    assert not new.try_acquire(0)
    assert new.try_acquire(EXPIRY)
    before = contents(store)
    with pytest.raises(RefusedError):
        journal.append(make_version(5, "x"), {})
    with pytest.raises(RefusedError):
        journal.snapshot("id", "lineage", make_version(5, "x"), [{}], [])
    assert not journal.is_current()
    assert contents(store) == before


def test_a_commit_on_any_head_but_its_parent_is_refused(store, history):
    Lease(store, "default", "holder").try_acquire(0)
    first, second = journal_of(store, b"holder"), journal_of(store, b"holder")
    first.append(make_version(5, "first"), {})
    with pytest.raises(RefusedError):
        second.append(make_version(5, "second"), {})
    assert read_head(store, "default").version == make_version(5, "first")


def test_a_snapshot_that_loses_a_part_meanwhile_is_not_switched_in(store, history):
    Lease(store, "default", "holder").try_acquire(0)
    head = read_head(store, "default")

    def parts():
        yield {}
        earlier = contents(store)
        yield {}
        store.write(RECORD, expect={}, put=earlier, delete=store.fields(RECORD))
        yield {}

    with pytest.raises(RefusedError):
        journal_of(store, b"holder").snapshot("id", head.lineage, head.version, parts(), [])
    assert read_head(store, "default") == head


DAMAGE = {
    "emptied": lambda stored: b"",
    "cut short": lambda stored: stored[:-1],
    "extended": lambda stored: stored + b"\0",
    "zeroed": lambda stored: bytes(len(stored)),
    "last bit flipped": lambda stored: stored[:-1] + bytes([stored[-1] ^ 1]),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_to_any_frame_is_an_error(store, store_address, history, damage):
    whole = contents(store)
    for field in ["head", *history]:
        store.write(RECORD, expect={}, put={**whole, field: DAMAGE[damage](whole[field])})
        assert_trainer_refuses(store_address)
        if field in ("head", *history[:2], "log/3"):
            with pytest.raises(CorruptModelError):
                Scorer.open(store_address)


def test_any_missing_frame_is_an_error(store, store_address, history):
    whole = contents(store)
    for field in history:
        store.write(RECORD, expect={}, put=whole)
        store.write(RECORD, expect={}, put={}, delete=[field])
        assert_trainer_refuses(store_address)
    with pytest.raises(CorruptModelError, match="missing"):
        Scorer.open(store_address)


def test_a_whole_frame_in_the_wrong_place_is_an_error(store, store_address, history):
    whole = contents(store)
    for index, field in enumerate(history):
        store.write(RECORD, expect={}, put={**whole, field: whole[history[index - 1]]})
        assert_trainer_refuses(store_address)


def test_a_commit_of_another_history_with_the_same_parent_is_an_error(
    store, store_address, history
):
    ours = frames.decode_frame(store.read_one(RECORD, "log/4"))
    theirs = frames.encode_frame(make_version(4, "theirs"), ours.follows, {})
    store.write(RECORD, expect={}, put={"log/4": theirs})
    assert_trainer_refuses(store_address)


def test_a_model_of_a_later_format_asks_for_an_upgrade(store_address, monkeypatch):
    with monkeypatch.context() as later, teaching(store_address) as teacher:
        later.setattr(frames, "FORMAT", frames.FORMAT + 1)
        teacher.teach()
    with pytest.raises(CorruptModelError, match="Upgrade stream-ctr"):
        Scorer.open(store_address)


def test_damage_is_reported_even_if_its_error_has_no_words():
    with pytest.raises(CorruptModelError, match="damaged"), frames.damage_reported():
        raise ValueError

"""`scripts/faults --seed N` shows the log of a seed that fails here."""

import itertools
import logging
from collections import Counter
from unittest.mock import patch

import pytest

from stream_ctr.config import DEFAULT_MODEL, MINUTE, SECOND
from stream_ctr.errors import UnavailableError
from stream_ctr.scoring import mirror
from stream_ctr.store import catalog
from stream_ctr.store.lease import EXPIRY, HOLDER, Pulse
from stream_ctr.training.model import Model
from stream_ctr.training.scale import block_reader, worker
from tests.simulator.broker import EXAMPLES
from tests.simulator.checkers import ViolationError
from tests.simulator.simulation import Simulation, has_workers, simulate, wait_until
from tests.simulator.store import MODEL

SEEDS, SEEDS_PER_TEST = 400, 100
SCRIPTED_SEED = 3  # any whose traffic has both labels, and goes on for some seconds


@pytest.fixture(autouse=True)
def _no_log():
    logging.disable()
    yield
    logging.disable(logging.NOTSET)


@pytest.mark.parametrize("first", range(0, SEEDS, SEEDS_PER_TEST))
def test_random_faults_of_every_kind_break_no_promise(first):
    injected = Counter()
    for seed in range(first, first + SEEDS_PER_TEST):
        try:
            injected += simulate(seed).faults
        except Exception as error:
            error.add_note(f"See scripts/faults --seed {seed}")
            raise
    assert injected.keys() >= {
        *("crash before a write", "crash after a write", "crash before a poll"),
        *("crash after a poll", "lost request", "lost reply", "write that lands late"),
        *("store outage", "rollback", "flush", "broker outage", "stall", "second trainer"),
        *("request to stop", "change of arrangement", "rebalance", "eviction"),
        *("delivery by an evicted worker", "worker that joins", "worker that leaves"),
        *("lost piece", "repeated piece", "piece that lands late", "failed delivery"),
        *("expiry of blocks", "deletion of the examples topic"),
    }


@pytest.mark.parametrize("seed", [7942, 8068])
def test_a_click_partition_added_since_the_last_look_is_not_passed_over(seed):
    assert simulate(seed).versions


@pytest.mark.parametrize("seed", [530, 3327])
def test_a_standby_that_finds_its_work_done_survives_an_outage_or_flush(seed):
    assert simulate(seed).versions


def test_a_seed_gives_the_same_history_every_time():
    outcomes = [simulate(seed) for seed in range(10)]
    assert outcomes == [simulate(seed) for seed in range(10)]
    assert len({tuple(outcome.versions) for outcome in outcomes}) == 10


def assert_noticed(violation, seeds=range(SEEDS), **options):
    for seed in seeds:
        try:
            simulate(seed, **options)
        except ViolationError as error:
            if violation in str(error):
                return
    pytest.fail(f"No seed reported {violation!r}.")


@pytest.mark.parametrize(
    ("field", "violation"),
    [("head", "the history forked"), ("holder", "fenced out"), ("staged", "snapshot has a hole")],
)
def test_a_store_that_ignores_an_expected_field_is_noticed(field, violation):
    assert_noticed(violation, ignored=[field])


def test_a_trainer_that_forgets_its_clicks_on_restart_is_noticed(monkeypatch):
    start_training = Model.start_training

    def start_without_clicks(model):
        model.ids["clicks"].ring.buckets[:] = -1
        start_training(model)

    monkeypatch.setattr(Model, "start_training", start_without_clicks)
    assert_noticed("a commit has wrong labels")


def test_a_scorer_that_patches_a_stale_table_is_noticed(monkeypatch):
    spare = mirror._Spare
    monkeypatch.setattr(mirror, "_Spare", lambda weights, owner, _: spare(weights, owner, []))
    assert_noticed("weights were served but never committed")


def test_a_scorer_that_follows_a_new_lineage_is_noticed(monkeypatch):
    monkeypatch.setattr(mirror, "_check_lineage", lambda *_: None)
    assert_noticed("a scorer changed lineage")


@pytest.mark.parametrize(
    ("module", "name", "broken", "violation"),
    [
        (block_reader, "_trimmed", lambda block, _: block, "impressions are miscounted"),
        (block_reader, "_leaves_gap", lambda *_: False, "impressions are miscounted"),
        (worker, "read_orders", lambda *_: {}, "did not recover"),
    ],
    ids=["overlap", "gap", "orders"],
)
def test_blocks_taken_twice_or_missed_are_noticed(monkeypatch, module, name, broken, violation):
    monkeypatch.setattr(module, name, broken)
    assert_noticed(violation, filter(has_workers, range(SEEDS)))


@pytest.fixture
def simulation():
    return Simulation(SCRIPTED_SEED)


def start_committing(world):
    trainer = world.start_trainer()
    wait_until(world, lambda: len(world.checker.commits) >= 2, "nothing was committed")
    return trainer


def at_step(world, process, steps_ahead, action):
    """Run the action at one of the process's coming writes or reads of the store."""
    steps = itertools.count()

    def step(stepping, name):
        is_counted = stepping is process and name in ("after a read", "after a write")
        if is_counted and next(steps) == steps_ahead:
            action()

    world.faults.step = step


def at_next_commit(world, action):
    """Run the action when the store has accepted a commit, and not yet replied."""
    checker = world.checker
    check_write, commits = checker.check_write, len(checker.commits)

    def check_and_act(*write):
        check_write(*write)
        if len(checker.commits) > commits:
            checker.check_write = check_write
            action()

    checker.check_write = check_and_act


def test_a_trainer_that_wakes_after_its_successor_has_left_does_not_undo_its_commits(simulation):
    with simulation.checked() as world:
        sleeper = start_committing(world)
        sleeper.stalled_until = world.scheduler.now + MINUTE
        successor = world.start_trainer(until_caught_up=True)
        world.wait(MINUTE - SECOND)
        assert not successor.is_alive and HOLDER not in world.store.model
        left = world.checker.head.version
        world.wait(EXPIRY)
        assert world.checker.head.version >= left
        simulation.recover()


@pytest.mark.parametrize("steps_ahead", range(3))
def test_a_flush_at_any_step_of_a_standby_leaves_the_holder_to_restore(simulation, steps_ahead):
    with simulation.checked() as world:
        holder, standby = start_committing(world), world.start_trainer()
        world.wait(2 * SECOND)

        def flush():
            assert world.flush()
            holder.stalled_until = world.scheduler.now + 2 * SECOND

        at_step(world, standby, steps_ahead, flush)
        wait_until(world, lambda: world.store.losses, "there was no flush")
        simulation.recover()
        assert world.checker.head.lineage == world.checker.lineages[holder]


@pytest.mark.parametrize("steps_ahead", range(6))
def test_a_flush_at_any_step_after_a_lost_reply_is_restored(simulation, steps_ahead):
    with simulation.checked() as world:
        trainer = start_committing(world)

        def lose_the_reply():
            at_step(world, trainer, steps_ahead, world.flush)
            raise UnavailableError("The reply was lost.")

        at_next_commit(world, lose_the_reply)
        wait_until(world, lambda: world.store.losses, "there was no flush")
        simulation.recover()
        assert world.checker.head.lineage == world.checker.lineages[trainer]


def test_trainers_that_take_each_other_for_dead_settle_on_one(simulation, monkeypatch):
    monkeypatch.setattr(Pulse, "has_exited", lambda _: True)
    with simulation.checked() as world:
        start_committing(world)
        world.start_trainer()
        world.wait(MINUTE)
        holders = {state[MODEL][HOLDER] for state in world.store.states[1:]}
        assert len(holders) == 2
        simulation.recover()


@pytest.mark.parametrize(("fault", "patience"), [("outage", 8 * SECOND), ("stall", 15 * SECOND)])
def test_commits_go_on_soon_after_one_was_held_up_for_a_minute(simulation, fault, patience):
    with simulation.checked() as world:
        trainer, commits = start_committing(world), world.checker.commits
        back_at, before = world.scheduler.now + MINUTE, len(commits)

        def hold_up():
            if fault == "stall":
                trainer.stalled_until = back_at
                trainer.pause(0)
            else:
                world.faults.store_back_at = back_at
                raise UnavailableError("The reply was lost.")

        at_next_commit(world, hold_up)
        world.wait(MINUTE)
        held_up = len(commits)
        world.wait(patience)
        assert len(commits) > held_up > before
        simulation.recover()


def test_a_model_whose_trainer_died_before_listing_it_is_served_after_an_idle_run(simulation):
    with simulation.checked() as world:
        simulation.recover()
        del world.store.states[-1]["catalog"]
        world.start_trainer(until_caught_up=True)
        wait_until(world, lambda: not world.trainers, "the trainer did not catch up")
        assert catalog.served_model(world.store) == DEFAULT_MODEL


def test_an_examples_topic_that_goes_just_as_it_is_made_stops_nobody(simulation):
    with simulation.checked() as world:
        crew, broker = world.hire_crew(), world.broker
        crew.size, crew.share_alone = 1, 0
        with patch.object(broker, "provide", lambda *_: None):
            processes = crew.start_worker(), world.start_trainer()
            world.wait(5 * SECOND)
        assert all(each.is_alive for each in processes)
        simulation.recover()


def test_a_trainer_that_awaits_the_end_of_a_deleted_examples_topic_gives_up_on_it(simulation):
    with simulation.checked() as world:
        crew, broker = world.hire_crew(), world.broker
        crew.size, crew.share_alone = 1, 0
        crew.start_worker()
        world.wait(MINUTE)
        # The trainer is slow to be given the blocks, and then they go. Those made again are lost.
        blocks = [partition.records for partition in broker.topics[EXAMPLES]]
        for records in blocks:
            unreadable = records[0]._replace(readable_at=world.scheduler.now + 9 * MINUTE)
            records[:] = [unreadable] * 1000
        world.start_trainer()
        world.wait(3 * block_reader.PATIENCE)
        broker.delete()
        with patch.object(broker, "append", lambda *_: True):
            world.wait(5 * SECOND)
        simulation.recover()

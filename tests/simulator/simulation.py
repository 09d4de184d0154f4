"""One seed from start to end: an unbroken run, a run with faults, and their comparison."""

import random
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple
from unittest.mock import patch

from stream_ctr.config import DEFAULT_MODEL, HOUR, MINUTE, SECOND, Config
from stream_ctr.join import merge
from stream_ctr.store.catalog import served_model
from stream_ctr.store.history import load
from stream_ctr.store.lease import EXPIRY, Pulse
from stream_ctr.training import committer, model
from stream_ctr.training.live import intake, ripening
from tests.simulator.checkers import check_same_model, require
from tests.simulator.expected import expected_labels
from tests.simulator.traffic import LIVE_SPAN, START, make_traffic
from tests.simulator.world import World

_FAULTY_SPAN = LIVE_SPAN + 8 * SECOND
_TIME_TO_RECOVER = 2 * MINUTE
_LOOK_INTERVAL = SECOND


class Outcome(NamedTuple):
    faults: Counter[str]
    versions: list[str]  # of all commits, in the order that the store accepted them


def has_workers(seed: int) -> bool:
    return seed % 4 == 1


def simulate(seed: int, *, ignored: Collection[str] = ()) -> Outcome:
    """Raises `AssertionError` if a promise is broken."""
    return Simulation(seed, ignored=ignored).run()


class Simulation:
    def __init__(self, seed: int, *, ignored: Collection[str] = ()) -> None:
        chance = self._chance = random.Random(seed)
        self._config = _make_config(chance)
        self._traffic = make_traffic(chance, self._config.join)
        self._labels = expected_labels(self._traffic, self._config.join)
        self._reads_all_clicks = True
        self.world = World(self._config, self._traffic, self._labels, chance, START, ignored)
        if has_workers(seed):
            self.world.hire_crew()

    def run(self) -> Outcome:
        world = self.world
        with self.checked(), self._small_limits():
            world.may_lose_model = self._chance.random() < 0.15
            world.begin_faults()
            while world.scheduler.now < START + _FAULTY_SPAN:
                self._restart_the_dead()
                world.wait(_LOOK_INTERVAL)
            world.faults.end()
            self.recover()
        return Outcome(world.faults.injected, list(world.checker.commits))

    @contextmanager
    def checked(self) -> Iterator[World]:
        """Whatever is done to the world in here, it must end with the unbroken run's model."""
        unbroken = self._run_unbroken()
        try:
            yield self.world
        finally:
            self.world.kill_all()
        self.world.wait(0)
        check_same_model(_stored_figures(self.world), unbroken)

    def recover(self) -> None:
        """Wait until all is learned and served, then stop the trainers and workers."""
        world = self.world
        if world.may_lose_model and not world.checker.head:
            self._restart_unless_restored()

        def has_recovered() -> bool:
            self._restart_the_dead()
            is_stalled = any(each.stalled_until > world.scheduler.now for each in world.trainers)
            return not is_stalled and self._is_all_learned() and self._is_head_served()

        wait_until(world, has_recovered, "learning and serving did not recover")
        for trainer in world.trainers:
            trainer.stopping = True
        wait_until(world, lambda: not world.trainers, "a trainer did not stop")
        if crew := world.crew:
            for worker in crew.workers:
                worker.stopping = True
            wait_until(world, lambda: not crew.workers, "a worker did not stop")

    def _run_unbroken(self) -> dict[str, Any]:
        """On all of the traffic as backlog."""
        world = World(self._config, self._traffic, self._labels, self._chance, START + HOUR)
        labels: list[int] = []
        try:
            world.start_trainer(
                until_caught_up=True, on_learned=lambda _, batch: labels.extend(batch.tolist())
            )
            wait_until(world, lambda: not world.trainers, "the unbroken run did not end")
        finally:
            world.kill_all()
        require(labels == self._labels, "the unbroken run has wrong labels")
        return _stored_figures(world)

    @contextmanager
    def _small_limits(self) -> Iterator[None]:
        """So that a few dozen events fill buffers, and make many snapshots of several parts."""
        choose = self._chance.choice
        limits = [
            (committer, "SHORTEST_LOG", choose((0, 0, 10_000))),
            (model, "_PART_ROWS", choose((32, 128, 512))),
            (model, "_LARGEST_COMMIT_ROWS", choose((30, 1000, 1000))),
            (ripening, "CAPACITY", choose((8, 1000, 1000))),
            (merge, "_BUFFER_BYTES", choose((1000, 1 << 20))),
            (intake, "CLICKS_AHEAD", clicks_ahead := choose((4, 1000, 1000))),
            # Always true in containers that share a host name and cannot see each other.
            (Pulse, "has_exited", choose((lambda _: False, lambda _: True))),
        ]
        self._reads_all_clicks = clicks_ahead == 1000
        with ExitStack() as stack:
            for owner, name, value in limits:
                stack.enter_context(patch.object(owner, name, value))
            yield

    def _restart_the_dead(self) -> None:
        world = self.world
        if all(each.leaves_when_caught_up for each in world.trainers) and not world.is_restoring:
            world.start_trainer()
        if not (world.scorer and world.scorer.is_alive):
            world.start_scorer()
        if world.crew:
            world.crew.replace_the_dead()

    def _restart_unless_restored(self) -> None:
        """What an operator does when the model has gone and nothing can restore it."""
        self.world.wait(4 * EXPIRY)
        for trainer in self.world.trainers:
            trainer.is_alive = self.world.checker.head is not None

    def _is_all_learned(self) -> bool:
        checker = self.world.checker
        if not checker.head:
            return False
        positions = checker.commits[checker.head.version].state.topics
        topics = ["impressions", "clicks"] if self._reads_all_clicks else ["impressions"]
        return all(
            positions[f"{topic}:{topic}"].offsets.get(number, 0) == partition.end
            for topic in topics
            for number, partition in enumerate(self._traffic[topic])
        )

    def _is_head_served(self) -> bool:
        world, head = self.world, self.world.checker.head
        if not world.checker.commits[head.version].state.has_both_labels:
            return True
        if not world.mirror or served_model(world.store) != DEFAULT_MODEL:
            return False
        served = world.mirror.served
        is_orphaned = world.may_lose_model and served.state.lineage != head.lineage
        return served.version == head.version or is_orphaned


def wait_until(world: World, is_done: Callable[[], object], otherwise: str) -> None:
    give_up_at = world.scheduler.now + _TIME_TO_RECOVER
    while not is_done():
        require(world.scheduler.now < give_up_at, otherwise)
        world.wait(_LOOK_INTERVAL)


def _make_config(chance: random.Random) -> Config:
    join = {
        "window": chance.choice(("1s", "3s")),
        "grace": chance.choice(("500ms", "2s")),
        "skew": "1s",
        "remembered_ids": chance.choice((5, 1000, 1000)),
    }
    guard = {"enabled": chance.random() < 0.7}
    return Config.model_validate({"features": {"bits": 8}, "join": join, "guard": guard})


def _stored_figures(world: World) -> dict[str, Any]:
    loaded = load(world.store, DEFAULT_MODEL, model.Model)
    require(loaded, "the store has no model")
    return loaded[1].report()

"""Trainers and a scorer around one store and one cluster, and the faults that involve them all."""

import logging
import random
from collections.abc import Collection
from contextlib import suppress
from unittest.mock import patch

import orjson

from stream_ctr.config import SECOND, Config
from stream_ctr.errors import ConfigError, StoppedError, StreamCtrError, UnavailableError
from stream_ctr.scoring import mirror
from stream_ctr.training.live.run import LiveTraining
from stream_ctr.training.model import OnLearned
from stream_ctr.training.rejects import Rejects
from tests.simulator.broker import Broker
from tests.simulator.checkers import Checker
from tests.simulator.cluster import FakeCluster
from tests.simulator.crew import Crew
from tests.simulator.faults import Faults
from tests.simulator.runtime import SimulatedRuntime
from tests.simulator.scheduler import Process, Scheduler
from tests.simulator.store import Connection, MemoryStore
from tests.simulator.traffic import Traffic

logger = logging.getLogger(__name__)

_MOST_TRAINERS = 3


class World:
    def __init__(
        self,
        config: Config,
        traffic: Traffic,
        labels: list[int],
        chance: random.Random,
        now: int,
        ignored: Collection[str] = (),
    ) -> None:
        self.scheduler = Scheduler(now)
        self.store, self.checker = MemoryStore(ignored), Checker(traffic, labels)
        self.faults = Faults(self.scheduler, chance)
        # Whether faults may strike so close together that no copy of the model is left.
        self.may_lose_model = False
        self.scorer: Process | None = None
        self.mirror: mirror.Mirror | None = None
        self.broker = Broker(traffic, self.scheduler)
        self.crew: Crew | None = None
        self._config, self._chance = config, chance
        self._processes: list[Process] = []
        self._is_flushed = False

    @property
    def trainers(self) -> list[SimulatedRuntime]:
        alive = (process for process in self._processes if process.is_alive)
        return [process for process in alive if isinstance(process, SimulatedRuntime)]

    @property
    def is_restoring(self) -> bool:
        """Whether the only copy of the model is in a trainer's memory, and must be spared."""
        return self._is_flushed and not self.checker.head and not self.may_lose_model

    def hire_crew(self) -> Crew:
        """From now on, most trainers that start will read blocks."""
        self.crew = Crew(self._config, self.broker, self.faults, self._chance, self._connect)
        return self.crew

    def start_trainer(
        self, *, until_caught_up: bool = False, on_learned: OnLearned | None = None
    ) -> SimulatedRuntime:
        chance, name = self._chance, f"trainer {len(self._processes)}"
        oversleep = chance.choice((SECOND // 3, SECOND))
        runtime = SimulatedRuntime(name, self.scheduler, chance, oversleep)
        runtime.leaves_when_caught_up = until_caught_up
        cluster = FakeCluster(self.broker, runtime, self.faults, chance)
        rejects = Rejects("the checker", self._set_aside)
        store = self._connect(runtime)
        config = self.crew.trainers_config() if self.crew else self._config
        training = LiveTraining(config, store, cluster, rejects, runtime, on_learned)

        def run() -> None:
            logger.info("Starts.")
            try:
                training.run(until_caught_up=until_caught_up)
            except (StoppedError, UnavailableError):
                if not runtime.stopping:
                    raise
            except ConfigError as error:
                is_replaced = self.may_lose_model and "replaced by another" in str(error)
                if not (is_replaced or (self.crew and self.crew.excuses(error))):
                    raise
            logger.info("Exits.")
            runtime.is_alive = False

        self._processes.append(runtime)
        runtime.spawn(run)
        return runtime

    def start_scorer(self) -> None:
        process = self.scorer = Process(f"scorer {len(self._processes)}", self.scheduler)
        self.mirror = None
        self._processes.append(process)
        process.spawn(lambda: self._follow(process))

    def _follow(self, process: Process) -> None:
        chance, copy = self._chance, None
        while copy is None:
            process.pause(chance.randrange(2 * SECOND))
            connect = patch.object(mirror, "open_store", lambda _: self._connect(process))
            with connect, suppress(StreamCtrError):
                copy = mirror.Mirror(self.store.address, None, None, wait=0)
        self.mirror, lineage = copy, copy.served.state.lineage
        self.checker.check_served(copy.served, lineage)
        in_use = None
        while True:
            process.pause(chance.randrange(2 * SECOND))
            version = copy.served.version
            with suppress(StreamCtrError):
                copy.refresh()
            if copy.served.version != version:
                logger.info("Serves %s.", copy.served.version)
            self.checker.check_served(copy.served, lineage)
            # A slow call holds its version through later refreshes.
            if in_use:
                self.checker.check_served(in_use, lineage)
            in_use = chance.choice((None, None, in_use, copy.served))

    def begin_faults(self) -> None:
        kinds = {
            "rollback": lambda _: self.roll_back(self._chance.choice((1, 2, 3, 5, 10, 30))),
            "flush": lambda _: self.flush(),
            "second trainer": lambda _: self._add_trainer(),
            "request to stop": self._ask_to_stop,
        }
        if self.crew:
            kinds |= self.crew.kinds_of_fault()
            self.faults.begin_for_pieces()
        self.faults.begin(kinds, may_crash=lambda: not self.is_restoring)

    def roll_back(self, writes: int) -> bool:
        if not self.store.roll_back(writes, keep_model=not self.may_lose_model):
            return False
        self.checker.note_loss(self.store.model)
        return True

    def flush(self) -> bool:
        checker, trainers = self.checker, self.trainers
        can_restore = (
            checker.committer in trainers
            and not checker.committer.leaves_when_caught_up
            and not (self.crew and self.crew.is_unbriefed)
            and all(each in checker.lineages and not each.stopping for each in trainers)
        )
        if not (can_restore or self.may_lose_model):
            return False
        self.store.flush()
        checker.note_loss(self.store.model)
        self._is_flushed = True
        return True

    def kill_all(self) -> None:
        for process in (*self._processes, *(self.crew.workers if self.crew else ())):
            process.is_alive = False
        self.scheduler.drain()

    def wait(self, duration: int) -> None:
        self.scheduler.pause(duration)
        self.scheduler.running = "simulator"
        if self.scheduler.failure:
            raise self.scheduler.failure

    def _add_trainer(self) -> bool:
        if self.is_restoring or len(self.trainers) >= _MOST_TRAINERS:
            return False
        self.start_trainer(until_caught_up=self._chance.random() < 0.3)
        return True

    def _ask_to_stop(self, process: Process) -> bool:
        if self.is_restoring or process not in self.trainers:
            return False
        process.stopping = True
        return True

    def _connect(self, process: Process) -> Connection:
        return Connection(self.store, process, self.faults, self.checker, self._chance)

    def _set_aside(self, lines: list[bytes]) -> None:
        for entry in map(orjson.loads, lines):
            self.checker.set_aside.add((entry["source"], entry["partition"], entry["offset"]))

"""Real workers around one group and one examples topic, and the faults that involve them."""

import logging
import random
from collections.abc import Callable

from stream_ctr.config import SECOND, Config
from stream_ctr.errors import ConfigError, UnavailableError
from stream_ctr.store.base import Store
from stream_ctr.training.scale.worker import Worker
from tests.simulator.broker import EXAMPLES, Broker
from tests.simulator.cluster import FakeCluster
from tests.simulator.faults import Fault, Faults
from tests.simulator.group import Coordinator, FakeGroup, FakeOutlet
from tests.simulator.runtime import SimulatedRuntime
from tests.simulator.scheduler import Process

logger = logging.getLogger(__name__)

_MOST_WORKERS = 4
_LIMITS = (1300, 2000, 1_000_000, 1_000_000)  # the first cuts even one record's block in three


class Crew:
    def __init__(
        self,
        config: Config,
        broker: Broker,
        faults: Faults,
        chance: random.Random,
        connect: Callable[[Process], Store],
    ) -> None:
        kafka = config.kafka.model_copy(update={"examples_topic": EXAMPLES})
        self._alone, self._config = config, config.model_copy(update={"kafka": kafka})
        self._broker, self._faults, self._chance, self._connect = broker, faults, chance, connect
        self._coordinator = Coordinator(broker, faults, chance)
        self._hired: list[SimulatedRuntime] = []
        self.size, self.share_alone = chance.randint(1, 3), chance.choice((0, 0.4))
        # Workers with no settings make blocks of the wrong features until there is a model.
        self.is_unbriefed = chance.random() < 0.2
        self._last_config: Config | None = None
        broker.limit = chance.choice(_LIMITS)

    @property
    def workers(self) -> list[SimulatedRuntime]:
        return [worker for worker in self._hired if worker.is_alive]

    def excuses(self, error: ConfigError) -> bool:
        """A trainer stops if all that comes is blocks of the wrong features."""
        return self.is_unbriefed and "None was learned" in str(error)

    def trainers_config(self) -> Config:
        config = self._alone if self._chance.random() < self.share_alone else self._config
        if self._last_config not in (None, config):
            self._faults.note("change of arrangement")
        self._last_config = config
        return config

    def replace_the_dead(self) -> None:
        if sum(not worker.leaves_when_caught_up for worker in self.workers) < self.size:
            self.start_worker()

    def kinds_of_fault(self) -> dict[str, Fault]:
        chance = self._chance
        return {
            "rebalance": lambda _: self._coordinator.rebalance(),
            "worker that joins": lambda _: self._add_worker(),
            "worker that leaves": lambda _: self._ask_to_stop(),
            "worker that freezes": self._freeze,
            "expiry of blocks": lambda _: self._broker.expire(chance.choice((0.5, 1))),
            "deletion of the examples topic": lambda _: self._broker.delete(),
        }

    def start_worker(self, *, until_caught_up: bool = False) -> SimulatedRuntime:
        broker, faults, chance = self._broker, self._faults, self._chance
        name, oversleep = f"worker {len(self._hired)}", chance.choice((SECOND // 2, SECOND))
        runtime = SimulatedRuntime(name, broker.scheduler, chance, oversleep)
        runtime.leaves_when_caught_up = until_caught_up
        config = Config(kafka=self._config.kafka) if self.is_unbriefed else self._config
        cluster = FakeCluster(broker, runtime, faults, chance)
        group = FakeGroup(self._coordinator, runtime, faults, chance)
        outlet = FakeOutlet(broker, group, runtime, faults, chance)
        worker = Worker(config, self._connect(runtime), cluster, group, outlet, runtime)

        def run() -> None:
            logger.info("Starts.")
            try:
                worker.run(until_caught_up=until_caught_up)
            except UnavailableError:
                if not runtime.stopping:
                    raise
            logger.info("Exits.")
            self._coordinator.leave(runtime)
            runtime.is_alive = False

        self._hired.append(runtime)
        runtime.spawn(run)
        return runtime

    def _add_worker(self) -> bool:
        has_room = len(self.workers) < _MOST_WORKERS
        return has_room and bool(self.start_worker(until_caught_up=self._chance.random() < 0.3))

    def _ask_to_stop(self) -> bool:
        if workers := self.workers:
            self._chance.choice(workers).stopping = True
        return bool(workers)

    def _freeze(self, process: Process) -> bool:
        """For long enough to be evicted, and mostly in time to wake while there is traffic."""
        if process not in self.workers:
            return False
        process.stalled_until = process.scheduler.now + self._chance.randint(3, 12) * SECOND
        return True

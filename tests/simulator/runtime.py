"""A trainer's clock, chance and background thread, all under the scheduler."""

import random
import threading
from collections.abc import Callable

from stream_ctr.training.runtime import Runtime
from tests.simulator.scheduler import Process, Scheduler


class SimulatedRuntime(Runtime, Process):
    def __init__(
        self, name: str, scheduler: Scheduler, chance: random.Random, oversleep: int
    ) -> None:
        Runtime.__init__(self)
        Process.__init__(self, name, scheduler)
        self.is_in_session = False
        self.leaves_when_caught_up = False
        self._chance, self._oversleep = chance, oversleep

    def now(self) -> int:
        return self.scheduler.now

    def sleep(self, duration: int) -> None:
        # Sleeping long is within the contract, and spares thousands of idle turns.
        self.pause(duration + int(self._chance.random() * self._oversleep))

    def random_id(self) -> str:
        return self._chance.randbytes(6).hex()

    def repeat(self, interval: int, action: Callable[[], None]) -> Callable[[], None]:
        done = threading.Event()

        def loop() -> None:
            self.pause(interval)
            while not done.is_set():
                action()
                self.pause(interval)

        def stop() -> None:
            self.is_in_session = False
            done.set()

        self.is_in_session = True
        self.spawn(loop)
        return stop

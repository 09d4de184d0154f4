"""Decides what goes wrong, at each step at which a process touches the store or Kafka."""

import logging
import random
from collections import Counter
from collections.abc import Callable

from stream_ctr.config import SECOND
from stream_ctr.errors import UnavailableError
from stream_ctr.store.lease import EXPIRY
from tests.simulator.scheduler import Crash, Process, Scheduler

logger = logging.getLogger(__name__)

# Writes are the rarest steps, and those around which the most can go wrong.
_RISKS = {
    "before a write": 0.06,
    "after a write": 0.06,
    "after a read": 0.03,
    "before a poll": 0.015,
    "after a poll": 0.015,
    "after an answer from Kafka": 0.005,
    "before a send": 0.01,
    "after a send": 0.01,
    "before a note": 0.05,
    "after a note": 0.05,
    "after an answer from the group": 0.015,
}
_LOST_MESSAGE_RISK = 0.04
_PIECE_FATES = ("lost piece", "repeated piece", "piece that lands late", "failed delivery")

Fault = Callable[[Process], bool]  # returns whether it could be injected just now


class Faults:
    """Each seed has only some kinds of fault, as one kind can keep another from doing its worst."""

    def __init__(self, scheduler: Scheduler, chance: random.Random) -> None:
        self.injected: Counter[str] = Counter()
        self._scheduler, self._chance = scheduler, chance
        self._kinds: list[tuple[str, Fault]] = []
        self._message_kinds: list[str] = []
        self._piece_kinds: list[str] = []
        self._may_crash: Callable[[], bool] = lambda: False
        self._severity = 0.0
        self.store_back_at = self.broker_back_at = 0

    def begin(self, others: dict[str, Fault], may_crash: Callable[[], bool]) -> None:
        chance, self._may_crash = self._chance, may_crash
        kinds = {
            "crash": self._crash,
            "stall": self._stall,
            "store outage": self._stop_store,
            "broker outage": self._stop_broker,
            **others,
        }
        self._kinds = chance.sample(list(kinds.items()), chance.randint(2, len(kinds)))
        messages = ["lost request", "lost reply", "write that lands late"]
        self._message_kinds = chance.sample(messages, chance.randint(0, len(messages)))
        self._severity = chance.choice((0.5, 1.0, 2.0))

    def begin_for_pieces(self) -> None:
        self._piece_kinds = self._chance.sample(_PIECE_FATES, self._chance.randint(0, 4))

    def end(self) -> None:
        """Inject no more. Outages and stalls run their course."""
        self._severity = 0.0

    @property
    def is_store_down(self) -> bool:
        return self._scheduler.now < self.store_back_at

    @property
    def is_broker_down(self) -> bool:
        return self._scheduler.now < self.broker_back_at

    def travel(self, process: Process) -> None:
        """A request takes time, in which other processes run."""
        process.pause(100 + int(self._chance.random() ** 8 * 50_000))

    def reach_broker(self, process: Process) -> None:
        self.travel(process)
        if self.is_broker_down:
            raise UnavailableError("Kafka does not answer.")

    def step(self, process: Process, step: str) -> None:
        if self._chance.random() >= self._severity * _RISKS[step]:
            return
        kind, inject = self._chance.choice(self._kinds)
        if inject(process):
            self.note(f"{kind} {step}" if kind == "crash" else kind)
        if not process.is_alive:
            raise Crash
        process.pause(0)

    def fate_of_write(self) -> str | None:
        return self._fate(self._message_kinds)

    def fate_of_piece(self) -> str | None:
        return self._fate(self._piece_kinds)

    def _fate(self, kinds: list[str]) -> str | None:
        is_lost = self._chance.random() < self._severity * _LOST_MESSAGE_RISK
        if not is_lost or not kinds:
            return None
        self.note(kind := self._chance.choice(kinds))
        return kind

    def note(self, kind: str) -> None:
        self.injected[kind] += 1
        logger.info("FAULT: %s", kind)

    def _crash(self, process: Process) -> bool:
        process.is_alive = not self._may_crash()
        return not process.is_alive

    def _stall(self, process: Process) -> bool:
        process.stalled_until = self._soon(self._chance.choice((SECOND, 3 * EXPIRY)))
        return True

    def _stop_store(self, _: Process) -> bool:
        self.store_back_at = self._soon(self._chance.choice((SECOND, SECOND, 2 * EXPIRY)))
        return True

    def _stop_broker(self, _: Process) -> bool:
        self.broker_back_at = self._soon(5 * SECOND)
        return True

    def _soon(self, longest: int) -> int:
        return self._scheduler.now + self._chance.randrange(longest // 3, longest)

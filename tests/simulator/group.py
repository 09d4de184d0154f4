"""A consumer group whose members hear of its changes late, and a producer that mislays pieces."""

import logging
import random
from collections.abc import Collection, Mapping

from stream_ctr.config import SECOND
from stream_ctr.errors import UnavailableError
from tests.simulator.broker import Broker
from tests.simulator.checkers import require
from tests.simulator.faults import Faults
from tests.simulator.scheduler import Process

logger = logging.getLogger(__name__)


class Coordinator:
    def __init__(self, broker: Broker, faults: Faults, chance: random.Random) -> None:
        self.heard_at: dict[Process, int] = {}  # the members
        self.notes: dict[int, tuple[int, str]] = {}
        self._broker, self._faults, self._chance = broker, faults, chance
        self._session = chance.choice((2 * SECOND, 10 * SECOND))
        self._owners: dict[int, Process] = {}
        self._settled_at = 0

    def heartbeat(self, member: Process) -> frozenset[int] | None:
        now, before = self._broker.scheduler.now, list(self.heard_at)
        self.heard_at[member] = now
        for silent in [each for each, at in self.heard_at.items() if now - at > self._session]:
            del self.heard_at[silent]
            self._faults.note("eviction")
        is_covered = self._owners.keys() == self._broker.partitions("impressions").keys()
        if list(self.heard_at) != before or not is_covered:
            self.rebalance()
        if now < self._settled_at:
            return None
        return frozenset(number for number, owner in self._owners.items() if owner is member)

    def leave(self, member: Process) -> None:
        if self.heard_at.pop(member, None):
            self.rebalance()

    def rebalance(self) -> bool:
        members, chance = list(self.heard_at), self._chance
        partitions = self._broker.partitions("impressions") if members else ()
        self._owners = {number: chance.choice(members) for number in partitions}
        self._settled_at = self._broker.scheduler.now + chance.choice((0, 0, SECOND))
        logger.info("Owners: %s.", [owner.name for owner in self._owners.values()])
        return bool(members)


class FakeGroup:
    def __init__(
        self, coordinator: Coordinator, process: Process, faults: Faults, chance: random.Random
    ) -> None:
        self._coordinator, self._process = coordinator, process
        self._faults, self._chance = faults, chance
        self._share: frozenset[int] | None = None
        self._unaware_until: int | None = None

    @property
    def is_evicted(self) -> bool:
        return self._share is not None and self._process not in self._coordinator.heard_at

    def share(self) -> frozenset[int] | None:
        self._faults.reach_broker(self._process)
        now = self._process.scheduler.now
        if self.is_evicted:
            self._unaware_until = self._unaware_until or now + self._chance.randrange(4 * SECOND)
            if now < self._unaware_until:
                return self._share
        self._share, self._unaware_until = self._coordinator.heartbeat(self._process), None
        self._faults.step(self._process, "after an answer from the group")
        return self._share

    def noted(self, partitions: Collection[int], mark: str) -> dict[int, int]:
        self._faults.reach_broker(self._process)
        notes = self._coordinator.notes.items()
        return {n: offset for n, (offset, own) in notes if n in partitions and own == mark}

    def note(self, offsets: Mapping[int, int], mark: str) -> None:
        self._faults.travel(self._process)
        self._faults.step(self._process, "before a note")
        if not (self._faults.is_broker_down or self.is_evicted or self._chance.random() < 0.2):
            self._coordinator.notes |= {number: (at, mark) for number, at in offsets.items()}
        self._faults.step(self._process, "after a note")


class FakeOutlet:
    """Worse than Kafka's: even a piece that was acknowledged may be lost, as in a failover."""

    def __init__(
        self,
        broker: Broker,
        group: FakeGroup,
        process: Process,
        faults: Faults,
        chance: random.Random,
    ) -> None:
        self._broker, self._group, self._process = broker, group, process
        self._faults, self._chance = faults, chance
        self._queued: list[tuple[int, bytes]] = []

    def send(self, topic: str, value: bytes, *, partition: int | None = None) -> None:
        require(len(value) <= self._broker.limit, "a piece is over the broker's limit")
        self._faults.step(self._process, "before a send")
        self._queued.append((partition, value))
        if self._chance.random() < 0.5:
            self.flush()

    def flush(self) -> None:
        queued, self._queued = self._queued, []
        if queued and self._group.is_evicted:
            self._faults.note("delivery by an evicted worker")
        self._faults.reach_broker(self._process)
        for number, piece in queued:
            self._deliver(number, piece)
        self._faults.step(self._process, "after a send")

    def _deliver(self, number: int, piece: bytes) -> None:
        broker, fate = self._broker, self._faults.fate_of_piece()
        if fate in ("repeated piece", "piece that lands late"):
            delay = self._chance.randrange(self._chance.choice((1000, 3 * SECOND)))
            broker.scheduler.spawn(lambda: broker.append(number, piece), delay)
        if fate in ("lost piece", "piece that lands late"):
            return
        if not broker.append(number, piece) or fate == "failed delivery":
            raise UnavailableError("Cannot deliver records to Kafka.")

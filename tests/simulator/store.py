"""A store in memory that can go back in time, and one process's unreliable connection to it."""

import random
from collections.abc import Collection, Mapping, Sequence

from stream_ctr.config import DEFAULT_MODEL, SECOND
from stream_ctr.errors import UnavailableError
from stream_ctr.store.base import Store
from stream_ctr.store.history import HEAD, record_of
from tests.simulator.checkers import Checker
from tests.simulator.faults import Faults
from tests.simulator.scheduler import Process

MODEL = record_of(DEFAULT_MODEL)

Contents = dict[str, dict[str, bytes]]


class MemoryStore(Store):
    """`ignored` names fields whose expected values it fails to check, to test the checkers."""

    address = "the simulated store"

    def __init__(self, ignored: Collection[str] = ()) -> None:
        self.states: list[Contents] = [{}]  # after each write; the last is the present
        self.losses = 0  # rollbacks and flushes
        self._ignored = ignored

    @property
    def model(self) -> dict[str, bytes]:
        return self.states[-1].get(MODEL, {})

    def read(self, record: str, fields: Sequence[str]) -> list[bytes | None]:
        return list(map(self.states[-1].get(record, {}).get, fields))

    def write(self, record, *, expect, put, delete=()) -> bool:
        old = self.states[-1].get(record, {})
        if any(old.get(name) != expect[name] for name in expect if name not in self._ignored):
            return False
        kept = {name: value for name, value in old.items() if name not in delete}
        self.states.append({**self.states[-1], record: {**kept, **put}})
        return True

    def fields(self, record: str) -> set[str]:
        return set(self.states[-1].get(record, {}))

    def close(self) -> None:
        pass

    def roll_back(self, writes: int, *, keep_model: bool) -> bool:
        kept = self.states[:-writes]
        if not kept or (keep_model and HEAD not in kept[-1].get(MODEL, {})):
            return False
        self.states, self.losses = kept, self.losses + 1
        return True

    def flush(self) -> None:
        self.states, self.losses = [{}], self.losses + 1


class Connection(Store):
    address = MemoryStore.address

    def __init__(
        self,
        store: MemoryStore,
        process: Process,
        faults: Faults,
        checker: Checker,
        chance: random.Random,
    ) -> None:
        self._store, self._process, self._faults = store, process, faults
        self._checker, self._chance = checker, chance

    def read(self, record: str, fields: Sequence[str]) -> list[bytes | None]:
        self._reach()
        values = self._store.read(record, fields)
        if record == MODEL and list(fields) == [HEAD]:
            self._checker.note_head_read(self._process, values[0])
        self._faults.step(self._process, "after a read")
        return values

    def fields(self, record: str) -> set[str]:
        self._reach()
        fields = self._store.fields(record)
        self._faults.step(self._process, "after a read")
        return fields

    def write(
        self,
        record: str,
        *,
        expect: Mapping[str, bytes | None],
        put: Mapping[str, bytes],
        delete: Collection[str] = (),
    ) -> bool:
        store, process = self._store, self._process

        def apply() -> bool:
            before = store.model
            accepted = store.write(record, expect=expect, put=put, delete=delete)
            if accepted and record == MODEL:
                self._checker.check_write(process, before, store.model)
            return accepted

        self._reach()
        self._faults.step(process, "before a write")
        fate, losses = self._faults.fate_of_write(), store.losses
        if fate == "write that lands late":
            # It is on its way to one server, and so never reaches that server's successor.
            delay = self._chance.randrange(2 * SECOND)
            process.scheduler.spawn(lambda: store.losses == losses and apply(), delay)
        accepted = fate in (None, "lost reply") and apply()
        self._faults.step(process, "after a write")
        if fate == "lost reply" and self._chance.random() < 0.5:
            self._reach()
            return apply()  # as the Redis client does, checking again
        if fate:
            raise UnavailableError("The store's reply did not come.")
        return accepted

    def close(self) -> None:
        pass

    def _reach(self) -> None:
        self._faults.travel(self._process)
        if self._faults.is_store_down:
            raise UnavailableError("The store does not answer.")

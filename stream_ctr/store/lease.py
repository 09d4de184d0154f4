"""One trainer at a time for each model.

Safety needs no clock: every write expects `holder` to be the writer's token, so taking the lease
fences the last holder out. Clocks only decide when to take it: once the holder's `pulse` has not
changed for EXPIRY on the watcher's own clock.
"""

import os
import socket

from stream_ctr.config import MINUTE, SECOND
from stream_ctr.store.base import Store
from stream_ctr.store.frames import damage_reported
from stream_ctr.store.history import HEAD, record_of
from stream_ctr.store.state import Document

HOLDER, PULSE = "holder", "pulse"
PULSE_INTERVAL = SECOND
EXPIRY = 5 * SECOND
_BEYOND_CLOCK_SKEW = 5 * MINUTE


class Pulse(Document):
    host: str
    pid: int
    time: int

    def __str__(self) -> str:
        return f"process {self.pid} on {self.host}"

    def has_exited(self) -> bool:
        if os.name != "posix" or self.host != socket.gethostname():
            return False
        try:
            os.kill(self.pid, 0)  # only asks whether the process exists
        except OSError as error:
            return isinstance(error, ProcessLookupError)
        return False


def read_pulse(store: Store, model: str) -> Pulse | None:
    stored = store.read_one(record_of(model), PULSE)
    with damage_reported():
        return Pulse.parse(stored) if stored else None


def live_trainer(store: Store, model: str, now: int) -> Pulse | None:
    pulse = read_pulse(store, model)
    return pulse if pulse and now - pulse.time < EXPIRY and not pulse.has_exited() else None


class Lease:
    """One that `is_first` in its process does not wait for a holder that seems to have exited.

    Containers can share a host name and not see each other, so a process trusts that only once.
    """

    def __init__(self, store: Store, model: str, token: str, *, is_first: bool = True) -> None:
        self.token, self._is_first = token.encode(), is_first
        self.rival: Pulse | None = None  # the holder that the last attempt found
        self._store, self._record = store, record_of(model)
        self._watched: tuple[bytes | None, int] | None = None  # a pulse, and when it was first seen

    def try_acquire(self, now: int, *, needs_model: bool = False) -> bool:
        """With `needs_model`, an emptied store is left free for the trainer that can restore it."""
        holder, pulse, head = self._store.read(self._record, [HOLDER, PULSE, HEAD])
        if needs_model and head is None:
            return False
        if holder not in (None, self.token) and pulse:
            with damage_reported():
                self.rival = Pulse.parse(pulse)
            gone = self._is_first and self._watched is None and self.rival.has_exited()
            if self._watched is None or self._watched[0] != pulse:
                self._watched = pulse, now
            silent = now - self._watched[1] >= EXPIRY or now - self.rival.time > _BEYOND_CLOCK_SKEW
            if not (gone or silent):
                return False
        expect = {HOLDER: holder, PULSE: pulse, HEAD: head}
        put = {HOLDER: self.token, PULSE: _pulse(now)}
        return self._store.write(self._record, expect=expect, put=put)

    def seize(self, now: int) -> None:
        self._store.write(self._record, expect={}, put={HOLDER: self.token, PULSE: _pulse(now)})

    def reclaim(self, now: int) -> bool:
        """Whether we hold the lease, taking it back if the store has lost it with the model.

        A free lease beside a model is not ours to take: our successor may have come and gone.
        """
        put = {HOLDER: self.token, PULSE: _pulse(now)}
        while True:
            holder, head = self._store.read(self._record, [HOLDER, HEAD])
            if holder is not None or head is not None:
                return holder == self.token
            self._store.write(self._record, expect={HOLDER: None, HEAD: None}, put=put)

    def renew(self, now: int) -> None:
        self._store.write(self._record, expect={HOLDER: self.token}, put={PULSE: _pulse(now)})

    def release(self) -> None:
        self._store.write(self._record, expect={HOLDER: self.token}, put={}, delete=[HOLDER, PULSE])


def _pulse(now: int) -> bytes:
    return Pulse(host=socket.gethostname(), pid=os.getpid(), time=now).dump()

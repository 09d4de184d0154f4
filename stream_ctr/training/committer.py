"""The commit routine.

Once the batch in hand is learned, memory is a consistent model: weights, positions, join state and
counters move together. A commit makes the store equal to it, in one checked write. So whatever has
happened to the store (a lost reply, a failover that lost commits, a flush), the remedy is the same
while we hold the lease: look at the head, and if it is not what we left, write all of memory again.
"""

import logging
from collections.abc import Callable
from contextlib import suppress

from stream_ctr.config import SECOND
from stream_ctr.errors import CorruptModelError, LeaseLostError, UnavailableError
from stream_ctr.store import catalog
from stream_ctr.store.base import Store
from stream_ctr.store.frames import Sections
from stream_ctr.store.history import make_version, sequence_of
from stream_ctr.store.journal import Journal, RefusedError
from stream_ctr.store.lease import Lease
from stream_ctr.store.serving import read_serving, uphold
from stream_ctr.training.model import Model
from stream_ctr.training.runtime import Runtime

logger = logging.getLogger(__name__)

SHORTEST_LOG = 1 << 20  # bytes that the log may reach beside a smaller snapshot
_REST_PER_WORK = 9
_LONGEST_REST = 10 * SECOND  # a commit that was stalled says nothing of what the next will cost
_CHECK_INTERVAL = SECOND
_CHECKS_PER_INVENTORY = 10
_MOST_REFUSALS = 3  # in a row, before a pause


class Committer:
    def __init__(
        self,
        model: Model,
        store: Store,
        lease: Lease,
        runtime: Runtime,
        before_commit: Callable[[], None],
        after_commit: Callable[[], None],
        patience: int | None,
        *,
        may_serve: bool,
    ) -> None:
        self._model, self._store, self._lease, self._runtime = model, store, lease, runtime
        self._before_commit, self._after_commit = before_commit, after_commit
        self._patience = patience
        self._journal = Journal(store, model.state.model, lease.token)
        self._journal.refresh()
        self._serving = read_serving(store)
        self._may_serve, self._catalogued = may_serve, False
        self._finished_at = self._checked_at = runtime.now()
        self._commit_time = self._snapshot_time = self._checks = 0

    def is_due(self, *, busy: bool, interval: int = 0) -> bool:
        """Commits take at most a tenth of the time; snapshots count only if work is waiting."""
        rest = _REST_PER_WORK * (self._commit_time + busy * self._snapshot_time)
        elapsed = abs(self._runtime.now() - self._finished_at)
        return self._model.has_changed and elapsed >= max(min(rest, _LONGEST_REST), interval)

    def commit(self) -> None:
        self._runtime.learning.finish()
        if self._model.has_changed:
            self._commit(whole=False)
        elif self._model.version and not self._catalogued:
            self._insist(self._catalog)  # the process that committed may have died before this

    def check(self) -> None:
        """Notice a failover, flush or takeover even while there is nothing to commit."""
        if abs(self._runtime.now() - self._checked_at) < _CHECK_INTERVAL:
            return
        self._runtime.learning.finish()
        self._checked_at, self._checks = self._runtime.now(), self._checks + 1
        journal, inventory = self._journal, self._checks % _CHECKS_PER_INVENTORY == 0
        try:
            intact = journal.is_current() and not (inventory and journal.has_lost_parts())
            if intact and self._model.version:
                (self._catalog if inventory else self._uphold)()
        except UnavailableError:
            return  # the next commit will wait for the store
        if not intact:
            self._commit(whole=True)

    def _commit(self, *, whole: bool) -> None:
        model, started = self._model, self._runtime.now()
        # 1. Set rejected records aside first: a crash may repeat them, but never loses one.
        self._before_commit()
        # 2. Name the commit, and gather what changed.
        parent = model.version
        version = make_version(sequence_of(parent or "0") + 1, self._runtime.random_id())
        model.state.committed_at = started
        changes = model.take_changes()
        # 3. Write it, and keep at it until the store's head is this commit.
        commit_time = self._runtime.now() - started
        commit_time += self._insist(
            lambda: self._write(parent, version, None if whole else changes)
        )
        model.version, model.has_changed = version, False
        # 4. Fold the log into a snapshot once it outgrows the last one.
        snapshot_time = self._insist(lambda: self._compact(version))
        if changes is None or whole or parent is None:
            commit_time, snapshot_time = 0, commit_time + snapshot_time
        self._commit_time, self._snapshot_time = commit_time, snapshot_time
        self._after_commit()
        self._finished_at = self._runtime.now()

    def _write(self, parent: str | None, version: str, changes: Sections | None) -> None:
        head = self._journal.head
        if head is None or head.version != version:
            if head and head.version == parent and changes is not None:
                self._journal.append(version, changes)
            else:
                if parent and (head is None or head.version != parent):
                    logger.warning("The store has lost commits. Writing the whole model again.")
                self._snapshot(version)
        if not self._catalogued:
            self._catalog()

    def _compact(self, version: str) -> None:
        head = self._journal.head
        if (
            not head
            or head.version != version
            or head.log_size > max(head.snapshot.size, SHORTEST_LOG)
        ):
            self._snapshot(version)

    def _snapshot(self, version: str) -> None:
        self._model.write_snapshot(self._journal, self._runtime.random_id(), version)

    def _catalog(self) -> None:
        catalog.list_model(self._store, self._model.state.model)
        self._uphold()
        self._catalogued = self._serving.model is not None

    def _uphold(self) -> None:
        """Remember the choice of what is served, and put it back after a flush or failover."""
        state = self._model.state
        first = state.model if state.has_both_labels and self._may_serve else None
        self._serving = uphold(self._store, self._serving, first)

    def _insist(self, write: Callable[[], None]) -> int:
        """Returns how long the attempt that succeeded took: waiting out an outage is not work."""
        in_doubt = False

        def attempt() -> int:
            nonlocal in_doubt
            for _ in range(_MOST_REFUSALS):
                if in_doubt:
                    self._look_again()
                in_doubt, started = True, self._runtime.now()
                with suppress(RefusedError):
                    write()
                    return self._runtime.now() - started
            raise UnavailableError(
                f"{self._store.address} keeps losing what is written to it. "
                "If Redis is evicting the model, raise its maxmemory."
            )

        return self._runtime.persist(attempt, self._patience)

    def _look_again(self) -> None:
        name = self._model.state.model
        if not self._lease.reclaim(self._runtime.now()):
            raise LeaseLostError(
                f"Another process has taken over training the model {name!r}, or the store has "
                "gone back to before this one did."
            )
        self._catalogued = False
        with suppress(CorruptModelError):  # then there is no head, and a snapshot replaces it
            self._journal.refresh()

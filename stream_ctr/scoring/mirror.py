"""Keeps a copy of a model in memory, following the store from a background thread.

There are two tables of weights. Calls read one while commits go into the other, and then they swap.
Whatever goes wrong with the store, the last good version stays.
"""

import logging
import os
import threading
import time
import weakref
from pathlib import Path
from typing import NamedTuple

from stream_ctr.errors import ConfigError, CorruptModelError, ModelNotFoundError, StreamCtrError
from stream_ctr.scoring.kernel import Weights
from stream_ctr.scoring.served import Draft, Patch, Served
from stream_ctr.store import open_store
from stream_ctr.store.catalog import choose_model, not_found
from stream_ctr.store.frames import damage_reported
from stream_ctr.store.history import HistoryMovedError, load, read_head, read_log

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.02
_LONGEST_PAUSE_SECONDS = 1.0
_SAVE_SECONDS = 60.0


class _Spare(NamedTuple):
    weights: Weights
    owner: "weakref.ref[Served]"  # alive for as long as a call is reading the weights
    owed: list[Patch]


class Mirror:
    def __init__(self, address: str, model: str | None, cache: Path | None, wait: float) -> None:
        if cache and cache.resolve() == Path(address).resolve():
            raise ConfigError(f"The cache would overwrite the store {cache}. Give it another path.")
        self.problem: str | None = None  # why the store cannot be followed just now
        self._address, self._cache = address, cache
        self._store = open_store(address)
        self._spare: _Spare | None = None
        self._saved: tuple[str, float] | None = None  # a version, and when
        self._closed = threading.Event()
        self.pid = os.getpid()
        try:
            self.served = self._load_first(model, wait)
        except BaseException:
            self._store.close()
            raise

    def _load_first(self, model: str | None, wait: float) -> Served:
        give_up_at = time.monotonic() + wait
        while True:
            try:
                return self._load(choose_model(self._store, model), None)
            except ConfigError:
                raise
            except StreamCtrError as error:
                if cached := self._load_cached(model):
                    self._report(str(error))
                    return cached
                if time.monotonic() >= give_up_at:
                    raise
            time.sleep(5 * _POLL_SECONDS)

    def _load_cached(self, model: str | None) -> Served | None:
        if self._cache is None or not self._cache.exists():
            return None
        try:
            cached = Served.load(self._cache)
        except (OSError, StreamCtrError) as error:
            logger.warning("Cannot use the cache %s: %s", self._cache, error)
            return None
        return cached if model in (None, cached.state.model) else None

    def _load(self, name: str, previous: Served | None) -> Served:
        loaded = load(self._store, name, Draft, served_only=True)
        if loaded is None:
            raise not_found(self._store, name)
        with damage_reported():
            served = loaded[1].finish(previous)
        if not served.state.has_both_labels:
            counters = served.state.counters
            raise ModelNotFoundError(
                f"The model {name!r} cannot be served until it has seen both labels: it has learned "
                f"{counters.learned:,} impressions, {counters.positives:,} of them clicked."
            )
        if previous:
            _check_lineage(served.state.lineage, previous)
        return served

    def refresh(self) -> None:
        """Catch up with the store's head."""
        served = self.served
        head = read_head(self._store, served.state.model)
        if head is None:
            raise ModelNotFoundError(f"The model has gone from {self._store.address}.")
        if head.version == served.version:
            return
        _check_lineage(head.lineage, served)
        draft = Draft(served.state, self._take_spare(served))
        try:
            with damage_reported():
                frames = read_log(self._store, served.state.model, served.version, head.version)
                patches = [draft.patch(frame) for frame in frames]
                self.served = draft.finish(served)
            self._spare = _Spare(served.weights, weakref.ref(served), patches)
        except (HistoryMovedError, CorruptModelError):
            # We fell behind the log, a failover rewrote it, or a snapshot may cover its damage.
            del draft
            self.served = self._load(served.state.model, served)

    def _take_spare(self, served: Served) -> Weights:
        """A table equal to the served one, that no call is reading."""
        spare, self._spare = self._spare, None
        if spare is None or spare.owner() is not None:
            return served.weights.copy()
        for slots, values in spare.owed:
            spare.weights[slots] = values
        return spare.weights

    def start(self) -> None:
        self._save()
        _following.add(self)
        self._thread = threading.Thread(target=self._follow, name="stream-ctr mirror", daemon=True)
        self._thread.start()

    def restart_in_child(self) -> None:
        """A fork copies neither the thread nor, usably, its connection and locks."""
        parent, self.pid = self.pid, os.getpid()
        if parent != self.pid and not self._closed.is_set():
            self._store, self._spare, self._closed = (
                open_store(self._address),
                None,
                threading.Event(),
            )
            self.start()

    def close(self) -> None:
        _following.discard(self)
        self._closed.set()

    def join(self) -> None:
        self._thread.join(2 * _LONGEST_PAUSE_SECONDS)

    def _follow(self) -> None:
        pause = _POLL_SECONDS
        while not self._closed.wait(pause):
            try:
                self.refresh()
            except Exception as error:  # nothing may end the thread
                self._report(str(error))
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
            else:
                if self.problem:
                    logger.info("Following %s again.", self._store.address)
                self.problem, pause = None, _POLL_SECONDS
            self._save()
        self._save(interval=0)
        self._store.close()

    def _report(self, problem: str) -> None:
        if problem != self.problem:
            logger.warning("%s Serving the last good version meanwhile.", problem)
        self.problem = problem

    def _save(self, interval: float = _SAVE_SECONDS) -> None:
        served, now = self.served, time.monotonic()
        if self._saved and (self._saved[0] == served.version or now - self._saved[1] < interval):
            return
        self._saved = served.version, now
        try:
            if self._cache:
                served.save(self._cache)
        except OSError as error:
            logger.warning("Cannot write the cache %s: %s", self._cache, error)


def _check_lineage(lineage: str, served: Served) -> None:
    if lineage != served.state.lineage:
        raise ModelNotFoundError(
            f"The model {served.state.model!r} in the store was started afresh. "
            "Open a new scorer to use it."
        )


_following: "weakref.WeakSet[Mirror]" = weakref.WeakSet()


def _after_fork() -> None:
    for mirror in list(_following):
        mirror.restart_in_child()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)

"""Keeps a copy of a model in memory, following the store from a background thread.

There are two tables of weights. Calls read one while commits go into the other, and then they swap.
Whatever goes wrong with the store, the last good version stays.
"""

import logging
import os
import re
import threading
import time
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from stream_ctr.errors import ConfigError, CorruptModelError, ModelNotFoundError, StreamCtrError
from stream_ctr.scoring.cache import read_cache, write_cache
from stream_ctr.scoring.served import Draft, Served
from stream_ctr.scoring.tables import Patch, Tables
from stream_ctr.store import open_store
from stream_ctr.store.catalog import choose_model, load_model, split_name, version_name
from stream_ctr.store.frames import damage_reported
from stream_ctr.store.history import HistoryMovedError, read_head, read_log
from stream_ctr.store.serving import Serving, read_serving

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.02
_TURNS_PER_CHOICE = 5  # polls of the head, for each look at what is promoted and pinned
_TURNS_PER_DOUBT = 10 * _TURNS_PER_CHOICE  # of the store's stamp, which a network disk may delay
_LONGEST_PAUSE_SECONDS = 0.5
_SAVE_SECONDS = 60.0


class _Spare(NamedTuple):
    tables: Tables
    owner: "weakref.ref[Served]"  # alive for as long as a call is reading the weights
    owed: list[Patch]


class Mirror:
    _MEANWHILE = "Serving the last good version meanwhile."

    def __init__(self, address: str, model: str | None, cache: Path | None, wait: float) -> None:
        if cache and cache.resolve() == Path(address).resolve():
            raise ConfigError(f"The cache would overwrite the store {cache}. Give it another path.")
        self.problem: str | None = None  # why the store cannot be followed just now
        self._address, self._given, self._cache = address, model, cache
        self._store = open_store(address)
        self._serving, self._turns, self._is_choice_lost = Serving(), -1, False
        self._stamp: object = None
        self._after_turn: Callable[[], None] = lambda: None
        self._spare: _Spare | None = None
        self._saved: tuple[str, float] | None = None  # a version, and when
        self._closed = threading.Event()
        self.pid = os.getpid()
        try:
            self._begin(wait)
        except BaseException:
            self._store.close()
            raise

    @property
    def is_pinned(self) -> bool:
        return self._serving.pins.get(self.served.state.model) == self.served.version

    def _begin(self, wait: float) -> None:
        self.served = self._load_first(wait)

    def _load_first(self, wait: float) -> Served:
        give_up_at, told = time.monotonic() + wait, set()
        while True:
            try:
                self._serving = read_serving(self._store)
                name = choose_model(self._store, self._given or self._serving.model)
                self._given = self._given and name
                return self._load(self._pinned(name), None)
            except ConfigError:
                raise
            except StreamCtrError as error:
                if cached := self._load_cached():
                    self._report(str(error))
                    return cached
                if time.monotonic() >= give_up_at:
                    raise
                if (gist := _gist(str(error))) not in told:
                    told.add(gist)
                    logger.warning("%s Waiting up to %g seconds in all.", error, wait)
            time.sleep(5 * _POLL_SECONDS)

    def _load_cached(self) -> Served | None:
        if self._cache is None or not self._cache.exists():
            return None
        try:
            cached, serving = read_cache(self._cache)
        except (OSError, StreamCtrError) as error:
            logger.warning("Cannot use the cache %s: %s", self._cache, error)
            return None
        name = cached.state.model
        if self._given not in (None, name, version_name(name, cached.version)):
            return None
        if serving.chosen_at > self._serving.chosen_at:
            self._serving = serving
        return cached

    def _load(self, source: str, previous: Served | None) -> Served:
        draft = load_model(self._store, source, Draft, served_only=True)
        with damage_reported():
            served = draft.finish(previous)
        served.state.insist_on_both_labels()
        if previous:
            _check_lineage(served.state.lineage, previous, self._serving)
        return served

    def _pinned(self, name: str) -> str:
        return version_name(name, self._serving.pins.get(name))

    def _source(self) -> str:
        """The model, or the kept version, that should be served now."""
        if self._turns % _TURNS_PER_CHOICE == 0 or self.problem:
            stored = read_serving(self._store)
            self._is_choice_lost = stored.chosen_at < self._serving.chosen_at
            if stored.chosen_at > self._serving.chosen_at:
                self._serving = stored
        promoted = self._serving.promoted_lineage and self._serving.model
        return self._pinned(self._given or promoted or self.served.state.model)

    def _is_unchanged(self) -> bool:
        """Spares a read, in which the thread would take the GIL from callers many times."""
        before, self._stamp = self._stamp, self._store.stamp()
        is_trusted = before is not None and self._turns % _TURNS_PER_DOUBT and not self.problem
        return bool(is_trusted) and self._stamp == before

    def refresh(self) -> None:
        """Catch up with the store."""
        self._turns += 1
        if self._is_unchanged():
            return
        served, source = self.served, self._source()
        head = read_head(self._store, source)
        if head is None:
            raise ModelNotFoundError(f"The model {source!r} has gone from {self._store.address}.")
        _check_lineage(head.lineage, served, self._serving)
        if (split_name(source)[0], head.lineage) != (served.state.model, served.state.lineage):
            self._switch(source)
            logger.info("Serving the model %r.", source)
        elif head.version != served.version and not self._follow_log(source, head.version):
            self._switch(source)
        if self._is_choice_lost:
            raise ModelNotFoundError(
                f"{self._store.address} has lost the last promotion or rollback, which this scorer "
                "still follows. A running trainer puts it back; otherwise make it again."
            )

    def _switch(self, source: str) -> None:
        self._spare = None
        self.served = self._load(source, self.served)

    def _follow_log(self, source: str, version: str) -> bool:
        served = self.served
        draft = Draft(served.state, self._take_spare(served))
        try:
            with damage_reported():
                frames = read_log(self._store, source, served.version, version)
                patches = [draft.patch(frame) for frame in frames]
                self.served = draft.finish(served)
        except (HistoryMovedError, CorruptModelError):
            # A pin began or ended, we fell behind the log, a failover rewrote it, or a snapshot
            # may cover its damage.
            return False
        self._spare = _Spare(served.tables, weakref.ref(served), patches)
        return True

    def _take_spare(self, served: Served) -> Tables:
        """Tables equal to the served ones, that no call is reading."""
        spare, self._spare = self._spare, None
        if spare is None or spare.owner() is not None:
            return served.tables.copy()
        for patch in spare.owed:
            spare.tables.apply(patch)
        return spare.tables

    def start(self, after_turn: Callable[[], None] | None = None) -> None:
        self._after_turn = after_turn or self._after_turn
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
        self._thread.join(4 * _LONGEST_PAUSE_SECONDS)

    def _follow(self) -> None:
        pause = _POLL_SECONDS
        while not self._closed.wait(pause):
            try:
                self._after_turn()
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
        if self.problem is None or _gist(problem) != _gist(self.problem):
            logger.warning("%s %s", problem, self._MEANWHILE)
        self.problem = problem

    def _save(self, interval: float = _SAVE_SECONDS) -> None:
        if self._cache is None:
            return
        served, now = self.served, time.monotonic()
        if self._saved and (self._saved[0] == served.version or now - self._saved[1] < interval):
            return
        self._saved = served.version, now
        try:
            write_cache(self._cache, served, self._serving)
        except OSError as error:
            logger.warning("Cannot write the cache %s: %s", self._cache, error)


def _gist(problem: str) -> str:
    """Without its counts, which can change at every look."""
    return re.sub(r"\b\d[\d,]*", "", problem)


def _check_lineage(lineage: str, served: Served, serving: Serving) -> None:
    if lineage not in (served.state.lineage, serving.promoted_lineage):
        raise ModelNotFoundError(
            "The model in the store was started afresh. To serve it, run `stream-ctr promote`."
        )


_following: "weakref.WeakSet[Mirror]" = weakref.WeakSet()


def _after_fork() -> None:
    for mirror in list(_following):
        mirror.restart_in_child()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)

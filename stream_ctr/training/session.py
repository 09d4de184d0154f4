"""Takes a model's lease, loads or makes the model, and gives the lease back."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from stream_ctr.config import DEFAULT_MODEL, SECOND, Config, ModelSettings, Section
from stream_ctr.errors import ConfigError, StoppedError, StreamCtrError, UnavailableError
from stream_ctr.store.base import Store
from stream_ctr.store.catalog import split_name
from stream_ctr.store.history import load, read_head
from stream_ctr.store.lease import PULSE_INTERVAL, Lease
from stream_ctr.store.state import State
from stream_ctr.training.alerts import Alerts, refuse_shared_ids
from stream_ctr.training.committer import Committer
from stream_ctr.training.model import Model
from stream_ctr.training.rejects import Rejects
from stream_ctr.training.runtime import Runtime
from stream_ctr.training.versions.keeping import Keeper

logger = logging.getLogger(__name__)

_STANDBY_INTERVAL = SECOND // 4


class Session(NamedTuple):
    model: Model
    committer: Committer


@contextmanager
def holding(lease: Lease, runtime: Runtime) -> Iterator[None]:
    def renew() -> None:
        with suppress(StreamCtrError):  # the next write notices and says what is wrong
            lease.renew(runtime.now())

    stop_renewing = runtime.repeat(PULSE_INTERVAL, renew)
    try:
        yield
    finally:
        stop_renewing()
        with suppress(StreamCtrError):  # it will expire
            lease.release()


class Trainer:
    """One process's claim to train one model, over any number of sessions.

    With `stand_by`, it waits for as long as another process trains the model or the store is away.
    """

    def __init__(
        self, config: Config, store: Store, rejects: Rejects, runtime: Runtime, *, stand_by: bool
    ) -> None:
        self.name = config.model or DEFAULT_MODEL
        if split_name(self.name)[1]:
            raise ConfigError(
                f"{self.name!r} is a kept version, which never changes. To train on from it, use "
                "`stream-ctr rollback --rewind`, or export it and import it under a new name."
            )
        self._config, self._store, self._rejects, self._runtime = config, store, rejects, runtime
        self._stand_by = stand_by
        self._patience = None if stand_by else 60 * SECOND
        self._lineage: str | None = None
        self._is_new = True

    @contextmanager
    def session(self, is_done: Callable[[], bool] = lambda: False) -> Iterator[Session]:
        """Raises `StoppedError` if it is stopped while standing by, or the work `is_done` by then."""
        runtime = self._runtime
        lease = Lease(self._store, self.name, runtime.random_id(), is_first=self._is_new)
        self._is_new = False
        runtime.persist(lambda: self._acquire(lease, is_done), self._patience)
        with holding(lease, runtime):
            session = runtime.persist(lambda: self._open(lease), self._patience)
            try:
                yield session
            finally:
                if session.model.version:
                    self._lineage = session.model.state.lineage

    def _acquire(self, lease: Lease, is_done: Callable[[], bool]) -> None:
        first_rival, announced = None, False
        while not (self._runtime.stopping or (lease.rival != first_rival and is_done())):
            self._check_lineage()
            if lease.try_acquire(self._runtime.now(), needs_model=self._lineage is not None):
                return
            first_rival = first_rival or lease.rival
            if lease.rival != first_rival and not self._stand_by:
                raise ConfigError(
                    f"The model {self.name!r} is being trained by {lease.rival}. "
                    "Stop that first, or choose another --model."
                )
            if lease.rival and not announced:
                logger.info("Standing by: %s holds the model %r.", lease.rival, self.name)
                announced = True
            self._runtime.outage = None  # the store has answered, though our wait goes on
            self._runtime.sleep(_STANDBY_INTERVAL)
        raise StoppedError("Stopped before training began.")

    def _check_lineage(self) -> None:
        head = read_head(self._store, self.name)
        self._insist_on_lineage(head.lineage if head else None)

    def _insist_on_lineage(self, found: str | None) -> None:
        if self._lineage and found is None:
            raise UnavailableError(
                f"The model {self.name!r} has gone from {self._store.address}, and this process will "
                "not start it afresh. Its trainer may restore it; else restore the store, or restart."
            )
        if self._lineage and found != self._lineage:
            raise ConfigError(
                f"The model {self.name!r} was replaced by another of the same name. "
                "Start this process again to train the new one."
            )
        self._lineage = found

    def _open(self, lease: Lease) -> Session:
        loaded = load(self._store, self.name, Model)
        self._insist_on_lineage(loaded[0].lineage if loaded else None)
        if loaded:
            model = loaded[1]
            model.state.settings = adopt_settings(model.state.settings, self._config, self.name)
        else:
            settings = ModelSettings(**{name: getattr(self._config, name) for name in _SECTIONS})
            lineage, now = self._runtime.random_id(), self._runtime.now()
            model = Model(
                State(model=self.name, lineage=lineage, settings=settings, started_at=now)
            )
        keeper = Keeper(model, self._store, self._config.versions, self._runtime)
        keeper.keep_if_due()  # so that a bad replay into an old model can be rolled back
        model.start_training()
        alerts = Alerts(model, self._rejects)

        def before_commit() -> None:
            if self._config.guard.enabled:
                refuse_shared_ids(model.state.counters.reused_ids, model.state.counters.impressions)
            alerts.update()
            self._rejects.flush()

        committer = Committer(
            model,
            self._store,
            lease,
            self._runtime,
            before_commit,
            keeper.keep_if_due,
            self._patience,
            may_serve=self._config.serve,
        )
        return Session(model, committer)


_SECTIONS = tuple(ModelSettings.model_fields)


def adopt_settings(stored: ModelSettings, given: ModelSettings, name: str) -> ModelSettings:
    """Settings left unsaid are the model's own. Of the others, only the join's may change."""
    differences = []
    for section in ("features", "learner"):
        ours, theirs = getattr(stored, section), getattr(given, section)
        differences += [
            f"{section}.{key} = {_shown(ours, key)}, not {_shown(theirs, key)}"
            for key in sorted(theirs.model_fields_set)
            if getattr(ours, key) != getattr(theirs, key)
        ]
    if differences:
        raise ConfigError(
            f"The model {name!r} was made with {'; '.join(differences)}. Its weights mean nothing "
            "under other settings. Leave these out to carry on with it, or train a new model "
            "beside it with --model NAME."
        )
    changes = {key: getattr(given.join, key) for key in given.join.model_fields_set}
    return stored.model_copy(update={"join": stored.join.model_copy(update=changes)})


def _shown(section: Section, key: str) -> object:
    dumped = section.model_dump(mode="json", exclude_defaults=key == "fields")
    return dumped.get(key, {})

"""Keeps versions of a model: one now and then while it trains, and others on demand."""

import logging
from contextlib import suppress

from stream_ctr.config import MINUTE, VersionSettings
from stream_ctr.errors import StreamCtrError, UnavailableError
from stream_ctr.store import catalog
from stream_ctr.store.base import Store
from stream_ctr.store.history import read_head
from stream_ctr.store.journal import Journal, RefusedError
from stream_ctr.store.serving import read_serving
from stream_ctr.training.model import Model
from stream_ctr.training.runtime import Runtime

logger = logging.getLogger(__name__)

_ABANDONED_AFTER = 10 * MINUTE  # a version that is still not whole
_RETRY_AFTER = 10 * MINUTE


def write_copy(store: Store, name: str, model: Model, runtime: Runtime) -> None:
    """Write a committed model under a name that has neither a model nor a trainer."""
    assert model.version
    try:
        model.write_snapshot(Journal(store, name, None), runtime.random_id(), model.version)
    except RefusedError:
        head = read_head(store, name)
        if head is None or head.version != model.version:
            raise UnavailableError(
                f"Another process is writing {name!r} in {store.address}. Try again."
            ) from None


def keep_version(store: Store, model: Model, runtime: Runtime, *, is_automatic: bool) -> str:
    """Returns the name, MODEL@VERSION, that it is kept under."""
    name = catalog.version_name(model.state.model, model.version)
    is_kept = read_head(store, name) is not None
    if not (is_kept and is_automatic):
        # Listed first, so that what a crash leaves behind can be found and cleared.
        keeping = catalog.Keeping(since=runtime.now(), is_automatic=is_automatic)
        catalog.list_version(store, name, keeping)
    if not is_kept:
        try:
            write_copy(store, name, model, runtime)
        except StreamCtrError:
            with suppress(StreamCtrError):  # if it filled the store, commits need that room
                if read_head(store, name) is None:
                    catalog.delete_version(store, name)
            raise
    return name


class Keeper:
    def __init__(
        self, model: Model, store: Store, settings: VersionSettings, runtime: Runtime
    ) -> None:
        self._model, self._store, self._settings, self._runtime = model, store, settings, runtime
        self._due_at = model.state.started_at + settings.every

    def keep_if_due(self) -> None:
        """Call only while memory is as committed. A failure here never stops training."""
        model, settings, now = self._model, self._settings, self._runtime.now()
        if now < self._due_at or not (settings.keep and model.state.has_both_labels):
            return
        try:
            whole = [kept for kept in self._automatic() if kept.lineage == model.state.lineage]
            if whole and 0 <= now - whole[-1].keeping.since < settings.every:
                self._due_at = whole[-1].keeping.since + settings.every
                return
            name = keep_version(self._store, model, self._runtime, is_automatic=True)
            self._due_at = now + settings.every
            self._prune(now)
            logger.info("Kept the version %s.", name)
        except StreamCtrError as error:
            self._due_at = now + min(settings.every, _RETRY_AFTER)
            logger.warning("Cannot keep a version to roll back to. %s", error)

    def _automatic(self) -> list[catalog.Kept]:
        kept = catalog.kept_versions(self._store, self._model.state.model)
        return [each for each in kept if each.keeping.is_automatic]

    def _prune(self, now: int) -> None:
        name = self._model.state.model
        versions = catalog.kept_versions(self._store, name)
        rotating = [kept for kept in versions if kept.lineage and kept.keeping.is_automatic]
        abandoned = [
            kept
            for kept in versions
            if not kept.lineage and now - kept.keeping.since > _ABANDONED_AFTER
        ]
        for kept in rotating[: -self._settings.keep] + abandoned:
            if kept.version != read_serving(self._store).pins.get(name):
                catalog.delete_version(self._store, kept.name)

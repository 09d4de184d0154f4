"""Makes a model the served one, unless that would make rankers' calls fail."""

from contextlib import suppress
from typing import Any

from stream_ctr.errors import ConfigError, CorruptModelError
from stream_ctr.store import catalog
from stream_ctr.store.base import Store
from stream_ctr.store.history import read_state
from stream_ctr.store.lease import live_trainer
from stream_ctr.store.serving import Serving, choose
from stream_ctr.store.state import State
from stream_ctr.training.runtime import Runtime
from stream_ctr.training.versions.shelf import load_servable


def promote(store: Store, given: str, *, force: bool = False) -> dict[str, Any]:
    """Serve a model's latest commits, or with MODEL@VERSION that version alone."""
    name, version = catalog.split_name(given := catalog.resolve(store, given))
    model, now = load_servable(store, given), Runtime().now()
    previous, served = catalog.served_model(store), None
    if previous and previous != name:
        with suppress(CorruptModelError):  # all the more reason to replace it
            served = read_state(store, previous)
    if served and not force:
        _insist_that_calls_work(served, model.state)

    def promoted(old: Serving) -> Serving:
        pins = old.unpinned(name) | ({name: version} if version else {})
        return Serving(model=name, promoted_lineage=model.state.lineage, pins=pins)

    choose(store, now, promoted)
    trainer, fields = live_trainer(store, name, now), model.state.fields.keys()
    before = served.fields.keys() if served else fields
    return {
        "model": name,
        "version": model.version,
        "pinned": bool(version),
        "previous_model": previous,
        "trainer": trainer and str(trainer),
        "added_fields": sorted(fields - before),
        "dropped_fields": sorted(before - fields),
    }


def _insist_that_calls_work(served: State, new: State) -> None:
    ours = new.settings.learner.outcome_names
    if lost := [name for name in served.settings.learner.outcome_names if name not in ours]:
        raise ConfigError(
            f"The model {new.model!r} lacks the served model's outcome {lost[0]!r}, so calls that "
            "give its worth would fail. Use --force if your rankers give none."
        )
    wanted = sorted(name for name in served.fields if name.startswith("item."))
    if wanted and not (new.has_unlisted_fields or new.fields.keys() & wanted):
        raise ConfigError(
            f"The model {new.model!r} knows none of the served model's item fields "
            f"({', '.join(wanted[:20])}), so calls to `rank` would fail. Train it with those as the "
            "item's fields, or use --force if your rankers already send its own."
        )

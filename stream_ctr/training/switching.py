"""An operator's choice of what is served: promotion, rollback, and rewinding the training."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from stream_ctr.errors import ConfigError, CorruptModelError, ModelNotFoundError, UnavailableError
from stream_ctr.store import catalog
from stream_ctr.store.base import Store
from stream_ctr.store.history import load, make_version, read_head, read_state, sequence_of
from stream_ctr.store.journal import Journal, RefusedError
from stream_ctr.store.lease import Lease, live_trainer
from stream_ctr.store.serving import Serving, choose, read_serving
from stream_ctr.store.state import Span, State
from stream_ctr.training.keeping import keep_version
from stream_ctr.training.model import Model
from stream_ctr.training.runtime import Runtime
from stream_ctr.training.session import holding
from stream_ctr.training.shelf import load_whole
from stream_ctr.training.stored import StoredModel


def promote(store: Store, given: str, *, force: bool = False) -> dict[str, Any]:
    """Serve a model's latest commits, or with MODEL@VERSION that version alone."""
    name, version = catalog.split_name(given)
    model, now = _servable(store, given), Runtime().now()
    previous = catalog.served_model(store)
    if previous not in (None, name) and not force:
        _insist_that_calls_work(read_state(store, previous or ""), model.state)

    def promoted(old: Serving) -> Serving:
        pins = old.unpinned(name) | ({name: version} if version else {})
        return Serving(model=name, promoted_lineage=model.state.lineage, pins=pins)

    choose(store, now, promoted)
    trainer = live_trainer(store, name, now)
    return {
        "model": name,
        "version": model.version,
        "pinned": bool(version),
        "previous_model": previous,
        "trainer": trainer and str(trainer),
    }


def roll_back(
    store: Store, given: str | None, to: str | None, *, rewind: bool, leave_out: Sequence[Span] = ()
) -> dict[str, Any]:
    """Pin a kept version: the one asked for, or else the latest before the one in service."""
    name, named = catalog.split_name(catalog.choose_model(store, given))
    kept, runtime = _find_version(store, name, to or named, stays=rewind), Runtime()
    model = _servable(store, kept.name)

    def pinned(old: Serving) -> Serving:
        return old.model_copy(update={"pins": old.pins | {name: kept.version}})

    serving = choose(store, runtime.now(), pinned)
    undo = _rewind(store, load_whole(store, kept.name), leave_out, runtime) if rewind else None
    return {
        "model": name,
        "version": kept.version,
        "learned": model.state.counters.learned,
        "is_served": serving.model == name,
        "rewound": rewind,
        "kept_before_rewind": undo,
    }


def unpin(store: Store, given: str | None) -> dict[str, Any]:
    name = catalog.split_name(catalog.choose_model(store, given))[0]
    if name not in read_serving(store).pins:
        raise ConfigError(f"The model {name!r} is not pinned: there is no rollback to end.")
    version = _servable(store, name).version
    choose(store, Runtime().now(), lambda old: old.model_copy(update={"pins": old.unpinned(name)}))
    return {"model": name, "version": version}


def _servable(store: Store, name: str) -> StoredModel:
    """Read in full, so that scorers are never sent to a model that they cannot load."""
    loaded = load(store, name, StoredModel, served_only=True)
    if loaded is None:
        raise catalog.not_found(store, name)
    loaded[1].state.insist_on_both_labels()
    return loaded[1]


def _insist_that_calls_work(served: State | None, new: State) -> None:
    ours = new.settings.learner.outcome_names
    if served and (lost := [o for o in served.settings.learner.outcome_names if o not in ours]):
        raise ConfigError(
            f"The model {new.model!r} lacks the served model's outcome {lost[0]!r}, so calls that "
            "give its worth would fail. Use --force if your rankers give none."
        )
    wanted = sorted(name for name in served.fields if name.startswith("item.")) if served else []
    if wanted and not (new.has_unlisted_fields or new.fields.keys() & wanted):
        raise ConfigError(
            f"The model {new.model!r} knows none of the served model's item fields "
            f"({', '.join(wanted[:20])}), so calls to `rank` would fail. Train it with those as the "
            "item's fields, or use --force if your rankers already send its own."
        )


def _find_version(store: Store, name: str, wanted: str, *, stays: bool) -> catalog.Kept:
    """With `stays`, a version that is pinned already is the one meant."""
    head, pin = None, read_serving(store).pins.get(name)
    with suppress(CorruptModelError):  # then a version is the way to mend it
        head = read_head(store, name)
    versions = [kept for kept in catalog.kept_versions(store, name) if kept.lineage]
    versions = [kept for kept in versions if head is None or kept.lineage == head.lineage]
    if head is None and not versions:
        raise catalog.not_found(store, name)
    if wanted := wanted or (pin if stays and pin else ""):
        found = [
            kept for kept in versions if kept.version.lstrip("0").startswith(wanted.lstrip("0"))
        ]
        exact = [kept for kept in found if str(sequence_of(kept.version)) == wanted.lstrip("0")]
        if len(exact or found) != 1:
            raise catalog.not_found(store, catalog.version_name(name, wanted))
        return (exact or found)[0]
    current = pin or (head and head.version)
    earlier = [kept for kept in versions if not current or kept.version < current]
    if not earlier:
        raise ModelNotFoundError(
            f"No version of the model {name!r} is kept from before {current}. A trainer keeps one "
            "every hour by default, and `stream-ctr snapshot` keeps one now."
        )
    return max(earlier, key=lambda kept: kept.version)


def _rewind(store: Store, model: Model, leave_out: Sequence[Span], runtime: Runtime) -> str | None:
    """Make a version the model's next commit. Returns the name of the commit that it replaced.

    Taking the lease fences a running trainer out. It stands by, and then loads what it finds.
    """
    name, replaced, sequence = model.state.model, None, sequence_of(model.version or "0")
    lease = Lease(store, name, runtime.random_id())
    lease.seize(runtime.now())
    with holding(lease, runtime):
        journal = Journal(store, name, lease.token)
        with suppress(CorruptModelError, ModelNotFoundError):  # then there is nothing to lose
            journal.refresh()
            latest = load_whole(store, name)
            replaced = keep_version(store, latest, runtime, is_automatic=False)
            leave_out = [*latest.state.left_out, *leave_out]
            del latest
        sequence = max(sequence, sequence_of(journal.head.version) if journal.head else 0)
        model.state.left_out = sorted({*model.state.left_out, *leave_out})
        model.state.committed_at = runtime.now()
        version = make_version(sequence + 1, runtime.random_id())
        try:
            model.write_snapshot(journal, runtime.random_id(), version)
        except RefusedError:
            raise UnavailableError(
                f"The version is pinned, but {store.address} changed under the rewind. Run it again."
            ) from None
    catalog.list_model(store, name)
    return replaced

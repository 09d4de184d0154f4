"""Lists, copies and deletes the models in a store."""

from typing import Any

from stream_ctr.config import describe_time
from stream_ctr.errors import ConfigError, CorruptModelError
from stream_ctr.store import catalog
from stream_ctr.store.base import Store
from stream_ctr.store.history import read_head, read_state
from stream_ctr.store.lease import live_trainer
from stream_ctr.store.serving import read_serving
from stream_ctr.training.model import Model
from stream_ctr.training.runtime import Runtime
from stream_ctr.training.stored import StoredModel
from stream_ctr.training.versions.keeping import keep_version
from stream_ctr.training.versions.publishing import publish


def load_whole(store: Store, given: str | None) -> Model:
    return catalog.load_model(store, catalog.choose_model(store, given), Model)


def load_servable(store: Store, name: str) -> StoredModel:
    """Read in full, so that scorers are never sent to a model that they cannot load."""
    model = catalog.load_model(store, name, StoredModel, served_only=True)
    model.state.insist_on_both_labels()
    return model


def snapshot(store: Store, given: str | None) -> dict[str, Any]:
    model = load_whole(store, given)
    keep_version(store, model, Runtime(), is_automatic=False)
    return _summary(model)


def copy_model(source: Store, given: str | None, target: Store, name: str | None) -> dict[str, Any]:
    """Of a pinned model, that version. The copy keeps its lineage, so that scorers and trainers
    which lost the model take it back.
    """
    given = catalog.choose_model(source, given)
    model = load_whole(source, catalog.version_name(given, read_serving(source).pins.get(given)))
    is_served = publish(target, name or model.state.model, model, "--model")
    return {**_summary(model), "served": is_served}


def delete(store: Store, given: str, *, force: bool = False) -> None:
    given = catalog.resolve(store, given)
    (name, version), serving, now = catalog.split_name(given), read_serving(store), Runtime().now()
    if version:
        if given not in [kept.name for kept in catalog.kept_versions(store, name)]:
            raise catalog.not_found(store, given)
        if serving.pins.get(name) == version:
            raise ConfigError(f"{given} is pinned. End that first: `stream-ctr rollback --undo`.")
        catalog.delete_version(store, given)
        return
    if name not in catalog.model_names(store):
        raise catalog.not_found(store, name)
    if trainer := live_trainer(store, name, now):
        raise ConfigError(f"The model {name!r} is being trained by {trainer}. Stop that first.")
    if serving.model == name and not force:
        raise ConfigError(
            f"The model {name!r} is the served one. Promote another first, or use --force."
        )
    catalog.delete_model(store, name, now)


def list_models(store: Store) -> dict[str, Any]:
    serving, now, models = read_serving(store), Runtime().now(), []
    for name in catalog.model_names(store):
        trainer = live_trainer(store, name, now)
        versions = [
            {
                **_describe(store, kept.name),
                "automatic": kept.keeping.is_automatic,
                "undone": kept.keeping.is_undone,
            }
            for kept in catalog.kept_versions(store, name)
            if kept.lineage
        ]
        models.append(
            {
                "model": name,
                "served": name == serving.model,
                "pinned_version": serving.pins.get(name),
                "trainer": trainer and str(trainer),
                **_describe(store, name),
                "versions": sorted(versions, key=lambda each: each["version"] or "", reverse=True),
            }
        )
    return {"served_model": serving.model, "models": models}


def _describe(store: Store, name: str) -> dict[str, Any]:
    """All None for a model that is lost or damaged, which must not hide the others."""
    try:
        head, state = read_head(store, name), read_state(store, name) or read_state(store, name)
    except CorruptModelError:
        head = state = None
    return {
        "version": head and head.version,
        "committed_at": state and describe_time(state.committed_at),
        "learned": state and state.counters.learned,
        "log_loss": state and state.summary.log_loss,
        "bytes": head and head.snapshot.size + head.log_size,
    }


def _summary(model: Model) -> dict[str, Any]:
    figures = model.report()
    return {name: figures[name] for name in ("model", "version", "learned", "digest")}

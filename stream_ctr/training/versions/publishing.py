"""Adds a model that was made elsewhere to a store."""

from stream_ctr.errors import ConfigError
from stream_ctr.store import catalog
from stream_ctr.store.base import Store
from stream_ctr.store.history import read_head
from stream_ctr.store.serving import Serving, uphold
from stream_ctr.training.model import Model
from stream_ctr.training.runtime import Runtime
from stream_ctr.training.versions.keeping import write_copy


def publish(store: Store, name: str, model: Model, name_argument: str) -> bool:
    """Returns whether it is served, as the store's first. Errors point to `name_argument`."""
    if catalog.split_name(name)[1]:
        raise ConfigError(f"{name!r} names a version. Give a model's name, without @.")
    if read_head(store, name):
        raise ConfigError(
            f"{store.address} already has a model {name!r}. Give this one another name with "
            f"{name_argument}, and promote it; or delete that one first."
        )
    model.state.model = name
    catalog.list_model(store, name)
    write_copy(store, name, model, Runtime())
    return uphold(store, Serving(), name if model.state.has_both_labels else None).model == name

"""Which models a store holds, and which one it serves."""

from stream_ctr.config import DEFAULT_MODEL, suggest
from stream_ctr.errors import ModelNotFoundError
from stream_ctr.store.base import Store
from stream_ctr.store.history import record_of

_CATALOG = "catalog"
_SERVED = "served"
_MODEL = "model/"


def model_names(store: Store) -> list[str]:
    fields = store.fields(_CATALOG)
    return sorted(field.removeprefix(_MODEL) for field in fields if field.startswith(_MODEL))


def served_model(store: Store) -> str | None:
    name = store.read_one(_CATALOG, _SERVED)
    return name.decode() if name else None


def choose_model(store: Store, given: str | None) -> str:
    """The model that a reader means: the one named, or else the served one, or else the only one."""
    if name := given or served_model(store):
        return name
    names = model_names(store)
    return names[0] if len(names) == 1 else DEFAULT_MODEL


def list_model(store: Store, name: str) -> None:
    store.write(_CATALOG, expect={}, put={_MODEL + name: b"1"})


def serve_if_first(store: Store, name: str) -> str:
    """Serve this model unless another is served already. Returns the one that is."""
    store.write(_CATALOG, expect={_SERVED: None}, put={_SERVED: name.encode()})
    return served_model(store) or name


def delete_model(store: Store, name: str) -> None:
    store.write(_CATALOG, expect={_SERVED: name.encode()}, put={}, delete=[_SERVED])
    store.write(record_of(name), expect={}, put={}, delete=store.fields(record_of(name)))
    store.write(_CATALOG, expect={}, put={}, delete=[_MODEL + name])


def not_found(store: Store, name: str) -> ModelNotFoundError:
    if others := [other for other in model_names(store) if other != name]:
        lost = " It was the served one: train it again, or name another." * (
            served_model(store) == name
        )
        return ModelNotFoundError(
            f"{store.address} has no model {name!r}.{lost} {suggest(name, others)}"
        )
    return ModelNotFoundError(
        f"{store.address} has no model {name!r}, nor any other. Check the address, or train one "
        "with `stream-ctr replay` or `stream-ctr train`."
    )

"""Which models a store holds, and which versions of them it keeps.

A kept version is a model of its own that never changes, stored under the name MODEL@VERSION.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from stream_ctr.config import DEFAULT_MODEL, suggest
from stream_ctr.errors import CorruptModelError, ModelNotFoundError
from stream_ctr.store.base import Store
from stream_ctr.store.frames import damage_reported
from stream_ctr.store.history import R, load, read_head, record_of
from stream_ctr.store.serving import CATALOG, Serving, choose, read_serving
from stream_ctr.store.state import Document, State

_MODEL, _VERSION = "model/", "version/"


class Keeping(Document):
    since: int
    is_automatic: bool
    is_undone: bool = False  # by a rewind to before it


class Kept(NamedTuple):
    name: str  # MODEL@VERSION
    keeping: Keeping
    lineage: str | None  # None if it is not whole

    @property
    def version(self) -> str:
        return split_name(self.name)[1]


def version_name(model: str, version: str | None) -> str:
    return f"{model}@{version}" if version else model


def split_name(name: str) -> tuple[str, str]:
    """The model, and the version or ""."""
    model, _, version = name.partition("@")
    return model, version


def model_names(store: Store) -> list[str]:
    fields = store.fields(CATALOG)
    return sorted(field.removeprefix(_MODEL) for field in fields if field.startswith(_MODEL))


def kept_versions(store: Store, model: str) -> list[Kept]:
    """Oldest first."""
    fields = [field for field in store.fields(CATALOG) if field.startswith(f"{_VERSION}{model}@")]
    kept = []
    for field, stored in zip(fields, store.read(CATALOG, fields), strict=True):
        if stored:
            name, head = field.removeprefix(_VERSION), None
            keeping = Keeping(since=0, is_automatic=False)
            with suppress(CorruptModelError), damage_reported():  # or it could not be deleted
                keeping, head = Keeping.parse(stored), read_head(store, name)
            kept.append(Kept(name, keeping, head.lineage if head else None))
    return sorted(kept, key=lambda each: each.keeping.since)


def resolve(store: Store, name: str) -> str:
    """MODEL@NUMBER stands for the kept version that begins with that number, if just one does."""
    model, number = split_name(name)
    if not number.isdigit():
        return name
    start = f"{number:0>8}-"
    found = [kept.name for kept in kept_versions(store, model) if kept.version.startswith(start)]
    return found[0] if len(found) == 1 else name


def served_model(store: Store) -> str | None:
    return read_serving(store).model


def choose_model(store: Store, given: str | None) -> str:
    """The model that a reader means: the one named, or else the served one, or else the only one."""
    if name := given or served_model(store):
        return resolve(store, name)
    names = model_names(store)
    return names[0] if len(names) == 1 else DEFAULT_MODEL


def list_model(store: Store, name: str) -> None:
    store.write(CATALOG, expect={}, put={_MODEL + name: b"1"})


def list_version(store: Store, name: str, keeping: Keeping) -> None:
    store.write(CATALOG, expect={}, put={_VERSION + name: keeping.dump()})


def delete_version(store: Store, name: str) -> None:
    _clear(store, name)
    store.write(CATALOG, expect={}, put={}, delete=[_VERSION + name])


def delete_model(store: Store, name: str, now: int = 0) -> None:
    """With its versions. The bulk goes first, as a full Redis takes no other write."""
    for kept in kept_versions(store, name):
        delete_version(store, kept.name)
    _clear(store, name)

    def without_it(old: Serving) -> Serving:
        others = Serving() if old.model == name else old
        return others.model_copy(update={"pins": old.unpinned(name)})

    if without_it(serving := read_serving(store)) != serving:
        choose(store, now, without_it)
    store.write(CATALOG, expect={}, put={}, delete=[_MODEL + name])


def _clear(store: Store, name: str) -> None:
    if fields := store.fields(record_of(name)):
        store.write(record_of(name), expect={}, put={}, delete=fields)


def load_model(
    store: Store, name: str, start: Callable[[State], R], *, served_only: bool = False
) -> R:
    """As `history.load`, for a model that has to be there."""
    loaded = load(store, name, start, served_only=served_only)
    if loaded is None:
        raise not_found(store, name)
    return loaded[1]


def not_found(store: Store, name: str) -> ModelNotFoundError:
    model, version = split_name(name)
    if version:
        whole = [kept.version for kept in kept_versions(store, model) if kept.lineage]
        unpin = f" It is pinned: `stream-ctr promote {model}` serves the latest again." * (
            read_serving(store).pins.get(model) == version
        )
        return ModelNotFoundError(
            f"{store.address} keeps no version {version} of the model {model!r}.{unpin} "
            f"It keeps: {', '.join(whole) or 'none'}."
        )
    if others := [other for other in model_names(store) if other != name]:
        lost = " It was the served one: train it again, or promote another." * (
            served_model(store) == name
        )
        return ModelNotFoundError(
            f"{store.address} has no model {name!r}.{lost} {suggest(name, others)}"
        )
    return ModelNotFoundError(
        f"{store.address} has no model {name!r}, nor any other. Check the address, or train one "
        "with `stream-ctr replay` or `stream-ctr train`."
    )

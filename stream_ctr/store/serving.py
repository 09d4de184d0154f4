"""Which model a store serves, and which models are pinned to a kept version."""

from collections.abc import Callable

from pydantic import Field

from stream_ctr.store.base import Store
from stream_ctr.store.state import Document

CATALOG = "catalog"
_SERVED = "served"


class Serving(Document):
    model: str | None = None
    promoted_lineage: str | None = None  # None if the model is served only for being the first
    pins: dict[str, str] = Field(default_factory=dict)
    # Rises with each of an operator's choices, so that one which the store has lost can be told
    # from one that was undone.
    chosen_at: int = 0

    def unpinned(self, model: str) -> dict[str, str]:
        return {name: version for name, version in self.pins.items() if name != model}


def read_serving(store: Store) -> Serving:
    return _parse(store.read_one(CATALOG, _SERVED))


def choose(store: Store, now: int, change: Callable[[Serving], Serving]) -> Serving:
    """Record an operator's choice."""

    def stamped(old: Serving) -> Serving:
        return change(old).model_copy(update={"chosen_at": max(now, old.chosen_at + 1)})

    return _update(store, stamped)


def uphold(store: Store, known: Serving, first: str | None) -> Serving:
    """Put back what was `known` if the store has lost it. Serve `first` if nothing else is."""

    def upheld(stored: Serving) -> Serving:
        best = max(stored, known, key=lambda serving: (serving.chosen_at, bool(serving.model)))
        return best.model_copy(update={"model": best.model or first})

    return _update(store, upheld)


def _update(store: Store, change: Callable[[Serving], Serving]) -> Serving:
    while True:
        stored = store.read_one(CATALOG, _SERVED)
        new = change(old := _parse(stored))
        if new == old or store.write(CATALOG, expect={_SERVED: stored}, put={_SERVED: new.dump()}):
            return new


def _parse(stored: bytes | None) -> Serving:
    """A damaged choice is a lost one, which a trainer or the next promotion puts back."""
    try:
        return Serving.parse(stored or b"{}")
    except ValueError:
        return Serving()

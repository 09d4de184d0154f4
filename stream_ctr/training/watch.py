"""Follows a stored model's figures, without its weights."""

import time
from collections import deque
from collections.abc import Iterator
from typing import Any

from stream_ctr.errors import ConfigError, StreamCtrError
from stream_ctr.monitoring.figures import state_figures, with_ages
from stream_ctr.store.base import Store
from stream_ctr.store.catalog import choose_model, not_found
from stream_ctr.store.history import read_head, read_state
from stream_ctr.training.status import standing

_RATED = ("impressions", "learned", "clicks", "rejected")
_RATE_LOOKS = 10  # a busy trainer commits less often than we look


def watch(store: Store, given: str | None) -> Iterator[dict[str, Any]]:
    """A look each time one is asked for. While the store fails, the last, with `store_problem`.

    A mistake in the address or the name is an error, so the first look must succeed.
    """
    figures = _look(store, given, None)
    history = deque([(time.monotonic(), figures)], _RATE_LOOKS)
    yield {**with_ages(figures, time.time()), "per_second": None, "store_problem": None}
    while True:
        problem = rates = None
        try:
            figures = _look(store, given, figures)
        except ConfigError:
            raise
        except StreamCtrError as error:
            problem = str(error)
        else:
            now, (then, before) = time.monotonic(), history[0]
            # Not across a promotion or a rewind.
            if before["model"] == figures["model"] and all(figures[n] >= before[n] for n in _RATED):
                rates = {name: (figures[name] - before[name]) / (now - then) for name in _RATED}
            else:
                history.clear()
            history.append((now, figures))
        yield {**with_ages(figures, time.time()), "per_second": rates, "store_problem": problem}


def _look(store: Store, given: str | None, last: dict[str, Any] | None) -> dict[str, Any]:
    """Reads the latest commit alone, and only if it is new."""
    name = choose_model(store, given)
    while head := read_head(store, name):
        if last and (last["model"], last["version"]) == (name, head.version):
            return {**last, **standing(store, name)}
        if state := read_state(store, name, head):
            return {**state_figures(state), "version": head.version, **standing(store, name)}
        if read_head(store, name) == head:  # otherwise a snapshot has just replaced that commit
            break
    raise not_found(store, name)

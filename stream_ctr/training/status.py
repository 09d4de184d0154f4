"""What an operator asks of a stored model, and tells its trainer."""

import time
from typing import Any

from stream_ctr.config import describe_time
from stream_ctr.errors import ConfigError
from stream_ctr.monitoring.figures import with_ages
from stream_ctr.store.base import Store
from stream_ctr.store.catalog import choose_model, load_model, model_names, not_found
from stream_ctr.store.history import REQUEST, read_whole_state, record_of
from stream_ctr.store.lease import live_trainer
from stream_ctr.store.serving import read_serving
from stream_ctr.store.state import Held, Request, Verdict
from stream_ctr.training.runtime import Runtime
from stream_ctr.training.stored import StoredModel


def standing(store: Store, name: str) -> dict[str, Any]:
    """Who trains the model, and whether it is served."""
    trainer, serving = live_trainer(store, name, Runtime().now()), read_serving(store)
    return {
        "trainer": trainer and str(trainer),
        "served_model": serving.model,
        "pinned": name in serving.pins,
        "pinned_version": serving.pins.get(name),
    }


def status(store: Store, given: str | None) -> dict[str, Any]:
    model = load_model(store, choose_model(store, given), StoredModel, served_only=True)
    return {
        **with_ages(model.report(), time.time()),
        **standing(store, model.state.model),
        "left_out": ["/".join(map(describe_time, span)) for span in model.state.left_out],
        "models": model_names(store),
    }


def end_hold(store: Store, given: str | None, verdict: Verdict) -> Held:
    """Leave a request that the trainer carries out, now or when it next runs."""
    name = choose_model(store, given)
    if (state := read_whole_state(store, name)) is None:
        raise not_found(store, name)
    held = state.guard.held
    if held is None:
        raise ConfigError(f"Learning is not held in the model {state.model!r}: nothing to resume.")
    request = Request(held_since=held.since, verdict=verdict)
    store.write(record_of(state.model), expect={}, put={REQUEST: request.dump()})
    return held

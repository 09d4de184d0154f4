"""Places for the demo to run, each of which leaves nothing behind."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from stream_ctr.config import Config, load_config
from stream_ctr.simulation.outlets import Outlet, log_paths, to_kafka, to_logs
from stream_ctr.store import open_store
from stream_ctr.store.catalog import delete_model, model_names

WINDOW_MS = 3000  # short, so that a live run has little to wait for


class Venue(NamedTuple):
    store: str
    model: str
    open_outlet: Callable[[], AbstractContextManager[Outlet]]
    learn: Callable[..., dict[str, Any]]  # takes `on_learned` and `runtime`


@contextmanager
def in_temporary_folder() -> Iterator[Venue]:
    from stream_ctr.backfill.replay import replay

    with TemporaryDirectory(prefix="stream-ctr-demo-") as name:
        folder = Path(name)
        store, model = str(folder / "demo.db"), "demo"
        impressions, clicks = log_paths(folder)
        learn = partial(replay, _configure(store, model), [str(impressions)], [str(clicks)])
        yield Venue(store, model, partial(to_logs, folder), learn)


@contextmanager
def on_servers(kafka: str, store: str) -> Iterator[Venue]:
    """The topics and the model get a name of their own, apart from whatever the servers hold."""
    from stream_ctr.sources.kafka.cluster import KafkaCluster
    from stream_ctr.training.live.run import train

    model = f"stream-ctr-demo-{secrets.token_hex(6)}"
    config = _configure(store, model, kafka)
    topics = [config.kafka.impressions_topic, config.kafka.clicks_topic]
    with ExitStack() as stack:
        opened = stack.enter_context(open_store(store))
        model_names(opened)  # a wrong address fails now, before anything is published
        cluster = stack.enter_context(closing(KafkaCluster(config.kafka)))
        stack.callback(delete_model, opened, model)
        stack.callback(cluster.delete_topics, topics)
        learn = partial(train, config, until_caught_up=True)
        yield Venue(store, model, partial(to_kafka, config.kafka), learn)


def _configure(store: str, model: str, kafka: str | None = None) -> Config:
    settings = {
        "store": store,
        "model": model,
        "serve": False,
        "join.window": f"{WINDOW_MS}ms",
        "join.grace": "1s",
        "kafka.servers": kafka,
        "kafka.impressions_topic": f"{model}-impressions",
        "kafka.clicks_topic": f"{model}-clicks",
    }
    return load_config(None, settings)

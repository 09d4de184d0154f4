"""Connects a worker to real servers, and shows its health."""

import logging
from contextlib import ExitStack, closing
from typing import Any

from stream_ctr.config import DEFAULT_MODEL, Config
from stream_ctr.errors import ConfigError
from stream_ctr.sources.kafka.cluster import KafkaCluster
from stream_ctr.sources.kafka.group import KafkaGroup
from stream_ctr.sources.kafka.publisher import Publisher
from stream_ctr.store import open_store
from stream_ctr.store.history import read_head
from stream_ctr.training.live.run import FIRST_CONTACT, required_store
from stream_ctr.training.live.vitals import Vitals
from stream_ctr.training.runtime import Runtime
from stream_ctr.training.scale.worker import Worker

logger = logging.getLogger(__name__)


def work(
    config: Config,
    *,
    until_caught_up: bool = False,
    metrics_at: tuple[str, int] | None = None,
    runtime: Runtime | None = None,
) -> dict[str, Any]:
    """Publish blocks until stopped, or caught up, and return what was done."""
    runtime, kafka = runtime or Runtime(), config.kafka
    if not kafka.examples_topic:
        raise ConfigError("`join` needs a topic to publish to: --examples-topic NAME.")
    with ExitStack() as stack:
        store = stack.enter_context(open_store(required_store(config)))
        vitals = _WorkerVitals(config.model or DEFAULT_MODEL, store.address, runtime)
        if metrics_at:
            from stream_ctr.monitoring.server import serving  # slow to load
            from stream_ctr.training.live.probes import noting_compilation

            stack.enter_context(serving(vitals, *metrics_at))
            stack.enter_context(noting_compilation(vitals, runtime))

        def connect() -> Worker:
            read_head(store, "")
            with ExitStack() as opened:
                cluster = opened.enter_context(closing(KafkaCluster(kafka)))
                cluster.extent(kafka.impressions_topic)
                outlet = Publisher(kafka)
                opened.callback(outlet.disconnect)
                group = opened.enter_context(closing(KafkaGroup(kafka)))
                stack.enter_context(opened.pop_all())
            logger.info("Reading Kafka at %s with %s.", kafka.servers, cluster.client)
            return Worker(config, store, cluster, group, outlet, runtime)

        vitals.worker = worker = runtime.persist(connect, FIRST_CONTACT)
        return worker.run(until_caught_up=until_caught_up)


class _WorkerVitals(Vitals):
    worker: Worker | None = None

    def figures(self) -> dict[str, Any]:
        return {
            **(self.worker.figures() if self.worker else {"model": self._model}),
            **self._problems(),
        }

    def why_not_ready(self) -> str | None:
        if problems := [*filter(None, [self.why_not_alive(), *self._problems().values()])]:
            return " ".join(problems)
        return None if self.worker and self.worker.is_member else "Joining the group."

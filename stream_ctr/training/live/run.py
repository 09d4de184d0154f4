"""Trains from Kafka: connects, and runs a session whenever no other trainer has the model."""

import logging
from contextlib import ExitStack
from typing import Any

from stream_ctr.config import DEFAULT_MODEL, SECOND, Config
from stream_ctr.errors import (
    ConfigError,
    LeaseLostError,
    StoppedError,
)
from stream_ctr.sources.kafka.cluster import KafkaCluster
from stream_ctr.sources.kafka.publisher import Publisher
from stream_ctr.sources.kafka.topics import Cluster
from stream_ctr.store import open_store
from stream_ctr.store.base import Store
from stream_ctr.store.history import REQUEST, load, read_state, record_of
from stream_ctr.store.state import State
from stream_ctr.training.live.handover import find_positions
from stream_ctr.training.live.loop import Ends, Loop
from stream_ctr.training.live.vitals import Vitals
from stream_ctr.training.model import OnLearned
from stream_ctr.training.rejects import Rejects, rejects_file, rejects_path
from stream_ctr.training.runtime import Runtime
from stream_ctr.training.session import Session, Trainer
from stream_ctr.training.stored import StoredModel

logger = logging.getLogger(__name__)

FIRST_CONTACT = 10 * SECOND  # servers started with us get this long


def train(
    config: Config,
    *,
    until_caught_up: bool = False,
    skip_gap: bool = False,
    on_learned: OnLearned | None = None,
    metrics_at: tuple[str, int] | None = None,
    runtime: Runtime | None = None,
) -> dict[str, Any]:
    """Learn until stopped, or caught up, and return the model's figures."""
    address = required_store(config)
    runtime, kafka = runtime or Runtime(), config.kafka
    with ExitStack() as stack:
        store = stack.enter_context(open_store(address))
        vitals = metrics_at and _monitor(stack, metrics_at, config, store, runtime)
        # Changes nothing. A replica or a read-only user is refused now, and not at a takeover.
        runtime.persist(
            lambda: store.write(record_of(""), expect={}, put={}, delete=[REQUEST]), FIRST_CONTACT
        )
        cluster = runtime.persist(lambda: KafkaCluster(kafka), FIRST_CONTACT)
        stack.callback(cluster.close)
        rejects = rejects_file(rejects_path(config, address))
        topics = kafka.impressions_topic, kafka.clicks_topic, kafka.dead_letter_topic
        runtime.persist(lambda: [cluster.extent(topic) for topic in topics if topic], FIRST_CONTACT)
        if kafka.dead_letter_topic:
            rejects = _dead_letters(stack.enter_context(Publisher(kafka)), kafka.dead_letter_topic)
        logger.info("Reading Kafka at %s with %s.", kafka.servers, cluster.client)
        live = LiveTraining(config, store, cluster, rejects, runtime, on_learned, vitals)
        return live.run(until_caught_up=until_caught_up, skip_gap=skip_gap).report()


def required_store(config: Config) -> str:
    if config.store is None:
        raise ConfigError(
            "Training from Kafka must be told where the model is: --store redis://HOST:6379/0 or a "
            "file's path, or STREAM_CTR_STORE."
        )
    return config.store


def _monitor(
    stack: ExitStack, address: tuple[str, int], config: Config, store: Store, runtime: Runtime
) -> Vitals:
    from stream_ctr.monitoring.server import serving  # slow to load
    from stream_ctr.training.live.probes import probing

    vitals = Vitals(config.model or DEFAULT_MODEL, store.address, runtime)
    stack.enter_context(serving(vitals, *address))
    stack.enter_context(probing(vitals, config, store, runtime))
    return vitals


def _dead_letters(publisher: Publisher, topic: str) -> Rejects:
    def write(lines: list[bytes]) -> None:
        for line in lines:
            publisher.send(topic, line)
        publisher.flush()

    return Rejects(f"the topic {topic!r}", write)


class LiveTraining:
    def __init__(
        self,
        config: Config,
        store: Store,
        cluster: Cluster,
        rejects: Rejects,
        runtime: Runtime,
        on_learned: OnLearned | None = None,
        vitals: Vitals | None = None,
    ) -> None:
        self._config, self._store, self._cluster = config, store, cluster
        self._rejects, self._runtime, self._on_learned = rejects, runtime, on_learned
        self._trainer = Trainer(config, store, rejects, runtime, stand_by=True)
        self._vitals = vitals or Vitals(self._trainer.name, store.address, runtime)

    def run(self, *, until_caught_up: bool, skip_gap: bool = False) -> StoredModel:
        ends = self._runtime.persist(self._topic_ends) if until_caught_up else None
        store, name = self._store, self._trainer.name

        def is_done() -> bool:
            return ends is not None and self._has_reached(read_state(store, name), ends)

        while True:
            try:
                self._vitals.stand_by()
                with self._trainer.session(is_done) as session:
                    self._vitals.is_standing_by = False
                    self._train(session, ends, skip_gap)
                    return session.model
            except LeaseLostError as error:
                logger.warning("%s", error)
            except StoppedError:  # as a standby: the figures are another trainer's
                loaded = self._runtime.persist(
                    lambda: load(store, name, StoredModel, served_only=True)
                )
                is_stopping = self._runtime.stopping
                if loaded and (is_stopping or (ends and self._has_reached(loaded[1].state, ends))):
                    return loaded[1]
                if is_stopping:
                    raise

    def _has_reached(self, state: State | None, ends: Ends) -> bool:
        position = state and state.topics.get(f"impressions:{self._config.kafka.impressions_topic}")
        return bool(position and position.has_reached(ends[0]))

    def _topic_ends(self) -> Ends:
        kafka, extent = self._config.kafka, self._cluster.extent
        return extent(kafka.impressions_topic).ends, extent(kafka.clicks_topic).ends

    def _train(self, session: Session, ends: Ends | None, skip_gap: bool) -> None:
        model, runtime, config = session.model, self._runtime, self._config
        # A restart that forgets its config would otherwise reject every event, and move on.
        if config.events.model_fields_set:
            model.state.topic_events = config.events
        model.has_changed = model.version is None or skip_gap
        runtime.persist(
            lambda: find_positions(model.state, self._cluster, config.kafka, skip_gap=skip_gap)
        )
        world = self._store, self._cluster, self._rejects, runtime
        Loop(session, config, *world, self._on_learned, self._vitals).run(ends)

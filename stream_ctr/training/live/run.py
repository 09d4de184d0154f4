"""Trains from Kafka: runs the pipeline, commits, and stands by when another trainer has the model."""

import logging
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

from stream_ctr.config import DEFAULT_MODEL, MINUTE, SECOND, Config, describe_duration
from stream_ctr.errors import (
    ConfigError,
    InputError,
    LeaseLostError,
    StoppedError,
    UnavailableError,
)
from stream_ctr.examples import Examples
from stream_ctr.monitoring import drift
from stream_ctr.sources.kafka_cluster import KafkaCluster
from stream_ctr.sources.kafka_publisher import Publisher
from stream_ctr.sources.topics import Cluster
from stream_ctr.store import open_store
from stream_ctr.store.base import Store
from stream_ctr.store.frames import damage_reported
from stream_ctr.store.history import REQUEST, load, read_state, record_of
from stream_ctr.store.state import Request, State
from stream_ctr.training.live.handover import find_positions
from stream_ctr.training.live.intake import Intake
from stream_ctr.training.live.pipeline import Pipeline
from stream_ctr.training.live.progress import Backlog, Progress
from stream_ctr.training.live.vitals import Vitals
from stream_ctr.training.model import Model, OnLearned
from stream_ctr.training.rejects import Rejects, rejects_file, rejects_path
from stream_ctr.training.runtime import Runtime
from stream_ctr.training.scale.orders import Orders
from stream_ctr.training.session import Session, Trainer
from stream_ctr.training.stored import StoredModel

logger = logging.getLogger(__name__)

Ends = tuple[dict[int, int], dict[int, int]]  # of the impression topic and the click topic

FIRST_CONTACT = 10 * SECOND  # servers started with us get this long
_IDLE_PAUSE = SECOND // 50
_FETCH_PAUSE = SECOND // 500
_FEATURES_FOR_A_THREAD = 200_000  # about a millisecond's learning
_LONGEST_STARVED = 2 * MINUTE  # lets workers start later, and compile
_NO_BLOCKS = (
    "No blocks come, so the topics are not caught up. Run `stream-ctr join` with this trainer's flags, "
    "and train again. While impressions are flowing, give --until-caught-up to the trainer alone."
)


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
        cluster = runtime.persist(lambda: KafkaCluster(kafka), FIRST_CONTACT)
        stack.callback(cluster.close)
        # Changes nothing. A replica or a read-only user is refused now, and not at a takeover.
        runtime.persist(
            lambda: store.write(record_of(""), expect={}, put={}, delete=[REQUEST]), FIRST_CONTACT
        )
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
        (model, committer), runtime, config = session, self._runtime, self._config
        # A restart that forgets its config would otherwise reject every event, and move on.
        if config.events.model_fields_set:
            model.state.topic_events = config.events
        model.has_changed = model.version is None or skip_gap
        runtime.persist(
            lambda: find_positions(model.state, self._cluster, config.kafka, skip_gap=skip_gap)
        )
        orders = Orders(self._store, self._trainer.name, runtime.random_id)
        intake = Intake(model, self._cluster, config.kafka, self._rejects, runtime, orders)
        progress = Progress(model, intake, runtime)

        def review() -> None:
            """Of what has been learned, so not while the learner has a batch."""
            if runtime.learning.is_finished:
                model.has_changed |= drift.judge(model.curve, model.state.drift)
                progress.update()

        def learn(examples: Examples) -> None:
            """The learner's kernel frees the GIL, so the next batch is read and joined meanwhile."""
            runtime.learning.finish()
            review()
            job = partial(model.learn, examples, self._on_learned)
            runtime.learning.start(job, is_long=len(examples.slots) >= _FEATURES_FOR_A_THREAD)

        pipeline = Pipeline(
            model, intake, self._cluster, config, self._rejects, runtime, self._read_request, learn
        )
        held_since, starved_since, read_to = None, runtime.now(), dict[int, int]()

        def note_backlog() -> Backlog:
            self._vitals.backlog = progress.backlog(held=pipeline.hold is not None)
            return self._vitals.backlog

        def commit() -> None:
            model.state.lag = note_backlog().lag(runtime.now())
            committer.commit()
            self._vitals.show(model)

        def turn() -> bool:
            # Before the step, so that an outage of Kafka does not hold back what was learned.
            if committer.is_due(busy=intake.impressions.is_catching_up):
                commit()
            committer.check()
            note_backlog()
            review()  # after the commit, which then never waits for River to load
            return not runtime.stopping and pipeline.step()

        self._vitals.show(model)
        with closing(intake), ExitStack() as stack:
            stack.callback(runtime.learning.finish)  # no batch is left over for the next session
            while not runtime.stopping:
                is_busy = runtime.persist(turn)
                if ends and intake.has_taken(*ends):
                    break
                held_since = (held_since or runtime.now()) if pipeline.hold else None
                if ends and held_since and runtime.now() - held_since > self._hold_limit(model):
                    commit()
                    raise self._still_held(model)
                is_starved = config.kafka.examples_topic and not len(intake.ripening)
                if not (ends and is_starved) or intake.impressions.offsets != read_to:
                    starved_since, read_to = runtime.now(), intake.impressions.offsets.copy()
                elif runtime.now() - starved_since > (config.guard.hold_limit or _LONGEST_STARVED):
                    commit()
                    raise InputError(_NO_BLOCKS)
                if not is_busy:
                    is_fetching = intake.impressions.is_catching_up or intake.clicks.is_catching_up
                    runtime.sleep(_FETCH_PAUSE if is_fetching else _IDLE_PAUSE)
            runtime.learning.finish()
            review()
            commit()

    def _hold_limit(self, model: Model) -> int:
        join, limit = model.state.settings.join, self._config.guard.hold_limit
        return 90 * SECOND + 2 * (join.window + join.grace) if limit is None else limit

    def _still_held(self, model: Model) -> InputError:
        held = model.state.guard.held
        return InputError(
            f"Learning has been held for {describe_duration(self._hold_limit(model))}, so the topics "
            f"are not caught up. {held and held.reason} The held impressions wait in Kafka: train "
            "again once the clicks are there, or after `stream-ctr resume`."
        )

    def _read_request(self) -> Request | None:
        try:
            stored = self._store.read_one(record_of(self._trainer.name), REQUEST)
        except UnavailableError:
            return None
        with damage_reported():
            return Request.parse(stored) if stored else None

"""One session of live training: steps the pipeline, and commits between steps."""

from contextlib import ExitStack, closing

from stream_ctr.config import MINUTE, SECOND, Config, describe_duration
from stream_ctr.errors import (
    InputError,
    UnavailableError,
)
from stream_ctr.monitoring import drift
from stream_ctr.sources.kafka.topics import Cluster
from stream_ctr.store.base import Store
from stream_ctr.store.frames import damage_reported
from stream_ctr.store.history import REQUEST, record_of
from stream_ctr.store.state import Request
from stream_ctr.training.live.intake import Intake
from stream_ctr.training.live.pipeline import Pipeline
from stream_ctr.training.live.progress import Backlog, Progress
from stream_ctr.training.live.ripening import Batch
from stream_ctr.training.live.vitals import Vitals
from stream_ctr.training.model import OnLearned
from stream_ctr.training.rejects import Rejects
from stream_ctr.training.runtime import Runtime
from stream_ctr.training.scale.orders import Orders
from stream_ctr.training.session import Session

Ends = tuple[dict[int, int], dict[int, int]]  # of the impression topic and the click topic

_IDLE_PAUSE = SECOND // 50
_FETCH_PAUSE = SECOND // 500
_FEATURES_FOR_A_THREAD = 200_000  # about a millisecond's learning
_LONGEST_STARVED = 2 * MINUTE  # lets workers start later, and compile
_NO_BLOCKS = (
    "No blocks come, so the topics are not caught up. Run `stream-ctr join` with this trainer's flags, "
    "and train again. While impressions are flowing, give --until-caught-up to the trainer alone."
)


class Loop:
    def __init__(
        self,
        session: Session,
        config: Config,
        store: Store,
        cluster: Cluster,
        rejects: Rejects,
        runtime: Runtime,
        on_learned: OnLearned | None,
        vitals: Vitals,
    ) -> None:
        self._model, self._committer = model, _ = session
        self._config, self._store, self._runtime = config, store, runtime
        self._on_learned, self._vitals = on_learned, vitals
        orders = Orders(store, model.state.model, runtime.random_id)
        self._intake = intake = Intake(model, cluster, config.kafka, rejects, runtime, orders)
        self._progress = Progress(model, intake, runtime)
        self._pipeline = Pipeline(
            model, intake, cluster, config, rejects, runtime, self._read_request, self._learn
        )
        self._held_since: int | None = None
        self._starved_since, self._read_to = runtime.now(), dict[int, int]()

    def run(self, ends: Ends | None) -> None:
        """Until stopped, or until the model has taken everything before these ends."""
        intake, runtime = self._intake, self._runtime
        self._vitals.show(self._model)
        with closing(intake), ExitStack() as stack:
            stack.callback(runtime.learning.finish)  # no batch is left over for the next session
            while not runtime.stopping:
                is_busy = runtime.persist(self._turn)
                if ends and intake.has_taken(*ends):
                    break
                if ends and (reason := self._held_too_long() or self._starved_too_long()):
                    self._commit()
                    raise InputError(reason)
                if not is_busy:
                    is_fetching = intake.impressions.is_catching_up or intake.clicks.is_catching_up
                    runtime.sleep(_FETCH_PAUSE if is_fetching else _IDLE_PAUSE)
            runtime.learning.finish()
            self._review()
            self._commit()

    def _turn(self) -> bool:
        # Before the step, so that an outage of Kafka does not hold back what was learned.
        if self._committer.is_due(busy=self._intake.impressions.is_catching_up):
            self._commit()
        self._committer.check()
        self._note_backlog()
        self._review()  # after the commit, which then never waits for River to load
        return not self._runtime.stopping and self._pipeline.step()

    def _learn(self, batch: Batch) -> None:
        """The learner's kernel frees the GIL, so the next batch is read and joined meanwhile."""
        self._runtime.learning.finish()
        self._review()

        def job() -> None:
            for examples in batch.take_examples():
                self._model.learn(examples, self._on_learned)

        self._runtime.learning.start(job, is_long=len(batch.slots) >= _FEATURES_FOR_A_THREAD)

    def _review(self) -> None:
        """Of what has been learned, so not while the learner has a batch."""
        if self._runtime.learning.is_finished:
            self._model.has_changed |= drift.judge(self._model.curve, self._model.state.drift)
            self._progress.update()

    def _note_backlog(self) -> Backlog:
        self._vitals.backlog = self._progress.backlog(held=self._pipeline.hold is not None)
        return self._vitals.backlog

    def _commit(self) -> None:
        self._model.state.lag = self._note_backlog().lag(self._runtime.now())
        self._committer.commit()
        self._vitals.show(self._model)

    def _held_too_long(self) -> str | None:
        now, state, limit = self._runtime.now(), self._model.state, self._config.guard.hold_limit
        if limit is None:
            limit = 90 * SECOND + 2 * (state.settings.join.window + state.settings.join.grace)
        self._held_since = (self._held_since or now) if self._pipeline.hold else None
        if not (state.guard.held and self._held_since and now - self._held_since > limit):
            return None
        return (
            f"Learning has been held for {describe_duration(limit)}, so the topics are not caught "
            f"up. {state.guard.held.reason} The held impressions wait in Kafka: train again once "
            "the clicks are there, or after `stream-ctr resume`."
        )

    def _starved_too_long(self) -> str | None:
        now, offsets = self._runtime.now(), self._intake.impressions.offsets
        is_starved = self._config.kafka.examples_topic and not len(self._intake.ripening)
        if not is_starved or offsets != self._read_to:
            self._starved_since, self._read_to = now, offsets.copy()
        limit = self._config.guard.hold_limit or _LONGEST_STARVED
        return _NO_BLOCKS if now - self._starved_since > limit else None

    def _read_request(self) -> Request | None:
        try:
            stored = self._store.read_one(record_of(self._model.state.model), REQUEST)
        except UnavailableError:
            return None
        with damage_reported():
            return Request.parse(stored) if stored else None

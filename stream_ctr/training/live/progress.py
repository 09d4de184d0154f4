"""How far behind a trainer is, and a line in the log now and then while it makes progress."""

import logging
from typing import NamedTuple

from stream_ctr.config import SECOND, describe_duration
from stream_ctr.store.state import Lag
from stream_ctr.training.live.intake import Intake
from stream_ctr.training.model import Model
from stream_ctr.training.runtime import Runtime

logger = logging.getLogger(__name__)

_INTERVAL = 10 * SECOND


class Backlog(NamedTuple):
    records: dict[str, int]
    due_at: int | None  # the next impression's deadline

    def lag(self, now: int) -> Lag:
        return Lag(records=self.records, seconds=max(now - (self.due_at or now), 0) / SECOND)


class Progress:
    def __init__(self, model: Model, intake: Intake, runtime: Runtime) -> None:
        self._model, self._intake, self._runtime = model, intake, runtime
        self._told_at, self._learned, self._told_waiting = (
            runtime.now(),
            model.state.counters.learned,
            False,
        )
        self._due_at: int | None = None
        self._started_at = runtime.now()
        join = model.state.settings.join
        logger.info(
            "Training the model %r, which has learned %s impressions. Each new one waits %s for its click.",
            model.state.model,
            f"{self._learned:,}",
            describe_duration(join.window + join.grace),
        )

    def backlog(self, *, held: bool) -> Backlog:
        ripening = self._intake.ripening
        if not (held and self._due_at):  # a hold reads on, past the impression that is next
            self._due_at = ripening.next_deadline if len(ripening) else self._unread_due_at()
        return Backlog(self._waiting(), self._due_at)

    def _unread_due_at(self) -> int | None:
        """The earliest that an impression can be due while it does not come, as with no workers."""
        feed, join = self._intake.impressions, self._model.state.settings.join
        frontiers = feed.frontiers()
        behind = [frontiers[at] for at, end in feed.ends.items() if feed.offsets[at] < end]
        due = [at + join.window + join.grace if at > 0 else self._started_at for at in behind]
        return min(due, default=None)

    def _waiting(self) -> dict[str, int]:
        intake, topics, records = self._intake, self._model.state.topics, {}
        for role, feed in (("impressions", intake.impressions), ("clicks", intake.clicks)):
            taken = topics[f"{role}:{feed.topic}"].offsets
            # We may have read past the ends since we asked for them.
            ends = {at: max(read, feed.ends.get(at, 0)) for at, read in feed.offsets.items()}
            records[role] = sum(end - taken.get(at, 0) for at, end in ends.items())
        return records

    def update(self) -> None:
        now, learned = self._runtime.now(), self._model.state.counters.learned
        if now - self._told_at < _INTERVAL:
            return
        ripening = self._intake.ripening
        if learned > self._learned:
            rate = (learned - self._learned) * SECOND / (now - self._told_at)
            loss = self._model.curve.recent()["log_loss"]
            lag = self._waiting()["impressions"]
            logger.info(
                f"Learned {learned:,} ({rate:,.0f} a second), recent log loss {loss:.4f}, "
                f"{lag:,} waiting."
            )
        elif len(ripening) and not self._told_waiting and ripening.next_deadline > now:
            self._told_waiting = True
            wait = describe_duration(ripening.next_deadline - now)
            logger.info("The next impression is ripe in %s.", wait)
        self._told_at, self._learned = now, learned

"""Takes ripe impressions past the click guard to the learner, one step at a time."""

import logging
from collections.abc import Callable

import numpy as np

from stream_ctr.config import Config, describe_duration
from stream_ctr.examples import Records
from stream_ctr.join.guard import FLOODED, NEVER_CLICKED, Alarm, Guard
from stream_ctr.join.joiner import Labels
from stream_ctr.sources.topics import Cluster
from stream_ctr.store.state import Held, Request, Verdict
from stream_ctr.training.alerts import why_no_clicks
from stream_ctr.training.hold import Hold
from stream_ctr.training.intake import Intake
from stream_ctr.training.model import Model, OnLearned
from stream_ctr.training.rejects import Rejects
from stream_ctr.training.runtime import Runtime

logger = logging.getLogger(__name__)


class Pipeline:
    def __init__(
        self,
        model: Model,
        cluster: Cluster,
        config: Config,
        rejects: Rejects,
        runtime: Runtime,
        read_request: Callable[[], Request | None],
        on_learned: OnLearned | None = None,
    ) -> None:
        self.intake = Intake(model, cluster, config.kafka, rejects, runtime)
        self.hold: Hold | None = None
        self._model, self._cluster, self._rejects, self._runtime = model, cluster, rejects, runtime
        self._read_request, self._on_learned = read_request, on_learned
        self._is_guarded = config.guard.enabled
        self._state, self._join = model.state.guard, model.state.settings.join
        self._guard = Guard(self._state.detectors)

    def step(self) -> bool:
        """Returns whether anything was done. If Kafka is away, it raises having done nothing."""
        intake = self.intake
        intake.refresh()
        done = intake.read_impressions()
        done |= intake.read_clicks(held=self.hold is not None)
        horizon = intake.clicks.horizon()
        if self.hold:
            return self._scout(self.hold, horizon) or done
        if not len(intake.ripening):
            return done
        intake.expire_clicks(int(intake.ripening.places.items[0]["arrival"]))
        if horizon <= max(self._state.lifted_to, intake.ripening.next_deadline):
            return done
        return self._take_ripe(horizon) or done

    def _take_ripe(self, horizon: int) -> bool:
        ripening, state = self.intake.ripening, self._state
        ripe = ripening.due_before(horizon)
        in_span = _leading_run(ripening.places.items[:ripe], state.span_ends)
        if not in_span:
            state.span_ends, state.span_verdict = {}, "check"
        if state.span_verdict == "skip":
            self._model.state.counters.skipped += len(self.intake.take(in_span).examples.rows)
            state.held = None
            return True
        if state.span_verdict == "accept" or not self._is_guarded:
            return self._learn(in_span or ripe, watched=False)

        # Impressions that are nearly ripe have nearly all their clicks. Judging them too finds
        # a fault before its first impressions are learned, at no cost in latency.
        nearly_ripe = ripening.due_before(horizon + self._join.grace + self._join.window // 10)
        look_ahead = int(min(self._guard.look_ahead, len(ripening.rows) / ripening.fullness / 2))
        judged = min(ripening.rows_in(nearly_ripe), ripening.rows_in(ripe) + look_ahead)
        if self._has_more_to_judge(nearly_ripe):
            ripe = min(ripe, ripening.records_before(judged - look_ahead))
            # Judging costs the same however few are taken.
            if ripening.rows_in(ripe) < look_ahead / 2 and ripening.fullness < 1:
                return False
        labels = self._preview(judged)
        alarm = self._guard.preview(labels, ripening.arrivals.items[:judged])
        if alarm is None:
            return self._learn(ripe)

        onset = ripening.records_before(alarm.onset)
        if _leading_run(ripening.places.items[: onset + 1], state.span_ends) > onset:
            if not onset:
                state.span_verdict = "skip"
                self._guard.calm_down()
                logger.warning("Skipping the rest of the held impressions: their clicks are wrong.")
            return self._learn(min(ripe, onset)) or not onset
        if safe := ripening.records_before(alarm.earliest):
            return self._learn(min(ripe, safe))
        certain = ripening.records_before(alarm.first) + 1
        if alarm.cause == NEVER_CLICKED:
            certain = nearly_ripe
        if certain <= ripening.due_before(horizon):
            self._start_hold(alarm, labels, horizon)
        return self.hold is not None

    def _has_more_to_judge(self, nearly_ripe: int) -> bool:
        intake = self.intake
        if nearly_ripe < len(intake.ripening):
            return intake.clicks.is_catching_up
        return intake.impressions.is_catching_up or intake.ripening.fullness >= 1

    def _preview(self, rows: int) -> Labels:
        ripening = self.intake.ripening
        deadlines = np.maximum(ripening.deadlines.items[:rows], self._state.lifted_to)
        arrivals = ripening.arrivals.items[:rows]
        return self._model.joiner.preview(ripening.rows.items[:rows], arrivals, deadlines)

    def _learn(self, records: int, *, watched: bool = True) -> bool:
        if not records:
            return False
        model, batch = self._model, self.intake.take(records)
        rows, deadlines = batch.examples.rows, np.maximum(batch.deadlines, self._state.lifted_to)
        model.count(model.joiner.join(rows, batch.arrivals, deadlines), "pending")
        if watched:
            self._guard.watch(rows["label"].copy(), batch.arrivals)
        model.learn(batch.examples, self._on_learned)
        self.intake.expire_clicks(int(batch.places[-1]["arrival"]))
        self._state.detectors, self._state.held = self._guard.state.tolist(), None
        return True

    def _start_hold(self, alarm: Alarm, labels: Labels, horizon: int) -> None:
        model, ripening, now = self._model, self.intake.ripening, self._runtime.now()
        retention = self._cluster.retention(self.intake.impressions.topic)
        expires = retention and int(ripening.places.items[0]["arrival"]) + retention
        reason = self._describe(alarm, labels)
        since = self._state.held.since if self._state.held else now
        self._state.held, model.has_changed = (
            Held(reason=reason, since=since, expires=expires),
            True,
        )
        first = ripening.take(ripening.due_before(horizon))
        np.maximum(first.deadlines, self._state.lifted_to, out=first.deadlines)
        self.hold = Hold(alarm.cause, first, self._guard, model.joiner, self._join, horizon)
        time_left = (
            f" Kafka keeps them for {describe_duration(expires - now)} more." if expires else ""
        )
        logger.error(
            "Learning is held. %s The impressions wait in Kafka.%s If this is the new normal, "
            "run `stream-ctr resume`.",
            reason,
            time_left,
        )

    def _describe(self, alarm: Alarm, labels: Labels) -> str:
        if alarm.cause == NEVER_CLICKED:
            counters = self._model.state.counters
            why = why_no_clicks(counters.clicks, counters.rejected_clicks, self._rejects)
            return f"No click has matched any impression. {why}"
        run = labels[alarm.onset : alarm.first + 1]
        shown, clicked = np.count_nonzero(run >= 0), np.count_nonzero(run == 1)
        cause = "a bot or a repeated feed" if alarm.cause == FLOODED else "the click feed"
        return (
            f"{shown:,} impressions matched {clicked:,} clicks, where about "
            f"{shown * self._guard.rate:,.0f} were expected. Check for trouble with {cause}."
        )

    def _scout(self, hold: Hold, horizon: int) -> bool:
        ripening, held = self.intake.ripening, self._state.held
        if ripe := ripening.due_before(horizon):
            hold.look_at(ripening.take(ripe))
        request = self._read_request()
        if request and held and request.held_since == held.since:
            logger.info("Resuming as an operator asked.")
            if request.verdict == "accept":
                self._guard.forget()
            self._end_hold(hold.scouted, request.verdict, horizon)
        elif hold.is_over(horizon):
            logger.info("Clicks are back. Taking the held impressions again.")
            if hold.is_flowing and not self._guard.clicks:
                self._guard = hold.scout
                self._guard.calm_down()
            self._end_hold(hold.span_ends if hold.is_flowing else {}, "check", horizon)
        return bool(ripe) or self.hold is None

    def _end_hold(self, span_ends: dict[int, int], verdict: Verdict, horizon: int) -> None:
        state = self._state
        if verdict == "skip":
            self._guard.calm_down()
        state.span_ends, state.span_verdict = span_ends, verdict
        state.lifted_to = max(state.lifted_to, horizon - 1)
        state.detectors, state.held = self._guard.state.tolist(), None
        self.hold, self._model.has_changed = None, True
        self.intake.rewind()


def _leading_run(places: Records, ends: dict[int, int]) -> int:
    """How many records from the first lie before these offsets."""
    if not ends:
        return 0
    inside = np.zeros(len(places) + 1, np.bool_)
    for partition, end in ends.items():
        inside[:-1] |= (places["partition"] == partition) & (places["offset"] < end)
    return int(inside.argmin())

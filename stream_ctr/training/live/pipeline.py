"""Takes ripe impressions past the click guard to the learner, one step at a time."""

import logging
from collections.abc import Callable

import numpy as np

from stream_ctr.config import Config, describe_duration
from stream_ctr.examples import NO_ID, UNLABELLED, Records
from stream_ctr.join.delays import percentile
from stream_ctr.join.guard import FLOODED, NEVER_CLICKED, Alarm, Guard
from stream_ctr.join.joiner import Labels, Times
from stream_ctr.sources.kafka.topics import Cluster
from stream_ctr.store.state import Held, Request, Verdict
from stream_ctr.training.alerts import why_no_clicks
from stream_ctr.training.live.hold import Hold
from stream_ctr.training.live.intake import Intake
from stream_ctr.training.live.ripening import Batch
from stream_ctr.training.model import Model, in_spans
from stream_ctr.training.rejects import Rejects
from stream_ctr.training.runtime import Runtime

logger = logging.getLogger(__name__)


class Pipeline:
    def __init__(
        self,
        model: Model,
        intake: Intake,
        cluster: Cluster,
        config: Config,
        rejects: Rejects,
        runtime: Runtime,
        read_request: Callable[[], Request | None],
        learn: Callable[[Batch], None],
    ) -> None:
        self.intake = intake
        self.hold: Hold | None = None
        self._model, self._cluster, self._rejects, self._runtime = model, cluster, rejects, runtime
        self._read_request, self._start_learning = read_request, learn
        self._is_guarded = config.guard.enabled
        self._state, self._join = model.state.guard, model.state.settings.join
        self._guard = Guard(self._state.detectors)
        self._settling = self._join.window + self._join.grace
        self._suspect_until = 0  # the deadline that will confirm or clear an alarm
        self._regained_at = self._state.lifted_to  # when missing clicks were last seen to come

    def step(self) -> bool:
        """Returns whether anything was done. If Kafka is away, it raises having done nothing."""
        intake = self.intake
        intake.refresh()
        done = intake.read_impressions()
        if self.hold:
            done |= intake.read_clicks(0, held=True)
            return self._scout(self.hold) or done
        if not len(intake.ripening):
            return intake.read_clicks(0, held=False) or done
        due = max(self._state.lifted_to, intake.ripening.next_deadline)
        done |= intake.read_clicks(max(due, self._suspect_until), held=False)
        intake.expire_clicks(int(intake.ripening.places.items[0]["arrival"]))
        # Clicks first, while there is room: if they are out of order, the horizon overstates.
        is_ripe = due < intake.horizon and not intake.has_more_clicks
        return (is_ripe and self._take_ripe()) or done

    def _take_ripe(self) -> bool:
        ripening, state = self.intake.ripening, self._state
        ripe = ripening.due_before(self.intake.horizon)
        in_span = _leading_run(ripening.places.items[:ripe], state.span_ends)
        if not in_span and (state.span_ends or state.span_verdict != "check"):
            self._leave_span()
        if state.span_verdict == "skip":
            return self._skip(in_span)
        if state.span_verdict == "accept" or not self._is_guarded:
            return self._learn(in_span or ripe, watched=False)
        return self._judge(ripe, in_span)

    def _judge(self, ripe: int, in_span: int) -> bool:
        ripening = self.intake.ripening
        cleared, judged = self._extent_to_judge(ripe)
        if not cleared:
            return False
        # A click on any impression, however young, shows that the join works.
        shown = len(ripening.rows) if self._guard.awaits_first_click else judged
        arrivals = ripening.arrivals.items[:shown]
        labels = self._preview(ripening.rows.items[:shown], arrivals, ripening.deadlines.items)
        alarm = self._guard.preview(labels, arrivals, judged)
        if alarm is None:
            return self._learn(cleared)
        onset = ripening.records_before(alarm.onset)
        if onset < in_span and alarm.cause != NEVER_CLICKED:
            if onset:
                return self._learn(min(cleared, onset))
            return self._skip_fault(alarm, labels[:judged], in_span)
        if safe := ripening.records_before(self._first_suspect(alarm)):
            return self._learn(min(cleared, safe))
        self._suspect_until = ripening.deadline_of(ripening.records_before(alarm.certain))
        if self._suspect_until < self.intake.horizon:
            self._start_hold(alarm, labels)
        return self.hold is not None

    def _extent_to_judge(self, ripe: int) -> tuple[int, int]:
        """How many records may be learned now, if so many rows raise no alarm.

        Impressions that are nearly ripe have nearly all their clicks. Judging them too finds a
        fault before its first impressions are learned, at no cost in latency.
        """
        intake, ripening = self.intake, self.intake.ripening
        nearly = ripening.due_before(intake.horizon + self._join.grace + self._join.window // 10)
        look_ahead = int(min(self._guard.look_ahead, len(ripening.rows) / ripening.fullness / 2))
        judged = min(ripening.rows_in(nearly), ripening.rows_in(ripe) + look_ahead)
        if intake.has_more_after(nearly):
            ripe = min(ripe, ripening.records_before(judged - look_ahead))
            # Judging costs the same however few are taken.
            if ripening.rows_in(ripe) < look_ahead / 2 and ripening.fullness < 1:
                ripe = 0
        return ripe, judged

    def _first_suspect(self, alarm: Alarm) -> int:
        """When the click feed breaks, impressions from before then lose their slower clicks."""
        times = self.intake.ripening.rows.items["ts"][: alarm.onset + 1]
        delay = min(percentile(self._model.delays, 0.99) or 0, self._join.window)
        is_near = (times <= times[-1]) & (times > times[-1] - delay)
        return min(alarm.earliest, int(is_near.argmax())) if delay else alarm.earliest

    def _preview(self, rows: Records, arrivals: Times, deadlines: Times) -> Labels:
        lifted = np.maximum(deadlines[: len(rows)], self._state.lifted_to)
        labels = self._model.joiner.preview(rows, arrivals, lifted)
        if spans := self._model.state.left_out:
            labels[in_spans(rows, spans)] = UNLABELLED
        return labels

    def _learn(self, records: int, *, watched: bool = True) -> bool:
        model, batch = self._model, self.intake.take(records)
        rows, deadlines = batch.rows, np.maximum(batch.deadlines, self._state.lifted_to)
        model.count(model.joiner.join(rows, batch.arrivals, deadlines), "pending")
        model.state.counters.duplicates += int(np.count_nonzero(rows["id"] == NO_ID))
        model.leave_out(rows)
        if watched:
            self._guard.watch(rows["label"].copy(), batch.arrivals)
        self._start_learning(batch)
        self.intake.expire_clicks(int(batch.places[-1]["arrival"]))
        self._note_progress()
        return True

    def _skip(self, records: int) -> bool:
        self._model.state.counters.skipped += len(self.intake.take(records).rows)
        self._note_progress()
        return True

    def _skip_fault(self, alarm: Alarm, labels: Labels, in_span: int) -> bool:
        # The alarm stays sounded, or a short end of the fault would pass in the next batch.
        self._guard.sound(alarm)
        fault = self._guard.copy().follow(labels[alarm.certain + 1 :])
        wrong = self.intake.ripening.records_before(alarm.certain + fault.length) + 1
        if fault.is_over and wrong <= in_span:
            self._leave_span()
        records = min(wrong, in_span)
        skipped = f"{self.intake.ripening.rows_in(records):,}"
        logger.warning("Skipping %s held impressions: their clicks are wrong.", skipped)
        return self._skip(records)

    def _leave_span(self) -> None:
        self._state.span_ends, self._state.span_verdict = {}, "check"
        self._guard.calm_down()
        self._note_progress()

    def _note_progress(self) -> None:
        self._state.detectors, self._state.held = self._guard.state.tolist(), None
        self._model.has_changed = True

    def _start_hold(self, alarm: Alarm, labels: Labels) -> None:
        model, ripening, now = self._model, self.intake.ripening, self._runtime.now()
        retention = self._cluster.retention(self.intake.impressions.topic)
        expires = retention and int(ripening.places.items[0]["arrival"]) + retention
        reason = self._describe(alarm, labels)
        since = self._state.held.since if self._state.held else now
        self._state.held = Held(reason=reason, since=since, expires=expires)
        model.has_changed = True
        self.hold = Hold(alarm, self._guard, model.joiner, self._settling, self._regained_at)
        time_left = ""
        if expires:
            time_left = f" Kafka keeps them for {describe_duration(max(expires - now, 0))} more."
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
        run = labels[alarm.onset : alarm.certain + 1]
        shown, clicked = np.count_nonzero(run >= 0), np.count_nonzero(run == 1)
        cause = "a bot or a repeated feed" if alarm.cause == FLOODED else "the click feed"
        return (
            f"{shown:,} impressions matched {clicked:,} clicks, where about "
            f"{shown * (alarm.rate or self._guard.rate):,.0f} were expected. Check for trouble with {cause}."
        )

    def _scout(self, hold: Hold) -> bool:
        intake, held = self.intake, self._state.held
        ripe = 0 if hold.has_recovered else intake.ripening.due_before(intake.horizon)
        has_more = intake.has_more_after(ripe)
        if ripe:
            batch = intake.ripening.take(ripe)
            hold.look_at(batch, self._preview(batch.rows, batch.arrivals, batch.deadlines))
        is_over = hold.is_over(intake.horizon)
        # An operator's answer covers all that is held, so first find how much that is.
        request = self._read_request() if hold.has_recovered or not has_more else None
        if request and held and request.held_since == held.since and hold.span_ends:
            logger.info("Resuming as an operator asked.")
            if request.verdict == "accept" and not hold.has_recovered:
                self._guard.start_over(hold.labels.items, hold.arrivals.items)
            self._end_hold(hold, hold.span_ends, request.verdict)
        elif is_over and hold.has_gained:
            logger.info("Missing clicks have come. Taking the held impressions again.")
            self._regained_at = hold.gained_at + self._settling
            self._end_hold(hold, {}, "check")
        elif is_over:
            logger.info("Clicks are normal again. Taking the held impressions again.")
            if hold.cause == NEVER_CLICKED:
                self._guard = hold.scout
            self._end_hold(hold, hold.span_ends, "check")
        return bool(ripe) or self.hold is None

    def _end_hold(self, hold: Hold, span_ends: dict[int, int], verdict: Verdict) -> None:
        state, self.hold = self._state, None
        state.span_ends, state.span_verdict = span_ends, verdict
        state.lifted_to = max(state.lifted_to, hold.clock - 1)
        self._note_progress()
        self.intake.rewind()


def _leading_run(places: Records, ends: dict[int, int]) -> int:
    """How many records from the first lie before these offsets."""
    if not ends:
        return 0
    inside = np.zeros(len(places) + 1, np.bool_)
    for partition, end in ends.items():
        inside[:-1] |= (places["partition"] == partition) & (places["offset"] < end)
    return int(inside.argmin())

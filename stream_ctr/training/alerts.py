"""Says so, in the log and in `status`, when something is wrong that does not stop learning."""

import logging
from bisect import bisect_left

import numpy as np
from numpy.typing import NDArray

from stream_ctr.config import describe_duration, format_duration, suggest
from stream_ctr.errors import InputError
from stream_ctr.features.plan import lineage
from stream_ctr.join.delays import percentile
from stream_ctr.join.id_log import COUNTED
from stream_ctr.join.joiner import Joiner
from stream_ctr.monitoring.drift import standing_alarm
from stream_ctr.monitoring.table import DRIFT_ALERTS
from stream_ctr.store.state import Counters
from stream_ctr.training.model import Model
from stream_ctr.training.rejects import Rejects
from stream_ctr.training.tree_inputs import lacking_inputs, misplaced_inputs

logger = logging.getLogger(__name__)

_PERIOD = 1000  # an alert ends after this many events without its cause
_MOST_STRAY, _ENOUGH_CLICKS = 0.5, 200
# For each counter: what it is a share of, and the count and share that raise its alert.
_LIMITS = {
    "rejected_impressions": ("impressions", 3, 0.05),
    "rejected_clicks": ("clicks", 3, 0.05),
    "duplicates": ("impressions", 100, 0.2),
    "reused_ids": ("impressions", 100, 0.05),
    "late": ("clicks", 20, 0.1),
}
REUSED_IDS = (
    "had the id of an earlier impression but other features. An id must name one item shown once. "
    "If it names a page or a request, give each item its own, or make the key of several fields: "
    'under [events], id = ["id", "item.id"] and click_id = ["impression_id", "item_id"], with your '
    "own names for the item's id. In labelled rows, an `id` that is a row number or a user's needs "
    "--ignore id, and an item's needs --item id."
)


class Alerts:
    def __init__(self, model: Model, rejects: Rejects) -> None:
        self._model, self._rejects = model, rejects
        self._taken_to = self._arrival_taken()

    def update(self) -> None:
        state = self._model.state
        counters, periods, logs_end = state.counters, state.alert_periods, state.backfill.ends_at
        was_at, self._taken_to = self._taken_to, self._arrival_taken()
        if state.topics and logs_end > 0 and was_at <= logs_end:  # the overlap with replayed logs
            periods["duplicates"] = counters.duplicates, counters.impressions
        for name, (whole, least, limit) in _LIMITS.items():
            now = getattr(counters, name), _total(counters, name, whole)
            start = periods.get(name, (0, 0))
            count, total = now[0] - start[0], now[1] - start[1]
            if count >= least and count > limit * total:
                self._set(name, f"{count / total:.0%} of recent {whole} {self._explain(name)}")
            elif total >= _PERIOD:
                self._set(name, None)
            if total >= _PERIOD:
                periods[name] = now
        self._set(
            "unseen_fields",
            self._unseen_fields() or misplaced_inputs(state) or lacking_inputs(state),
        )
        self._set("stray_clicks", self._stray_clicks())
        for kind in DRIFT_ALERTS:
            self._set(kind, standing_alarm(state.drift.get(kind), self._model.curve))

    def _set(self, name: str, message: str | None) -> None:
        alerts = self._model.state.alerts
        if message is None:
            alerts.pop(name, None)
            return
        if name not in alerts:
            logger.warning("%s", message)
        alerts[name] = message

    def _explain(self, name: str) -> str:
        if name == "duplicates":
            return "were duplicates, and were dropped. Check for a producer that sends twice."
        if name == "reused_ids":
            return REUSED_IDS
        if name == "late":
            return _explain_late(self._model)
        return f"were rejected. See {self._rejects.destination} for each one's reason."

    def _arrival_taken(self) -> int:
        topics = self._model.state.topics.items()
        taken = [
            time
            for key, at in topics
            if key.startswith("impressions:")
            for time in at.arrivals.values()
        ]
        return max(taken, default=0)

    def _stray_clicks(self) -> str | None:
        """Clicks wait an hour before they count as unmatched, which is too long to say nothing."""
        skew = self._model.state.settings.join.skew
        if (share := _stray_share(self._model.joiner, self._taken_to, skew)) <= _MOST_STRAY:
            return None
        return (
            f"{share:.0%} of recent clicks name no impression. Check their ids, that every "
            "impression is logged, and that both topics have the same timestamp type."
        )

    def _unseen_fields(self) -> str | None:
        state = self._model.state
        features = state.settings.features
        named = {name for pair in features.crosses for name in pair} - {"context", "item"}
        named |= {name for name, field in features.fields.items() if field.kind != "ignore"}
        if not named or not state.census_examples or state.has_unlisted_fields:
            return None
        unseen = sorted(named - {above for name in state.fields for above in lineage(name)})
        if not unseen:
            return None
        return (
            f"The config names {', '.join(map(repr, unseen))}, which no impression has had so far. "
            + suggest(unseen[0], sorted(state.fields))
        )


def _stray_share(joiner: Joiner, taken_to: int, skew: int) -> float:
    """Of the latest clicks whose impressions should have been taken, how many were not. 0 if few.

    Impressions may reach Kafka long after their clicks, so they must be past in event time too.
    """
    (oldest, newest), (first, end) = joiner.seen.span, joiner.clicks.span
    if not (taken_to and oldest < newest):
        return 0.0
    shown = np.sort(joiner.seen.read(max(newest - _PERIOD, oldest), newest)["ts"])
    shown_to = shown[len(shown) // 10] - skew  # the slowest producers', but not one stray clock's

    def is_due(start: int, stop: int) -> NDArray[np.bool_]:
        clicks = joiner.clicks.read(start, stop)
        return np.asarray((clicks["detail"] < taken_to) & (clicks["ts"] < shown_to))

    after = first + bisect_left(range(first, end), True, key=lambda at: not is_due(at, at + 1)[0])
    start = max(after - _PERIOD, first)
    marks = joiner.clicks.read(start, after)["mark"][is_due(start, after)] & COUNTED
    return 1 - float(marks.mean()) if len(marks) >= _ENOUGH_CLICKS else 0.0


def many_late_clicks(model: Model) -> str | None:
    """Over all that it has read, for a study, which has no alerts."""
    whole, least, limit = _LIMITS["late"]
    late, total = model.state.counters.late, _total(model.state.counters, "late", whole)
    if late >= least and late > limit * total:
        return f"{late / total:.0%} of clicks {_explain_late(model)}"
    return None


def _explain_late(model: Model) -> str:
    window = model.state.settings.join.window
    p50, p90, p99 = (percentile(model.delays, share) or 0 for share in (0.5, 0.9, 0.99))
    delays = "Click delays: p50 {}, p90 {}, p99 {}.".format(
        *map(describe_duration, (p50, p90, p99))
    )
    advice = (
        f"Try --window {describe_duration(p99 * 1.1)}."
        if p99 > window * 1.1
        else "They were in time but reached us late: after an outage, or as --grace is too short."
    )
    return f"came too late for the {format_duration(window)} window. {delays} {advice}"


def _total(counters: Counters, name: str, whole: str) -> int:
    if name == "late":  # in a backlog, clicks are read long before they are known to be late
        return counters.matched + counters.repeated + counters.late
    return int(getattr(counters, whole))


def refuse_shared_ids(reused: int, impressions: int, *, labelled: bool = False) -> None:
    """So many dropped as duplicates are a mistake about ids. Labelled rows need none at all."""
    if reused >= 100 and reused > impressions * (0.05 if labelled else 1 / 3):
        raise InputError(f"{reused / impressions:.0%} of impressions {REUSED_IDS}")


def why_no_clicks(clicks: int, rejected: int, rejects: Rejects) -> str:
    if not clicks:
        return "No click has been read at all: check where the clicks are."
    if rejected > clicks / 2:
        example = f", as at {rejects.latest}" if rejects.latest else ""
        return f"{rejected:,} of {clicks:,} clicks were rejected{example}."
    return (
        f"{clicks:,} clicks were read: check that a click's impression_id is its impression's id, "
        "and that its ts is within the window."
    )

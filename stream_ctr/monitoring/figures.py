"""The figures that a commit's state gives, alike to `status`, a scorer and a trainer's metrics."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from stream_ctr.config import SECOND
from stream_ctr.learner.formulas import table_rows
from stream_ctr.monitoring.table import ALERT_KINDS, DRIFT_ALERTS
from stream_ctr.store.state import State


def state_figures(state: State) -> dict[str, Any]:
    """They share nothing with the state, so another thread may read them."""
    counters, held, drift = state.counters, state.guard.held, state.drift
    rejected = counters.rejected_impressions + counters.rejected_clicks
    outcomes = list(zip(state.settings.learner.outcomes, state.outcomes, strict=False))
    return {
        "model": state.model,
        "committed_at": _iso(state.committed_at or None),
        "health": "held" if held else "degraded" if state.alerts else "ok",
        "held": held
        and {"reason": held.reason, "since": _iso(held.since), "expires": _iso(held.expires)},
        "alerts": list(state.alerts.values()),
        "alert_kinds": {kind: kind in state.alerts for kind in ALERT_KINDS},
        "drift_alarms": {kind: drift[kind].alarms if kind in drift else 0 for kind in DRIFT_ALERTS},
        **counters.model_dump(),
        "rejected": rejected,
        "reject_rate": rejected / max(counters.impressions + counters.clicks, 1),
        **state.summary.model_dump(),
        "outcomes_reached": {name: sums.reached for name, sums in outcomes},
        "outcome_calibration": {
            name: sums.predicted / sums.observed if sums.observed else None
            for name, sums in outcomes
        },
        "occupancy": state.summary.used_slots / table_rows(state.settings.features.bits),
        "lag": state.lag and state.lag.model_dump(),
    }


def with_ages(figures: Mapping[str, Any], now_seconds: float) -> dict[str, Any]:
    """Add the figures that change with the clock alone."""

    def until(time: str | None, sign: int = 1) -> float | None:
        if time is None:
            return None
        return max(sign * (datetime.fromisoformat(time).timestamp() - now_seconds), 0.0)

    held = figures["held"]
    return {
        **figures,
        "age": until(figures["committed_at"], -1),
        "held_retention_seconds": held and until(held["expires"]),
    }


def _iso(time: int | None) -> str | None:
    if time is None:
        return None
    seconds = min(max(time / SECOND, 0), 1e11)  # datetime ends with the year 9999
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")

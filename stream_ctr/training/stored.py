"""A model's weights and figures as the store holds them. Reading one compiles nothing."""

import hashlib
from datetime import UTC, datetime
from typing import Any

import numpy as np

from stream_ctr.config import SECOND
from stream_ctr.join import delays
from stream_ctr.learner.formulas import WIDTH, Z, table_rows
from stream_ctr.learner.metrics import Metrics
from stream_ctr.store.frames import Frame
from stream_ctr.store.state import State, read_weights


class StoredModel:
    def __init__(self, state: State) -> None:
        self.state = state
        self.version: str | None = None
        self.table = np.zeros((table_rows(state.settings.features.bits), WIDTH))
        self.metrics = Metrics()
        self.delays = np.zeros(delays.BINS, np.int64)
        self.histograms = {"scores": self.metrics.histogram.reshape(-1), "delays": self.delays}

    def apply(self, frame: Frame) -> None:
        self.version = frame.version
        if "state" in frame.sections:
            self.state = State.parse(frame.sections["state"])
            self.metrics.sums = np.array(self.state.metric_sums)
        if len(self.table) != table_rows(self.state.settings.features.bits):
            raise ValueError("the weights do not fit the settings")
        slots, rows = read_weights(frame)
        self.table[slots] = rows
        for name, histogram in self.histograms.items():
            bins, counts = frame.array(name, "<i8").reshape(2, -1)
            if (counts < 0).any():
                raise ValueError("a count is negative")
            histogram[bins] = counts

    def report(self) -> dict[str, Any]:
        """The model's lifetime figures."""
        state, counters = self.state, self.state.counters
        rejected = counters.rejected_impressions + counters.rejected_clicks
        held = state.guard.held
        z = self.table[:, Z]
        l1 = state.settings.learner.l1
        return {
            "model": state.model,
            "version": self.version,
            "committed_at": _iso(state.committed_at or None),
            "health": "held" if held else "degraded" if state.alerts else "ok",
            "held": held
            and {"reason": held.reason, "since": _iso(held.since), "expires": _iso(held.expires)},
            "alerts": list(state.alerts.values()),
            **counters.model_dump(),
            "rejected": rejected,
            "reject_rate": rejected / max(counters.impressions + counters.clicks, 1),
            **self.metrics.figures(),
            "click_delay_seconds": {
                f"p{percent}": (delay := delays.percentile(self.delays, percent / 100))
                and round(delay / SECOND, 3)
                for percent in (50, 90, 99)
            },
            "nonzero_weights": int(np.count_nonzero(z > l1) + np.count_nonzero(z < -l1)),
            "digest": hashlib.sha256(self.table.data).hexdigest()[:32],
            "fields": sorted(state.fields),
            "settings": state.settings.model_dump(mode="json"),
        }


def _iso(time: int | None) -> str | None:
    if time is None:
        return None
    seconds = min(max(time / SECOND, 0), 1e11)  # datetime ends with the year 9999
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")

"""A model's weights and figures as the store holds them. Reading one compiles nothing."""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_ctr.config import SECOND
from stream_ctr.join import delays
from stream_ctr.learner.formulas import WIDTH, Z, table_shape
from stream_ctr.learner.metrics import Metrics
from stream_ctr.monitoring.curve import Curve
from stream_ctr.monitoring.figures import state_figures
from stream_ctr.store.frames import Frame
from stream_ctr.store.state import State, Summary, parse_state, read_weights


class StoredModel:
    def __init__(self, state: State) -> None:
        self.state = state
        self.version: str | None = None
        self.table = np.zeros(table_shape(state.settings))
        self._is_used, self._used_slots = np.zeros(len(self.table), np.bool_), 0
        self.metrics, self.curve = Metrics(), Curve()
        self.delays = np.zeros(delays.BINS, np.int64)
        scores = self.metrics.histogram.reshape(-1)
        self._sums = {"scores": scores, "delays": self.delays, **self.curve.arrays}
        # Some hold floats, which are stored by their bits.
        self.histograms = {name: sums.view(np.int64) for name, sums in self._sums.items()}

    def apply(self, frame: Frame) -> None:
        self.version = frame.version
        if "state" in frame.sections:
            self.state = parse_state(frame.sections, self.state)
            self.metrics.sums = np.array(self.state.metric_sums)
        if self.table.shape != table_shape(self.state.settings):
            raise ValueError("the weights do not fit the settings")
        slots, rows = read_weights(frame, self.table.shape[1])
        self.table[slots] = rows
        self._note_used(slots)
        for name, histogram in self.histograms.items():
            bins, counts = frame.array(name, "<i8").reshape(2, -1)
            sums = counts.view(self._sums[name].dtype)
            if not ((sums >= 0) & (sums < 2.0**63)).all():
                raise ValueError("a count is out of range")
            histogram[bins] = counts

    def _note_used(self, slots: NDArray[np.uint32]) -> None:
        new = slots[~self._is_used.take(slots)]
        self._is_used[new] = True
        self._used_slots += len(new)

    def summarize(self) -> Summary:
        summary = {
            **self.metrics.figures(),
            "served_calibration": self.curve.served_calibration(),
            "click_rate": self.curve.click_rate(),
            "recent": self.curve.recent(),
            "click_delay_seconds": {
                f"p{percent}": (delay := delays.percentile(self.delays, percent / 100))
                and round(delay / SECOND, 3)
                for percent in (50, 90, 99)
            },
            "used_slots": self._used_slots,
        }
        return Summary.model_validate(summary)

    def report(self) -> dict[str, Any]:
        """The model's figures, with those that need its weights."""
        state = self.state.model_copy(update={"summary": self.summarize()})
        z, l1 = self.table[:, Z::WIDTH], state.settings.learner.l1
        return {
            "model": state.model,
            "version": self.version,
            **state_figures(state),
            "nonzero_weights": int(np.count_nonzero(z > l1) + np.count_nonzero(z < -l1)),
            "digest": hashlib.sha256(self.table.data).hexdigest()[:32],
            "fields": sorted(state.fields),
            "settings": state.settings.model_dump(mode="json"),
            "curve": self.curve.points(),
        }

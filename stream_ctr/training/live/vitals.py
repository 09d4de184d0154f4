"""What a trainer shows of itself to other threads: its figures, and whether it is alive and ready.

Each attribute has one writer, who replaces it whole. So readers need no lock, and never touch the
model.
"""

import time
from typing import Any

from stream_ctr.config import SECOND, describe_duration
from stream_ctr.monitoring.figures import state_figures, with_ages
from stream_ctr.training.live.progress import Backlog
from stream_ctr.training.runtime import Runtime
from stream_ctr.training.stored import StoredModel

STUCK_SECONDS = 120.0  # longer than any one call to Kafka or the store may wait
_LONGEST_COMPILE_SECONDS = 900.0


class Vitals:
    def __init__(self, model: str, store_address: str, runtime: Runtime) -> None:
        self._model, self._store_address, self._runtime = model, store_address, runtime
        self._committed: dict[str, Any] | None = None  # None unless this process is training
        self.backlog: Backlog | None = None
        self.is_standing_by = False
        self.compiling = 0  # kernels under way, one inside another
        # What each probe last found wrong. A probe is missing until it has looked.
        self.probed: dict[str, str | None] = {}

    def show(self, model: StoredModel) -> None:
        """Call when memory holds nothing but the last commit."""
        self._committed = {**state_figures(model.state), "version": model.version}

    def stand_by(self) -> None:
        self.is_standing_by = True
        self._committed = self.backlog = None

    def figures(self) -> dict[str, Any]:
        committed, backlog, now = self._committed, self.backlog, self._runtime.now()
        return {
            **(with_ages(committed, now / SECOND) if committed else {"model": self._model}),
            "lag": backlog and backlog.lag(now).model_dump(),
            "active": committed is not None,
            "ready": self.why_not_ready() is None,
            **self._problems(),
        }

    def why_not_alive(self) -> str | None:
        """Waiting for a server, a lease or an event all count as life: a restart would not help."""
        silent = time.monotonic() - self._runtime.stirred_at
        if silent <= (_LONGEST_COMPILE_SECONDS if self.compiling else STUCK_SECONDS):
            return None
        return f"The training loop has been stuck for {describe_duration(silent * SECOND)}."

    def why_not_ready(self) -> str | None:
        committed = self._committed
        if problems := [*filter(None, [self.why_not_alive(), *self._problems().values()])]:
            return " ".join(problems)
        if self._runtime.stopping:
            return "Stopping."
        if committed is None:
            has_looked = self.is_standing_by and {"store", "kafka", "settings"} <= {*self.probed}
            return self.probed["settings"] if has_looked else "Starting."
        if committed["held"]:
            return f"Learning is held. {committed['held']['reason']}"
        return "Compiling, which only a first run needs." if self.compiling else None

    def _problems(self) -> dict[str, str | None]:
        outage = self._runtime.outage
        is_of_store = outage is not None and self._store_address in outage  # its errors all name it
        kafka = self.probed.get("kafka") if self.is_standing_by else None
        return {
            "store_problem": outage if is_of_store else self.probed.get("store"),
            "kafka_problem": outage if outage and not is_of_store else kafka,
        }

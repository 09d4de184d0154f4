"""The part of a producer that belongs to one process, and that a forked child makes anew."""

import random
import time
from multiprocessing.util import Finalize
from typing import Any

from stream_ctr.config import KafkaSettings
from stream_ctr.producer.outbox import Outbox
from stream_ctr.producer.reports import OnError, Reporter, logger


class Delivery:
    def __init__(
        self,
        settings: KafkaSettings,
        buffer_bytes: int,
        exit_seconds: float,
        on_error: OnError | None,
    ) -> None:
        report = Reporter(on_error)
        # Apart, so that impressions cannot crowd out clicks: a lost click makes a wrong label.
        self.impressions = Outbox(settings, settings.impressions_topic, buffer_bytes, report)
        self.clicks = Outbox(settings, settings.clicks_topic, buffer_bytes, report)
        self._outboxes = self.impressions, self.clicks
        self._random = random.Random()  # the application may have seeded the shared one
        # Unlike atexit, this also runs in multiprocessing's workers, and never in a forked child.
        self._at_exit = Finalize(None, self.close, (exit_seconds,), exitpriority=0)

    def new_request_id(self) -> str:
        return self._random.randbytes(12).hex()

    def flush(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        marks = {outbox: outbox.mark() for outbox in self._outboxes}
        results = [outbox.flush(mark, deadline) for outbox, mark in marks.items()]
        return all(results)

    def finish(self) -> None:
        for outbox in self._outboxes:
            outbox.finish()

    def close(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        self._at_exit.cancel()
        self.finish()
        results = [outbox.close(deadline) for outbox in self._outboxes]
        if not all(results):  # the reports along the way may have been too frequent to log
            stats = self.stats()
            lost = stats["dropped"] + stats["failed"]
            logger.error("The producer closed, having lost %d of %d events.", lost, stats["logged"])
        return all(results)

    def stats(self) -> dict[str, Any]:
        impressions, problem = self.impressions.stats()
        clicks, click_problem = self.clicks.stats()
        totals = {name: count + clicks[name] for name, count in impressions.items()}
        return {**totals, "problem": problem or click_problem}

"""Tells the application of failed deliveries, without flooding its log."""

import logging
import threading
import time
from collections.abc import Callable

from stream_ctr.errors import DeliveryError

logger = logging.getLogger("stream_ctr.producer")

OnError = Callable[[DeliveryError], object]

_QUIET_SECONDS = 30.0


class Reporter:
    def __init__(self, on_error: OnError | None) -> None:
        self._on_error = on_error
        self._quiet_until: dict[tuple[str, str], float] = {}
        self._callback = threading.local()

    def __call__(self, error: DeliveryError) -> None:
        if self._is_due(error.topic, "loss" if error.lost else "delay"):
            logger.log(logging.ERROR if error.lost else logging.WARNING, "%s", error)
        # A callback that logs to a closed producer would otherwise be called without end.
        if self._on_error is None or getattr(self._callback, "is_running", False):
            return
        self._callback.is_running = True
        try:
            self._on_error(error)
        except Exception:
            if self._is_due(error.topic, "callback"):
                logger.exception("The producer's on_error callback failed.")
        finally:
            self._callback.is_running = False

    def _is_due(self, topic: str, kind: str) -> bool:
        now = time.monotonic()
        if now < self._quiet_until.get((topic, kind), now):
            return False
        self._quiet_until[topic, kind] = now + _QUIET_SECONDS
        return True

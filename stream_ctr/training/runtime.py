"""Time, chance and the request to stop: all that training takes from the world besides its IO."""

import logging
import secrets
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from stream_ctr.config import SECOND
from stream_ctr.errors import UnavailableError

logger = logging.getLogger(__name__)

T = TypeVar("T")

_LONGEST_PAUSE = 2 * SECOND
_PATIENCE_WHEN_STOPPING = 5 * SECOND


class Runtime:
    """Times are epoch microseconds."""

    def __init__(self) -> None:
        self.stopping = False  # a signal handler may set this
        # For health checks: when the work last came by, on the monotonic clock, and what it awaits.
        self.stirred_at = time.monotonic()
        self.outage: str | None = None

    def now(self) -> int:
        return time.time_ns() // 1000

    def sleep(self, duration: int) -> None:
        self.stirred_at = time.monotonic()
        time.sleep(duration / SECOND)

    def random_id(self) -> str:
        return secrets.token_hex(6)

    def repeat(self, interval: int, action: Callable[[], None]) -> Callable[[], None]:
        """Run the action in the background, until the function returned is called."""
        done = threading.Event()

        def loop() -> None:
            while not done.wait(interval / SECOND):
                action()

        threading.Thread(target=loop, daemon=True).start()
        return done.set

    def persist(self, action: Callable[[], T], patience: int | None = None) -> T:
        """Try again while a server is unavailable: for ever, or for `patience`."""
        started, pause, said = self.now(), SECOND // 20, ""
        while True:
            self.stirred_at = time.monotonic()
            try:
                result = action()
            except UnavailableError as error:
                limit = _PATIENCE_WHEN_STOPPING if self.stopping else patience
                if limit is not None and self.now() - started >= limit:
                    raise
                if str(error) != said:
                    logger.warning("%s Trying again.", said := str(error))
                self.outage = said
                self.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE)
            else:
                if said:
                    self.outage = None
                    logger.info("It answers again.")
                return result

"""Time, chance, threads and the request to stop: what training takes from the world besides IO."""

import logging
import secrets
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from stream_ctr.config import SECOND
from stream_ctr.errors import UnavailableError

logger = logging.getLogger(__name__)

T = TypeVar("T")

_LONGEST_PAUSE = 2 * SECOND
_PATIENCE_WHEN_STOPPING = 5 * SECOND


class Aside:
    """One job at a time, done at some point between `start` and `finish`.

    Nobody can ask whether it is done yet, so no result depends on how fast its thread is.
    """

    def __init__(self) -> None:
        self._finish: Callable[[], None] | None = None
        # Always the same thread, so that what one job frees is at hand for the next.
        self._pool = ThreadPoolExecutor(1)

    @property
    def is_finished(self) -> bool:
        return self._finish is None

    def start(self, job: Callable[[], None], *, is_long: bool) -> None:
        """A short job is not worth a thread, and is left for `finish` to do."""
        self.finish()
        if is_long:
            job = self._pool.submit(job).result
        self._finish = job

    def finish(self) -> None:
        """Raises what the job raised."""
        finish, self._finish = self._finish, None
        if finish:
            finish()


class Runtime:
    """Times are epoch microseconds."""

    def __init__(self) -> None:
        self.stopping = False  # a signal handler may set this
        # For health checks: when the work last came by, on the monotonic clock, and what it awaits.
        self.stirred_at = time.monotonic()
        self.outage: str | None = None
        self.learning = Aside()  # finish it before reading anything that `Model.learn` writes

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

"""Simulated time and processes. Threads pass a baton, so only one runs and their order is fixed."""

import heapq
import itertools
import threading
from collections.abc import Callable


class Crash(BaseException):
    """Unwinds a dead process. Its cleanup code runs, but cannot reach anything outside."""


class Scheduler:
    """The thread that makes it holds the baton first."""

    def __init__(self, now: int) -> None:
        self.now = now
        self.failure: Exception | None = None
        self.running = ""  # the name of the process that has the baton
        self._waiting: list[tuple[int, int, threading.Lock]] = []
        self._order = itertools.count()
        self._threads: list[threading.Thread] = []

    def spawn(self, action: Callable[[], None], delay: int = 0) -> None:
        turn = self._enqueue(delay)

        def run() -> None:
            turn.acquire()
            try:
                action()
            except Crash as crash:
                if isinstance(crash.__context__, AssertionError):  # it died on the way out
                    self.failure = self.failure or crash.__context__
            except Exception as error:
                self.failure = self.failure or error
            self._pass_baton()

        self._threads.append(threading.Thread(target=run, daemon=True))
        self._threads[-1].start()

    def pause(self, duration: int) -> None:
        turn = self._enqueue(duration)
        self._pass_baton()
        turn.acquire()

    def drain(self) -> None:
        """Run the other threads to their ends."""
        while self._waiting:
            self.pause(max(self._waiting)[0] - self.now)
        for thread in self._threads:
            thread.join()

    def _enqueue(self, delay: int) -> threading.Lock:
        turn = threading.Lock()
        turn.acquire()
        heapq.heappush(self._waiting, (self.now + delay, next(self._order), turn))
        return turn

    def _pass_baton(self) -> None:
        self.now, _, turn = heapq.heappop(self._waiting)
        turn.release()


class Process:
    """Threads that stall and die together."""

    def __init__(self, name: str, scheduler: Scheduler) -> None:
        self.name, self.scheduler = name, scheduler
        self.is_alive = True
        self.stalled_until = 0

    def spawn(self, action: Callable[[], None]) -> None:
        def run() -> None:
            self.pause(0)
            action()

        self.scheduler.spawn(run)

    def pause(self, duration: int) -> None:
        scheduler = self.scheduler
        scheduler.pause(duration)
        while scheduler.now < self.stalled_until:
            scheduler.pause(self.stalled_until - scheduler.now)
        if not self.is_alive:
            raise Crash
        scheduler.running = self.name

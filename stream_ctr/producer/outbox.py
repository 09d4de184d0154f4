"""Holds one topic's events in bounded memory, while a thread delivers them.

A record stays here until Kafka has taken it or refused it for good, so an outage of any length
loses only what does not fit. Callers share a lock with the thread, which never holds it over IO.
"""

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from stream_ctr.config import KafkaSettings
from stream_ctr.errors import DeliveryError
from stream_ctr.sources.kafka.publisher import Failure, Publisher, Record

_RECORD_OVERHEAD_BYTES = 160  # a tuple, two bytes objects and a place in the queue
_BATCH_BYTES = 1 << 20
_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 1.0


def _size(records: list[Record]) -> int:
    return sum(len(key) + len(value) + _RECORD_OVERHEAD_BYTES for key, value in records)


class Outbox:
    def __init__(
        self,
        settings: KafkaSettings,
        topic: str,
        limit_bytes: int,
        report: Callable[[DeliveryError], None],
    ) -> None:
        self._settings, self._topic, self._limit_bytes = settings, topic, limit_bytes
        self._report = report
        self._changed = threading.Condition()
        self._queue: deque[Record] = deque()  # those being sent stay at its head
        self._bytes = self._delivered = self._dropped = self._failed = 0
        self._settled = 0  # the oldest so many records have all left, whichever others have too
        self._unreported_drops = self._lost_at_last_flush = 0
        self._problem: str | None = None
        self._accepting = True
        self._thread: threading.Thread | None = None
        self._publisher: Publisher | None = None

    def put(self, records: list[Record]) -> bool:
        """Take all of the records, or drop them all."""
        size = _size(records)
        with self._changed:
            accepting = self._accepting
            taken = accepting and self._bytes + size <= self._limit_bytes
            if taken:
                self._queue += records
                self._bytes += size
            else:
                self._dropped += len(records)
                self._unreported_drops += len(records) if accepting else 0
            if accepting:
                self._wake()
        if not accepting:
            self._report_loss(len(records), "The producer is closed.")
        return taken

    def mark(self) -> int:
        """How many records were taken so far."""
        with self._changed:
            return self._delivered + self._failed + len(self._queue)

    def flush(self, mark: int, deadline: float) -> bool:
        """Whether the records up to `mark` left in time, with no loss since the last flush."""
        with self._changed:
            self._changed.wait_for(
                lambda: self._settled >= mark or not self._queue, deadline - time.monotonic()
            )
            lost_before = self._lost_at_last_flush
            self._lost_at_last_flush = self._dropped + self._failed
            return self._settled >= mark and self._lost_at_last_flush == lost_before

    def finish(self) -> None:
        """Take no more records. The thread ends once it has delivered those it has."""
        with self._changed:
            self._accepting = False
            self._changed.notify_all()

    def close(self, deadline: float) -> bool:
        """After `finish`, flush and give up on whatever is left."""
        complete = self.flush(self.mark(), deadline)
        with self._changed:
            left = len(self._queue)
            self._queue.clear()
            self._bytes = 0
            self._failed += left
            self._changed.notify_all()
        self._report_drops()
        if left:
            self._report_loss(left, f"Closed before Kafka confirmed them. {self._problem or ''}")
        if self._thread and self._thread is not threading.current_thread():
            self._thread.join(deadline - time.monotonic())
        return complete

    def stats(self) -> tuple[dict[str, int], str | None]:
        with self._changed:
            counts = {
                "delivered": self._delivered,
                "pending": len(self._queue),
                "dropped": self._dropped,
                "failed": self._failed,
            }
            return {"logged": sum(counts.values()), **counts, "bytes": self._bytes}, self._problem

    def _wake(self) -> None:
        self._changed.notify_all()
        if self._thread is None:  # not sooner, so that a server forks with no threads running
            thread = threading.Thread(target=self._run, name="stream-ctr producer", daemon=True)
            with suppress(RuntimeError):  # out of threads: the next record tries again
                thread.start()
                self._thread = thread

    def _run(self) -> None:
        pause = _FIRST_PAUSE_SECONDS
        while (batch := self._next_batch()) is not None:
            if batch:
                self._settle(batch, self._send(batch))
            self._report_drops()
            if self._problem:
                time.sleep(pause)
            pause = (
                min(2 * pause, _LONGEST_PAUSE_SECONDS) if self._problem else _FIRST_PAUSE_SECONDS
            )
        if self._publisher:
            self._publisher.disconnect()

    def _next_batch(self) -> list[Record] | None:
        """The oldest records, or None when there will be no more."""
        with self._changed:
            self._changed.wait_for(
                lambda: self._queue or self._unreported_drops or not self._accepting
            )
            batch: list[Record] = []
            size = 0
            for record in self._queue:
                if size >= _BATCH_BYTES:
                    break
                batch.append(record)
                size += len(record[1]) + _RECORD_OVERHEAD_BYTES
            return batch if batch or self._unreported_drops else None

    def _send(self, batch: list[Record]) -> list[Failure]:
        try:
            self._publisher = self._publisher or Publisher(self._settings)
            return self._publisher.deliver(self._topic, batch)
        except Exception as error:  # nothing may end the thread
            reason = str(error) or repr(error)
            return [Failure(index, reason, is_final=False) for index in range(len(batch))]

    def _settle(self, batch: list[Record], failures: list[Failure]) -> None:
        refusals = [failure for failure in failures if failure.is_final]
        setbacks = [failure for failure in failures if not failure.is_final]
        again = [batch[failure.record] for failure in setbacks]
        # A refusal takes its neighbours down with it, and they can go again at once.
        problem = setbacks[0].reason if setbacks and not refusals else None
        freed = _size(batch) - _size(again)
        with self._changed:
            if not self._queue:  # `close` gave up on them
                return
            for _ in batch:
                self._queue.popleft()
            self._queue.extendleft(reversed(again))
            self._bytes -= freed
            self._delivered += len(batch) - len(failures)
            self._failed += len(refusals)
            if not again:
                self._settled = self._delivered + self._failed
            self._problem = problem
            self._changed.notify_all()
        if refusals:
            self._report_loss(len(refusals), refusals[0].reason)
        if problem:
            message = f"{problem} Holding the events for {self._topic!r} meanwhile."
            self._report(DeliveryError(message, self._topic))

    def _report_drops(self) -> None:
        with self._changed:
            count, self._unreported_drops = self._unreported_drops, 0
        if count:
            self._report_loss(
                count,
                f"They do not fit in the buffer of {self._limit_bytes:,} bytes (buffer_bytes). "
                f"{self._problem or 'They come faster than they can be sent.'}",
            )

    def _report_loss(self, count: int, reason: str) -> None:
        message = f"Lost {count:,} of the events for {self._topic!r}. {reason}".rstrip()
        self._report(DeliveryError(message, self._topic, count))

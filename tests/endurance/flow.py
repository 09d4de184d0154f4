"""The shop's traffic as it happens, with some clicks held back until near or after the deadline."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.endurance.shop import Shop

_TICK_SECONDS = 0.1
_SLOW_SHARE = 0.2


class Flow(Shop):
    def __init__(self, rig, seed, rate, slowest_seconds):
        super().__init__(rig, seed, int(time.time() * 1000), 1000 / rate)
        self._batch, self._slowest_seconds = int(rate * _TICK_SECONDS), slowest_seconds
        self._held_back = []  # each one's time to be sent, and the click

    @contextmanager
    def flowing(self):
        done = threading.Event()

        def send():
            while not done.wait(_TICK_SECONDS):
                self.send(self._batch)
            super(Flow, self)._publish(self._rig.clicks_topic, [c for _, c in self._held_back], 3)

        with ThreadPoolExecutor(1) as pool:
            sending = pool.submit(send)
            try:
                yield
            finally:
                done.set()
        sending.result()

    def _publish(self, topic, records, partitions):
        if topic == self._rig.clicks_topic:
            now, draw = time.monotonic(), self._chance.random
            delays = (draw() * self._slowest_seconds * (draw() < _SLOW_SHARE) for _ in records)
            timed = [(now + delay, click) for delay, click in zip(delays, records, strict=True)]
            timed = self._held_back + timed
            records = [click for at, click in timed if at <= now]
            self._held_back = [(at, click) for at, click in timed if at > now]
        super()._publish(topic, records, partitions)

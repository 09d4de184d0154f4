"""Cheap traffic with duplicates and bad records, which counts what a trainer should make of it."""

import random
from collections import Counter

from confluent_kafka import Producer

from tests.kafka_tools import producer_config

_IMPRESSION = b'{"id":%d,"ts":%d,"context":{"user":"u%d"},"item":{"id":"i%d","kind":"k%d"}}'
_CLICK = b'{"impression_id":%d,"ts":%d}'
_CLICK_DELAY_MS = 1000


def request(chance):
    items = [{"id": f"i{item}", "kind": f"k{item % 4}"} for item in chance.sample(range(200), 20)]
    return {"user": f"u{chance.randrange(2000)}"}, items


class Shop:
    """An event's record time is its `ts`. Users and items come and go."""

    def __init__(self, rig, seed, start_ms, step_ms):
        self.expected = Counter()
        self._rig, self._chance = rig, random.Random(seed)
        self._start_ms, self._step_ms, self._shown = start_ms, step_ms, 0
        self._failures = []
        options = {"delivery.report.only.error": True, "on_delivery": self._failed}
        self._producer = Producer({**producer_config(rig.services.kafka), **options})

    def send(self, count):
        """Clicks first: a trainer would take old impressions without theirs for unclicked."""
        impressions, clicks = [], []
        for _ in range(count):
            self._show(impressions, clicks)
        self.expected.update(impressions=len(impressions), clicks=len(clicks), learned=count)
        self._publish(self._rig.clicks_topic, clicks, 3)
        self._publish(self._rig.impressions_topic, impressions, 4)

    def _show(self, impressions, clicks):
        draw, number, expected = self._chance.random, self._shown, self.expected
        self._shown += 1
        ts = self._start_ms + int(number * self._step_ms)
        user, item = number // 10 + int(draw() * 2000), number // 100 + int(draw() * 200)
        impressions.append((ts, _IMPRESSION % (number, ts, user, item, item % 4)))
        click_ts = ts + _CLICK_DELAY_MS
        if draw() < (0.12 if item % 4 == 0 else 0.04):
            expected["positives"] += 1
            clicks += [(click_ts, _CLICK % (number, click_ts))] * (1 + (draw() < 0.05))
        oddity = draw()
        if oddity < 0.01:
            expected["duplicates"] += 1
            impressions.append(impressions[-1])
        elif oddity < 0.0105:
            expected["rejected_impressions"] += 1
            impressions.append((ts, impressions[-1][1][:-9]))
        elif oddity < 0.0106:
            expected["rejected_clicks"] += 1
            clicks.append((click_ts, b"\xff"))
        elif oddity < 0.011:
            clicks.append((click_ts, _CLICK % (-1 - number, click_ts)))

    def _publish(self, topic, records, partitions):
        for index, (ts, value) in enumerate(records):
            self._producer.produce(topic, value, partition=index % partitions, timestamp=ts)
        if self._producer.flush(120) or self._failures:
            raise RuntimeError(f"Could not publish to {topic}: {self._failures[:1]}")

    def _failed(self, error, _):
        self._failures.append(error)

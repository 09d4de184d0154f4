"""Kafka as one process sees it."""

import random
from collections.abc import Collection, Mapping

import numpy as np

from stream_ctr.sources.kafka.topics import Extent, Fetched, MissingTopicError, OutOfRangeError
from stream_ctr.sources.kafka.values import Values
from tests.simulator.broker import Broker
from tests.simulator.faults import Faults
from tests.simulator.scheduler import Process
from tests.simulator.traffic import Partition


class FakeCluster:
    def __init__(
        self, broker: Broker, process: Process, faults: Faults, chance: random.Random
    ) -> None:
        self._broker, self._process, self._faults, self._chance = broker, process, faults, chance

    def reader(self, topic: str) -> "FakeReader":
        return FakeReader(self._broker, topic, self._process, self._faults, self._chance)

    def extent(self, topic: str) -> Extent:
        partitions, now = self._ask(topic), self._process.scheduler.now
        ends = {
            number: each.first_offset + sum(record.appended_at <= now for record in each.records)
            for number, each in partitions.items()
        }
        extent = Extent(self._broker.id_of(topic), ends)
        self._faults.step(self._process, "after an answer from Kafka")
        return extent

    def starts(self, topic: str) -> dict[int, int]:
        return {number: each.first_offset for number, each in self._ask(topic).items()}

    def provide(self, topic: str, partitions: int, retention: int, is_own) -> int:
        self._faults.reach_broker(self._process)
        self._broker.provide(topic, partitions)
        return self._broker.limit

    def retention(self, topic: str) -> None:
        return None

    def close(self) -> None:
        pass

    def _ask(self, topic: str) -> dict[int, Partition]:
        self._faults.reach_broker(self._process)
        if topic not in self._broker.topics:
            raise MissingTopicError(f"Kafka has no topic {topic!r}.")
        return self._broker.partitions(topic)


class FakeReader:
    def __init__(
        self, broker: Broker, topic: str, process: Process, faults: Faults, chance: random.Random
    ) -> None:
        self._broker, self._topic = broker, topic
        self._process, self._faults, self._chance = process, faults, chance
        self._positions: dict[int, int] = {}
        self._paused: set[int] = set()

    def seek(self, positions: Mapping[int, int]) -> None:
        self._positions, self._paused = dict(positions), set()

    def pause(self, partitions: Collection[int]) -> None:
        self._paused = set(partitions)

    def poll(self, timeout_seconds: float) -> list[Fetched]:
        self._faults.travel(self._process)
        self._faults.step(self._process, "before a poll")
        partitions = [] if self._faults.is_broker_down else self._positions.keys() - self._paused
        polled = [fetched for number in sorted(partitions) if (fetched := self._fetch(number))]
        self._chance.shuffle(polled)
        self._faults.step(self._process, "after a poll")
        return polled

    def close(self) -> None:
        pass

    def _fetch(self, number: int) -> Fetched | None:
        partition = self._broker.partitions(self._topic).get(number)
        position = self._positions[number]
        if partition is None:
            return None
        if not partition.first_offset <= position <= partition.end:
            raise OutOfRangeError
        start, now = position - partition.first_offset, self._process.scheduler.now
        if position == partition.end or partition.records[start].readable_at > now:
            return None
        taken = partition.records[start : start + self._chance.choice((0, 1, 3, 10, 1000, 1000))]
        taken = [record for record in taken if record.readable_at <= now]
        if not taken:
            return None
        self._positions[number] += len(taken)
        records = [record for record in taken if record.value is not None]
        return Fetched(
            number,
            np.array([record.offset for record in records], np.int64),
            np.array([record.stamp for record in records], np.int64),
            Values.of([record.value for record in records]),
            self._positions[number],
        )

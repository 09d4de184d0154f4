"""The topics: one seed's traffic, and an examples topic that can be written, expire and be deleted."""

from collections import Counter

from tests.simulator.scheduler import Scheduler
from tests.simulator.traffic import Partition, Record, Traffic

EXAMPLES = "examples"


class Broker:
    def __init__(self, traffic: Traffic, scheduler: Scheduler) -> None:
        self.topics, self.scheduler = dict(traffic), scheduler
        self.limit = 1_000_000  # of a record's size
        self.deletions: Counter[str] = Counter()

    def id_of(self, topic: str) -> str:
        return f"id of {topic}" + "'" * self.deletions[topic]

    def partitions(self, topic: str) -> dict[int, Partition]:
        planned = enumerate(self.topics.get(topic, ()))
        return {number: each for number, each in planned if each.created_at <= self.scheduler.now}

    def provide(self, topic: str, partitions: int) -> None:
        existing = self.topics.setdefault(topic, [])
        existing += [Partition(0, 0) for _ in range(len(existing), partitions)]

    def append(self, number: int, piece: bytes) -> bool:
        """Returns whether there is such a partition."""
        if partition := self.partitions(EXAMPLES).get(number):
            now = self.scheduler.now
            partition.records.append(Record(partition.end, now, now, now, piece))
        return partition is not None

    def expire(self, share: float) -> bool:
        """Delete so much of each partition's blocks, from the oldest."""
        partitions = [each for each in self.partitions(EXAMPLES).values() if each.records]
        for partition in partitions:
            count = max(round(share * len(partition.records)), 1)
            partition.first_offset += count
            del partition.records[:count]
        return bool(partitions)

    def delete(self) -> bool:
        self.deletions[EXAMPLES] += 1
        return self.topics.pop(EXAMPLES, None) is not None

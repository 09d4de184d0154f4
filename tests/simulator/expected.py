"""What the traffic should come to, worked out from the join's rules with none of its code."""

from collections import deque
from typing import NamedTuple

from stream_ctr.config import HOUR, JoinSettings
from tests.simulator.traffic import Record, Topic, Traffic


class Arrival(NamedTuple):
    time: int
    partition: int
    record: Record


def arrivals(topic: Topic) -> list[Arrival]:
    """The published records, by arrival, then partition, then offset."""
    found = []
    for number, partition in enumerate(topic):
        latest = 0
        for record in partition.records:
            if record.value is not None:
                latest = max(latest, record.stamp)
                found.append(Arrival(latest, number, record))
    return sorted(found)


def expected_labels(traffic: Traffic, join: JoinSettings) -> list[int]:
    clicks = arrivals(traffic["clicks"])
    remembered: deque[str] = deque(maxlen=join.remembered_ids)
    labels = []
    for arrived, _, shown in arrivals(traffic["impressions"]):
        if shown.identity is None or shown.identity in remembered:
            continue
        remembered.append(shown.identity)
        is_clicked = any(
            click.identity == shown.identity
            and -join.skew <= click.ts - shown.ts <= join.window
            and -HOUR <= time - arrived <= join.window + join.grace
            for time, _, click in clicks
        )
        labels.append(int(is_clicked))
    return labels

"""One seed's records in both topics, and when each can be seen. Times are epoch microseconds."""

import random
from dataclasses import dataclass, field
from typing import NamedTuple

import orjson

from stream_ctr.config import HOUR, SECOND, JoinSettings
from tests.events import START_MS, click, impression

MS = 1000
START = START_MS * MS  # of the clock: older records are backlog
LIVE_SPAN = 10 * SECOND
_BAD_RECORDS = (b"{", b"[]", b'{"ts": 1767225600000}', b'{"id": "\xff"}')


class Record(NamedTuple):
    offset: int
    appended_at: int  # from now on it is under the high watermark,
    readable_at: int  # and from now on no open transaction holds it back
    stamp: int
    value: bytes | None  # None for a transaction marker or an aborted record
    identity: str | None = None  # these two are None for a bad record
    ts: int | None = None


@dataclass
class Partition:
    created_at: int
    first_offset: int
    records: list[Record] = field(default_factory=list)

    @property
    def end(self) -> int:
        return self.first_offset + len(self.records)


Topic = list[Partition]
Traffic = dict[str, Topic]


class _Sent(NamedTuple):
    at: int
    value: bytes
    identity: str | None = None
    ts: int | None = None


def make_traffic(chance: random.Random, join: JoinSettings) -> Traffic:
    """Too few impressions for the click guard to reach a verdict, so it never holds."""
    tick = chance.choice((MS, 250 * MS))  # the coarse one makes ties between partitions
    spans = [(START, START + LIVE_SPAN), (START - 10 * SECOND, START)]
    spans += [(START - hours * HOUR, START - hours * HOUR + 5 * SECOND) for hours in (2, 4)]
    spans = chance.choice((spans[:1], spans[:2], spans, spans))

    def moment() -> int:
        return chance.randrange(*chance.choice(spans), tick)

    def sent(event: dict, identity: str, ts: int, at: int) -> _Sent:
        return _Sent(at, orjson.dumps(event), identity, ts)

    impressions, clicks = [], []
    for number in range(chance.randint(10, 70)):
        identity, ts = f"i{number}", moment()
        event = impression(
            identity,
            ts // MS,
            context={"user": f"u{chance.randrange(8)}"},
            item={"id": chance.choice("abcd"), "price": chance.randrange(50)},
            position=chance.randrange(3),
        )
        at = ts + chance.choice((0, 0, chance.randrange(0, join.grace, tick)))
        impressions.append(sent(event, identity, ts, at))
        if chance.random() < 0.15:
            impressions.append(sent(event, identity, ts, max(at, moment())))
        for _ in range(chance.choice((0, 0, 0, 1, 1, 2))):
            clicked = ts + _click_delay(chance, join)
            deadline = at + join.window + join.grace
            click_at = max(clicked, chance.choice((0, 0, 0, 0, deadline, deadline + MS, moment())))
            clicks.append(sent(click(identity, clicked // MS), identity, clicked, click_at))
    for number in range(chance.randrange(6)):
        identity, ts = f"orphan{number}", moment()
        clicks.append(sent(click(identity, ts // MS), identity, ts, ts))
    for events in (impressions, clicks):
        events += [_Sent(moment(), chance.choice(_BAD_RECORDS)) for _ in range(chance.randrange(4))]
    return {
        "impressions": _publish(chance, impressions, join.grace),
        "clicks": _publish(chance, clicks, join.grace),
    }


def _click_delay(chance: random.Random, join: JoinSettings) -> int:
    if chance.random() < 0.3:
        return chance.choice((-join.skew - MS, -join.skew, join.window, join.window + MS))
    return chance.randrange(0, join.window * 5 // 4, MS)


def _publish(chance: random.Random, events: list[_Sent], grace: int) -> Topic:
    topic = [Partition(0, chance.choice((0, 0, 1000))) for _ in range(chance.randint(1, 3))]
    if chance.random() < 0.3:
        topic.append(Partition(START + chance.randrange(LIVE_SPAN), 0))
    producers_stamp, transactions = chance.random() < 0.5, chance.choice((0, 0.2))
    for event in sorted(events, key=lambda event: event.at):
        partition = chance.choice([each for each in topic if each.created_at <= event.at])
        # A producer's stamp is the event's time. It is honest if the record is not long in coming.
        is_prompt = event.ts is not None and event.at - event.ts < grace
        stamp = event.ts if producers_stamp and is_prompt else event.at
        contents, ends_at = [(event.value, event.identity, event.ts)], event.at
        if chance.random() < transactions:
            contents = [(None,)] * chance.randrange(3) + contents + [(None,)]
            ends_at += chance.choice((0, 0, 2 * SECOND))
        if partition.records:
            ends_at = max(ends_at, partition.records[-1].readable_at)
        for content in contents:
            partition.records.append(Record(partition.end, event.at, ends_at, stamp, *content))
    return topic

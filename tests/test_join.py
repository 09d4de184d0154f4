import random
from collections import Counter

import numpy as np
import orjson
import pytest

from stream_ctr.config import HOUR, MINUTE, SECOND, FeatureSettings, JoinSettings
from stream_ctr.examples import EXAMPLE, NO_ID, UNLABELLED
from stream_ctr.features.encoder import Encoder
from stream_ctr.features.records import pack
from stream_ctr.join import delays
from stream_ctr.join.id_log import IdLog
from stream_ctr.join.joiner import Joiner
from tests.events import CLICK, IMPRESSION, START_MS, click, impression
from tests.reference import join as reference
from tests.reference.join import Event

START = START_MS * 1000
WINDOW, SKEW, GRACE = 10 * MINUTE, MINUTE, 30 * SECOND
SHOWN = Event(7, START, START)


def rows_of(events):
    rows = np.zeros(len(events), EXAMPLE)
    rows["id"], rows["ts"] = [event.id for event in events], [event.ts for event in events]
    rows["label"] = UNLABELLED
    return rows, np.array([event.arrival for event in events], np.int64)


class Join:
    """A joiner, and the sum of all it has counted."""

    def __init__(self, **settings):
        self.settings = JoinSettings(**settings)
        self.delays = np.zeros(delays.BINS, np.int64)
        self.joiner = Joiner(self.settings, IdLog(), IdLog(), self.delays)
        self.counts = Counter()

    def add(self, clicks, **options):
        self.counts += self.joiner.add_clicks(*rows_of(clicks), **options)._asdict()

    def _arguments(self, impressions):
        rows, arrivals = rows_of(impressions)
        return rows, arrivals, arrivals + self.settings.window + self.settings.grace

    def preview(self, impressions):
        return self.joiner.preview(*self._arguments(impressions)).tolist()

    def label(self, impressions):
        rows, *times = self._arguments(impressions)
        self.counts += self.joiner.join(rows, *times)._asdict()
        return rows["label"].tolist()

    def expire(self, arrival):
        self.counts += {"unmatched": self.joiner.expire(arrival)}


def random_traffic(chance, count=150):
    """Ids repeat and share hash buckets, and times fall on and beside every bound."""
    ids = [chance.randrange(1, 4) + (chance.randrange(-25, 25) << 32) for _ in range(count)]
    arrivals = sorted(START + chance.randrange(5 * 60) * MINUTE for _ in ids)
    impressions = [
        Event(identity, arrival - chance.choice([0, SECOND, 2 * HOUR]), arrival)
        for identity, arrival in zip(ids, arrivals, strict=True)
    ]
    clicks = [
        Event(
            shown.id if chance.random() < 0.9 else 99,
            shown.ts + chance.choice([-SKEW, 0, SECOND, WINDOW]) + chance.randint(-1, 1),
            shown.arrival + chance.choice([-HOUR, 0, WINDOW + GRACE, HOUR]) + chance.randint(-1, 1),
        )
        for shown in chance.choices(impressions, k=count)
    ]
    return impressions, sorted(clicks, key=lambda event: event.arrival)


def stream(join, chance, impressions, clicks):
    """Yield batches of impressions, having read clicks at least up to their deadlines."""
    taken = read = 0
    while batch := impressions[taken : taken + chance.choice([1, 2, 10, 60])]:
        due = sum(one.arrival <= reference.deadline(batch[-1], join.settings) for one in clicks)
        ahead = max(due, read + chance.choice([0, 0, 0, 5, 50]))
        join.add(clicks[read:ahead])
        if chance.random() < 0.5:
            join.expire(batch[0].arrival)
        yield batch
        taken, read = taken + len(batch), ahead
    join.add(clicks[read:])
    join.expire(START + 1000 * HOUR)


@pytest.mark.parametrize("remembered", [1, 2, 7, 64, 1000])
def test_labels_agree_with_brute_force_at_any_batching_and_read_ahead(remembered):
    for chance in map(random.Random, range(20)):
        join, (impressions, clicks) = Join(remembered_ids=remembered), random_traffic(chance)
        batches = stream(join, chance, impressions, clicks)
        labels = [label for batch in batches for label in join.label(batch)]
        assert labels == reference.labels(impressions, clicks, join.settings)
        assert join.counts.pop("duplicates", 0) == labels.count(UNLABELLED)
        assert join.counts.total() == len(clicks)


def test_what_becomes_of_each_click_does_not_depend_on_when_it_is_read():
    for chance in map(random.Random, range(40)):
        join, (impressions, clicks) = Join(), random_traffic(chance)
        for batch in stream(join, chance, impressions, clicks):
            join.label(batch)
        del join.counts["duplicates"]
        assert join.counts == reference.click_outcomes(impressions, clicks, join.settings)
        assert join.delays.sum() == join.counts["matched"] + join.counts["late"]


@pytest.mark.parametrize("remembered", [1, 7, 1000])
def test_a_preview_gives_the_labels_that_joining_will_and_counts_nothing(remembered):
    for chance in map(random.Random, range(20)):
        join, (impressions, clicks) = Join(remembered_ids=remembered), random_traffic(chance)
        for batch in stream(join, chance, impressions, clicks):
            assert join.preview(batch) == join.preview(batch) == join.label(batch)
        del join.counts["duplicates"]
        assert join.counts.total() == len(clicks)


@pytest.mark.parametrize(
    ("delay", "label", "outcome"),
    [
        (WINDOW - 1000, 1, "matched"),
        (WINDOW, 1, "matched"),
        (WINDOW + 1000, 0, "late"),
        (-SKEW, 1, "matched"),
        (-SKEW - 1000, 0, "unmatched"),
    ],
)
def test_the_window_includes_both_its_ends(delay, label, outcome):
    join = Join()
    join.add([SHOWN._replace(ts=START + delay)])
    assert join.label([SHOWN]) == [label]
    join.expire(START + 2 * HOUR)
    assert join.counts == {outcome: 1}


@pytest.mark.parametrize(
    ("after", "label", "outcome"),
    [
        (-HOUR - 1, 0, "unmatched"),
        (-HOUR, 1, "matched"),
        (WINDOW + GRACE, 1, "matched"),
        (WINDOW + GRACE + 1, 0, "late"),
    ],
)
def test_a_click_counts_from_an_hour_before_its_impression_to_the_deadline(after, label, outcome):
    join = Join()
    join.add([SHOWN._replace(arrival=START + after)])
    assert join.label([SHOWN]) == [label]
    join.expire(START + 2 * HOUR)
    assert join.counts == {outcome: 1}


def test_a_click_from_before_its_impression_is_unmatched_even_if_read_after_it():
    join = Join()
    join.label([SHOWN])
    join.add([Event(SHOWN.id, START - SKEW - 1, START + HOUR)])
    join.expire(START + 3 * HOUR)
    assert join.counts == {"unmatched": 1}


def test_two_copies_of_an_impression_and_three_clicks_make_one_positive():
    join = Join()
    join.add([SHOWN] * 2)
    assert join.label([SHOWN] * 2) == [1, UNLABELLED]
    join.add([SHOWN])
    assert join.counts == {"matched": 1, "repeated": 2, "duplicates": 1}
    assert sorted(join.joiner.take_counted()) == [0, 1]
    assert not len(join.joiner.take_counted())


def test_clicks_with_no_impression_expire_and_their_memory_is_used_again():
    join = Join()
    for hour in range(50):
        join.add(
            [Event(100 * hour + 1 + index, START, START + hour * HOUR) for index in range(100)]
        )
        join.expire(START + hour * HOUR)
    assert (join.counts, len(join.joiner.clicks)) == ({"unmatched": 4800}, 200)
    assert len(join.joiner.clicks.ring.entries) == len(IdLog().ring.entries)


def test_a_click_known_from_an_earlier_replay_is_not_counted_again():
    join = Join()
    join.label([SHOWN])
    join.add([SHOWN], known=True)
    assert not join.counts


@pytest.mark.parametrize("remembered", [1000, 1024, 1025])
def test_exactly_the_last_ids_are_remembered(remembered):
    join = Join(remembered_ids=remembered)
    shown = [SHOWN._replace(id=identity) for identity in range(1, 3000)]
    join.label(shown)
    assert join.label([shown[-remembered], shown[-remembered - 1]]) == [UNLABELLED, 0]


def test_rows_that_have_labels_keep_them_and_those_without_ids_are_never_duplicates():
    rows, times = rows_of([SHOWN._replace(id=identity) for identity in (NO_ID, NO_ID, 5, 5)])
    rows["label"] = [1, 0, 1, 0]
    Join().joiner.join(rows, times, times)
    assert rows["label"].tolist() == [1, 0, 1, UNLABELLED]


def encoded_rows(shape, events):
    (batch,) = Encoder(FeatureSettings(), shape).encode_all(pack(list(map(orjson.dumps, events))))
    return batch.examples.rows, np.zeros(len(events), np.int64)


def test_times_in_seconds_join_times_in_milliseconds():
    joiner, seconds = Join().joiner, START_MS // 1000
    joiner.add_clicks(*encoded_rows(CLICK, [click("1", seconds + 600), click("2", seconds + 601)]))
    rows, times = encoded_rows(IMPRESSION, [impression(1), impression(2)])
    joiner.join(rows, times, times)
    assert rows["label"].tolist() == [1, 0]


def test_an_id_used_again_for_another_item_is_told_from_a_copy():
    items = [{"a": 1, "b": 2}, {"b": 2, "a": 1}, {"a": 1, "b": 3}]
    rows, times = encoded_rows(IMPRESSION, [impression("r1", item=item) for item in items])
    tally = Join().joiner.join(rows, times, times)
    assert (tally.duplicates, tally.reused_ids) == (2, 1)


def test_delay_percentiles_are_rounded_up_by_under_a_tenth():
    join = Join()
    assert delays.percentile(join.delays, 0.5) is None
    join.add([Event(second, START + second * 10 * SECOND, START) for second in range(1, 101)])
    join.label([SHOWN._replace(id=second) for second in range(1, 101)])
    assert join.counts == {"matched": 60, "late": 40}
    for percent in (1, 50, 90, 99, 100):
        assert 1 <= delays.percentile(join.delays, percent / 100) / (percent * 10 * SECOND) < 1.1

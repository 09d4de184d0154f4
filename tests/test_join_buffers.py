"""The id log, the merger of partitions and the queue under it."""

import random

import numpy as np
import pytest

from stream_ctr.fifo import ChunkedFifo, Fifo
from stream_ctr.join.id_log import NONE, STORED_ENTRY, IdLog, find
from stream_ctr.join.merge import PLACE, Arrived, Merger


def entries(start, end):
    return np.array([(n + 1, 2 * n, 3 * n, 0) for n in range(start, end)], STORED_ENTRY)


def test_an_id_log_keeps_and_finds_its_entries_as_it_wraps_and_grows():
    chance, log, first, end = random.Random(0), IdLog(), 0, 0
    for _ in range(60):
        added = chance.choice([0, 1, 300, 1024])
        first = min(end, first + chance.choice([0, 1, 700]))
        log.restore(first, end, entries(end, end + added))
        end += added
        assert log.span == (first, end)
        assert (log.read(first, end) == entries(first, end)).all()
        for number in (first - 1, first, end - 1, end):
            assert find(log.ring, number + 1) == (number if first <= number < end else NONE)
    assert len(log) > len(IdLog().ring.entries)


def test_restoring_may_skip_entries_that_were_forgotten_unsaved():
    log = IdLog()
    log.restore(0, 0, entries(0, 10))
    log.restore(5000, 5000, entries(5000, 5002))
    assert (log.span, find(log.ring, 1), find(log.ring, 5002)) == ((5000, 5002), NONE, 5001)


@pytest.mark.parametrize(
    ("first", "start"), [(5, 9), (5, 11), (4, 10), (11, 10), (7, 7), (2**63 - 1, 2**63 - 1)]
)
def test_restoring_refuses_entries_that_do_not_follow_on(first, start):
    log = IdLog()
    log.restore(5, 5, entries(5, 10))
    with pytest.raises(ValueError, match="follow on"):
        log.restore(first, start, entries(0, 2))


def test_marking_a_forgotten_entry_spares_the_one_in_its_place():
    log = IdLog()
    log.restore(1024, 1024, entries(1024, 1027))
    log.mark(np.array([0, 1025]))
    assert log.read(*log.span)["mark"].tolist() == [0, 1, 0]


def arrived(records, size=1):
    """From (arrival, partition, offset) triples."""
    places = [(partition, offset, arrival, 0, 0, size) for arrival, partition, offset in records]
    return Arrived(np.array(places, PLACE), [repr(record).encode() for record in records])


@pytest.mark.parametrize("partitions", [1, 2, 5])
def test_partitions_merge_into_sorted_order_as_soon_as_it_is_certain(partitions):
    for chance in map(random.Random, range(30)):
        unread = {
            partition: [
                (arrival, partition, offset)
                for offset, arrival in enumerate(sorted(chance.choices(range(12), k=size)))
            ]
            for partition, size in enumerate(chance.choices([0, 3, 40], k=partitions))
        }
        everything = sorted(record for records in unread.values() for record in records)
        merger, taken = Merger(), []
        while waiting := [partition for partition, records in unread.items() if records]:
            partition, count = chance.choice(waiting), chance.randint(0, 8)
            merger.add(partition, arrived(unread[partition][:count]))
            del unread[partition][:count]
            heads = {p: records[0] if records else (99, p, 0) for p, records in unread.items()}
            merged = merger.take({partition: head[0] for partition, head in heads.items()})
            records = merged.places[["arrival", "partition", "offset"]].tolist()
            assert merged.values == arrived(records).values
            taken += records
            assert taken == [record for record in everything if record < min(heads.values())]
        assert taken == everything


def test_a_partition_far_ahead_is_full_until_its_records_are_taken():
    merger = Merger()
    merger.add(0, arrived([(1, 0, 0)]))
    merger.add(1, arrived([(5, 1, offset) for offset in range(30)], size=1 << 20))
    merger.take({0: 1, 1: 5})
    assert merger.full(2) == {1}
    merger.take({0: 6, 1: 5})
    assert merger.full(2) == set()


def test_a_queue_keeps_order_and_never_overwrites_what_it_gave_out():
    chance, queue, given, added = random.Random(0), Fifo(np.int64), [], 0
    for _ in range(300):
        count = chance.choice([0, 1, 5, 40])
        queue.append(np.arange(added, added + count, dtype=np.int32))
        added += count
        given.append(queue.pop(chance.choice([0, 1, 5, 50])))
    assert np.concatenate([*given, queue.items]).tolist() == list(range(added))


def test_a_chunked_queue_cuts_and_joins_what_it_was_given():
    chance, queue, given, added = random.Random(0), ChunkedFifo(np.int64), [], 0
    for _ in range(300):
        count = chance.choice([0, 1, 5, 40])
        queue.append(np.arange(added, added := added + count))
        given.append(queue.pop(wanted := min(chance.choice([0, 1, 5, 50]), len(queue))))
        assert len(given[-1]) == wanted
    assert np.concatenate([*given, queue.pop(len(queue))]).tolist() == list(range(added))

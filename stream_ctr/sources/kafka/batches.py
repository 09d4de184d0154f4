"""Decodes Kafka's record batches into arrays.

kafka-python makes several objects for each record, which takes five times as long as all of
training. So we take a fetch's bytes from it, and its own decoder is this one's oracle in tests.
The format is at https://kafka.apache.org/documentation/#recordbatch.
"""

import struct
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from crc32c import crc32c
from kafka import codec
from kafka.record import MemoryRecords
from kafka.record.default_records import DefaultRecordBatchBuilder

from stream_ctr.compiled.jit import inline, kernel
from stream_ctr.compiled.machine import Bytes, byte_at
from stream_ctr.compiled.runs import Indexes
from stream_ctr.sources.kafka.topics import Fetched
from stream_ctr.sources.kafka.values import Values

_PREFIX = struct.Struct(">qiib")  # what every version of the format starts with
_HEADER = struct.Struct(">17xIhiqqq6xi")
_LENGTH_END, _CHECKED_FROM = 12, 21
_CODEC, _APPEND_TIME, _TRANSACTIONAL, _CONTROL = 7, 8, 16, 32  # bits of a batch's attributes
_DECOMPRESSORS: dict[int, Callable[[bytes], bytes]] = {
    1: codec.gzip_decode,
    2: codec.snappy_decode,
    3: codec.lz4_decode,
    4: codec.zstd_decode,
}
_SMALLEST_RECORD = 7
_LATEST_MS = (1 << 62) // 1000
_OFFSET, _STAMP, _START, _SIZE = range(4)  # what is found of each record
_RECORDS, _FIRST_OFFSET = 1, 2  # in a batch's head


class DamagedBatchError(Exception):
    pass


class Batch(NamedTuple):
    body: memoryview  # its records, perhaps compressed
    records: int
    first_offset: int
    stamp_ms: int
    attributes: int
    next_offset: int
    leader_epoch: int


def committed_batches(fetched: bytes, aborted: Iterable[tuple[int, int]]) -> list[Batch]:
    """A fetch's whole batches. Transaction markers and aborted batches are left with no records.

    `aborted` has the first offset and the producer of each aborted transaction.
    """
    data, at, batches = memoryview(fetched), 0, list[Batch]()
    upcoming, aborting = sorted(aborted, reverse=True), set()
    while at + _PREFIX.size <= len(data):
        first, length, epoch, version = _PREFIX.unpack_from(data, at)
        if (end := at + _LENGTH_END + length) > len(data):
            break  # a fetch may end inside a batch
        whole, at = data[at:end], end
        if version < 2 and length > 0:
            batches += _old_batches(whole)
            continue
        if version != 2 or length < _HEADER.size - _LENGTH_END:
            raise DamagedBatchError(f"the batch at offset {first} is of no known format")
        checksum, attributes, last, stamp, latest, producer, records = _HEADER.unpack_from(whole)
        if crc32c(whole[_CHECKED_FROM:]) != checksum:
            raise DamagedBatchError(f"the batch at offset {first} fails its checksum")
        if attributes & (_TRANSACTIONAL | _CONTROL):
            while upcoming and upcoming[-1][0] <= first + last:
                aborting.add(upcoming.pop()[1])
            if attributes & _CONTROL or producer in aborting:
                records = 0
            if attributes & _CONTROL:
                aborting.discard(producer)
        body = whole[_HEADER.size :] if records else whole[:0]
        stamp = latest if attributes & _APPEND_TIME else stamp
        batches.append(Batch(body, records, first, stamp, attributes, first + last + 1, epoch))
    return batches


def _old_batches(whole: memoryview) -> Iterator[Batch]:
    """The library reads what was written before Kafka 0.11, and we put it in today's format."""
    old = MemoryRecords(whole).next_batch()
    if not old.validate_crc():
        raise DamagedBatchError("a batch of the old format fails its checksum")
    for record in old:
        builder = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, 0)
        builder.append(0, 0, None, record.value, [])
        body, stamp = memoryview(builder.build())[_HEADER.size :], record.timestamp or -1
        yield Batch(body, 1, record.offset, stamp, 0, record.offset + 1, -1)


def decode(
    partition: int, batches: list[Batch], position: int, run_bytes: int, run_records: int
) -> Iterator[Fetched]:
    """The records from `position` on, in runs. Only about `run_bytes` are decompressed at a time."""
    bodies, heads, size = [], list[int](), 0
    for batch in batches:
        is_compressed = batch.records and batch.attributes & _CODEC
        bodies.append(body := _decompressed(batch) if is_compressed else batch.body)
        size += len(body)
        if not 0 <= batch.records * _SMALLEST_RECORD <= len(body):
            raise DamagedBatchError(f"the batch at offset {batch.first_offset} is cut short")
        heads += size, batch.records, batch.first_offset, batch.stamp_ms, batch.attributes
        if size < run_bytes and batch is not batches[-1]:
            continue
        offsets, stamps, values = _records(bodies, np.array(heads, np.int64).reshape(-1, 5))
        bodies, heads, size, start = [], [], 0, int(offsets.searchsorted(position))
        while position < batch.next_offset:
            run, start = slice(start, start + run_records), start + run_records
            position = int(offsets[start]) if start < len(offsets) else batch.next_offset
            yield Fetched(partition, offsets[run], stamps[run], values[run], position)


def to_microseconds(stamps_ms: Indexes) -> Indexes:
    """Producers choose their stamps, so an absurd one must not wrap around to a likely one."""
    return np.minimum(np.maximum(stamps_ms, -1), _LATEST_MS) * 1000


def _decompressed(batch: Batch) -> memoryview:
    try:
        return memoryview(_DECOMPRESSORS[batch.attributes & _CODEC](batch.body.tobytes()))
    except Exception as error:  # each codec has its own
        raise DamagedBatchError(
            f"the batch at offset {batch.first_offset} cannot be decompressed ({error!r})"
        ) from error


def _records(bodies: list[memoryview], heads: Indexes) -> tuple[Indexes, Indexes, Values]:
    data = np.frombuffer(bytearray().join(bodies), np.uint8)
    found = np.empty((4, heads[:, _RECORDS].sum()), np.int64)
    if (damaged := _find_records(data, heads, found)) >= 0:
        raise DamagedBatchError(
            f"the batch at offset {heads[damaged, _FIRST_OFFSET]} has a malformed record"
        )
    values = Values(data, found[_START], found[_SIZE]).compacted()  # keys and headers may be large
    return found[_OFFSET], to_microseconds(found[_STAMP]), values


@inline
def _varint(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """A zigzag number, and where it ends: past `end` if it is malformed."""
    bits = shift = 0
    while at < end and shift < 64:
        byte = byte_at(data, at)
        bits |= (byte & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if byte < 0x80:
            return (bits >> 1 & 0x7FFF_FFFF_FFFF_FFFF) ^ -(bits & 1), at
    return 0, end + 1


@kernel
def _find_records(data: Bytes, heads: Indexes, found: Indexes) -> int:
    """Returns the index of the first batch that is malformed, or -1. Headers are passed over."""
    at = record = 0
    for batch in range(len(heads)):
        head = heads[batch]
        batch_end, records, first_offset, stamp, attributes = (
            head[0],
            head[1],
            head[2],
            head[3],
            head[4],
        )
        for _ in range(records):
            length, at = _varint(data, at, batch_end)
            if not 0 < length <= batch_end - at:
                return batch
            end = at + length
            stamp_delta, at = _varint(data, at + 1, end)
            offset_delta, at = _varint(data, at, end)
            key_size, at = _varint(data, at, end)
            size, at = _varint(data, at + min(max(key_size, 0), length), end)
            if max(size, 0) >= end - at:
                return batch
            found[_OFFSET, record] = first_offset + offset_delta
            found[_STAMP, record] = stamp + (0 if attributes & _APPEND_TIME else stamp_delta)
            found[_START, record], found[_SIZE, record] = at, max(size, 0)
            at, record = end, record + 1
        if at != batch_end:
            return batch
    return -1

"""Our decoder of record batches, against kafka-python's."""

import random
import struct
from contextlib import suppress

import pytest
from crc32c import crc32c
from kafka.record import MemoryRecords, MemoryRecordsBuilder

from stream_ctr.sources.kafka.batches import DamagedBatchError, committed_batches, decode

APPEND_TIME, CONTROL = 8, 32


def batch(first, values, *, version=2, codec=0, producer=None, flags=0, chance=None):
    chance = chance or random.Random(0)
    ids = {"transactional": True, "producer_id": producer, "producer_epoch": 0, "base_sequence": 0}
    builder = MemoryRecordsBuilder(
        version, codec, 1 << 30, 0 if version == 2 else first, **(ids if producer else {})
    )
    for value in values:
        key = chance.choice([None, b"", chance.randbytes(200)])
        headers = [("name", b"value"), ("none", None)][: chance.randrange(3) * (version == 2)]
        builder.append(chance.randrange(1, 1 << chance.choice([8, 41])), key, value, headers)
    builder.close()
    data = bytearray(builder.buffer())
    if version < 2:
        return bytes(data)
    data[:8] = struct.pack(">q", first)
    data[22] |= flags
    return signed(data)


def signed(data):
    return bytes(data[:17] + struct.pack(">I", crc32c(data[21:])) + data[21:])


def ours(data, position=0, aborted=(), run_bytes=1 << 20, run_records=1000):
    """Each record's offset, stamp and value, and the position after them."""
    records = []
    for run in decode(0, committed_batches(data, aborted), position, run_bytes, run_records):
        assert len(run.values) <= run_records
        assert run.position > position
        records += zip(run.offsets.tolist(), (run.stamps // 1000).tolist(), run.values, strict=True)
        position = run.position
    return records, position


def theirs(data):
    records = [record for each in MemoryRecords(data) for record in each]
    return [(record.offset, record.timestamp or -1, record.value or b"") for record in records]


@pytest.mark.parametrize("seed", range(30))
def test_any_fetch_gives_the_records_that_the_library_finds(seed):
    chance, data, end = random.Random(seed), b"", 0
    for _ in range(chance.randint(1, 8)):
        sizes = chance.choices([0, 1, 63, 64, 9000], k=chance.randint(1, 20))
        values = [chance.randbytes(size) if size else chance.choice([None, b""]) for size in sizes]
        end += chance.choice([0, 0, 5])
        if (version := chance.choice([0, 1, 2, 2, 2, 2])) == 2:
            codec, flags = chance.randrange(5), chance.choice([0, APPEND_TIME])
            data += batch(end, values, codec=codec, flags=flags, chance=chance)
        else:
            data += batch(end, values, version=version, chance=chance)
        end += len(values)
    cut_off, position = batch(end, [b"next"])[: chance.randrange(65)], chance.randrange(end)
    found = ours(
        data + cut_off, position, (), chance.choice([1, 20_000]), chance.choice([1, 7, 99])
    )
    assert found == ([record for record in theirs(data) if record[0] >= position], end)


def test_large_keys_and_headers_are_not_kept_with_the_values():
    builder, values = MemoryRecordsBuilder(2, 0, 1 << 30), [b"%3d" % n for n in range(100)]
    for value in values:
        builder.append(1, b"k" * 100, value, [("trace", b"h" * 1000)])
    builder.close()
    [run] = decode(0, committed_batches(bytes(builder.buffer()), ()), 0, 1 << 20, 1000)
    assert list(run.values) == values
    assert len(run.values.data) == 300


def test_aborted_batches_and_markers_are_passed_over():
    def marker(offset, producer):
        return batch(offset, [b"marker"], producer=producer, flags=CONTROL)

    data = [
        batch(0, [b"kept"], producer=7),
        marker(1, 7),
        batch(2, [b"lost", b"lost"], producer=7, codec=1),
        batch(4, [b"other's"], producer=8),
        batch(5, [b"plain"]),
        batch(6, [b"lost"], producer=7),
        marker(7, 7),
        batch(8, [b"again"], producer=7),
        marker(9, 7),
        marker(10, 8),
    ]
    records, position = ours(b"".join(data), aborted=[(2, 7)])
    assert [value for _, _, value in records] == [b"kept", b"other's", b"plain", b"again"]
    assert position == 11
    assert ours(b"".join(data[5:7]), 6, aborted=[(2, 7)]) == ([], 8)


@pytest.mark.parametrize("codec", [0, 3])
def test_damage_is_reported_and_nothing_is_read_out_of_bounds(codec):
    whole, chance = batch(0, [b"a" * 70, None, b"b"], codec=codec), random.Random(0)
    for at in range(21, len(whole)):
        data = bytearray(whole)
        data[at] ^= chance.choice([1, 0x40, 0x80, 0xFF])
        with pytest.raises(DamagedBatchError, match="offset 0 fails its checksum"):
            ours(bytes(data))
        with suppress(DamagedBatchError):
            for run in decode(0, committed_batches(signed(data), ()), 0, 1 << 20, 10):
                assert (run.values.starts + run.values.sizes <= len(run.values.data)).all()
    for length in (-12, 5, 30):
        with pytest.raises(DamagedBatchError, match="no known format"):
            ours(whole[:8] + struct.pack(">i", length) + whole[12:])
    with pytest.raises(DamagedBatchError, match="malformed record"):
        ours(signed(whole[:57] + struct.pack(">i", 2) + whole[61:]))

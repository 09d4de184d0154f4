"""A block: a range of one impression partition's records, encoded. This is its format in Kafka.

A block is one frame of the store's kind. It travels in pieces that fit the broker's limit:

    FORMAT (1 byte) | the block's id (8) | the piece's number (4) | how many there are (4) | bytes
"""

import hashlib
import struct
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from stream_ctr.compiled.jit import kernel
from stream_ctr.config import ModelSettings
from stream_ctr.errors import CorruptModelError
from stream_ctr.examples import EXAMPLE, MAX_FEATURES, Examples, Records
from stream_ctr.features.shapes import Shape
from stream_ctr.store.frames import damage_reported, decode_frame, encode_frame
from stream_ctr.store.state import Count, Document
from stream_ctr.training.rejects import KEPT_BYTES

FORMAT = 1
_PIECE = struct.Struct("<B8sII")
_BROKERS_OVERHEAD = 1024  # bytes, for the batch and record around a piece
_MOST_UNFINISHED = 8  # blocks in one partition, of workers that overlap or died
_DESCRIBED = 300  # characters

# What each record made: how many rows, slots and values.
ROWS, SLOTS, VALUES = range(3)
TYPES: tuple[np.dtype[Any], ...] = (EXAMPLE, np.dtype("<u4"), np.dtype("<f8"))


class Recipe(Document):
    """All that decides what a record is encoded to."""

    digest: str
    described: str  # for messages

    @classmethod
    def of(cls, settings: ModelSettings, shape: Shape, topic_id: str) -> "Recipe":
        features = settings.features
        made_of = orjson.dumps(
            [features.model_dump(), shape, topic_id], option=orjson.OPT_SORT_KEYS
        )
        digest = hashlib.sha256(made_of + features.forest).hexdigest()[:16]
        unusual = features.model_dump_json(exclude_defaults=True)[:_DESCRIBED]
        return cls(digest=digest, described=unusual + " with trees" * bool(features.forest))


class Block(NamedTuple):
    start: int  # it holds every record from this offset,
    end: int  # up to this one
    offsets: NDArray[np.int64]  # these three have an entry for each record
    stamps: NDArray[np.int64]
    sizes: NDArray[np.uint32]
    examples: Examples
    census: Counter[str]
    rejects: dict[int, tuple[str, bytes]]  # by offset: the reason, and the record

    @classmethod
    def empty(cls, start: int, end: int) -> "Block":
        examples = Examples(*(np.empty(0, kind) for kind in TYPES))
        none = np.empty(0, np.int64)
        return cls(start, end, none, none, np.empty((0, 3), np.uint32), examples, Counter(), {})

    def split(self, records: int) -> tuple["Block", "Block"]:
        """The first so many records, and the rest."""
        cut = int(self.offsets[records]) if records < len(self.offsets) else self.end
        made = self.sizes[:records].sum(axis=0, dtype=np.int64).tolist()
        # Only the whole block's fields were counted, so its parts share them.
        share = made[ROWS] / max(len(self.examples.rows), 1)
        census = Counter({name: round(count * share) for name, count in self.census.items()})

        def part(start: int, end: int, is_first: bool, counted: Counter[str]) -> Block:
            def of(array: Records, count: int) -> Records:
                return array[:count] if is_first else array[count:]

            offsets, stamps, sizes = (
                of(each, records) for each in (self.offsets, self.stamps, self.sizes)
            )
            examples = Examples(*map(of, self.examples, made))
            rejects = {at: why for at, why in self.rejects.items() if start <= at < end}
            return Block(start, end, offsets, stamps, sizes, examples, counted, rejects)

        return part(self.start, cut, True, +census), part(
            cut, self.end, False, self.census - census
        )


class _Label(Document):
    recipe: Recipe
    start: Count
    end: Count
    census: dict[str, Count]
    rejects: list[tuple[Count, str, Count]]  # each one's offset, reason and size


def record_sizes(examples: Examples, records: int) -> NDArray[np.uint32]:
    rows, sizes = examples.rows, np.empty((records, 3), np.uint32)
    slots = rows["plain"].astype(np.int64) + rows["linear"] + rows["crossed"]
    for column, counts in ((ROWS, None), (SLOTS, slots), (VALUES, rows["linear"])):
        sizes[:, column] = np.bincount(rows["record"], counts, records)
    return sizes


def write_pieces(block: Block, recipe: Recipe, identity: bytes, limit: int) -> Iterator[bytes]:
    # One byte more than a rejects file keeps, so that it still shows a record as cut short.
    rejects = [(at, why, record[: KEPT_BYTES + 1]) for at, (why, record) in block.rejects.items()]
    label = _Label(
        recipe=recipe,
        start=block.start,
        end=block.end,
        census=block.census,
        rejects=[(at, why, len(record)) for at, why, record in rejects],
    )
    sections = {
        "label": label.dump(),
        "offsets": block.offsets,
        "stamps": block.stamps,
        "sizes": block.sizes,
        **block.examples._asdict(),
        "rejected": b"".join(record for _, _, record in rejects),
    }
    frame, room = memoryview(encode_frame("", "", sections)), max(limit - _BROKERS_OVERHEAD, 64)
    starts = range(0, len(frame), room)
    for number, start in enumerate(starts):
        yield _PIECE.pack(FORMAT, identity, number, len(starts)) + frame[start : start + room]


def is_piece(record: bytes) -> bool:
    """Of any format to come. JSON, Avro and protobuf begin with other bytes."""
    return len(record) >= _PIECE.size and 0 < record[0] < 8


class ForeignBlockError(Exception):
    """The block is whole, but was made to another recipe."""


class Assembly:
    """Puts one partition's pieces together. Those of two workers may be mixed."""

    def __init__(self, recipe: Recipe, bits: int) -> None:
        self._recipe, self._bits = recipe, bits
        self._unfinished: dict[bytes, tuple[int, list[memoryview]]] = {}

    def add(self, piece: bytes, offset: int) -> tuple[Block, int] | None:
        """The block that this piece completes, and the offset of its first piece."""
        if len(piece) < _PIECE.size or piece[0] != FORMAT:
            raise ForeignBlockError("a record that is no block, or one of another release")
        _, identity, number, count = _PIECE.unpack_from(piece)
        first, parts = self._unfinished.pop(identity, (offset, []))
        if number == len(parts):  # else it is a repeat, or we began in the middle of the block
            parts.append(memoryview(piece)[_PIECE.size :])
        if len(parts) == count:
            return self._read(parts[0] if count == 1 else b"".join(parts)), first
        if parts:
            self._unfinished[identity] = first, parts
        if len(self._unfinished) > _MOST_UNFINISHED:
            del self._unfinished[next(iter(self._unfinished))]
        return None

    def _read(self, stored: bytes | memoryview) -> Block:
        try:
            with damage_reported():
                frame = decode_frame(stored)
                label = _Label.parse(frame.sections["label"])
                if label.recipe.digest != self._recipe.digest:
                    raise ForeignBlockError(
                        f"a block made with the features {label.recipe.described}"
                    )
                records, rejects = frame.sections["rejected"], {}
                for offset, reason, size in label.rejects:
                    rejects[offset], records = (reason, bytes(records[:size])), records[size:]
                block = Block(
                    label.start,
                    label.end,
                    frame.array("offsets", "<i8"),
                    frame.array("stamps", "<i8"),
                    frame.array("sizes", "<u4").reshape(-1, 3),
                    Examples(*map(frame.array, Examples._fields, TYPES)),
                    Counter(label.census),
                    rejects,
                )
                _check(block, self._bits)
                return block
        except CorruptModelError:
            raise ForeignBlockError("a damaged block") from None


def _check(block: Block, bits: int) -> None:
    """Kernels trust these."""
    rows, slots, values = block.examples
    offsets, rejected = block.offsets, np.array(list(block.rejects), np.int64)
    if not (
        len(offsets) == len(block.stamps) == len(block.sizes)
        and _is_ascending(offsets, block.start, block.end)
        and (not len(rejected) or np.isin(rejected, offsets).all())
        and _add_up(block.sizes, rows, MAX_FEATURES) == (len(rows), len(slots), len(values))
        and slots.max(initial=0) < 1 << bits
        and np.isfinite(values).all()
    ):
        raise ValueError("its parts do not agree")


@kernel
def _is_ascending(offsets: NDArray[np.int64], start: int, end: int) -> bool:
    for offset in offsets:
        if not start <= offset < end:
            return False
        start = offset + 1
    return start <= end


@kernel
def _add_up(sizes: NDArray[np.uint32], rows: Records, most_features: int) -> tuple[int, int, int]:
    """The rows, slots and values in all, or -1s unless each record's rows agree with its sizes."""
    at = all_slots = all_values = 0
    for record in range(len(sizes)):
        slots = values = 0
        end = at + int(sizes[record, ROWS])
        if end > len(rows):
            return -1, -1, -1
        for row in rows[at:end]:
            plain, linear, crossed = int(row["plain"]), int(row["linear"]), int(row["crossed"])
            if min(plain, linear, crossed) < 0 or plain + linear + crossed > most_features:
                return -1, -1, -1
            slots, values = slots + plain + linear + crossed, values + linear
        if slots != sizes[record, SLOTS] or values != sizes[record, VALUES]:
            return -1, -1, -1
        at, all_slots, all_values = end, all_slots + slots, all_values + values
    return at, all_slots, all_values

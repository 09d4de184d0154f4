"""Blocks as they travel: whole, in pieces, damaged, and from another release."""

import hashlib
import itertools
import random
from collections import Counter

import numpy as np
import orjson
import pytest

from stream_ctr.config import ModelSettings
from stream_ctr.examples import EXAMPLE, MAX_FEATURES, Examples
from stream_ctr.features.encoder import Encoder
from stream_ctr.features.records import pack
from stream_ctr.training.scale import blocks
from stream_ctr.training.scale.blocks import (
    ROWS,
    SLOTS,
    VALUES,
    Assembly,
    Block,
    ForeignBlockError,
    Recipe,
    record_sizes,
    write_pieces,
)
from tests.events import IMPRESSION, impression

BITS, RECORDS, BAD = 12, 30, 7
SETTINGS = ModelSettings.model_validate(
    {"features": {"bits": BITS, "fields": {"item.price": {"kind": "linear"}}}}
)
RECIPE = Recipe.of(SETTINGS, IMPRESSION, "a topic's id")
SMALL, LARGE = 1400, 1_000_000  # limits of a record's size


def make_block(start=100):
    """Records of several sizes, at every other offset. One is rejected."""
    events = [
        impression(f"i{start + n}", item={"price": n + 1, "tags": list(range(n % 4))})
        for n in range(RECORDS)
    ]
    values = [b"{" if n == BAD else orjson.dumps(event) for n, event in enumerate(events)]
    (encoded,) = Encoder(SETTINGS.features, IMPRESSION).encode_all(pack(values))
    offsets = start + 1 + 2 * np.arange(RECORDS)
    sizes, rejects = record_sizes(encoded.examples, RECORDS), {int(offsets[BAD]): ("why", b"{")}
    parts = offsets, 1000 * offsets, sizes, encoded.examples, encoded.census, rejects
    return Block(start, int(offsets[-1]) + 3, *parts)


def pieces_of(block, limit=LARGE, identity=b"12345678", recipe=RECIPE):
    return list(write_pieces(block, recipe, identity, limit))


def assemble(pieces):
    assembly = Assembly(RECIPE, BITS)
    return [whole for at, piece in enumerate(pieces) if (whole := assembly.add(piece, at))]


def contents(block):
    arrays = block.offsets, block.stamps, block.sizes, *block.examples
    return block.start, block.end, [each.tolist() for each in arrays], block.census, block.rejects


def assert_read_as(pieces, *expected):
    assert [contents(block) for block, _ in assemble(pieces)] == list(map(contents, expected))


def assert_refused(pieces, reason="damaged"):
    with pytest.raises(ForeignBlockError, match=reason):
        assemble(pieces)


@pytest.fixture
def block():
    return make_block()


@pytest.mark.parametrize("limit", [1100, SMALL, 3000, LARGE])
def test_a_block_comes_back_the_same_in_pieces_under_the_limit(block, limit):
    for each in (block, Block.empty(5, 9)):
        pieces = pieces_of(each, limit)
        assert max(map(len, pieces)) <= limit - 500  # the broker's own framing needs room
        assert_read_as(pieces, each)


@pytest.mark.parametrize("records", [0, 1, BAD, BAD + 1, RECORDS - 1, RECORDS])
def test_the_parts_of_a_split_are_blocks_that_add_up_to_the_whole(block, records):
    first, rest = block.split(records)
    assert (first.start, first.end, rest.end) == (block.start, rest.start, block.end)
    assert (len(first.offsets), len(first.rejects)) == (records, records > BAD)
    for ours, theirs, whole in zip(*(contents(b)[2] for b in (first, rest, block)), strict=True):
        assert ours + theirs == whole
    assert first.census + rest.census == block.census
    assert first.rejects | rest.rejects == block.rejects
    assert_read_as(pieces_of(first) + pieces_of(rest), first, rest)


def test_mixed_and_repeated_pieces_of_two_workers_give_both_blocks(block):
    other = make_block(start=500)
    ours, theirs = pieces_of(block, SMALL), pieces_of(other, SMALL, b"87654321")
    mixed = [each for pair in itertools.zip_longest(ours, ours, theirs) for each in pair if each]
    assert_read_as(mixed, block, other)
    assert [first_piece for _, first_piece in assemble(mixed)] == [0, 2]


def test_a_block_with_a_piece_missing_or_out_of_turn_is_dropped_and_the_next_is_read(block):
    pieces, following = pieces_of(block, SMALL), make_block(start=500)
    after = pieces_of(following, SMALL, b"87654321")
    for lost in range(len(pieces)):
        assert_read_as(pieces[:lost] + pieces[lost + 1 :] + after, following)
    assert_read_as([pieces[1], pieces[0], *pieces[2:], *after], following)


def test_only_the_latest_unfinished_blocks_are_kept(block):
    begun = [pieces_of(block, SMALL, b"%8d" % number) for number in range(100)]
    firsts = [pieces[0] for pieces in begun]
    assert_read_as(firsts + begun[0][1:])
    assert_read_as(firsts + begun[-1][1:], block)


def test_other_releases_recipes_and_records_are_refused(block, monkeypatch):
    for junk in (b"", b"\x01", orjson.dumps(impression("i"))):
        assert_refused([junk], "no block")
    other_bits = ModelSettings.model_validate({"features": {"bits": BITS - 1}})
    for recipe in (
        Recipe.of(other_bits, IMPRESSION, "a topic's id"),
        Recipe.of(SETTINGS, IMPRESSION, "another topic's id"),
    ):
        assert_refused(pieces_of(block, recipe=recipe), "made with the features")
    with monkeypatch.context() as patch:
        patch.setattr(blocks, "FORMAT", blocks.FORMAT + 1)
        pieces = pieces_of(block)
    assert_refused(pieces, "another release")


def test_no_changed_bit_or_cut_gives_other_contents(block):
    (piece,), chance = pieces_of(block), random.Random(0)
    for at in range(len(piece)):
        changed = bytearray(piece)
        changed[at] ^= 1 << chance.randrange(8)
        for damaged in (bytes(changed), piece[:at]):
            try:
                read = assemble([damaged])
            except ForeignBlockError:
                continue
            assert at < 20  # in the piece's own header, which the checksum does not cover
            assert all(contents(each) == contents(block) for each, _ in read)


def move_size(block, column):
    """The totals still agree, but a split or a merge would part a row from its features."""
    block.sizes[0, column] -= 1
    block.sizes[-1, column] += 1


def move_feature(block, source, target):
    block.examples.rows[source][0] -= 1
    block.examples.rows[target][-1] += 1


def make_negative(block):
    block.examples.rows["plain"][0] += block.examples.rows["crossed"][0] + 1
    block.examples.rows["crossed"][0] = -1


INCONSISTENCIES = {
    "slot outside the table": lambda b: b.examples.slots.put(3, 1 << BITS),
    "value not a number": lambda b: b.examples.values.put(0, np.nan),
    "infinite value": lambda b: b.examples.values.put(0, np.inf),
    "more features than slots": lambda b: b.examples.rows["plain"].put(-1, 999),
    "negative count": make_negative,
    "more linear features than values": lambda b: move_feature(b, "plain", "linear"),
    "feature in another row": lambda b: move_feature(b, "plain", "plain"),
    "row in another record": lambda b: move_size(b, ROWS),
    "slot in another record": lambda b: move_size(b, SLOTS),
    "value in another record": lambda b: move_size(b, VALUES),
    "offsets out of order": lambda b: b.offsets.put(1, b.offsets[0]),
    "offset before the start": lambda b: b.offsets.put(0, b.start - 1),
    "offset at the end": lambda b: b.offsets.put(-1, b.end),
    "reject of no record": lambda b: b.rejects.update({b.start: ("why", b"")}),
    "stamp missing": lambda b: b._replace(stamps=b.stamps[1:]),
    "slot missing": lambda b: b._replace(examples=b.examples._replace(slots=b.examples.slots[1:])),
    "end before the start": lambda _: Block.empty(9, 5),
}


@pytest.mark.parametrize("name", INCONSISTENCIES)
def test_parts_that_disagree_under_a_good_checksum_never_reach_a_kernel(block, name):
    assert_refused(pieces_of(INCONSISTENCIES[name](block) or block))


def test_an_example_may_have_only_as_many_features_as_the_learner_has_room_for():
    def with_features(count):
        rows, one = np.zeros(1, EXAMPLE), np.zeros(1, np.int64)
        rows["plain"] = count
        examples = Examples(rows, np.zeros(count, np.uint32), np.empty(0))
        return Block(0, 1, one, one, record_sizes(examples, 1), examples, Counter(), {})

    assert assemble(pieces_of(with_features(MAX_FEATURES)))
    assert_refused(pieces_of(with_features(MAX_FEATURES + 1)))


def test_no_byte_of_a_workers_old_memory_is_published(monkeypatch):
    empty = np.empty

    def published(litter):
        def littered(*arguments, **options):
            array = empty(*arguments, **options)
            array.reshape(-1).view(np.uint8)[:] = litter
            return array

        make_block()  # compiled code must not be typed against the stand-in
        with monkeypatch.context() as patch:
            patch.setattr(np, "empty", littered)
            return pieces_of(make_block())

    assert published(0x55) == published(0xAA)


# Add a line for each new FORMAT, and never change one: workers and trainers are upgraded apart.
LAYOUTS = {1: "59557b2333530f1f"}


def test_the_layout_changes_only_with_the_format():
    rows = np.zeros(2, EXAMPLE)
    for value, name in enumerate(sorted(EXAMPLE.names), 1):
        rows[name] = value
    rows["record"], rows["plain"], rows["linear"], rows["crossed"] = (0, 2), (1, 2), (1, 0), (0, 1)
    examples = Examples(rows, np.arange(5, dtype=np.uint32), np.array([0.5]))
    offsets, sizes = np.array([3, 4, 6]), record_sizes(examples, 3)
    block = Block(2, 8, offsets, 10 * offsets, sizes, examples, Counter(a=2), {4: ("why", b"{")})
    pieces = pieces_of(block, 1200, recipe=Recipe(digest="digest", described="{}"))
    layout = repr(EXAMPLE.descr).encode() + b"".join(pieces)
    assert hashlib.sha256(layout).hexdigest()[:16] == LAYOUTS[blocks.FORMAT], "raise blocks.FORMAT"

"""The hashes that turn names and values into slots. They are part of the stored format."""

import numpy as np

from stream_ctr.compiled.jit import inline
from stream_ctr.compiled.machine import (
    Bytes,
    folded_product,
    product,
    rarely,
    signed,
    unsigned,
    word_at,
)

# Arbitrary odd constants. The first holds bytes that UTF-8 never has, so no text cancels it.
_TEXT_MASK = signed(0xFF6C_3A95_C1D2_47FD)
_TEXT_START = signed(0xFE1B_92A7_5D38_C0F9)
_FIRST_ROUND = signed(0x9E37_79B9_7F4A_7C15)
_SECOND_ROUND = signed(0xD3A5_6B4D_28E9_71C7)

# Each sort of feature has its own salt, so that the number 5 is not bucket 5.
TEXT_SALT = 0
EXACT_SALT = signed(0x52C8_E1B7_904F_3D6A)
BUCKET_SALT = signed(0xA47D_19F3_6BC2_58E0)
MISSING_SALT = signed(0x3B91_F6C4_D70A_825E)

PADDING = 64  # readable bytes that must follow any text or record

# For each size of text up to 16 bytes, the masks of the two words that hold it.
_MASKS = np.array([[signed(256**size - 1), signed((256**size - 1) >> 64)] for size in range(17)])


@inline
def combine(state: int, value: int) -> int:
    return folded_product(folded_product(state ^ value, _FIRST_ROUND) ^ state, _SECOND_ROUND)


@inline
def hash_text(data: Bytes, start: int, end: int) -> int:
    state, at = _TEXT_START, start
    while rarely(end - at > 16):
        state = folded_product(word_at(data, at) ^ _TEXT_MASK, word_at(data, at + 8) ^ state)
        at += 16
    first = word_at(data, at) & int(_MASKS[unsigned(end - at), 0])
    second = word_at(data, at + 8) & int(_MASKS[unsigned(end - at), 1])
    return folded_product(first ^ _TEXT_MASK, second ^ state) ^ (end - start)


@inline
def feature_key(field: int, salt: int, value: int) -> int:
    """Odd, so that it is never 0 and the product of two keys keeps all its bits."""
    return combine(field ^ salt, value) | 1


@inline
def cross_key(left: int, right: int) -> int:
    return product(left, right)


@inline
def slot_of(key: int, bits: int) -> int:
    return (key >> (64 - bits)) & ((1 << bits) - 1)


NO_PATH = signed(0x6D2F_84B1_E35A_9C07)


def hash_string(text: str) -> int:
    raw = text.encode()
    return hash_text(np.frombuffer(raw + bytes(PADDING), np.uint8), 0, len(raw))


def hash_path(dotted: str) -> int:
    """Chained by segment, so that `{"a.b": 1}` and `{"a": {"b": 1}}` are one field."""
    state = NO_PATH
    for segment in dotted.split("."):
        state = combine(state, hash_string(segment))
    return state

"""The unit of storage: named sections of bytes under one checksum.

    CRC-32C of the rest (4 bytes) | size of the label (4 bytes) | label (JSON) | sections

A commit is one frame and a snapshot is several. The label names the frame's place in the history,
so a whole frame in the wrong place is caught too.
"""

import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import orjson
from crc32c import crc32c
from numpy.typing import DTypeLike, NDArray

from stream_ctr.errors import CorruptModelError

FORMAT = 1
_WORD = struct.Struct("<I")

Sections = Mapping[str, bytes | NDArray[Any]]


class Frame(NamedTuple):
    version: str  # the commit that it belongs to
    follows: str  # a commit's parent, or a snapshot part's number
    sections: dict[str, memoryview]

    def array(self, name: str, dtype: DTypeLike) -> NDArray[Any]:
        """A read-only view of a section, which is empty if the frame has none of that name."""
        return np.frombuffer(self.sections.get(name, b""), dtype)


def encode_frame(version: str, follows: str, sections: Sections) -> bytes:
    bodies = [
        body if isinstance(body, bytes) else np.ascontiguousarray(body).reshape(-1).view("u1").data
        for body in sections.values()
    ]
    sizes = {name: len(body) for name, body in zip(sections, bodies, strict=True)}
    label = orjson.dumps({"format": FORMAT, "version": version, "follows": follows, "sizes": sizes})
    parts = [_WORD.pack(len(label)), label, *bodies]
    checksum = 0
    for part in parts:
        checksum = crc32c(part, checksum)
    return b"".join([_WORD.pack(checksum), *parts])


def decode_frame(stored: bytes | memoryview) -> Frame:
    with damage_reported():
        view = memoryview(stored)
        if crc32c(view[4:]) != _WORD.unpack_from(view)[0]:
            raise ValueError("a checksum is wrong")
        at = 8 + _WORD.unpack_from(view, 4)[0]
        label = orjson.loads(view[8:at])
        if label["format"] != FORMAT:
            raise CorruptModelError(
                f"The model is stored in format {label['format']}, and this release of stream-ctr "
                f"reads format {FORMAT}. Upgrade stream-ctr."
            )
        sizes, sections = label["sizes"], {}
        if min(sizes.values(), default=0) < 0 or at + sum(sizes.values()) != len(view):
            raise ValueError("sections do not fill their frame")
        for name, size in sizes.items():
            sections[name], at = view[at : at + size], at + size
        return Frame(label["version"], label["follows"], sections)


@contextmanager
def damage_reported() -> Iterator[None]:
    """Whatever goes wrong while making sense of stored bytes, the model is damaged."""
    try:
        yield
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        OverflowError,
        struct.error,
    ) as error:
        reason = str(error).partition("\n")[0][:200] or type(error).__name__
        raise CorruptModelError(
            f"The stored model is damaged ({reason}). A running trainer's next snapshot mends it; "
            "otherwise restore the store from a copy, or train a new model."
        ) from None

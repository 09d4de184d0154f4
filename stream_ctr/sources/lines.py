"""Reads a file of lines, plain or compressed, in chunks, from where a model left off in it.

A file is known by its content, not its name: a model keeps the size and checksum of as much of
each file as it has taken. So a renamed or compressed copy is recognised, and one that has grown is
taken up where it ended.
"""

import codecs
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from crc32c import crc32c
from xopen import xopen

from stream_ctr.errors import InputError
from stream_ctr.features.problems import MAX_RECORD_BYTES
from stream_ctr.features.records import SPARE_BYTES, RawRecords, pack, split_lines
from stream_ctr.features.text import NEWLINE, SPACE

CHUNK_BYTES = 1 << 21
_OPENING_BYTES = 4096


class Mark(NamedTuple):
    """How much of a file has been taken. Sizes are of the uncompressed bytes."""

    opening: int  # a checksum of its first line, to find the marks worth comparing
    size: int = 0
    lines: int = 0
    checksum: int = 0
    cut: int = 0  # the size of a last line after that, which was cut short and rejected

    def after(self, data: Any, lines: int) -> "Mark":
        checksum = crc32c(data, self.checksum)
        return Mark(self.opening, self.size + len(data), self.lines + lines, checksum)


class Chunk(NamedTuple):
    raw: RawRecords
    before: Mark
    after: Mark
    unterminated: bool  # it is a last line with no newline, which may have been cut short
    stored_bytes: int  # how far into the file as it is stored


class DamagedFileError(InputError):
    """All that came before the damage has been read."""


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Any]]:
    try:
        with path.open("rb") as stored, xopen(stored, "rb", threads=0) as stream:
            yield stored, stream
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None


def find_mark(path: Path, role: str, marks: Iterable[Mark]) -> Mark:
    """The longest of the marks that this file starts with, or else an empty one."""
    with _opened(path) as (_, stream):
        try:
            first_line = stream.readline(_OPENING_BYTES)
        except Exception:  # `read_chunks` reports the damage
            first_line = b""
        if first_line.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise InputError(f"{path} is in UTF-16. Save it as UTF-8.")
    best = reached = Mark(zlib.crc32(role.encode() + first_line.rstrip()))
    candidates = sorted(mark for mark in marks if mark.opening == best.opening)
    with _opened(path) as (_, stream):
        for mark in candidates:
            reached = _skip(stream, reached, mark.size)
            if (reached.size, reached.checksum) == (mark.size, mark.checksum):
                best = mark
    return best


def _skip(stream: Any, mark: Mark, size: int) -> Mark:
    buffer = memoryview(bytearray(CHUNK_BYTES))
    while mark.size < size:
        count, _ = _fill(stream, buffer[: size - mark.size])
        if not count:
            break
        mark = mark.after(buffer[:count], 0)
    return mark


def _fill(stream: Any, buffer: memoryview) -> tuple[int, Exception | None]:
    """Read piece by piece, as one large read would lose what it had when it met damage."""
    size = 0
    try:
        while size < len(buffer) and (count := stream.readinto1(buffer[size:])):
            size += count
    except Exception as error:  # each decompressor has its own kinds
        return size, error
    return size, None


def read_chunks(path: Path, mark: Mark) -> Iterator[Chunk]:
    with _opened(path) as (stored, stream):
        if mark.size:
            stream.seek(mark.size)
        tail = b""  # the start of a line, kept just long enough to be seen to be too long
        reached, at_start, damage = mark, mark.size == 0, None
        while damage is None:
            data = np.empty(len(tail) + CHUNK_BYTES + SPARE_BYTES, np.uint8)
            fresh = data.data[len(tail) : len(tail) + CHUNK_BYTES]
            count, damage = _fill(stream, fresh)
            if not count:
                break
            size = len(tail) + count
            whole = _through_last_newline(data[len(tail) : size])
            after = reached.after(fresh[:whole], 0)
            reached = after.after(fresh[whole:count], 0)
            data[: len(tail)] = np.frombuffer(tail, np.uint8)
            if at_start and bytes(fresh[:3]) == codecs.BOM_UTF8:
                data[:3] = SPACE
            at_start = False
            end = len(tail) + whole if whole else 0
            tail = data[end : min(size, end + MAX_RECORD_BYTES + 1)].tobytes()
            if whole:
                raw = split_lines(data, end)
                after = after._replace(lines=mark.lines + len(raw.starts) - 1)
                yield Chunk(raw, mark, after, False, stored.tell())
                mark = after
        if tail:
            yield Chunk(pack([tail]), mark, reached._replace(lines=mark.lines), True, stored.tell())
        if damage:
            raise DamagedFileError(
                f"{path} is cut short or damaged after line {mark.lines:,} ({damage}). "
                "Replay a whole copy to add the rest."
            )


def _through_last_newline(data: Any) -> int:
    for end in range(len(data), 0, -_OPENING_BYTES):
        start = max(end - _OPENING_BYTES, 0)
        if (found := data[start:end].tobytes().rfind(NEWLINE)) >= 0:
            return start + int(found) + 1
    return 0

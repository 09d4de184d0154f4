"""Reads a file of lines, plain or compressed, in chunks, from where a model left off in it.

A file is known by its content, not its name: a model keeps the size and checksum of as much of
each file as it has taken. So a renamed or compressed copy is recognised, and one that has grown is
taken up where it ended.
"""

import codecs
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from io import BytesIO, FileIO, IOBase
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from crc32c import crc32c

from stream_ctr.errors import InputError
from stream_ctr.features.problems import MAX_RECORD_BYTES
from stream_ctr.features.records import SPARE_BYTES, RawRecords, pack, split_lines
from stream_ctr.features.text import NEWLINE, SPACE

CHUNK_BYTES = 1 << 23
_READ_BYTES = 1 << 17
_OPENING_BYTES = 4096

Opened = tuple[Any, Callable[[], int]]


class Mark(NamedTuple):
    """How much of a file has been taken. Sizes are of the uncompressed bytes."""

    opening: int  # a checksum of its role and first lines, to find the marks worth comparing
    opening_size: int = 0
    size: int = 0
    lines: int = 0
    checksum: int = 0
    cut: int = 0  # the size of a last line after that, which was cut short and rejected

    def after(self, data: Any, lines: int) -> "Mark":
        size, checksum = self.size + len(data), crc32c(data, self.checksum)
        return Mark(self.opening, self.opening_size, size, self.lines + lines, checksum)


class Chunk(NamedTuple):
    raw: RawRecords
    before: Mark
    after: Mark
    unterminated: bool  # it is a last line with no newline, which may have been cut short
    stored_bytes: int  # how far into the file as it is stored


class DamagedFileError(InputError):
    """All that came before the damage has been read."""


class Lines(Protocol):
    """A file, as JSON lines."""

    path: Path
    is_table: bool
    opening: bytes  # its first lines, in a form that a change to the table settings leaves alone

    def open(self) -> AbstractContextManager[Opened]:
        """A buffered binary stream, and a function that tells how far into the file it is."""


class Known(NamedTuple):
    mark: Mark  # the longest that the file starts with, or else an empty one
    is_whole: bool  # nothing follows the mark
    is_edited: bool  # it starts like a file taken before, but then differs


def opening_of(lines: Iterable[bytes]) -> bytes:
    opening = bytearray()
    for line in lines:
        opening += line
        if len(opening) >= _OPENING_BYTES:
            break
    return bytes(opening[: opening.rfind(NEWLINE) + 1])


class Marks:
    """A model's marks, with an index that keeps thousands of files from costing their square."""

    def __init__(self, marks: set[Mark]) -> None:
        self._marks = marks
        self._by_opening: defaultdict[tuple[int, ...], set[Mark]] = defaultdict(set)
        for mark in marks:
            self._by_opening[mark[:2]].add(mark)

    def add(self, mark: Mark) -> None:
        self._marks.add(mark)
        self._by_opening[mark[:2]].add(mark)

    def discard(self, mark: Mark) -> None:
        self._marks.discard(mark)
        self._by_opening[mark[:2]].discard(mark)

    def opening_like(self, start: Mark) -> set[Mark]:
        return self._by_opening.get(start[:2], set())


def find_mark(lines: Lines, role: str, marks: Marks) -> Known:
    # A file that was shorter when it was taken had fewer lines in its opening.
    empty = Mark(crc32c(role.encode()))
    alike = [*marks.opening_like(empty)]
    for line in BytesIO(lines.opening):
        empty = Mark(crc32c(line, empty.opening), empty.opening_size + len(line))
        alike += marks.opening_like(empty)
    best = reached = empty
    if not alike:
        return Known(empty, False, False)
    with lines.open() as (stream, _):
        for mark in sorted(alike, key=lambda mark: (mark.size, mark.cut)):
            reached = _skip(stream, reached, mark.size)
            if (reached.size, reached.checksum) == (mark.size, mark.checksum):
                best = mark
        is_at_end = _fill(stream, memoryview(bytearray(1))) == (0, None)
    # By lines, so that a last line without a newline may have grown.
    is_edited = any(mark.opening_size and mark.lines > best.lines for mark in alike)
    best = best._replace(opening=empty.opening, opening_size=empty.opening_size)
    return Known(best, is_at_end and reached.size == best.size, is_edited)


def _skip(stream: Any, mark: Mark, size: int) -> Mark:
    buffer = memoryview(bytearray(min(size, CHUNK_BYTES)))
    while mark.size < size:
        count, _ = _fill(stream, buffer[: size - mark.size])
        if not count:
            break
        mark = mark.after(buffer[:count], 0)
    return mark


def _fill(stream: Any, buffer: memoryview) -> tuple[int, Exception | None]:
    """A decompressor is read piece by piece, as it loses all of a read that meets damage."""
    is_packed = isinstance(stream, IOBase) and not isinstance(getattr(stream, "raw", None), FileIO)
    size, step = 0, _READ_BYTES if is_packed else len(buffer)
    try:
        while size < len(buffer) and (count := stream.readinto1(buffer[size:][:step])):
            size += count
    except Exception as error:  # each decompressor has its own kinds
        return size, error
    return size, None


def read_chunks(lines: Lines, mark: Mark) -> Iterator[Chunk]:
    with lines.open() as (stream, progress):
        _skip(stream, Mark(0), mark.size)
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
                yield Chunk(raw, mark, after, False, progress())
                mark = after
        if tail:
            yield Chunk(pack([tail]), mark, reached._replace(lines=mark.lines), True, progress())
        if damage:
            place = f"{'row' if lines.is_table else 'line'} {mark.lines:,}"
            raise DamagedFileError(
                f"{lines.path} is cut short or damaged after {place} ({damage})."
            )


def _through_last_newline(data: Any) -> int:
    for end in range(len(data), 0, -_OPENING_BYTES):
        start = max(end - _OPENING_BYTES, 0)
        if (found := data[start:end].tobytes().rfind(NEWLINE)) >= 0:
            return start + int(found) + 1
    return 0

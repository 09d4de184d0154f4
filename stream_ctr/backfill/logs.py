"""What replay needs from a log, whether it is a file or a range of a topic."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from stream_ctr.examples import Records
from stream_ctr.features.records import RawRecords
from stream_ctr.features.shapes import Shape
from stream_ctr.sources.files.lines import Marks


class Taken(NamedTuple):
    """What a model has had of all its logs. Logs add to it as they are learned."""

    files: Marks
    offsets: dict[str, list[tuple[int, int]]]  # ranges, by role, topic id and partition


class Piece(NamedTuple):
    raw: RawRecords
    is_new: NDArray[np.bool_]  # for each record: no earlier replay has had it
    position: Callable[[int], dict[str, int]]  # of a record
    # Adds the piece to what is taken. It is told whether the first record was accepted.
    finish: Callable[[bool], None]
    progress: float  # the share of the log that is read


class Log(Protocol):
    name: str
    size: int  # in any unit that the logs of one replay share
    shape: Shape
    is_edited: bool  # once it is being read: part of it may have been taken under another content

    @property
    def warnings(self) -> list[str]: ...

    def pieces(self, taken: Taken, *, from_start: bool) -> Iterator[Piece]:
        """Unless `from_start`, only new records. May end in a `DamagedFileError`."""

    def explain(self, record: bytes, reason: str) -> str:
        """The reason for a reject, with whatever the log knows better."""


def timeless(rows: Records) -> NDArray[np.int64]:
    """Arrivals and deadlines, which play no part when the logs are complete."""
    return np.zeros(len(rows), np.int64)

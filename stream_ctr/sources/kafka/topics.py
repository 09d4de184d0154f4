"""What the live pipeline needs from Kafka, as small interfaces. Times are epoch µs."""

from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from stream_ctr.errors import ConfigError

if TYPE_CHECKING:  # it loads Numba, which producers and admin commands do without
    from stream_ctr.sources.kafka.values import Values


class Fetched(NamedTuple):
    """Consecutive committed records of one partition."""

    partition: int
    offsets: NDArray[np.int64]
    stamps: NDArray[np.int64]  # Kafka record times; negative where a record has none
    values: "Values"  # a null value is empty
    position: int  # the next offset to read: past transaction markers and aborted records too


class Extent(NamedTuple):
    """What a topic holds, as its brokers told it just now."""

    topic_id: str  # changes when the topic is deleted and made again
    ends: dict[int, int]  # each partition's high watermark, which includes open transactions


class MissingTopicError(ConfigError):
    """Its message lists the topics that there are."""


class OutOfRangeError(Exception):
    """A position lies outside what its partition holds."""


class TruncatedError(OutOfRangeError):
    """Kafka has lost records that were read, and may have given their offsets to new ones."""


class Reader(Protocol):
    """Reads committed records of one topic, from offsets that the caller keeps."""

    def seek(self, positions: Mapping[int, int]) -> None:
        """Read just these partitions from these offsets, unpaused, dropping what was prefetched."""

    def pause(self, partitions: Collection[int]) -> None:
        """Hold back just these partitions. The others resume where they were."""

    def poll(self, timeout_seconds: float) -> list[Fetched]:
        """Return at most one entry for each partition whose position has moved.

        Waits only while there is nothing to return. An unreachable broker gives an empty list.
        Raises `OutOfRangeError` rather than jump over a gap.
        """

    def close(self) -> None: ...


class Cluster(Protocol):
    """Raises `UnavailableError` within a few seconds if the brokers do not answer."""

    def reader(self, topic: str) -> Reader: ...

    def extent(self, topic: str) -> Extent:
        """Ask afresh. Raises `MissingTopicError` rather than make the topic."""

    def starts(self, topic: str) -> dict[int, int]:
        """The oldest offset that each partition still holds."""

    def offsets_at(self, topic: str, time: int) -> dict[int, tuple[int, int | None]]:
        """Each partition's first record from this time on, and its stamp; or its end, and None."""

    def provide(
        self, topic: str, partitions: int, retention: int, is_own: Callable[[bytes], bool]
    ) -> int:
        """Make the topic if it is absent, and add partitions up to so many. Returns its size limit.

        One that holds only records of another kind is somebody else's, and a `ConfigError`.
        """

    def retention(self, topic: str) -> int | None:
        """How long the topic keeps records. None if for ever, or if we may not know."""

    def close(self) -> None: ...


class Group(Protocol):
    """Shares the impression partitions among workers."""

    def share(self) -> frozenset[int] | None:
        """The partitions that are ours, as far as we have heard; None in a rebalance. Call it often."""

    def noted(self, partitions: Collection[int], mark: str) -> dict[int, int]:
        """Where their last owners had got to, if they noted it with this mark."""

    def note(self, offsets: Mapping[int, int], mark: str) -> None:
        """It may be lost."""


class Outlet(Protocol):
    """After an `UnavailableError`, anything sent since the last flush may have arrived or not."""

    def send(self, topic: str, value: bytes, *, partition: int | None = None) -> None: ...

    def flush(self) -> None: ...

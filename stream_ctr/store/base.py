"""The little that a store must do. Leases, commits and snapshots are built on it, once."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Self


class Store(ABC):
    """Named records, each a map from field names to bytes.

    Every method may raise `UnavailableError`; a write may then have been applied or not.
    A store may be used from several threads, and after a fork.
    """

    address: str  # for messages: it holds no password

    @abstractmethod
    def read(self, record: str, fields: Sequence[str]) -> list[bytes | None]:
        """The fields as they all were at one moment."""

    @abstractmethod
    def write(
        self,
        record: str,
        *,
        expect: Mapping[str, bytes | None],
        put: Mapping[str, bytes],
        delete: Collection[str] = (),
    ) -> bool:
        """Make all the changes if every expected field is as given (None: absent), else none."""

    @abstractmethod
    def fields(self, record: str) -> set[str]: ...

    @abstractmethod
    def close(self) -> None: ...

    def stamp(self) -> object:
        """If the store can tell cheaply, a value that stays equal only while nothing is written."""
        return None

    def read_one(self, record: str, field: str) -> bytes | None:
        return self.read(record, [field])[0]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

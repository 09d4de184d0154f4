"""A store in one SQLite file.

It keeps the rollback journal rather than WAL, so that the file alone is the whole store: it can be
copied, and read from a read-only volume.
"""

import os
import sqlite3
import threading
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from stream_ctr.errors import ConfigError, CorruptModelError, UnavailableError
from stream_ctr.store.base import Store

_TABLE = "stream_ctr"
_SCHEMA = f"""CREATE TABLE IF NOT EXISTS {_TABLE} (
    record TEXT NOT NULL, field TEXT NOT NULL, value BLOB NOT NULL, UNIQUE (record, field))"""
_SELECT = f"SELECT value FROM {_TABLE} WHERE record = ? AND field = ?"
_BUSY_SECONDS = 5
_COARSEST_CLOCK_SECONDS = 2  # of a file system: writes closer together may get the same time

# A child forked in the middle of an operation would inherit SQLite's locks in a broken state.
_in_use = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_in_use.acquire, after_in_parent=_in_use.release, after_in_child=_in_use.release
    )


class SqliteStore(Store):
    def __init__(self, path: Path) -> None:
        self.address = str(path)
        self._path = path.absolute()

    def read(self, record: str, fields: Sequence[str]) -> list[bytes | None]:
        with self._reading() as database:
            return [_value(database, record, field) if database else None for field in fields]

    def write(
        self,
        record: str,
        *,
        expect: Mapping[str, bytes | None],
        put: Mapping[str, bytes],
        delete: Collection[str] = (),
    ) -> bool:
        with self._connection("rwc") as database:
            database.execute("PRAGMA page_size = 32768")
            database.execute("PRAGMA secure_delete = OFF")
            database.execute("BEGIN IMMEDIATE")
            database.execute(_SCHEMA)
            if any(_value(database, record, field) != value for field, value in expect.items()):
                return False
            database.executemany(
                f"DELETE FROM {_TABLE} WHERE record = ? AND field = ?",
                [(record, field) for field in delete],
            )
            database.executemany(
                f"INSERT OR REPLACE INTO {_TABLE} VALUES (?, ?, ?)",
                [(record, field, value) for field, value in put.items()],
            )
            database.execute("COMMIT")
            return True

    def fields(self, record: str) -> set[str]:
        with self._reading() as database:
            query = f"SELECT field FROM {_TABLE} WHERE record = ?"
            return {field for (field,) in database.execute(query, [record])} if database else set()

    def stamp(self) -> object:
        try:
            file = self._path.stat()
        except OSError:
            return None
        is_settled = time.time() - file.st_mtime > _COARSEST_CLOCK_SECONDS
        return (file.st_ino, file.st_size, file.st_mtime_ns) if is_settled else None

    def close(self) -> None:
        """Each operation has its own connection, so it also sees a file that was replaced."""

    @contextmanager
    def _reading(self) -> Iterator[sqlite3.Connection | None]:
        try:
            exists = self._path.exists()
        except OSError as error:
            raise ConfigError(f"Cannot use the store {self.address}: {error.strerror}.") from None
        if not exists:
            yield None
            return
        with self._connection("rw") as database:  # SQLite falls back to read-only by itself
            database.execute("BEGIN")
            made = database.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [_TABLE])
            yield database if made.fetchone() else None

    @contextmanager
    def _connection(self, mode: str) -> Iterator[sqlite3.Connection]:
        uri = f"{self._path.as_uri()}?mode={mode}"
        try:
            with (
                _in_use,
                closing(sqlite3.connect(uri, _BUSY_SECONDS, uri=True, isolation_level=None)) as db,
            ):
                yield db
        except sqlite3.Error as error:
            problem = f"Cannot use the store {self.address}: {error}."
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
                raise UnavailableError(problem) from None
            if code == sqlite3.SQLITE_CORRUPT:
                raise CorruptModelError(f"{problem} Restore it from a copy.") from None
            raise ConfigError(
                f"{problem} Give the path of a store, or of a new file in a folder you can write to."
            ) from None


def _value(database: sqlite3.Connection, record: str, field: str) -> bytes | None:
    row = database.execute(_SELECT, [record, field]).fetchone()
    return bytes(row[0]) if row else None

"""Where models are kept: Redis, or an SQLite file."""

import os
from pathlib import Path

from stream_ctr.errors import ConfigError
from stream_ctr.store.base import Store

_REDIS_SCHEMES = ("redis", "rediss", "unix")


def is_url(address: str) -> bool:
    return "://" in address


def open_store(address: str | os.PathLike[str]) -> Store:
    """Nothing is connected to, or made, until the store is used."""
    address = os.fspath(address)
    if not is_url(address):
        from stream_ctr.store.sqlite import SqliteStore

        return SqliteStore(Path(address).expanduser())
    if address.partition("://")[0] not in _REDIS_SCHEMES:
        raise ConfigError("A store is a file's path, or a URL such as redis://localhost:6379/0.")
    from stream_ctr.store.redis import RedisStore

    return RedisStore(address)

"""Where models are kept: Redis, or an SQLite file."""

import os
import re
from pathlib import Path

from stream_ctr.errors import ConfigError
from stream_ctr.store.base import Store

_REDIS_URL = re.compile(r"(rediss?(\+sentinel|\+cluster)?|unix)://")
# Taken for a file's name, these would train into a stray file, and might show a password.
_MISTYPED_URL = re.compile(
    r"rediss?(\+\w+)?:.*|[^/]*:[0-9]+(/[0-9]*)?|[^/]*:[^/]*@.*|.*[?&]namespace=.*"
)


def is_url(address: str) -> bool:
    return "://" in address


def open_store(address: str | os.PathLike[str]) -> Store:
    """Nothing is connected to, or made, until the store is used."""
    address = os.fspath(address)
    if address and not is_url(address) and not _MISTYPED_URL.fullmatch(address):
        from stream_ctr.store.sqlite import SqliteStore

        return SqliteStore(Path(os.path.expanduser(address)))  # noqa: PTH111 - Path's can raise
    if not _REDIS_URL.match(address):
        raise ConfigError(
            "A store is a file's path, or a URL such as redis://localhost:6379/0. Redis URLs may also "
            "begin with rediss://, redis+sentinel:// or redis+cluster://, and only they take a namespace."
        )
    from stream_ctr.store.redis import RedisStore

    return RedisStore(address)

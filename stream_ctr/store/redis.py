"""A store on Redis. A record is one hash, so eviction or failover can never leave part of it."""

import os
import re
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import SplitResult, parse_qs, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from stream_ctr.errors import ConfigError, UnavailableError
from stream_ctr.store.base import Store

_TIMEOUT_SECONDS = 5
_READ_BYTES = 1 << 20


class RedisStore(Store):
    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            if not _is_well_formed(parts):
                raise ValueError
            self.address = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
            # The client's own retries would send a write again without looking at what happened.
            self._client: Any = redis.Redis.from_url(
                url,
                retry=Retry(NoBackoff(), 0),
                socket_timeout=_TIMEOUT_SECONDS,
                socket_connect_timeout=_TIMEOUT_SECONDS,
                socket_read_size=_READ_BYTES,
            )
            self._client.connection_pool.make_connection()  # refuses unknown options
        except (ValueError, TypeError, redis.RedisError):
            raise ConfigError(
                "The store's URL should look like redis://user:password@host:6379/0, "
                "with special characters in the password percent-encoded."
            ) from None
        self._turns: dict[int, threading.Lock] = {}  # by process, as a fork may copy one locked

    def read(self, record: str, fields: Sequence[str]) -> list[bytes | None]:
        with self._errors():
            return list(self._client.hmget(_key(record), fields)) if fields else []

    def write(
        self,
        record: str,
        *,
        expect: Mapping[str, bytes | None],
        put: Mapping[str, bytes],
        delete: Collection[str] = (),
    ) -> bool:
        key = _key(record)
        # WATCH covers the whole hash. If threads did not take turns, the lease's pulse would abort
        # every commit that takes longer to send than the pulse's interval.
        turn = self._turns.setdefault(os.getpid(), threading.Lock())
        with turn, self._errors(), self._client.pipeline() as pipeline:
            while True:
                try:
                    pipeline.watch(key)
                    if expect and pipeline.hmget(key, list(expect)) != list(expect.values()):
                        return False
                    pipeline.multi()
                    if delete:
                        pipeline.hdel(key, *delete)
                    if put:
                        pipeline.hset(key, mapping=put)
                    pipeline.execute()
                    return True
                except redis.WatchError as error:
                    # The client reports a broken connection as it does another writer's change.
                    if isinstance(error.__context__, redis.ConnectionError | redis.TimeoutError):
                        raise error.__context__ from None

    def fields(self, record: str) -> set[str]:
        with self._errors():
            return {field.decode() for field in self._client.hkeys(_key(record))}

    def close(self) -> None:
        self._client.close()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (redis.AuthenticationError, redis.exceptions.NoPermissionError) as error:
            raise ConfigError(
                f"Redis at {self.address} refused us: {error} Check the URL's user and password."
            ) from None
        except redis.OutOfMemoryError:
            raise UnavailableError(
                f"Redis at {self.address} is full. Raise its maxmemory or free some."
            ) from None
        except redis.RedisError as error:
            # An error in a transaction quotes the command, and so megabytes of weights.
            reason = str(error).rpartition("caused error: ")[2][:200]
            if "DB index is out of range" in reason:
                raise ConfigError(
                    f"Redis at {self.address} has no such database. Check the URL's last number."
                ) from None
            raise UnavailableError(f"Cannot use Redis at {self.address}: {reason}") from None


def _is_well_formed(url: SplitResult) -> bool:
    # An unescaped / ? or # in a password would turn part of it into the host's name or the path.
    if "@" in url.path + url.query + url.fragment or "decode_responses" in parse_qs(url.query):
        return False
    # The client would take a path that is no number for database 0.
    return bool(url.path if url.scheme == "unix" else re.fullmatch(r"(/[0-9]*)?/?", url.path))


def _key(record: str) -> str:
    return f"stream-ctr:{record}"

"""A store on Redis. A record is one hash, so eviction or failover can never leave part of it.

For the same reason no command spans two keys, and a cluster may keep each record on any node.
"""

import os
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeVar

import redis
from redis.exceptions import MovedError

from stream_ctr.errors import ConfigError
from stream_ctr.store.base import Store
from stream_ctr.store.redis_errors import explain
from stream_ctr.store.redis_routes import Routes
from stream_ctr.store.redis_url import parse_url

T = TypeVar("T")

# The server did nothing of what it was asked, so even a write may be sent again.
_TURNED_AWAY = (MovedError, redis.ReadOnlyError)


class RedisStore(Store):
    def __init__(self, url: str) -> None:
        self._url = parse_url(url)
        self.address = self._url.address
        if self._url.tls:
            self._url.tls.load(f"Redis at {self.address}")  # or a bad file would pass for an outage
        self._routes = Routes(self._url)
        self._turns: dict[int, threading.Lock] = {}  # by process, as a fork may copy one locked
        self._has_written = False

    def read(self, record: str, fields: Sequence[str]) -> list[bytes | None]:
        return self._run(record, lambda client, key: client.hmget(key, fields)) if fields else []

    def write(
        self,
        record: str,
        *,
        expect: Mapping[str, bytes | None],
        put: Mapping[str, bytes],
        delete: Collection[str] = (),
    ) -> bool:
        if self._url.options.read_from == "replica":
            raise self._only_for_reading("Take read_from=replica out of the URL.")
        # WATCH covers the whole hash. If threads did not take turns, the lease's pulse would abort
        # every commit that takes longer to send than the pulse's interval.
        with self._turns.setdefault(os.getpid(), threading.Lock()):
            done = self._run(record, lambda client, key: _write(client, key, expect, put, delete))
        self._has_written |= done and bool(put or delete)
        return done

    def fields(self, record: str) -> set[str]:
        return {name.decode() for name in self._run(record, lambda client, key: client.hkeys(key))}

    def close(self) -> None:
        self._routes.close()

    def _run(self, record: str, action: Callable[[Any, str], T], *, may_repeat: bool = True) -> T:
        key, node = self._url.key(record), None
        try:
            node = self._routes.find(key)
            return action(self._routes.client(node), key)
        except redis.RedisError as error:
            if node:
                self._routes.doubt(node)
            if not (may_repeat and isinstance(error, _TURNED_AWAY)):
                # A primary that turns into a replica is in a failover, which will pass.
                may_pass = self._has_written or self._url.topology
                if isinstance(error, redis.ReadOnlyError) and not may_pass:
                    raise self._only_for_reading("Give the primary's address.") from None
                raise explain(error, self._url, node) from None
        return self._run(record, action, may_repeat=False)

    def _only_for_reading(self, remedy: str) -> ConfigError:
        return ConfigError(
            f"Cannot write to Redis at {self.address}: a replica is only for scorers and other "
            f"readers. {remedy}"
        )


def _write(
    client: Any,
    key: str,
    expect: Mapping[str, bytes | None],
    put: Mapping[str, bytes],
    delete: Collection[str],
) -> bool:
    # A full Redis refuses a transaction, even one that frees room.
    if delete and not (expect or put):
        client.hdel(key, *delete)
        return True
    with client.pipeline() as pipeline:
        while True:
            try:
                pipeline.watch(key)
                if expect and pipeline.hmget(key, list(expect)) != list(expect.values()):
                    return False
                pipeline.multi()
                if delete:
                    pipeline.hdel(key, *delete)
                if put:  # the client sends a view as it is, but copies bytes several times
                    pipeline.hset(key, mapping={field: memoryview(put[field]) for field in put})
                pipeline.execute()
                return True
            except redis.WatchError as error:
                # The client reports a broken connection as it does another writer's change.
                if isinstance(error.__context__, redis.ConnectionError | redis.TimeoutError):
                    raise error.__context__ from None

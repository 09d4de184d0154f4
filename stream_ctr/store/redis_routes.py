"""Finds the Redis server that holds a key: the URL's own, or one that a Sentinel or a cluster names.

Every server gets a plain client that never retries. redis-py's cluster client would send a
transaction again, and its Sentinel client stays with a replaced primary for as long as that answers.
"""

import random
import time
from typing import Any, NamedTuple

import redis
from redis.backoff import NoBackoff
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot
from redis.credentials import CredentialProvider
from redis.retry import Retry

from stream_ctr.errors import ConfigError
from stream_ctr.store.redis_errors import explain
from stream_ctr.store.redis_url import Node, RedisUrl

_READ_BYTES = 1 << 20
_LOOK_SECONDS = 2  # between looks at the layout, while all is well
_FAILED_LOOK_SECONDS = 30  # a look that times out holds up its caller, so do that rarely
_LOOK_TIMEOUT_SECONDS = 1
_AVOID_SECONDS = 10  # long enough for a dead replica to be noticed, and left out of the layout
_ALL_SLOTS = range(REDIS_CLUSTER_HASH_SLOTS)


class Shard(NamedTuple):
    slots: range
    primary: Node
    replicas: list[Node]


class Routes:
    """Threads may share one without a lock: at worst, two of them look at the layout at once."""

    def __init__(self, url: RedisUrl) -> None:
        self._url = url
        self._clients: dict[tuple[Node, bool], Any] = {}
        self._guides = list(url.nodes)  # whom to ask for the layout, in order
        self._shards = [] if url.topology else [Shard(_ALL_SLOTS, url.nodes[0], [])]
        self._next_look = 0.0
        self._failed_at: dict[Node, float] = {}
        self._taste = random.SystemRandom().random()  # spreads scorers over the replicas

    def find(self, key: str) -> Node:
        if self._url.topology and (not self._shards or time.monotonic() >= self._next_look):
            self._look()
        slot = key_slot(key.encode())
        for shard in self._shards:
            if slot in shard.slots:
                return self._choose(shard)
        self._next_look = 0.0
        raise redis.exceptions.ClusterDownError(f"no node serves slot {slot}.")

    def client(self, node: Node, *, as_guide: bool = False) -> Any:
        return self._clients.get((node, as_guide)) or self._clients.setdefault(
            (node, as_guide), _make_client(self._url, node, as_guide=as_guide)
        )

    def doubt(self, node: Node) -> None:
        """The node failed or sent us away. Connect anew, as its name may lead elsewhere by now."""
        self.client(node).connection_pool.disconnect(inuse_connections=False)
        self._failed_at[node] = time.monotonic()
        self._next_look = 0.0
        guides = self._guides
        self._guides = [*guides[1:], guides[0]]  # the last one asked may be out of date

    def close(self) -> None:
        for client in list(self._clients.values()):
            client.close()

    def _choose(self, shard: Shard) -> Node:
        if self._url.options.read_from == "primary":
            return shard.primary
        since = time.monotonic() - _AVOID_SECONDS
        well = [node for node in shard.replicas if self._failed_at.get(node, since) <= since]
        # The same one each time: replicas lag by different amounts, so a change can go back in time.
        return max(well, key=lambda node: hash((self._taste, node)), default=shard.primary)

    def _look(self) -> None:
        self._next_look = time.monotonic() + _LOOK_SECONDS
        ask = _ask_sentinel if self._url.topology == "sentinel" else _ask_cluster
        problems = []
        for guide in self._guides:
            try:
                shards = ask(self.client(guide, as_guide=True), guide, self._url)
            except redis.RedisError as error:
                problems.append(explain(error, self._url, guide, is_guide=True))
            except ConfigError as error:
                problems.append(error)
            else:
                self._adopt(shards, guide)
                return
        if self._shards:  # the servers that we know may well outlive their guides
            self._next_look = time.monotonic() + _FAILED_LOOK_SECONDS
        else:
            raise next((each for each in problems if isinstance(each, ConfigError)), problems[0])

    def _adopt(self, shards: list[Shard], guide: Node) -> None:
        members = [node for shard in shards for node in (shard.primary, *shard.replicas)]
        more_guides = members if self._url.topology == "cluster" else []
        self._guides = list(dict.fromkeys([guide, *more_guides, *self._url.nodes]))
        self._shards = shards
        for node, as_guide in list(self._clients):
            if node not in members and node not in self._guides:
                self._clients.pop((node, as_guide), None)  # it closes once no call is using it


def _ask_sentinel(client: Any, _: Node, url: RedisUrl) -> list[Shard]:
    primary = client.execute_command("SENTINEL", "GET-MASTER-ADDR-BY-NAME", url.service)
    if not primary:
        raise ConfigError(
            f"The Sentinel of {url.address} watches no primary named {url.service!r}. "
            "Check the URL's path against its `sentinel monitor` line."
        )
    replicas = []
    if url.options.read_from == "replica":
        for words in client.execute_command("SENTINEL", "REPLICAS", url.service):
            state = dict(zip(words[::2], words[1::2], strict=True))
            if state["flags"] == "slave" and state["master-link-status"] == "ok":
                replicas.append((state["ip"], int(state["port"])))
    return [Shard(_ALL_SLOTS, (primary[0], int(primary[1])), replicas)]


def _ask_cluster(client: Any, guide: Node, _: RedisUrl) -> list[Shard]:
    shards = []
    for first, last, *members in client.execute_command("CLUSTER", "SLOTS"):
        # A node that does not know its own host leaves it out.
        primary, *replicas = [(host or guide[0], port) for host, port, *_ in members]
        shards.append(Shard(range(first, last + 1), primary, replicas))
    if not shards:
        raise redis.exceptions.ClusterDownError("it has not joined a cluster yet.")
    return shards


class _Login(CredentialProvider):
    def __init__(self, url: RedisUrl, *, to_sentinel: bool) -> None:
        self._url, self._to_sentinel = url, to_sentinel

    def get_credentials(self) -> Any:
        username, password = self._url.login(to_sentinel=self._to_sentinel)
        return (username, password or "") if username else (password,) if password else ()


def _make_client(url: RedisUrl, node: Node, *, as_guide: bool) -> Any:
    options, (host, port) = url.options, node
    settings: dict[str, Any] = {"host": host, "port": port} if port else {"unix_socket_path": host}
    settings |= {
        "credential_provider": _Login(url, to_sentinel=as_guide and url.topology == "sentinel"),
        # The client's own retries would send a write again without looking at what happened.
        "retry": Retry(NoBackoff(), 0),
        "client_name": options.client_name,
    }
    for name in ("socket_timeout", "socket_connect_timeout"):
        is_brief = as_guide and name not in options.model_fields_set
        settings[name] = _LOOK_TIMEOUT_SECONDS if is_brief else getattr(options, name)
    if as_guide:
        settings |= {"protocol": 2, "decode_responses": True}
    else:
        settings |= {"protocol": options.protocol, "db": options.db}
        settings["socket_read_size"] = _READ_BYTES
        if url.topology == "cluster" and options.read_from == "replica":
            settings["redis_connect_func"] = _allow_replica_reads
    if tls := url.tls:
        settings |= {
            "ssl": True,
            "ssl_ca_certs": tls.ca_file,
            "ssl_certfile": tls.cert_file,
            "ssl_keyfile": tls.key_file,
            "ssl_password": tls.key_password or "",
            "ssl_check_hostname": tls.check_hostname,
        }
    return redis.Redis(**settings)


def _allow_replica_reads(connection: Any) -> None:
    """Otherwise a cluster's replica sends every reader on to its primary."""
    connection.on_connect()
    connection.send_command("READONLY")
    connection.read_response()

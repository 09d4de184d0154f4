"""Words Redis's errors, and tells those that need the operator from those that may pass."""

import redis
from redis import exceptions

from stream_ctr.config.tls import tls_refusal
from stream_ctr.errors import ConfigError, StreamCtrError, UnavailableError
from stream_ctr.store.redis_url import Node, RedisUrl

_HUNG_UP = ("closed by server", "reset by peer", "Broken pipe", "EOF occurred")
_BAD_LOGIN = (redis.AuthenticationError, exceptions.AuthenticationWrongNumberOfArgsError)


def explain(
    error: redis.RedisError, url: RedisUrl, node: Node | None, *, is_guide: bool = False
) -> StreamCtrError:
    """`is_guide` says that the node was being asked where the keys are."""
    is_sentinel = is_guide and url.topology == "sentinel"
    server = f"{'the Sentinel' if is_sentinel else 'Redis'} at {url.address}"
    if url.topology and node:
        server += f" (node {node[0]}:{node[1]})"
    # An error in a transaction quotes the command, and so megabytes of weights. An unknown
    # command's quotes its arguments, which may be a password.
    reason = str(error).rpartition("caused error: ")[2].partition(", with args")[0][:200]
    reason = reason.rstrip(". ")
    if advice := _lasting_problem(error, reason, url, is_guide=is_guide):
        return ConfigError(f"Cannot use {server}: {advice}")
    if isinstance(error, redis.OutOfMemoryError):
        return UnavailableError(
            f"Redis at {url.address} is full. Raise its maxmemory or free some."
        )
    if isinstance(error, exceptions.AskError):
        reason = "the cluster is moving the key to another node"
    return UnavailableError(f"Cannot use {server}: {reason}.{_tls_hint(error, reason, url)}")


def _lasting_problem(error: Exception, reason: str, url: RedisUrl, *, is_guide: bool) -> str | None:
    is_sentinel = is_guide and url.topology == "sentinel"
    login = "sentinel_username and sentinel_password" if is_sentinel else "user and password"
    if isinstance(error, _BAD_LOGIN):
        return f"it refused us: {reason}. Check the URL's {login}."
    if isinstance(error, exceptions.NoPermissionError):
        keys = "" if is_guide else f" Our keys are {url.key('*')}."
        return f"it refused us: {reason}. Check the URL's {login}, and the user's ACL rules.{keys}"
    if url.tls and (refusal := tls_refusal(str(error))):
        return f"{refusal}. Check the URL's host and port, ssl_ca_certs and ssl_certfile."
    if "DB index is out of range" in reason:
        return "it has no such database. Check the URL's last number."
    is_unknown = reason.startswith("unknown command")
    if is_guide and (is_unknown or "cluster support disabled" in reason):
        kind = "Sentinel" if is_sentinel else "node of a cluster"
        return f"it is no {kind}. Check the port, or begin a single server's URL with redis://."
    if is_unknown:
        return f"{reason}. If it is a Sentinel, write redis+sentinel://HOST:PORT/SERVICE."
    is_redirect = isinstance(error, exceptions.AskError) or "in cluster mode" in reason
    if is_redirect and url.topology != "cluster":
        return "it is a node of a cluster. Begin the URL with redis+cluster://."
    return None


def _tls_hint(error: Exception, reason: str, url: RedisUrl) -> str:
    """A server that disagrees about TLS just hangs up or says nothing, as one that is failing does."""
    if any(sign in reason for sign in _HUNG_UP):
        need = "a client certificate (ssl_certfile)" if url.tls else "TLS (rediss://)"
        return f" If this lasts, check whether it needs {need}."
    if url.tls and isinstance(error, redis.TimeoutError):
        return " If this lasts, check that the port speaks TLS."
    return ""

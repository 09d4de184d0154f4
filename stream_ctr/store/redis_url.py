"""Reads a Redis store's URL, which says all there is to say about the connection.

No error repeats a part of the URL: a password that is not percent-encoded can end up in any of them.
"""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from pydantic import Field, SecretStr, ValidationError

from stream_ctr.config import Section, suggest
from stream_ctr.config.secrets import read_secret
from stream_ctr.config.tls import Tls
from stream_ctr.errors import ConfigError

Node = tuple[str, int]  # a host and a port

_FORMS = {
    "": "redis://user:password@host:6379/0",
    "sentinel": "redis+sentinel://user:password@host1:26379,host2:26379/SERVICE/0",
    "cluster": "redis+cluster://user:password@host1:6379,host2:6379",
}
_PATHS = {
    "": r"(/(?P<db>[0-9]*))?/?",
    "sentinel": r"/(?P<service>[^/]+)(/(?P<db>[0-9]*))?/?",
    "cluster": r"(/0?)?",  # a cluster has only one database
}
_Seconds = Annotated[float, Field(gt=0, le=3600)]


class Options(Section):
    """What may follow the `?`. Those that redis-py's own URLs have are named as they are there."""

    namespace: str | None = Field(default=None, pattern=r"^[A-Za-z0-9_.-]{1,64}$")
    read_from: Literal["primary", "replica"] = "primary"
    db: int = Field(default=0, ge=0)
    username: str | None = None
    password: SecretStr | None = None
    password_file: Path | None = None
    sentinel_username: str | None = None
    sentinel_password: SecretStr | None = None
    sentinel_password_file: Path | None = None
    ssl_ca_certs: Path | None = None
    ssl_certfile: Path | None = None
    ssl_keyfile: Path | None = None
    ssl_password: SecretStr | None = None
    ssl_check_hostname: bool = True
    socket_timeout: _Seconds = 5
    socket_connect_timeout: _Seconds = 5
    client_name: str | None = Field(default=None, pattern=r"^[!-~]+$")
    protocol: int | None = Field(default=None, ge=2, le=3)


@dataclass(frozen=True)
class RedisUrl:
    address: str  # for messages: it holds no password
    topology: str  # "sentinel", "cluster", or "" for one server
    nodes: list[Node]  # a Unix socket's is its path and 0
    service: str  # the Sentinels' name for the primary
    tls: Tls | None
    options: Options = field(repr=False)

    def key(self, record: str) -> str:
        """The first colon ends the prefix, so no prefix begins another and no two keys collide."""
        namespace = self.options.namespace
        return f"stream-ctr/{namespace}:{record}" if namespace else f"stream-ctr:{record}"

    def login(self, *, to_sentinel: bool = False) -> tuple[str | None, str | None]:
        """A user and a password. A file is read each time, so that its password can be changed."""
        prefix = "sentinel_" if to_sentinel else ""
        username, password, file = (
            getattr(self.options, prefix + name)
            for name in ("username", "password", "password_file")
        )
        if file:
            return username, read_secret(file, f"the store's {prefix}password_file")
        return username, password.get_secret_value() if password else None


def parse_url(url: str) -> RedisUrl:
    scheme = url.partition("://")[0]
    transport, _, topology = scheme.partition("+")
    try:
        # urlsplit refuses a list of IPv6 hosts, so it gets their brackets encoded.
        parts = urlsplit(url.replace("[", "%5B").replace("]", "%5D"))
        # An unescaped / ? or # in a password would turn part of it into the host or the path.
        if "@" in parts.path + parts.query or "#" in url:
            raise ValueError
        hosts = unquote(parts.netloc.rpartition("@")[2])
        path = re.fullmatch(".+" if transport == "unix" else _PATHS[topology], parts.path)
        if path is None or (not topology and "," in hosts):
            raise ValueError
        if transport == "unix":
            nodes = [(unquote(parts.path), 0)]
        else:
            nodes = [_node(host, topology) for host in hosts.split(",")]
    except ValueError:
        raise ConfigError(
            f"The store's URL should look like {_FORMS[topology]}, "
            "with special characters in the password percent-encoded."
        ) from None
    options = _options(parts, path.groupdict().get("db"))
    _check_fit(options, transport, topology)
    namespace = f"?namespace={options.namespace}" if options.namespace else ""
    return RedisUrl(
        address=f"{scheme}://{hosts}{parts.path}{namespace}",
        topology=topology,
        nodes=nodes,
        service=unquote(path.groupdict().get("service", "")),
        tls=_tls(options) if transport == "rediss" else None,
        options=options,
    )


def _node(host: str, topology: str) -> Node:
    parts = urlsplit(f"//{host}")
    if topology and not parts.hostname:
        raise ValueError
    name = parts.hostname or "localhost"
    name.encode("idna")  # raises now what a connection would, for a name such as a..b
    return name, parts.port or (26379 if topology == "sentinel" else 6379)


def _options(parts: SplitResult, db: str | None) -> Options:
    given = parse_qsl(parts.query, keep_blank_values=True)
    elsewhere = {"username": parts.username, "password": parts.password, "db": db}
    given += [(name, unquote(value)) for name, value in elsewhere.items() if value]
    names = [name for name, _ in given]
    for name in names:
        if name not in Options.model_fields:
            raise _bad_option(f"has an unknown option. {suggest(name, [*Options.model_fields])}")
        if names.count(name) > 1 or f"{name}_file" in names:
            raise _bad_option(f"gives its {name} twice.")
    try:
        return Options.model_validate(dict(given))
    except ValidationError as error:
        problem = error.errors()[0]
        name, rule = str(problem["loc"][0]), problem["msg"].partition(" ")[2]
        if name == "namespace":
            rule = "should be 1 to 64 ASCII letters, digits, dots, dashes or underscores"
        raise _bad_option(f"has a bad {name}: it {rule}.") from None


def _check_fit(options: Options, transport: str, topology: str) -> None:
    """An option that had no effect would leave its user believing that it has."""
    for name in sorted(options.model_fields_set):
        if name.startswith("ssl_") and transport != "rediss":
            raise _bad_option(f"has {name}, which needs TLS: begin it with rediss.")
        if name.startswith("sentinel_") and topology != "sentinel":
            raise _bad_option(f"has {name}, which needs redis+sentinel://.")
    if options.read_from == "replica" and not topology:
        raise _bad_option(
            "has read_from, which is for Sentinel and Cluster. Give a replica's own address instead."
        )
    if options.db and topology == "cluster":
        raise _bad_option("has a db, and a cluster has only one. Use a namespace instead.")


def _bad_option(problem: str) -> ConfigError:
    return ConfigError(
        f"The store's URL {problem} An example: redis://user:password@host:6379/0?namespace=team"
    )


def _tls(options: Options) -> Tls:
    return Tls(
        options.ssl_ca_certs,
        options.ssl_certfile,
        options.ssl_keyfile,
        options.ssl_password.get_secret_value() if options.ssl_password else None,
        options.ssl_check_hostname,
    )

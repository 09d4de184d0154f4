"""Real Sentinel and Cluster groups, whose users have exactly the ACL rules that the docs give."""

import re
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from urllib.parse import urlencode

from redis.crc import key_slot

from tests.redis_tools import LOOPBACK, RedisServer, free_port
from tests.services import ROOT
from tests.store_tools import wait_until

PASSWORD, SENTINEL_PASSWORD, ADMIN_PASSWORD = "hunter2", "sentinel-hunter2", "admin-hunter2"
NAMESPACE = "ads"
_HALF = 8192  # of a cluster's slots


def documented_rules(user, *, in_cluster=False):
    """The user's line for a server's config."""
    page = (ROOT / "docs" / "connections.md").read_text()
    rules = re.findall(rf"^ACL SETUSER {user} (.*)$", page, re.MULTILINE)
    chosen = " ".join(rules if in_cluster else rules[:1])
    password = SENTINEL_PASSWORD if user == "finder" else PASSWORD
    return f"user {user} {chosen.replace('PASSWORD', password)}"


def guarded_server(folder, *lines, tls=None, in_cluster=False):
    users = [documented_rules(user, in_cluster=in_cluster) for user in ("trainer", "scorer")]
    lines = [*users, f"masterauth {ADMIN_PASSWORD}", *lines]
    return RedisServer(folder, *lines, password=ADMIN_PASSWORD, tls=tls)


def await_link(replica):
    wait_until(lambda: replica.client.info("replication").get("master_link_status") == "up")


@dataclass
class Group:
    form: str  # of its URL
    options: dict
    primaries: list
    replicas: list = field(default_factory=list)
    sentinel: RedisServer | None = None

    def url(self, user, password=PASSWORD, **options):
        query = {"namespace": NAMESPACE, **self.options, **options}
        given = urlencode({name: value for name, value in query.items() if value is not None})
        return f"{self.form.format(f'{user}:{password}@')}?{given}"


@contextmanager
def plain_pair(folder, tls=None):
    with (
        guarded_server(folder / "primary", tls=tls) as primary,
        guarded_server(folder / "replica", f"replicaof {LOOPBACK} {primary.port}", tls=tls) as copy,
    ):
        await_link(copy)
        form = f"{_scheme(tls)}://{{}}{primary.host}/0"
        yield Group(form, tls.redis_options if tls else {}, [primary], [copy])


@contextmanager
def watched_pair(folder, tls=None):
    """A primary, its replica and a Sentinel. The URL first names another Sentinel, which is down."""
    with plain_pair(folder, tls) as pair:
        lines = [
            f"sentinel monitor main {LOOPBACK} {pair.primaries[0].port} 1",
            f"sentinel auth-pass main {ADMIN_PASSWORD}",
            "sentinel down-after-milliseconds main 600000",  # a busy machine is no failure
            "sentinel failover-timeout main 3000",
            documented_rules("finder"),
        ]
        with RedisServer(
            folder / "sentinel", *lines, password=ADMIN_PASSWORD, tls=tls, sentinel=True
        ) as sentinel:
            form = f"{_scheme(tls)}+sentinel://{{}}{LOOPBACK}:{free_port()},{sentinel.host}/main"
            login = {"sentinel_username": "finder", "sentinel_password": SENTINEL_PASSWORD}
            yield Group(form, pair.options | login, pair.primaries, pair.replicas, sentinel)


@contextmanager
def cluster_of(folder, tls=None, *, replicas=False):
    """Two primaries with half of the slots each. The URL names only the first."""
    with ExitStack() as stack:
        buses = [free_port() for _ in range(4 if replicas else 2)]
        lines = ["cluster-enabled yes", "repl-ping-replica-period 1", "cluster-node-timeout 2000"]
        nodes = [
            stack.enter_context(
                guarded_server(
                    folder / str(index), *lines, f"cluster-port {bus}", tls=tls, in_cluster=True
                )
            )
            for index, bus in enumerate(buses)
        ]
        for index, node in enumerate(nodes):
            command(node, "SET-CONFIG-EPOCH", index + 1)
        for index, node in enumerate(nodes[:2]):
            command(node, "ADDSLOTSRANGE", index * _HALF, (index + 1) * _HALF - 1)
        for index, node in enumerate(nodes):
            for other, bus in zip(nodes[:index], buses, strict=False):
                command(node, "MEET", LOOPBACK, other.port, bus)
        wait_until(lambda: all(b"cluster_state:ok" in command(node, "INFO") for node in nodes))
        for primary, replica in zip(nodes[:2], nodes[2:], strict=False):
            command(replica, "REPLICATE", command(primary, "MYID"))
        for replica in nodes[2:]:
            await_link(replica)
        form = f"{_scheme(tls)}+cluster://{{}}{nodes[0].host}"
        yield Group(form, tls.redis_options if tls else {}, nodes[:2], nodes[2:])


def command(node, *words):
    return node.client.execute_command("CLUSTER", *words)


def place_of(record):
    """Its key, its slot, and the index of the primary that has it at first."""
    key = f"stream-ctr/{NAMESPACE}:{record}"
    return key, key_slot(key.encode()), key_slot(key.encode()) // _HALF


def _scheme(tls):
    return "rediss" if tls else "redis"

"""Users, TLS, namespaces, replicas, Sentinel and Cluster, on real servers."""

import tempfile
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from stream_ctr import ConfigError, ModelNotFoundError, Scorer, UnavailableError
from stream_ctr.store import open_store
from tests.certificates import KEY_PASSWORD, Certificates
from tests.redis_groups import (
    ADMIN_PASSWORD,
    PASSWORD,
    cluster_of,
    command,
    documented_rules,
    place_of,
    plain_pair,
    watched_pair,
)
from tests.redis_tools import LOOPBACK, Proxy, RedisServer
from tests.store_tools import ITEMS, RECORD, USER, stored_figures, teaching, wait_until
from tests.test_store_addresses import failure_of, write_to


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("tls") / "files")


@pytest.fixture(scope="module")
def watched(tmp_path_factory, tls):
    with watched_pair(tmp_path_factory.mktemp("watched"), tls) as group:
        yield group


@pytest.fixture
def pair(tmp_path):
    with plain_pair(tmp_path) as group:
        yield group


def read_from(address):
    with open_store(address) as store:
        return store.read_one("r", "a")


def eventually(action):
    def attempt():
        with suppress(UnavailableError):
            return action()

    return wait_until(attempt)


def assert_follows(scorer, teacher):
    version = teacher.teach()
    wait_until(lambda: scorer.version == version)
    assert len(scorer.score(USER, ITEMS)) == len(ITEMS)


def test_namespaces_keep_their_models_apart_and_keys_without_one_are_as_ever(tmp_path):
    with RedisServer(tmp_path / "redis") as server:
        urls = [server.url, f"{server.url}?namespace=model", f"{server.url}?namespace=Model"]
        versions = []
        for url in urls:
            assert isinstance(failure_of(Scorer.open, url), ModelNotFoundError)
            with teaching(url) as teacher:
                versions.append(teacher.teach())
        assert [stored_figures(url)["version"] for url in urls] == versions
        assert {key.decode() for key in server.client.keys(f"*{RECORD}")} == {
            f"stream-ctr{part}:{RECORD}" for part in ("", "/model", "/Model")
        }


@pytest.mark.parametrize("namespace", [None, "ad", "ads2", "ads.x"])
def test_one_key_pattern_confines_a_team(watched, namespace):
    for action in (read_from, write_to):
        error = failure_of(action, watched.url("trainer", namespace=namespace))
        assert isinstance(error, ConfigError)
        assert "ACL rules" in str(error)


def test_a_scorer_follows_on_a_replica_and_neither_it_nor_a_trainer_can_write_there(pair):
    [primary], [replica] = pair.primaries, pair.replicas
    on_replica = {
        user: pair.url(user).replace(primary.host, replica.host) for user in ("scorer", "trainer")
    }
    with teaching(pair.url("trainer")) as teacher:
        teacher.teach()
        with Scorer.open(on_replica["scorer"], wait=60) as scorer:
            assert_follows(scorer, teacher)
    assert "ACL rules" in str(failure_of(write_to, pair.url("scorer")))
    refused = pytest.raises(ConfigError, match=r"replica is only for scorers.*primary's address")
    with refused, teaching(on_replica["trainer"], model="other"):
        pass


def test_a_server_that_becomes_a_replica_is_waited_for(pair):
    [primary], [replica] = pair.primaries, pair.replicas
    with open_store(pair.url("trainer")) as store:
        store.write("r", expect={}, put={"a": b"1"})
        primary.client.replicaof(LOOPBACK, replica.port)
        with pytest.raises(UnavailableError, match="read only replica"):
            store.write("r", expect={}, put={"a": b"2"})
        primary.client.replicaof("NO", "ONE")
        # Whether the first write outlived the swap of roles is a matter of timing.
        assert store.write("r", expect={}, put={"a": b"3"})
        assert store.read_one("r", "a") == b"3"


def test_the_trainer_needs_every_command_that_the_docs_give_it(pair):
    def use_all(url):
        with open_store(url) as store:
            store.write("r", expect={"a": b"other"}, put={})
            store.write("r", expect={}, put={"a": b"1"}, delete=store.fields("r") | {"b"})

    admin = pair.primaries[0].client
    for rule in [rule for rule in documented_rules("trainer").split() if rule.startswith("+")]:
        use_all(pair.url("trainer"))
        admin.execute_command("ACL", "SETUSER", "trainer", rule.replace("+", "-"))
        failure_of(use_all, pair.url("trainer"))
        admin.execute_command("ACL", "SETUSER", "trainer", rule)


def test_a_password_file_is_read_again_for_each_connection_even_on_a_unix_socket(tmp_path):
    with tempfile.TemporaryDirectory() as short:  # a socket's path has little room
        server = RedisServer(tmp_path / "redis", f"unixsocket {short}/s", password=PASSWORD)
        with server, open_store(f"unix://{short}/s?db=2&password_file=secret") as store:
            assert "password_file" in str(failure_of(store.fields, "r"))
            Path("secret").write_text(f"{PASSWORD}\n")
            assert store.write("r", expect={}, put={"a": b"1"})
            server.client.config_set("requirepass", "changed")
            server.client.client_kill_filter(_type="normal", skipme=True)
            Path("secret").write_text("changed")
            assert eventually(lambda: store.fields("r")) == {"a"}
            assert [*server.client.info("keyspace")] == ["db2"]


def test_tls_takes_an_encrypted_key_and_checks_the_host_name_unless_told_not_to(watched, tls):
    start = f"rediss://trainer:{PASSWORD}@localhost:{watched.primaries[0].port}?"
    options = watched.url(
        "trainer",
        sentinel_username=None,
        sentinel_password=None,
        ssl_keyfile=tls.locked_key,
        ssl_password=KEY_PASSWORD,
    ).partition("?")[2]
    assert "for another host name" in str(failure_of(read_from, start + options))
    write_to(f"{start}{options}&ssl_check_hostname=false")
    assert read_from(watched.url("scorer")) == b"1"


def test_each_mistake_in_a_url_is_named(watched, tls, pair):
    url, sentinel, primary = watched.url, watched.sentinel.host, watched.primaries[0].host
    direct = url("scorer", sentinel_username=None, sentinel_password=None).partition("?")[2]
    admin = f"default:{ADMIN_PASSWORD}@"
    mistakes = {
        url("scorer", "not-hunter2"): "user and password",
        url("scorer", sentinel_password="not-hunter2"): "sentinel_password",
        url("scorer", sentinel_username=None, sentinel_password=None): "sentinel_password",
        url("scorer").replace("/main", "/mian"): "no primary named 'mian'",
        url("scorer", ssl_ca_certs=None): "not trusted",
        url("scorer", ssl_ca_certs=tls.other_ca, ssl_check_hostname=False): "not trusted",
        url("scorer", ssl_ca_certs="absent.pem"): "absent.pem as the CA .*No such file",
        url("scorer", ssl_ca_certs=tls.client_key): "PEM form",
        url("scorer", ssl_keyfile=tls.locked_key): "needs its password",
        url("scorer", ssl_certfile=None): "needs its client certificate",
        f"rediss://{admin}{sentinel}?{direct}": r"write redis\+sentinel://",
        f"rediss+cluster://{admin}{primary}?{direct}": "no node of a cluster",
        f"rediss+sentinel://{primary}/main?{direct}&sentinel_password={ADMIN_PASSWORD}": "no Sentinel",
    }
    for address, words in mistakes.items():
        with pytest.raises(ConfigError, match=words):
            raise failure_of(read_from, address)
    like_outages = {
        f"redis://{primary}": "rediss://",
        f"rediss://{primary}?ssl_ca_certs={tls.ca}": "client certificate",
        f"rediss://{pair.primaries[0].host}?socket_timeout=0.3&socket_connect_timeout=0.3": "TLS",
    }
    for address, words in like_outages.items():
        assert words in str(failure_of(read_from, address))


def test_trainer_and_scorers_follow_sentinel_through_a_failover(tmp_path):
    with watched_pair(tmp_path) as group, teaching(group.url("trainer")) as teacher:
        [primary], [replica] = group.primaries, group.replicas
        reading = group.url("scorer", read_from="replica")
        assert "read_from=replica out" in str(failure_of(write_to, reading))
        teacher.teach()
        with Scorer.open(group.url("scorer")) as one, Scorer.open(reading, wait=60) as other:
            wait_until(lambda: replica.calls("hmget"))
            assert_follows(other, teacher)
            group.sentinel.client.sentinel_set("main", "down-after-milliseconds", 300)
            primary.kill()
            for scorer in (one, other):
                assert_follows(scorer, teacher)
            assert stored_figures(group.url("scorer"))["digest"] == teacher.digest
            group.sentinel.kill()
            replica.client.client_kill_filter(_type="normal", skipme=True)
            assert_follows(one, teacher)


def test_a_store_leaves_a_replaced_primary_that_still_takes_writes(tmp_path):
    with watched_pair(tmp_path) as group, open_store(group.url("trainer")) as store:
        [replica], sentinel = group.replicas, group.sentinel.client
        store.write("r", expect={}, put={"a": b"old"})
        # As in a partition, nobody tells the old primary, or cuts its connections.
        sentinel.sentinel_remove("main")
        replica.client.replicaof("NO", "ONE")
        replica.client.hset(place_of("r")[0], "a", "new")
        sentinel.sentinel_monitor("main", LOOPBACK, replica.port, 1)
        wait_until(lambda: store.read_one("r", "a") == b"new")


def test_a_write_through_sentinel_whose_reply_is_lost_is_not_sent_again(tmp_path):
    with watched_pair(tmp_path) as group, Proxy(group.primaries[0].port) as proxy:
        group.sentinel.client.sentinel_remove("main")
        group.sentinel.client.sentinel_monitor("main", LOOPBACK, urlsplit(proxy.url).port, 1)
        proxy.lose("reply", b"HSET")
        assert isinstance(failure_of(write_to, group.url("trainer")), UnavailableError)
        assert group.primaries[0].calls("hset") == 1


def test_trainer_and_scorer_follow_a_cluster_through_a_failover(tmp_path, tls):
    with cluster_of(tmp_path, tls, replicas=True) as group:
        shard = place_of(RECORD)[2]
        primary, replica = group.primaries[shard], group.replicas[shard]
        # The one node that the URLs name is the one that will die.
        training, reading = (
            url.replace(group.primaries[0].host, primary.host)
            for url in (group.url("trainer"), group.url("scorer", read_from="replica"))
        )
        with teaching(training) as teacher:
            teacher.teach()
            with Scorer.open(reading, wait=60) as scorer:
                wait_until(lambda: replica.calls("hmget"))
                assert_follows(scorer, teacher)
                primary.kill()
                command(replica, "FAILOVER", "TAKEOVER")
                assert_follows(scorer, teacher)
            survivor = group.url("scorer").replace(group.primaries[0].host, replica.host)
            assert eventually(lambda: stored_figures(survivor))["digest"] == teacher.digest


def test_a_record_that_moves_to_another_shard_is_never_taken_for_absent(tmp_path):
    with cluster_of(tmp_path) as group, open_store(group.url("trainer")) as store:
        key, slot, shard = place_of("r")
        source, target = group.primaries[shard], group.primaries[1 - shard]
        store.write("r", expect={}, put={"a": b"1"})
        command(target, "SETSLOT", slot, "IMPORTING", command(source, "MYID"))
        command(source, "SETSLOT", slot, "MIGRATING", command(target, "MYID"))
        source.client.migrate(LOOPBACK, target.port, key, 0, 5000, auth=ADMIN_PASSWORD)
        with pytest.raises(UnavailableError, match="moving the key"):
            store.write("r", expect={"a": None}, put={"a": b"lost"})
        assert store.fields("another") == set()  # so that the store has just seen the old layout
        for node in (target, source):
            command(node, "SETSLOT", slot, "NODE", command(target, "MYID"))
        assert store.write("r", expect={"a": b"1"}, put={"a": b"2"})
        assert target.client.hget(key, "a") == b"2"
        single = f"redis://scorer:{PASSWORD}@{source.host}?namespace=ads"
        assert "redis+cluster://" in str(failure_of(read_from, single))

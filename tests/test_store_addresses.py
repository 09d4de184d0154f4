"""An address that cannot work gives a clear error, which never shows a password."""

import os
import shutil
import tempfile
import traceback
from pathlib import Path

import pytest

from stream_ctr import (
    ConfigError,
    CorruptModelError,
    ModelNotFoundError,
    Scorer,
    StreamCtrError,
    UnavailableError,
)
from stream_ctr.store import open_store
from stream_ctr.store.redis_url import parse_url
from tests.redis_tools import RedisServer
from tests.store_tools import ITEMS, USER, exit_code, forked, teaching

SECRET = "hunter2"
NOBODY = 65534


@pytest.fixture
def server(tmp_path):
    with RedisServer(tmp_path / "redis") as running:
        yield running


def failure_of(action, address):
    with pytest.raises(StreamCtrError) as caught:
        action(address)
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    return caught.value


def write_to(address):
    with open_store(address) as store:
        store.write("r", expect={}, put={"a": b"1"})


def without_privileges(action):
    """Permissions do not bind root."""

    def run():
        if os.getuid() == 0:
            os.setuid(NOBODY)
        action()

    return exit_code(forked(run))


@pytest.mark.parametrize(
    "address",
    [
        "",
        "localhost:6379",
        "127.0.0.1:6379/0",
        ":SECRET@localhost:6379",
        "redis:/:SECRET@localhost",
        "http://user:SECRET@localhost",
        "redis://user:SECRET",
        "redis://:SECRET@localhost:port",
        "redis://:SECRET@localhost:99999",
        "redis://:SECRET@[::1",
        "redis://:SECRET@localhost/first",
        "redis://:SECRET@localhost/-1",
        "redis://:SECRET/x@localhost",
        "redis://:SECRET#x@localhost",
        "redis://:x@localhost/SECRET@localhost",
        "redis://:x@localhost?SECRET@localhost",
        "redis://localhost?pasword=SECRET",
        "redis://:SECRET@localhost?socket_timeout=soon",
        "redis://:SECRET@localhost?protocol=9",
        "redis://:SECRET@localhost?decode_responses=True",
        "unix://",
        "redis://a..b",
        "redis://one,two",
        "redis+cluster:/:SECRET@localhost",
        "redis+ring://:SECRET@localhost",
        "redis://localhost?password=x&SECRET",
        "redis://:SECRET@localhost?password_file=secret.txt",
        "redis://localhost?retry_on_timeout=true",
        "redis://localhost?ssl_ca_certs=ca.pem",
        "redis://localhost?sentinel_password=SECRET",
        "redis://localhost?read_from=replica",
        "redis+cluster://localhost?read_from=nearest",
        "redis+cluster://localhost?db=1",
        "redis://localhost?namespace=",
        "redis://localhost?namespace=a:model",
        "redis://localhost?namespace=a*",
        "redis://localhost?namespace=a%0A",
        "redis://localhost?namespace={a}",
        "redis://localhost?namespace=a&namespace=b",
        "redis://localhost#?namespace=a",
        "store.db?namespace=a",
    ],
)
def test_a_malformed_address_is_refused_with_an_example(address):
    error = failure_of(open_store, address.replace("SECRET", SECRET))
    assert isinstance(error, ConfigError)
    assert "redis://" in str(error)


@pytest.mark.parametrize(
    "rest", ["sentinel://:SECRET@a", "sentinel://:SECRET@a,/main", "cluster://:SECRET@a/1"]
)
def test_a_malformed_address_of_several_servers_is_refused_with_an_example_of_its_kind(rest):
    error = failure_of(open_store, f"redis+{rest}".replace("SECRET", SECRET))
    assert f"look like redis+{rest.partition(':')[0]}://" in str(error)


def test_an_address_shows_the_servers_and_the_namespace_and_no_secret():
    start = "redis+sentinel://{}[::1]:1,[::2],b/main/2"
    url = start.format("me:a%40[b@") + f"?sentinel_password={SECRET}&namespace=ads"
    assert open_store(url).address == start.format("") + "?namespace=ads"
    assert parse_url(url).nodes == [("::1", 1), ("::2", 26379), ("b", 26379)]
    assert parse_url(url).login() == ("me", "a@[b")
    assert SECRET not in repr(parse_url(url))


@pytest.mark.parametrize("form", ["redis://:{}@{}/0", "redis://{1}/0?password={0}"])
def test_errors_name_the_server_and_not_the_password(server, form):
    host = f"127.0.0.1:{server.port}"
    address, errors = form.format(SECRET, host), []
    for password in ("another", SECRET):
        server.client.config_set("requirepass", password)
        errors.append(failure_of(Scorer.open, address))
    server.kill()
    errors.append(failure_of(Scorer.open, address))
    assert [*map(type, errors)] == [ConfigError, ModelNotFoundError, UnavailableError]
    assert all(f"redis://{host}/0" in str(error) for error in errors)


def test_a_missing_password_is_not_taken_for_an_outage(server):
    server.client.config_set("requirepass", SECRET)
    assert isinstance(failure_of(Scorer.open, server.url), ConfigError)


def test_a_database_that_redis_lacks_is_not_taken_for_an_outage(server):
    error = failure_of(Scorer.open, server.url.removesuffix("0") + "99")
    assert isinstance(error, ConfigError)


def test_a_user_who_may_only_read_can_score_and_cannot_write(server):
    with teaching(server.url) as teacher:
        version = teacher.teach()
    server.client.execute_command(
        *f"ACL SETUSER ranker on >{SECRET} ~stream-ctr:* +@read +@connection".split()
    )
    address = server.url.replace("//", f"//ranker:{SECRET}@")
    with Scorer.open(address) as scorer:
        assert scorer.version == version
    assert isinstance(failure_of(write_to, address), ConfigError)


@pytest.mark.parametrize(
    "path", ["folder", "notes.txt", "absent/store.db", "notes.txt/store.db", "x" * 300, "~none!/db"]
)
def test_a_path_that_cannot_be_a_store_is_named_and_left_alone(path):
    Path("folder").mkdir()
    Path("notes.txt").write_text("not a database\n" * 100)
    error = failure_of(write_to, path)
    assert isinstance(error, ConfigError)
    assert path in str(error)
    assert path in str(failure_of(Scorer.open, path))
    assert Path("notes.txt").read_text() == "not a database\n" * 100


@pytest.mark.parametrize("path", ["a b?mode=ro#%41.db", "模型.db", "10:30.db", "./localhost:6379"])
def test_an_unusual_file_name_is_taken_as_it_is(path):
    write_to(path)
    assert [file.name for file in Path().iterdir()] == [Path(path).name]


def test_looking_for_a_model_makes_no_file():
    assert isinstance(failure_of(Scorer.open, "store.db"), ModelNotFoundError)
    assert not any(Path().iterdir())


def test_a_file_that_was_cut_short_is_an_error():
    with teaching("store.db") as teacher:
        teacher.teach()
    os.truncate("store.db", Path("store.db").stat().st_size // 2)
    assert isinstance(failure_of(Scorer.open, "store.db"), CorruptModelError)


def test_a_copy_of_the_file_in_a_read_only_folder_can_be_scored_from():
    with teaching("store.db") as teacher:
        teacher.teach()
    with Scorer.open("store.db") as scorer:
        expected = scorer.score(USER, ITEMS).tolist()

    def score():
        with Scorer.open(copy) as scorer:
            assert scorer.score(USER, ITEMS).tolist() == expected
        assert isinstance(failure_of(write_to, copy), ConfigError)

    def be_refused():
        assert isinstance(failure_of(Scorer.open, copy), ConfigError)

    with tempfile.TemporaryDirectory() as folder:  # pytest's own is closed to other users
        copy = shutil.copy("store.db", folder)
        Path(copy).chmod(0o444)
        Path(folder).chmod(0o555)
        assert without_privileges(score) == 0
        Path(folder).chmod(0)
        assert without_privileges(be_refused) == 0
        Path(folder).chmod(0o700)

import os

import pytest
import redis

from tests.services import Services


@pytest.fixture(autouse=True)
def _own_folder_and_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("STREAM_CTR_")]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def services(tmp_path_factory):
    """Each test process has its own, so a test may kill and restart them."""
    running = Services(tmp_path_factory.mktemp("services"))
    try:
        running.up()
        yield running
    finally:
        running.down()


@pytest.fixture
def redis_url(services):
    with redis.Redis.from_url(services.redis) as client:
        client.flushall()
    return services.redis


@pytest.fixture(params=["sqlite", "redis"])
def store_address(request, tmp_path):
    if request.param == "redis":
        return request.getfixturevalue("redis_url")
    return str(tmp_path / "store.db")

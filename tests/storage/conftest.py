from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
import redis

from fanmill.storage.redis import link
from testbed.processes import Redis
from tests.storage.spooling import SPEND


@pytest.fixture
def together():
    """`together(*functions)` starts them at one moment, and gives their results."""

    def run(*functions):
        start = Barrier(len(functions))

        def started(function):
            start.wait()
            return function()

        with ThreadPoolExecutor(len(functions)) as pool:
            return list(pool.map(started, functions))

    return run


@pytest.fixture
def patience(monkeypatch):
    """A slow machine must not pass for a silent Redis."""
    monkeypatch.setattr(link, "TIMEOUT_SECONDS", 5)
    monkeypatch.setattr(link, "REST_SECONDS", 0)


@pytest.fixture
def open_node(open_api, postgres_url, redis_url):
    def opened(*, reward=SPEND, **settings):
        node = open_api(postgres_url, **{"redis_url": redis_url} | settings)
        node.create(policy={"type": "fixed"}, reward=reward)
        node.choose("unit")
        return node

    return opened


@pytest.fixture
def start_redis(tmp_path_factory, request):
    """`start_redis(*options)` gives a Redis of the test's own, and a client of it."""

    def started(*options):
        server = Redis(tmp_path_factory.mktemp("redis"), *options)
        request.addfinalizer(server.kill)
        client = redis.Redis.from_url(server.start().url)
        request.addfinalizer(client.close)
        return server, client

    return started

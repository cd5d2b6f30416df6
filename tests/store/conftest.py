"""Every store, behind the same fixtures."""

import contextlib

import pytest
import redis

from checkrein.store import open_store
from tests.support.services import RedisServer

SERVERS = [pytest.param(name, marks=pytest.mark.services) for name in ("redis", "valkey")]


@pytest.fixture(scope="session")
def empty_server(tmp_path_factory):
    """Gives the URL of an emptied Redis or Valkey, which is started when it is first asked for."""
    running = {}

    def emptied(name):
        if name not in running:
            running[name] = stack.enter_context(RedisServer(tmp_path_factory.mktemp(name), f"{name}-server"))
        with redis.Redis.from_url(running[name].url) as client:
            client.flushall()
        return running[name].url.replace("redis", name)

    with contextlib.ExitStack() as stack:
        yield emptied


@pytest.fixture(params=["memory", "sqlite", *SERVERS])
def store_url(request, tmp_path, empty_server):
    own = {"memory": "memory", "sqlite": f"sqlite://{tmp_path}/state.db"}
    return own.get(request.param) or empty_server(request.param)


@pytest.fixture
async def opened():
    """Opens stores, and closes them after the test."""
    async with contextlib.AsyncExitStack() as stack:

        async def open_one(url):
            store = await open_store(url)
            stack.push_async_callback(store.close)
            return store

        yield open_one


@pytest.fixture
async def store(store_url, opened):
    return await opened(store_url)


@pytest.fixture
async def neighbour(store, store_url, opened):
    """The same store as another process sees it. Memory has no other."""
    return store if store_url == "memory" else await opened(store_url)


@pytest.fixture(params=SERVERS)
def server(request, tmp_path):
    """A Redis or Valkey of the test's own, to break."""
    with RedisServer(tmp_path, f"{request.param}-server") as started:
        yield started

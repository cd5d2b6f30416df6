"""A primary, its replica and a real Sentinel."""

import asyncio
import contextlib

import pytest
import redis

from checkrein.errors import SetupError, StoreError
from checkrein.store import check_store_url, open_store
from tests.store.work import Tally, add_one, eventually, read
from tests.support.proxy import wait_until
from tests.support.services import RedisServer, Service, free_port, program

pytestmark = pytest.mark.services


class Deployment:
    """The servers have the password `p@ss`, and Sentinel has `watch`."""

    def __init__(self, stack, folder):
        self.primary, self.replica = (stack.enter_context(RedisServer(folder)) for _ in range(2))
        self.clients = [
            stack.enter_context(redis.Redis.from_url(server.url)) for server in (self.primary, self.replica)
        ]
        for client in self.clients:
            client.config_set("requirepass", "p@ss", "masterauth", "p@ss", "repl-diskless-sync-delay", 0)
        self.clients[1].replicaof("127.0.0.1", self.primary.port)
        wait_until(lambda: self.clients[1].info()["master_link_status"] == "up")
        self.replica_url = f"redis://:p%40ss@127.0.0.1:{self.replica.port}/2"
        self.port = free_port()
        settings = folder / "sentinel.conf"
        settings.write_text(
            f"bind 127.0.0.1\nport {self.port}\ndir {folder}\nrequirepass watch\n"
            f"sentinel monitor main 127.0.0.1 {self.primary.port} 1\nsentinel auth-pass main p@ss\n"
            "sentinel down-after-milliseconds main 2000\nsentinel failover-timeout main 4000\n"
        )
        self.sentinel = stack.enter_context(redis.Redis("127.0.0.1", self.port, password="watch"))
        command = [program("redis-server"), settings, "--sentinel"]
        stack.enter_context(Service(command, folder / "sentinel.log", self._knows_the_replica))
        # The first Sentinel in the list is down.
        self.url = (
            f"redis+sentinel://:p%40ss@127.0.0.1:{free_port()},127.0.0.1:{self.port}/main/2?sentinel_password=watch"
        )

    def _knows_the_replica(self):
        with contextlib.suppress(redis.ConnectionError):
            return any(replica["master-link-status"] == "ok" for replica in self.sentinel.sentinel_slaves("main"))

    async def replicated(self):
        written = self.clients[0].info()["master_repl_offset"]
        await asyncio.to_thread(wait_until, lambda: self.clients[1].info()["slave_repl_offset"] >= written)

    async def promoted(self):
        await asyncio.to_thread(wait_until, lambda: self.sentinel.sentinel_master("main")["port"] == self.replica.port)


@pytest.fixture
def deployment(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Deployment(stack, tmp_path)


async def test_the_store_goes_on_when_its_primary_dies(deployment, opened):
    async def counted():
        with contextlib.suppress(StoreError):
            return await store.transact(add_one("shared"))

    for wrong, cause in [
        (deployment.url.replace("/main", "/other"), "primary of that name"),
        (deployment.url.replace("/main/2", ""), "can't be read"),
        (f"redis://:watch@127.0.0.1:{deployment.port}", "is a Sentinel"),
    ]:
        with pytest.raises(SetupError, match=cause) as refused:
            await open_store(wrong)
        assert not any(secret in str(refused.value) for secret in ("watch", "p@ss", "p%40ss"))
    store = await opened(check_store_url(deployment.url))
    assert await counted() == 1
    await deployment.replicated()
    deployment.primary.kill()
    assert await eventually(counted) == 2
    assert await read(await opened(deployment.replica_url), "shared") == Tally(2)


async def test_a_primary_that_was_replaced_while_it_works_is_left_at_the_next_sweep(deployment, opened):
    store = await opened(deployment.url)
    await store.transact(add_one("shared"))
    await deployment.replicated()
    deployment.sentinel.sentinel_failover("main")
    await deployment.promoted()
    await store.sweep()
    await store.transact(add_one("shared"))
    assert await read(await opened(deployment.replica_url), "shared") == Tally(2)


async def test_a_new_primary_that_may_evict_spend_is_refused_until_it_is_set_not_to(deployment, opened):
    store = await opened(deployment.url)
    await store.transact(add_one("shared"))
    await deployment.replicated()
    deployment.clients[1].config_set("maxmemory", "1gb", "maxmemory-policy", "allkeys-lru")
    deployment.sentinel.sentinel_failover("main")
    await deployment.promoted()
    with contextlib.suppress(StoreError):
        await store.sweep()
    with pytest.raises(StoreError, match="noeviction"):
        await store.transact(add_one("shared"))
    with redis.Redis.from_url(deployment.replica_url) as promoted:
        promoted.config_set("maxmemory-policy", "noeviction")
    assert await store.transact(add_one("shared")) == 2

"""Redis and Valkey when they restart, fill up, fall silent, become replicas or are set up to forget."""

import asyncio
import contextlib

import pytest
import redis

from checkrein.budget.reservations import Reservations
from checkrein.errors import SetupError, StoreError
from checkrein.sessions.ids import Caller
from checkrein.store import open_store
from checkrein.store.base import FORMAT
from checkrein.store.events import ResumeEvent
from checkrein.store.journal import save_session
from checkrein.store.records import Session
from checkrein.telemetry.metrics import Metrics
from tests.faults.outages import redis_full
from tests.store.work import Tally, add_one, journal, put, read, reserve, usage
from tests.support.services import RedisServer, free_port


class Relay:
    """The network between a store and Redis. It can hold back a request, lose a reply, or lead somewhere else."""

    def __init__(self, port):
        self.port = port
        self.fault = None
        self.release, self.delivered = asyncio.Event(), asyncio.Event()

    async def __aenter__(self):
        self._listener = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.url = f"redis://127.0.0.1:{self._listener.sockets[0].getsockname()[1]}/0"
        return self

    async def __aexit__(self, *_):
        self._listener.close()

    async def _serve(self, requests, client):
        replies, server = await asyncio.open_connection("127.0.0.1", self.port)

        async def pass_replies():
            while reply := await replies.read(1 << 16):
                client.write(reply)

        passing = asyncio.create_task(pass_replies())
        with contextlib.closing(client), contextlib.closing(server):
            while request := await requests.read(1 << 16):
                fault, self.fault = self.fault, None
                if fault:
                    passing.cancel()
                    if fault == "late request":
                        client.close()
                        await self.release.wait()
                    server.write(request)
                    await asyncio.wait([passing])
                    await replies.read(1 << 16)
                    self.delivered.set()
                    return
                server.write(request)
            passing.cancel()


@pytest.fixture
def client(server):
    with redis.Redis.from_url(server.url) as connected:
        yield connected


async def test_the_first_commit_after_a_restart_works(server, opened):
    store = await opened(server.url)
    await asyncio.gather(store.transact(add_one("shared")), *(store.events("run", 0, 1) for _ in range(5)))
    server.kill()
    await asyncio.to_thread(server.start)
    assert await store.transact(add_one("shared")) == 2


async def test_what_an_emptied_server_no_longer_has_is_not_remembered(server, client, opened):
    store = await opened(server.url)
    await store.transact(add_one("shared"))
    client.flushall()
    assert await store.transact(add_one("shared")) == 1


async def test_a_full_server_refuses_writes_whole_and_can_still_be_opened_and_read(server, opened):
    store = await opened(server.url)
    reservations = Reservations(store, Metrics(with_callers=False), 60)
    await store.transact(put("shared", 1, rank=1))
    with redis_full(server):
        with pytest.raises(StoreError, match="maxmemory") as refused:
            await reservations.transact(add_one("shared"))
        assert not refused.value.uncertain
        with pytest.raises(StoreError):
            await reservations.check()
        operator = await opened(server.url)
        await operator.sweep()
        assert await read(operator, "shared") == Tally(1)
    await reservations.check()
    assert await store.transact(add_one("shared")) == 2


async def test_a_settling_whose_reply_is_lost_is_charged_and_counted_once(server, opened):
    async with Relay(server.port) as relay:
        store, metrics = await opened(relay.url), Metrics(with_callers=False)
        await store.transact(reserve("call"))
        relay.fault = "lost reply"
        await Reservations(store, metrics, 60).settle(usage("call"), Caller())
        assert relay.delivered.is_set()
        assert [event.charge for event in await journal(store)] == [usage("call").charge]
        counted = metrics.registry.get_sample_value("checkrein_tokens_total", {"model": "scripted", "kind": "input"})
        assert counted == 110
        await store.close()


async def test_a_reservation_that_arrives_after_it_was_given_up_is_void(server, opened):
    async with Relay(server.port) as relay:
        store = await opened(relay.url)
        await store.transact(put("loads the script"))
        relay.fault = "late request"
        with pytest.raises(StoreError) as failed:
            await store.transact(reserve("call"))
        assert failed.value.uncertain
        await Reservations(store, Metrics(with_callers=False), 60).settle(usage("call", 0, 0), Caller())
        relay.release.set()
        await relay.delivered.wait()
        assert await read(store, "run", Session) is None
        await store.close()


async def test_after_a_failover_the_store_finds_the_new_primary(server, client, opened, tmp_path):
    with RedisServer(tmp_path) as primary:
        async with Relay(server.port) as address:
            store = await opened(address.url)
            await asyncio.gather(store.transact(put("shared", 1)), *(store.events("run", 0, 1) for _ in range(5)))
            client.replicaof("127.0.0.1", primary.port)
            address.port = primary.port
            with pytest.raises(StoreError, match=r"read.?only"):
                await read(store, "shared")
            await store.transact(put("shared", 2))
            assert await read(await opened(primary.url), "shared") == Tally(2)
            await store.close()


async def test_a_writer_with_slow_batches_is_not_starved_by_quick_ones(server, opened):
    slow, quick = await opened(server.url), redis.Redis.from_url(server.url)
    ended = False

    def race():
        async def count():
            store = await open_store(server.url)
            while not ended:
                await store.transact(add_one("shared"))
            await store.close()

        asyncio.run(count())

    def dawdle(transaction):
        count = add_one("shared")(transaction)
        quick.blpop("nothing", 0.03)
        return count

    racing = asyncio.create_task(asyncio.to_thread(race))
    try:
        counts = [await slow.transact(dawdle) for _ in range(3)]
    finally:
        ended = True
        await racing
        quick.close()
    assert counts[2] - counts[0] > 2


async def test_many_expired_sessions_cost_a_listing_few_trips_and_one_sweep_leaves_no_trace(server, client, opened):
    def begin(name, created, retention):
        session = Session(name, created, 0, retention)
        return store.transact(lambda transaction: save_session(transaction, session, [ResumeEvent()]))

    def trips():
        return client.info("commandstats").get("cmdstat_zrevrangebyscore", {"calls": 0})["calls"]

    store = await opened(server.url)
    await asyncio.gather(*(begin(str(n), n, 600 if n % 2_000 == 0 else 0.001) for n in range(5_000)))
    await asyncio.sleep(0.01)
    assert [key for _, key, _ in await store.ranked(Session, None, 3)] == ["4000", "2000", "0"]
    assert trips() <= 7
    await store.sweep()
    assert [client.zcard(f"checkrein:{index}") for index in ("ranks:session", "expiries")] == [3, 3]
    assert len(client.keys("checkrein:events:*")) == 3


async def test_many_reads_at_once_are_all_answered(server, opened):
    store = await opened(server.url)
    assert await asyncio.gather(*(store.events("run", 0, 1) for _ in range(150))) == [[]] * 150


async def test_a_server_that_may_evict_spend_is_refused_but_can_be_looked_at(server, client):
    client.config_set("maxmemory", "1gb", "maxmemory-policy", "volatile-lru")
    with pytest.raises(SetupError, match="noeviction"):
        await open_store(server.url)
    await (await open_store(server.url, create=False)).close()


@pytest.mark.parametrize(
    ("command", "cause"),
    [("CONFIG SET maxmemory 1gb maxmemory-policy volatile-lru", "noeviction"), ("ACL SETUSER default -info", "info")],
)
async def test_a_server_that_may_evict_spend_is_refused_on_a_new_connection_too(server, client, opened, command, cause):
    store = await opened(server.url)
    await store.transact(add_one("shared"))
    client.execute_command(*command.split())
    client.client_kill_filter(_type="normal", skipme=True)
    await asyncio.sleep(0.01)
    for _ in range(2):
        with pytest.raises(StoreError, match=cause) as refused:
            await store.transact(add_one("shared"))
        assert not refused.value.uncertain
    client.acl_setuser("default", enabled=True, commands=["+info"])
    client.config_set("maxmemory-policy", "noeviction")
    assert await store.transact(add_one("shared")) == 2


async def test_a_change_to_eviction_is_found_by_the_next_sweep_and_transactions_never_ask(server, client, opened):
    store = await opened(server.url)
    client.config_resetstat()
    await store.transact(add_one("shared"))
    assert "cmdstat_info" not in client.info("commandstats")
    client.config_set("maxmemory", "1gb", "maxmemory-policy", "allkeys-lru")
    with pytest.raises(StoreError, match="noeviction"):
        await store.sweep()
    with pytest.raises(StoreError, match="noeviction"):
        await store.transact(add_one("shared"))


async def test_a_server_that_hides_its_settings_is_refused(server, client):
    client.execute_command("ACL", "SETUSER", "default", "-info")
    with pytest.raises(SetupError, match="INFO"):
        await open_store(server.url)


async def test_a_server_that_a_crash_would_empty_is_pointed_out(server, client, opened):
    assert (await opened(server.url)).warnings == []
    client.config_set("appendonly", "no")
    (warning,) = (await opened(server.url)).warnings
    assert "appendonly" in warning


async def test_a_newer_format_is_refused(server, client):
    client.set("checkrein:format", FORMAT + 1)
    with pytest.raises(SetupError, match="Upgrade checkrein"):
        await open_store(server.url)


async def test_a_wrong_password_is_refused_and_not_shown(server, client, opened):
    client.config_set("requirepass", "right")
    await opened(server.url.replace("//", "//:right@"))
    with pytest.raises(SetupError, match="password") as refused:
        await open_store(server.url.replace("//", "//:sesame@"))
    assert "sesame" not in str(refused.value)


@pytest.mark.parametrize("rest", ["127.0.0.1:{}/0", "127.0.0.1:port", "[::1", "127.0.0.1:{}/0?colour=red"])
async def test_a_url_that_leads_to_no_server_is_refused_with_one_line(rest):
    with pytest.raises(SetupError) as refused:
        await open_store("redis://:sesame@" + rest.format(free_port()))
    assert "sesame" not in str(refused.value)
    assert "\n" not in str(refused.value)


@pytest.mark.parametrize("option", ["decode_responses=True", "decode_responses=False", "encoding=latin-1"])
async def test_a_url_does_not_change_how_values_are_encoded(server, opened, option):
    store = await opened(f"{server.url}?{option}")
    await store.transact(lambda transaction: transaction.add("équipe", {"calls": 1}, transaction.now + 60))
    assert await store.counter_rows("équipe") == {"": '{"calls":1}'}

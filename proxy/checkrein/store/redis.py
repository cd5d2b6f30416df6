"""The store for replicas: Redis or Valkey.

Commits are optimistic. A batch of transactions runs in this process, on the values that it saw last. One script then
checks that each record that was read is unchanged and that each guard on counters holds, and writes all or nothing.
In the usual case that is a single round trip.

| Answer      | Cause                                         | This process then                                |
|-------------|-----------------------------------------------|--------------------------------------------------|
| `committed` | all checks passed                             | answers the callers                              |
| `conflict`  | a record has changed, or a guard fails        | runs the batch again, on the values in the reply |
| `wait`      | a writer that lost twice briefly has priority | tries again after 3 ms                           |
| none        | the connection failed                         | fails the batch as uncertain, and starts an epoch|

Say that replicas A and B have both seen a session with 3 calls. A commits 4. B's commit of 4 gets `conflict` with A's
record, runs again, and commits 5. Had both added to a counter, neither would have run again.

A commit that got no reply may still be on its way. So each commit carries its writer's epoch, and the script refuses
one from an earlier epoch than it has seen. Once the next commit is through, the lost one has landed or never will.
"""

import asyncio
import hashlib
import math
import secrets
import time
from collections.abc import Mapping, Sequence
from typing import Any, Self

import msgspec
from redis import RedisError, ResponseError

from checkrein.cache import Cache
from checkrein.errors import SetupError, StoreError
from checkrein.store import redis_scripts as scripts
from checkrein.store.base import FORMAT, NotFetched, Position, Record, Row, Store, Writes, decode, encode
from checkrein.store.counters import CounterRow, Counts
from checkrein.store.group_commit import Job
from checkrein.store.migration import IN_USE, NOT_STARTED, PROGRESS
from checkrein.store.redis_connection import TIMEOUT, Connection, address_of, failure, may_evict

_FOREVER = 10**11
_SLICE = 1_000
_RACES_BEFORE_PRIORITY = 2
_COUNTER_CACHE_SECONDS = 1.0


def _key(*parts: str) -> str:
    return scripts.PREFIX + ":".join(parts)


def _string(value: bytes) -> msgspec.Raw:
    """Redis reads msgpack's strings, whatever their bytes, but not its binary type."""
    return msgspec.Raw(b"\xdb" + len(value).to_bytes(4) + value)


def _milliseconds(expires: float) -> str | bool:
    # Numbers go as text, since Lua would round them.
    return expires < _FOREVER and str(max(math.ceil(expires * 1000), 1))


def _row(name: str, row: Row | None) -> tuple[object, ...]:
    if row is None:
        return (name,)
    return name, _string(row.value), _milliseconds(row.expires), row.rank is not None and repr(row.rank)


class _Reads:
    """What one batch reads: from the server if it has asked, and otherwise from this process's caches."""

    def __init__(self, records: Cache[str, bytes], counters: Cache[CounterRow, tuple[float, Counts]]) -> None:
        self._cached_records = records
        self._cached_counters = counters
        self.fresh: dict[str, bytes] = {}
        self.fresh_counters: dict[CounterRow, Counts] = {}
        self.used: dict[str, bytes] = {}
        self.used_counters: dict[CounterRow, Counts] = {}
        """With `used`: what the latest run of the batch has read."""

    def _known(self, name: str) -> bytes | None:
        return self.fresh[name] if name in self.fresh else self._cached_records.get(name)

    def record(self, name: str) -> bytes:
        # What was never seen is taken to be absent, as it mostly is. The script says if it isn't.
        if name not in self.used:
            self.used[name] = self._known(name) or b""
        return self.used[name]

    def prefetch(self, names: list[str]) -> None:
        if missing := [name for name in names if self._known(name) is None]:
            raise NotFetched(missing, [])

    def counters(self, row: CounterRow, fresh: bool) -> Counts:
        if row in self.fresh_counters:
            self.used_counters[row] = self.fresh_counters[row]
        elif fresh:
            raise NotFetched([], [row])
        elif row not in self.used_counters:
            cached = self._cached_counters.get(row)
            if cached is None or time.monotonic() - cached[0] > _COUNTER_CACHE_SECONDS:
                raise NotFetched([], [row])
            self.used_counters[row] = cached[1]
        return self.used_counters[row]

    async def fetch(self, client: Any, needed: NotFetched) -> None:
        if needed.names:
            values = await client.mget([_key(name) for name in needed.names])
            self.fresh.update((name, value or b"") for name, value in zip(needed.names, values, strict=True))
        if rows := list(set(needed.counters)):
            pipeline = client.pipeline(transaction=False)
            for group, key in rows:
                pipeline.hget(_key("counters", group), key)
            self.note_counters(rows, await pipeline.execute())

    def note_counters(self, rows: Sequence[CounterRow], values: Sequence[bytes | None]) -> None:
        self.fresh_counters.update((row, decode(Counts, raw or b"{}")) for row, raw in zip(rows, values, strict=True))

    def update_caches(self, committed: Writes) -> None:
        self.fresh.update((name, row.value if row else b"") for name, row in committed.rows.items())
        for name, value in self.fresh.items():
            if value:
                self._cached_records.put(name, value, len(name) + len(value))
            else:
                self._cached_records.discard(name)
        for row in self.used_counters:
            counts = self.fresh_counters[row]
            self._cached_counters.put(row, (time.monotonic(), counts), 200 + 100 * len(counts))


class RedisStore(Store):
    """A store that any number of replicas share. Use `connect`."""

    def __init__(self, url: str, *, for_proxy: bool = True) -> None:
        super().__init__()
        self._writing = Connection(url, refuses_eviction=for_proxy)
        self._reading = Connection(url)
        # These load themselves again when a restarted server answers NOSCRIPT.
        self._commit_script = self._writing.client.register_script(scripts.COMMIT)
        self._confirm_script = self._writing.client.register_script(scripts.CONFIRM)
        self._unlist_script = self._reading.client.register_script(scripts.UNLIST)
        self._list_script = self._reading.client.register_script(scripts.LIST)
        self._existing_script = self._reading.client.register_script(scripts.EXISTING)
        self._counter_rows_script = self._reading.client.register_script(scripts.COUNTER_ROWS)
        self._records: Cache[str, bytes] = Cache(8 << 20)
        self._counters: Cache[CounterRow, tuple[float, Counts]] = Cache(2 << 20)
        self._writer = secrets.token_hex(8)
        self._epoch = 0
        self._in_doubt = False
        """Whether a commit that got no reply may yet land."""
        self._skew = 0.0
        # Leases and windows go by the server's clock, which all replicas share.
        self.clock = lambda: time.time() + self._skew

    @classmethod
    async def connect(cls, url: str, *, for_proxy: bool = True) -> Self:
        """A proxy refuses a server that may evict spend. An operator's command can still look at it."""
        try:
            store = cls(url, for_proxy=for_proxy)
        except (ValueError, TypeError, RedisError):
            example = "redis+sentinel://host:26379,other:26379/name" if "+sentinel:" in url else "redis://host:6379/0"
            raise SetupError(f"The store's URL can't be read. Write it like {example}.") from None
        address = address_of(url)
        try:
            if for_proxy:
                await store._check_server(address)
            await store._check_format(address, for_proxy)
            await store._set_clock()
        except (RedisError, OSError) as error:
            await store.close()
            server = "Sentinel" if "+sentinel:" in url else "Redis 7 or later, or Valkey,"
            raise SetupError(f"{failure(error).message} Check that {server} runs at {address}.") from None
        except SetupError:
            await store.close()
            raise
        return store

    async def _check_server(self, address: str) -> None:
        try:
            server = await self._reading.client.info()
        except ResponseError as error:
            raise SetupError(
                f"Can't tell whether the Redis at {address} may evict spend: {error}. Allow this user the INFO command."
            ) from None
        if server.get("cluster_enabled"):
            raise SetupError(f"{address} is a cluster, and the store needs a single primary. Name one with --store.")
        if "sentinel_masters" in server:
            raise SetupError(f"{address} is a Sentinel. Write its URL like redis+sentinel://{address}/name.")
        if may_evict(server):
            raise SetupError(
                f"When the Redis at {address} is full it may evict spend and stops, and budgets would start again."
                " Set its maxmemory-policy to noeviction."
            )
        if server.get("aof_enabled") == 0:
            self.warnings.append("If it crashes, this Redis forgets spend. Set appendonly yes and appendfsync always.")

    async def _check_format(self, address: str, for_proxy: bool) -> None:
        client = self._reading.client
        # Read first, so that a full server can still be looked at.
        if (version := await client.get(_key("format"))) is None:
            version = await client.set(_key("format"), FORMAT, nx=True, get=True) or b"%d" % FORMAT
        if not version.isdigit() or int(version) > FORMAT:
            found = version[:20].decode(errors="replace")
            raise SetupError(
                f"The store at {address} has format {found}, and this release reads {FORMAT}. Upgrade checkrein."
            )
        if int(version) < FORMAT:
            if not for_proxy and await self._may_have_proxies():
                raise SetupError(f"The store at {address} {IN_USE}")
            await client.eval(scripts.UPGRADE, 0, PROGRESS, NOT_STARTED)
        await self._send({}, [], Writes())

    async def _may_have_proxies(self) -> bool:
        """A running proxy sweeps by a script every two seconds, even when it is idle."""
        try:
            own, clients = await self._reading.client.client_info(), await self._reading.client.client_list()
        except ResponseError:
            return True
        return any(int(other["db"]) == own["db"] and other["cmd"] == "evalsha" for other in clients)

    async def _set_clock(self) -> None:
        asked = time.time()
        seconds, micros = await self._reading.client.time()
        server = seconds + micros / 1e6
        # The server read its clock at some time during the trip, so a slow trip says little and changes nothing.
        self._skew = min(max(self._skew, server - time.time()), server - asked)

    async def _send(
        self, records: Mapping[str, bytes], counters: Sequence[CounterRow], writes: Writes, *, priority: bool = False
    ) -> Any:
        checks = (
            [(name, hashlib.sha1(value).hexdigest() if value else "") for name, value in records.items()],
            counters,
            [(*guard.row, guard.fields, str(-guard.at_most)) for guard in writes.guards],
        )
        changes = (
            [_row(name, row) for name, row in writes.rows.items()],
            [(session, _string(event)) for session, _, event in writes.events],
            [(session, digest, _string(content)) for session, digest, content in writes.contents],
            [
                (group, key, _string(encode(amounts)), _milliseconds(writes.counter_expiries[group]))
                for (group, key), amounts in writes.additions.items()
            ],
        )
        packed = msgspec.msgpack.encode((self._writer, self._epoch, priority, *checks, *changes))
        if not any(changes):
            return await self._confirm_script(args=[packed])
        try:
            return await self._commit_script(args=[packed])
        except ResponseError:
            raise
        except (RedisError, OSError) as error:
            self._epoch += 1
            self._in_doubt = True
            # The client has dropped the connection by itself.
            raise failure(error, uncertain=True) from None

    async def _commit(self, batch: Sequence[Job]) -> None:
        reads = _Reads(self._records, self._counters)
        async with self._writing.acquire() as client:
            if self._in_doubt:
                # An empty commit of the new epoch decides the old one's fate, and risks nothing while Redis is down.
                await self._send({}, [], Writes())
                self._in_doubt = False
            deadline = time.monotonic() + TIMEOUT
            races = 0
            while time.monotonic() < deadline:
                reads.used.clear()
                reads.used_counters.clear()
                try:
                    writes = self._run(batch, reads.record, reads.counters, reads.prefetch)
                except NotFetched as needed:
                    await reads.fetch(client, needed)
                    continue
                names, rows = list(reads.used), list(reads.used_counters)
                priority = races >= _RACES_BEFORE_PRIORITY
                outcome, stale, counters = await self._send(reads.used, rows, writes, priority=priority)
                if outcome == b"wait":
                    await asyncio.sleep(0.003)
                    continue
                reads.note_counters(rows, counters)
                if outcome == b"committed":
                    reads.update_caches(writes)
                    return
                # A value that was only old in the cache is no lost race.
                races += not stale or any(names[index - 1] in reads.fresh for index, _ in stale)
                reads.fresh.update((names[index - 1], value) for index, value in stale)
        raise StoreError("The Redis store is too contended to commit.")

    async def ranked_json(self, kind: type[Record], below: Position | None, limit: int) -> list[tuple[float, str, str]]:
        found: list[tuple[float, str, str]] = []
        size = limit + limit // 8 + 1  # With room for those that share the rank of `below`.
        async with self._reading.acquire():
            while True:
                # Each slice starts from a position, not an offset, which others' writes would shift.
                top = repr(below[0]) if below else "+inf"
                listed, records = msgspec.msgpack.decode(await self._list_script(args=[kind.kind, top, size]))
                page = list(zip(map(float, listed[1::2]), listed[::2], records, strict=True))
                new = [entry for entry in page if not below or entry[:2] < below]
                found += [entry for entry in new if entry[2]]
                if len(found) >= limit or len(page) < size:
                    return found[:limit]
                # The rest had expired, or shared the rank of `below`.
                below = new[-1][:2] if new else below
                size = max(2 * (size - len(new)), _SLICE)

    async def counter_groups(self, names: Sequence[str]) -> set[str]:
        async with self._reading.acquire():
            return {names[at - 1] for at in await self._existing_script([_key("counters", name) for name in names])}

    async def counter_rows(self, group: str) -> dict[str, str]:
        async with self._reading.acquire():
            flat = msgspec.msgpack.decode(await self._counter_rows_script([_key("counters", group)]))
        return dict(zip(flat[::2], flat[1::2], strict=True))

    async def events(self, session: str, after: int, limit: int) -> list[bytes]:
        async with self._reading.acquire() as client:
            return list(await client.lrange(_key("events", session), after, after + limit - 1)) if limit else []

    async def contents(self, session: str, digests: Sequence[str]) -> dict[str, bytes]:
        async with self._reading.acquire() as client:
            values = await client.hmget(_key("contents", session), digests) if digests else []
        return {digest: value for digest, value in zip(digests, values, strict=True) if value is not None}

    async def sweep(self) -> None:
        """Records expire by themselves. This takes them out of the listings, a slice at a time.

        It also looks for a change of primary, or of the primary's eviction policy.
        """
        await self._writing.follow_failover()
        await self._reading.follow_failover()
        await self._writing.check_eviction()
        while True:
            async with self._reading.acquire():
                await self._set_clock()
                if await self._unlist_script(args=[_SLICE]) < _SLICE:
                    return

    async def close(self) -> None:
        await super().close()
        await self._writing.close()
        await self._reading.close()

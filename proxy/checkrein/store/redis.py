"""The store for replicas: Redis or Valkey.

A batch runs here against the values last seen. One script then commits it, but only if all that it read is still
current; otherwise the script returns the current values, and the batch runs again.
"""

import asyncio
import hashlib
import random
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any, Self
from urllib.parse import urlsplit

import msgspec
from redis import RedisError, ResponseError
from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from checkrein.cache import Cache
from checkrein.errors import SetupError, StoreError
from checkrein.store.base import FORMAT, Job, R, Store, Unread, Writes, decode

_PREFIX = "checkrein:"
_SECONDS = 5.0
_FOREVER = 10**11

# The shebang makes a server that is out of memory refuse the whole script, not fail half-way through it.
_COMMIT = """#!lua
local reads, commands = unpack(cmsgpack.unpack(ARGV[1]))
local stale = {}
for index, read in ipairs(reads) do
  local value = redis.call('GET', read[1])
  if (value and redis.sha1hex(value) or '') ~= read[2] then
    stale[#stale + 1] = {index, value or ''}
  end
end
if #stale == 0 then
  for _, command in ipairs(commands) do redis.call(unpack(command)) end
end
return stale
"""


def _key(*parts: str) -> str:
    return _PREFIX + ":".join(parts)


def _commands(writes: Writes) -> list[tuple[str | bytes, ...]]:
    commands: list[tuple[str | bytes, ...]] = []
    for session, _, event in writes.events:
        commands.append(("RPUSH", _key("events", session), event))
    for session, digest, content in writes.contents:
        commands.append(("HSETNX", _key("contents", session), digest, content))
    for name, row in writes.rows.items():
        kind, _, key = name.partition(":")
        if row is None or row.rank is None:
            commands.append(("ZREM", _key("ranks", kind), key))
        else:
            commands.append(("ZADD", _key("ranks", kind), repr(row.rank), key))
        if row is None:
            commands.append(("DEL", _key(name)))
            continue
        expires = str(int(min(row.expires, _FOREVER) * 1000))
        commands.append(("SET", _key(name), row.value, "PXAT", expires))
        if kind == "session":
            commands += [("PEXPIREAT", _key(part, key), expires) for part in ("events", "contents")]
    return commands


class RedisStore(Store):
    def __init__(self, client: Redis) -> None:
        super().__init__()
        self._client: Any = client
        self._script = client.register_script(_COMMIT)
        self._seen: Cache[str, bytes] = Cache(8 << 20)
        self._skew = 0.0
        self._cursors: dict[str, int] = {}
        # Leases and windows go by the server's clock, which all replicas share.
        self.clock = lambda: time.time() + self._skew

    @classmethod
    async def connect(cls, url: str) -> Self:
        place = urlsplit(url).netloc.rpartition("@")[2] or urlsplit(url).path
        try:
            # A commit whose reply was lost must not be sent again blindly, so the client retries nothing.
            client = Redis.from_url(
                url.replace("valkey", "redis", 1) if url.startswith("valkey") else url,
                socket_timeout=_SECONDS,
                socket_connect_timeout=_SECONDS,
                retry=Retry(NoBackoff(), 0),
            )
        except ValueError:
            raise SetupError("The store's URL can't be read. Write it like redis://host:6379/0.") from None
        store = cls(client)
        try:
            async with store._guard():
                await client.set(_key("format"), FORMAT, nx=True)
                version = int(await client.get(_key("format")) or FORMAT)
                await store._set_clock()
                await store._script(args=[msgspec.msgpack.encode([[], []])])
        except StoreError as error:
            await store.close()
            raise SetupError(f"{error.message} Check that Redis 7 or later, or Valkey, runs at {place}.") from None
        if version > FORMAT:
            await store.close()
            raise SetupError(f"The store at {place} has format {version}, and this release reads {FORMAT}. Upgrade.")
        return store

    @asynccontextmanager
    async def _guard(self) -> AsyncIterator[None]:
        try:
            yield
        except (RedisError, OSError) as error:
            cause = str(error).rstrip(".") or type(error).__name__
            refused = isinstance(error, ResponseError) or "connecting to" in cause
            raise StoreError(f"The Redis store failed: {cause}.", uncertain=not refused) from None

    async def _set_clock(self) -> None:
        seconds, micros = await self._client.time()
        self._skew = seconds + micros / 1e6 - time.time()

    async def _commit(self, batch: Sequence[Job]) -> None:
        fresh: dict[str, bytes] = {}
        used: dict[str, bytes] = {}

        def known(name: str) -> bytes | None:
            return fresh[name] if name in fresh else self._seen.get(name)

        def read(name: str) -> bytes:
            # What was never seen is taken to be absent, as it mostly is. The script says if it isn't.
            used[name] = known(name) or b""
            return used[name]

        def want(names: list[str]) -> None:
            if missing := [name for name in names if known(name) is None]:
                raise Unread(missing)

        deadline, conflicts = time.monotonic() + _SECONDS, 0
        async with self._guard():
            while time.monotonic() < deadline:
                used.clear()
                try:
                    writes = self._run(batch, read, want)
                except Unread as unread:
                    values = await self._client.mget([_key(name) for name in unread.names])
                    fresh.update((name, value or b"") for name, value in zip(unread.names, values, strict=True))
                    continue
                reads = [(_key(name), value and hashlib.sha1(value).hexdigest()) for name, value in used.items()]
                stale = await self._script(args=[_pack(reads, _commands(writes))])
                if not stale:
                    self._remember(fresh, writes)
                    return
                names = list(used)
                lost_race = any(names[index - 1] in fresh for index, _ in stale)
                fresh.update((names[index - 1], value) for index, value in stale)
                conflicts += lost_race
                if conflicts > 2:
                    await asyncio.sleep(random.uniform(0, 0.002 * min(conflicts, 10)))
        raise StoreError("The Redis store is too contended to commit.")

    def _remember(self, fresh: dict[str, bytes], writes: Writes) -> None:
        fresh.update((name, row.value if row else b"") for name, row in writes.rows.items())
        for name, value in fresh.items():
            if value:
                self._seen.put(name, value, len(name) + len(value))
            else:
                self._seen.discard(name)

    async def ranked(self, kind: type[R], below: tuple[float, str] | None, limit: int) -> list[tuple[float, str, R]]:
        found: list[tuple[float, str, R]] = []
        top, skip = repr(below[0]) if below else "+inf", 0
        async with self._guard():
            while len(found) < limit:
                page = await self._client.zrevrangebyscore(_key("ranks", kind.kind), top, "-inf", skip, limit, True)
                skip += len(page)
                places = [(rank, key.decode()) for key, rank in page if not below or (rank, key.decode()) < below]
                values = await self._client.mget([_key(kind.kind, key) for _, key in places]) if places else []
                found += [(*place, decode(kind, raw)) for place, raw in zip(places, values, strict=True) if raw]
                if len(page) < limit:
                    break
        return found[:limit]

    async def events(self, session: str, after: int, limit: int) -> list[bytes]:
        async with self._guard():
            return list(await self._client.lrange(_key("events", session), after, after + limit - 1))

    async def contents(self, session: str, digests: Sequence[str]) -> dict[str, bytes]:
        async with self._guard():
            values = await self._client.hmget(_key("contents", session), digests) if digests else []
        return {digest: value for digest, value in zip(digests, values, strict=True) if value is not None}

    async def sweep(self) -> None:
        """Records expire by themselves. This takes their keys out of the listings, a slice at a time."""
        async with self._guard():
            await self._set_clock()
            for kind in ("session", "account"):
                index = _key("ranks", kind)
                self._cursors[kind], page = await self._client.zscan(index, self._cursors.get(kind, 0), count=200)
                if page:
                    await self._client.eval(_UNLIST, 0, index, _key(kind, ""), *(key for key, _ in page))

    async def close(self) -> None:
        await super().close()
        await self._client.aclose()


_UNLIST = """
for at = 3, #ARGV do
  if redis.call('EXISTS', ARGV[2] .. ARGV[at]) == 0 then redis.call('ZREM', ARGV[1], ARGV[at]) end
end
"""


def _pack(reads: Sequence[tuple[str, str | bytes]], commands: Sequence[tuple[str | bytes, ...]]) -> bytes:
    """Redis reads only msgpack's strings, not its binary type. Every value here is JSON, so it is valid UTF-8."""

    def texts(parts: Sequence[str | bytes]) -> list[str]:
        return [part if isinstance(part, str) else part.decode() for part in parts]

    return msgspec.msgpack.encode([list(map(texts, reads)), list(map(texts, commands))])

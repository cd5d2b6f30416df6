"""The store for replicas: Redis or Valkey.

A batch runs here against the values last seen. One script then commits it, but only if all that it read is still
current; otherwise the script returns the current values, and the batch runs again.
"""

import asyncio
import hashlib
import math
import secrets
import time
from collections.abc import AsyncIterator, Mapping, Sequence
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
from checkrein.store.base import FORMAT, Job, R, Row, Store, Unread, Writes, decode
from checkrein.store.redis_scripts import COMMIT, CONFIRM, PREFIX, UNLIST

_SECONDS = 5.0
_FOREVER = 10**11
_SLICE = 1_000
_RACES_BEFORE_INSISTING = 2


def _key(*parts: str) -> str:
    return PREFIX + ":".join(parts)


def _string(value: bytes) -> msgspec.Raw:
    """Redis reads msgpack's strings, whatever their bytes, but not its binary type."""
    return msgspec.Raw(b"\xdb" + len(value).to_bytes(4) + value)


def _row(name: str, row: Row | None) -> tuple[object, ...]:
    if row is None:
        return (name,)
    # Numbers go as text, since Lua would round them.
    expires = row.expires < _FOREVER and str(max(math.ceil(row.expires * 1000), 1))
    return name, _string(row.value), expires, row.rank is not None and repr(row.rank)


def _failure(error: Exception, *, uncertain: bool = False) -> StoreError:
    cause = str(error).rstrip(".") or type(error).__name__
    return StoreError(f"The Redis store failed: {cause}.", uncertain=uncertain)


def _cautions(server: Mapping[str, Any]) -> list[str]:
    warnings = []
    if server.get("maxmemory") and server.get("maxmemory_policy") != "noeviction":
        warnings.append("When it is full, this Redis forgets spend. Set its maxmemory-policy to noeviction.")
    if server.get("aof_enabled") == 0:
        warnings.append("If it crashes, this Redis forgets spend. Set its appendonly to yes, appendfsync to always.")
    return warnings


class _Line:
    """One connection, which one task uses at a time, so that it can be dropped under nobody's feet."""

    def __init__(self, url: str) -> None:
        # A commit whose reply was lost must not be sent again blindly, so the client retries nothing.
        client: Any = Redis.from_url(
            url.replace("valkey", "redis", 1) if url.startswith("valkey") else url,
            socket_timeout=_SECONDS,
            socket_connect_timeout=_SECONDS,
            retry=Retry(NoBackoff(), 0),
        )
        client.connection_pool.make_connection()  # Judges the URL's options, and connects to nothing yet.
        self.client: Any = client
        self._lock = asyncio.Lock()
        self._failed: StoreError | None = None

    @asynccontextmanager
    async def taken(self) -> AsyncIterator[Any]:
        known = self._failed
        async with self._lock:
            if self._failed and self._failed is not known:
                # Those that queued behind a time-out would each wait for their own.
                raise StoreError(self._failed.message)
            try:
                yield self.client
            except (RedisError, OSError) as error:
                self._failed = _failure(error)
                # After a failover the connection leads to a replica, or nowhere. A new one finds the primary.
                try:
                    await self.client.connection_pool.disconnect()
                finally:
                    raise self._failed from None


class RedisStore(Store):
    def __init__(self, url: str) -> None:
        super().__init__()
        self._writing, self._parsed = _Line(url), _Line(url)
        # These load themselves again when a restarted server answers NOSCRIPT.
        self._commit_script = self._writing.client.register_script(COMMIT)
        self._confirm_script = self._writing.client.register_script(CONFIRM)
        self._unlist_script = self._parsed.client.register_script(UNLIST)
        self._seen: Cache[str, bytes] = Cache(8 << 20)
        self._writer = secrets.token_hex(8)
        self._epoch = 0
        self._in_doubt = False
        """Whether a commit that got no reply may yet land."""
        self._skew = 0.0
        # Leases and windows go by the server's clock, which all replicas share.
        self.clock = lambda: time.time() + self._skew

    @classmethod
    async def connect(cls, url: str) -> Self:
        try:
            place = urlsplit(url).netloc.rpartition("@")[2] or urlsplit(url).path
            store = cls(url)
        except (ValueError, TypeError, RedisError):
            raise SetupError("The store's URL can't be read. Write it like redis://host:6379/0.") from None
        try:
            await store._open(place)
        except SetupError:
            await store.close()
            raise
        return store

    async def _open(self, place: str) -> None:
        client = self._parsed.client
        try:
            try:
                server = await client.info()
            except ResponseError as error:
                server = {}
                self.warnings.append(f"Can't tell whether this Redis may forget spend: {error}")
            if server.get("cluster_enabled"):
                raise SetupError(f"{place} is a cluster, and the books need a single primary. Name one with --store.")
            # Read first, so that a full server can still be looked at.
            if (version := await client.get(_key("format"))) is None:
                version = await client.set(_key("format"), FORMAT, nx=True, get=True) or b"%d" % FORMAT
            if not version.isdigit() or int(version) > FORMAT:
                found = version[:20].decode(errors="replace")
                raise SetupError(
                    f"The store at {place} has format {found}, and this release reads {FORMAT}. Upgrade checkrein."
                )
            await self._set_clock()
            await self._send({}, Writes())
        except (RedisError, OSError) as error:
            advice = f"Check that Redis 7 or later, or Valkey, runs at {place}."
            raise SetupError(f"{_failure(error).message} {advice}") from None
        self.warnings += _cautions(server)

    async def _set_clock(self) -> None:
        asked = time.time()
        seconds, micros = await self._parsed.client.time()
        server = seconds + micros / 1e6
        # The server read its clock at some time during the trip, so a slow trip says little and changes nothing.
        self._skew = min(max(self._skew, server - time.time()), server - asked)

    async def _send(self, reads: Mapping[str, bytes], writes: Writes, *, insist: bool = False) -> Any:
        parts = (
            [(name, hashlib.sha1(value).hexdigest() if value else "") for name, value in reads.items()],
            [_row(name, row) for name, row in writes.rows.items()],
            [(session, _string(event)) for session, _, event in writes.events],
            [(session, digest, _string(content)) for session, digest, content in writes.contents],
        )
        packed = msgspec.msgpack.encode((self._writer, self._epoch, insist, *parts))
        if not any(parts[1:]):
            return await self._confirm_script(args=[packed])
        try:
            return await self._commit_script(args=[packed])
        except ResponseError:
            raise
        except (RedisError, OSError) as error:
            self._epoch, self._in_doubt = self._epoch + 1, True
            # The client has dropped the connection by itself.
            raise _failure(error, uncertain=True) from None

    async def _commit(self, batch: Sequence[Job]) -> None:
        fresh: dict[str, bytes] = {}
        used: dict[str, bytes] = {}

        def known(name: str) -> bytes | None:
            return fresh[name] if name in fresh else self._seen.get(name)

        def read(name: str) -> bytes:
            # What was never seen is taken to be absent, as it mostly is. The script says if it isn't.
            if name not in used:
                used[name] = known(name) or b""
            return used[name]

        def prefetch(names: list[str]) -> None:
            if missing := [name for name in names if known(name) is None]:
                raise Unread(missing)

        async with self._writing.taken() as client:
            if self._in_doubt:
                # An empty commit of the new epoch decides the old one's fate, and risks nothing while Redis is down.
                await self._send({}, Writes())
                self._in_doubt = False
            deadline, races = time.monotonic() + _SECONDS, 0
            while time.monotonic() < deadline:
                used.clear()
                try:
                    writes = self._run(batch, read, prefetch)
                except Unread as unread:
                    values = await client.mget([_key(name) for name in unread.names])
                    fresh.update((name, value or b"") for name, value in zip(unread.names, values, strict=True))
                    continue
                stale = await self._send(used, writes, insist=races >= _RACES_BEFORE_INSISTING)
                if stale == 0:
                    await asyncio.sleep(0.003)
                elif stale:
                    names = list(used)
                    races += any(names[index - 1] in fresh for index, _ in stale)
                    fresh.update((names[index - 1], value) for index, value in stale)
                else:
                    self._remember(fresh, writes)
                    return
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
        size = limit + 1
        async with self._parsed.taken() as client:
            while True:
                # Each slice starts from a place, not an offset, which others' writes would shift.
                top = repr(below[0]) if below else "+inf"
                page = await client.zrevrangebyscore(_key("ranks", kind.kind), top, "-inf", 0, size, True)
                places = [(rank, key.decode()) for key, rank in page if not below or (rank, key.decode()) < below]
                values = await client.mget([_key(kind.kind, key) for _, key in places]) if places else []
                present = [(place, raw) for place, raw in zip(places, values, strict=True) if raw]
                found += [(*place, decode(kind, raw)) for place, raw in present[: limit - len(found)]]
                if len(found) == limit or len(page) < size:
                    return found
                # The rest had expired, or shared the rank of `below`.
                below, size = places[-1] if places else below, max(2 * (size - len(places)), _SLICE)

    async def events(self, session: str, after: int, limit: int) -> list[bytes]:
        async with self._parsed.taken() as client:
            return list(await client.lrange(_key("events", session), after, after + limit - 1)) if limit else []

    async def contents(self, session: str, digests: Sequence[str]) -> dict[str, bytes]:
        async with self._parsed.taken() as client:
            values = await client.hmget(_key("contents", session), digests) if digests else []
        return {digest: value for digest, value in zip(digests, values, strict=True) if value is not None}

    async def sweep(self) -> None:
        """Records expire by themselves. This takes them out of the listings, a slice at a time."""
        while True:
            async with self._parsed.taken():
                await self._set_clock()
                if await self._unlist_script(args=[_SLICE]) < _SLICE:
                    return

    async def close(self) -> None:
        await super().close()
        await self._writing.client.aclose()
        await self._parsed.client.aclose()

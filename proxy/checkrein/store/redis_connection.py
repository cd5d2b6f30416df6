"""Connections to Redis or Valkey, at one address or wherever Sentinel says that the primary is."""

import asyncio
import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import unquote, urlsplit

from redis import RedisError, ResponseError
from redis.asyncio import Redis
from redis.asyncio.connection import parse_url
from redis.asyncio.retry import Retry
from redis.asyncio.sentinel import MasterNotFoundError, Sentinel
from redis.backoff import NoBackoff

from checkrein.errors import StoreError

TIMEOUT = 5.0
_SENTINEL_TIMEOUT = 1.0
_SENTINEL_PORT = 26379


def failure(error: Exception, *, uncertain: bool = False) -> StoreError:
    cause = str(error).rstrip(".") or type(error).__name__
    if isinstance(error, MasterNotFoundError):
        # The library's own text describes each Sentinel's client, with its settings.
        cause = "no Sentinel that answers knows a working primary of that name"
    return StoreError(f"The Redis store failed: {cause}.", uncertain=uncertain)


def address_of(url: str) -> str:
    """Where a URL leads, without its credentials."""
    netloc, _, path = url.partition("://")[2].partition("?")[0].partition("/")
    return netloc.rpartition("@")[2] or f"/{path}"


def may_evict(info: Mapping[str, object]) -> bool:
    """Whether a server with this `INFO` may drop keys when it is full. One that doesn't say is taken to."""
    return str(info.get("maxmemory")) != "0" and info.get("maxmemory_policy") != "noeviction"


def _refuse_eviction(info: Mapping[str, object]) -> None:
    if may_evict(info):
        # Like any `ResponseError`, it tells a commit that nothing was written.
        raise ResponseError("its server may evict spend and stops when it is full. Set maxmemory-policy to noeviction")


async def _connect_unless_evicting(connection: Any) -> None:
    """The client's handshake. It runs on every new socket, also one that the client opens without telling."""
    await connection.on_connect()
    await connection.send_command("INFO", "memory")
    lines = (await connection.read_response()).decode(errors="replace").splitlines()
    _refuse_eviction(dict(line.split(":", 1) for line in lines if ":" in line))


def _timeouts(seconds: float) -> dict[str, Any]:
    # A commit whose reply was lost must not be sent again blindly, so the client retries nothing.
    return {"socket_timeout": seconds, "socket_connect_timeout": seconds, "retry": Retry(NoBackoff(), 0)}


def _directly(url: str) -> tuple[Any, str, Any]:
    return None, "", Redis.from_url(url, **_timeouts(TIMEOUT))


def _through_sentinel(url: str) -> tuple[Any, str, Any]:
    """Reads `redis+sentinel://[user:password@]host[:port],…/name[/db]`. Returns Sentinel, the name and a client."""
    scheme, _, rest = url.partition("+sentinel://")
    location, _, query = rest.partition("?")
    netloc, _, path = location.partition("/")
    credentials, at, hosts = netloc.rpartition("@")
    name, _, database = path.partition("/")
    addresses = [urlsplit(f"//{host}") for host in hosts.split(",")]
    if not name or not all(address.hostname for address in addresses):
        raise ValueError("a host or the primary's name is missing")
    options: dict[str, Any] = {**parse_url(f"redis://{credentials}{at}/{int(database or 0)}?{query}")}
    own = {key: options.pop(f"sentinel_{key}", None) for key in ("username", "password")}
    if scheme == "rediss":
        options["ssl"] = True
    tls = {key: value for key, value in options.items() if key.startswith("ssl")}
    sentinel: Any = Sentinel(
        [(str(address.hostname), address.port or _SENTINEL_PORT) for address in addresses],
        sentinel_kwargs=_timeouts(_SENTINEL_TIMEOUT) | tls | own,
        **(_timeouts(TIMEOUT) | options),
    )
    return sentinel, unquote(name), sentinel.master_for(unquote(name))


class Connection:
    """One connection to the primary. One task uses it at a time, so it can be dropped safely after an error.

    With `refuses_eviction`, no command reaches a server that may evict keys, whichever server a failover leads to.
    """

    def __init__(self, url: str, *, refuses_eviction: bool = False) -> None:
        url = url.replace("valkey", "redis", 1) if url.startswith("valkey") else url
        connect = _through_sentinel if url.partition("://")[0].endswith("+sentinel") else _directly
        self._sentinel, self._name, self.client = connect(url)
        # A URL's options win over the client's arguments, but the store needs bytes back, and keys in UTF-8.
        self.client.connection_pool.connection_kwargs.update(decode_responses=False, encoding="utf-8")
        self._refuses_eviction = refuses_eviction
        if refuses_eviction:
            self.client.connection_pool.connection_kwargs["redis_connect_func"] = _connect_unless_evicting
        self.client.connection_pool.make_connection()  # Checks the URL's options, and connects to nothing yet.
        self._lock = asyncio.Lock()
        self._failed: StoreError | None = None
        self._sentinels_answer = True

    @asynccontextmanager
    async def acquire(self) -> AsyncIterator[Any]:
        earlier_failure = self._failed
        async with self._lock:
            if self._failed and self._failed is not earlier_failure:
                # Those that queued behind a time-out would each wait for their own.
                raise StoreError(self._failed.message)
            try:
                yield self.client
            except (RedisError, OSError) as error:
                self._failed = failure(error)
                # After a failover the connection leads to a replica, or nowhere. A new one finds the primary.
                try:
                    await self.client.connection_pool.disconnect()
                finally:
                    raise self._failed from None

    async def follow_failover(self) -> None:
        """Leaves a primary that Sentinel has replaced. It takes writes for some seconds more, and then drops them."""
        if self._sentinel is None:
            return
        try:
            primary = await self._sentinel.discover_master(self._name)
        except (RedisError, OSError) as error:
            # The primary may well be working, and commits will tell if it is not.
            if self._sentinels_answer:
                fields = {"cause": failure(error).message}
                logging.getLogger(__name__).warning("sentinel_unavailable", extra={"fields": fields})
            self._sentinels_answer = False
            return
        self._sentinels_answer = True
        if primary != self.client.connection_pool.master_address:
            async with self.acquire():
                await self.client.connection_pool.disconnect()

    async def check_eviction(self) -> None:
        """For a setting that changes under an open connection. That is dropped, and the next one is then refused."""
        if self._refuses_eviction:
            async with self.acquire() as client:
                _refuse_eviction(await client.info("memory"))

    async def close(self) -> None:
        await self.client.aclose()
        for sentinel in self._sentinel.sentinels if self._sentinel else ():
            await sentinel.aclose()

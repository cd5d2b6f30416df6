"""LiteLLM's HTTP clients, which it keeps for the whole process and so shares between upstreams and configurations."""

import asyncio
import functools
import os
import tempfile
import weakref
from pathlib import Path
from typing import IO, Any

import certifi

from checkrein.errors import SetupError


@functools.cache
def _bundle(authorities: str) -> IO[bytes]:
    """A file, kept until the process ends, with the authorities that LiteLLM trusts by default and these."""
    usual = Path(os.environ.get("SSL_CERT_FILE") or certifi.where())
    bundle = tempfile.NamedTemporaryFile(prefix="checkrein-authorities-", suffix=".pem")  # noqa: SIM115
    bundle.write((usual.read_bytes() if usual.is_file() else b"") + b"\n" + authorities.encode())
    bundle.flush()
    return bundle


class SharedClients:
    """Counts the upstreams that use the clients, and closes them only after the last.

    After a reload, the old configuration's upstreams close while the new one's are streaming through the same clients.
    """

    def __init__(self, library: Any) -> None:
        self._library = library
        self._users: weakref.WeakSet[object] = weakref.WeakSet()
        self._authorities = ""
        self._closing: asyncio.Task[None] | None = None

    def check(self, authorities: str) -> None:
        """Clients that are open keep the authorities that they were made with."""
        if self._users and authorities != self._authorities:
            raise SetupError("A reload can't change the `ca_file` of a `litellm` upstream. Restart the proxy for that.")
        if authorities:
            _bundle(authorities)

    async def acquire(self, user: object, authorities: str) -> None:
        if self._closing:
            await asyncio.shield(self._closing)
        if not self._users:
            self._authorities = authorities
            # Only some of its providers heed this as an argument of a call.
            self._library.ssl_verify = _bundle(authorities).name if authorities else True
        self._users.add(user)

    async def release(self, user: object) -> None:
        if user in self._users:
            self._users.remove(user)
            if not self._users:
                self._closing = asyncio.create_task(self._close())
                await asyncio.shield(self._closing)

    async def _close(self) -> None:
        try:
            await self._library.close_litellm_async_clients()
        finally:
            # It would hand the closed clients out again.
            self._library.in_memory_llm_clients_cache.flush_cache()
            self._closing = None

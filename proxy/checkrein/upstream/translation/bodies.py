"""Responses whose bytes the proxy writes itself."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from checkrein.errors import ProxyError
from checkrein.upstream.interface import Headers
from checkrein.upstream.translation.allowed import Json
from checkrein.upstream.translation.replies import encode


class WholeResponse:
    """A JSON body that is ready."""

    def __init__(self, body: Json, status: int = 200, headers: Headers = ()) -> None:
        self.status = status
        self.headers: Headers = (("Content-Type", "application/json"), *headers)
        self._unread = encode(body)

    async def read(self) -> bytes:
        body, self._unread = self._unread, b""
        return body

    def close(self) -> None:
        self._unread = b""


class StreamedResponse:
    """A task of its own reads the provider, so `close` can end the call at once, and a cancelled read loses nothing."""

    status = 200
    headers: Headers = (("Content-Type", "text/event-stream"), ("Cache-Control", "no-cache"))

    def __init__(self, events: AsyncGenerator[bytes]) -> None:
        # Bounded, so that a slow client slows the provider down.
        self._queue: asyncio.Queue[bytes | Exception] = asyncio.Queue(16)
        self._next: bytes | Exception | None = None
        self.task = asyncio.create_task(self._pump(events))

    async def start(self) -> None:
        """Waits for the first bytes. For some providers LiteLLM sends the request only when they are asked for."""
        try:
            self._next = await self.read()
        except BaseException:
            self.close()
            raise

    async def read(self) -> bytes:
        item = await self._queue.get() if self._next is None else self._next
        # The end, clean or not, stays.
        self._next = None if isinstance(item, bytes) and item else item
        if isinstance(item, Exception):
            raise item
        return item

    def close(self) -> None:
        if not self.task.done() and not self.task.cancelling():
            self.task.cancel()
            while not self._queue.empty():
                self._queue.get_nowait()
            self._queue.put_nowait(ProxyError(502, "upstream_broke", "The call to the provider was ended."))

    async def _pump(self, events: AsyncGenerator[bytes]) -> None:
        try:
            async with aclosing(events):
                async for data in events:
                    if data:
                        await self._queue.put(data)
        except Exception as error:
            last: bytes | Exception = error
        else:
            last = b""
        if not self.task.cancelling():
            await self._queue.put(last)

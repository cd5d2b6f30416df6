"""Writes a reply to an aiohttp connection."""

import asyncio

from aiohttp import web

from checkrein.errors import ClientGone
from checkrein.upstream.interface import Headers

# A transport makes no writer wait while it holds less than its low-water mark, which is this by default.
_NEVER_BLOCKS = 1 << 14


class HttpResponseWriter:
    """Sends a reply, whole or streamed. It raises `ClientGone` if the client has left, or long reads nothing."""

    def __init__(self, request: web.BaseRequest, timeout: float) -> None:
        self._request = request
        self._transport = request.transport
        self._timeout = timeout
        self.response: web.StreamResponse | None = None

    async def whole(self, status: int, headers: Headers, body: bytes) -> None:
        # The server writes it when the handler returns, with its headers in the same packet.
        self.response = web.Response(status=status, headers=headers, body=body)

    async def start(self, status: int, headers: Headers) -> None:
        self.response = web.StreamResponse(status=status, headers=headers)
        try:
            await self.response.prepare(self._request)
        except ConnectionError:
            raise ClientGone from None

    async def write(self, chunk: bytes, *, last: bool = False) -> None:
        transport, response = self._transport, self.response
        if transport is None or response is None or transport.is_closing():
            raise ClientGone
        send = response.write_eof if last else response.write
        try:
            if transport.get_write_buffer_size() + len(chunk) < _NEVER_BLOCKS:
                await send(chunk)
            else:
                # A client that has stopped reading would otherwise keep its reservation for ever.
                async with asyncio.timeout(self._timeout):
                    await send(chunk)
        except (ConnectionError, TimeoutError):
            transport.abort()
            raise ClientGone from None

    async def end(self, chunk: bytes) -> None:
        await self.write(chunk, last=True)

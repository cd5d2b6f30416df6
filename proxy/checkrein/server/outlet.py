"""Writes a reply to an aiohttp connection."""

import asyncio
from collections.abc import Awaitable, Callable

from aiohttp import web

from checkrein.stages.downstream import ClientGone
from checkrein.upstream.interface import Headers

# aiohttp waits for the client once this much is unsent.
_BACKLOG = 1 << 16


class HttpOutlet:
    def __init__(self, request: web.BaseRequest, patience: float) -> None:
        self._request = request
        self._transport = request.transport
        self._write_now: Callable[..., Awaitable[None]] = request.writer.write
        self._patience = patience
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

    def write(self, chunk: bytes) -> Awaitable[None]:
        transport = self._transport
        if transport and len(chunk) < _BACKLOG and not (transport.is_closing() or transport.get_write_buffer_size()):
            return self._write_now(chunk, drain=False)
        return self._send(chunk, last=False)

    async def end(self, chunk: bytes) -> None:
        await self._send(chunk, last=True)

    async def _send(self, chunk: bytes, *, last: bool) -> None:
        transport, response = self._transport, self.response
        if transport is None or response is None or transport.is_closing():
            raise ClientGone
        try:
            # A client that has stopped reading would otherwise keep its reservation for ever.
            async with asyncio.timeout(self._patience):
                await (response.write_eof(chunk) if last else response.write(chunk))
        except (ConnectionError, TimeoutError):
            transport.abort()
            raise ClientGone from None

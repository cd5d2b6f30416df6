"""Writes a reply to an aiohttp connection."""

import asyncio

from aiohttp import web

from checkrein.errors import ClientGone
from checkrein.upstream.interface import Headers, ShortCut


class HttpResponseWriter:
    def __init__(self, request: web.BaseRequest, timeout: float) -> None:
        self._request = request
        self._transport = request.transport
        self._is_flowing = False
        """Whether the headers have gone out, and the body goes in chunks."""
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

    def write_at_once(self, chunk: bytes, is_wanted: ShortCut) -> bool:
        transport = self._transport
        if not (self._is_flowing and transport) or transport.is_closing() or transport.get_write_buffer_size():
            return False
        if wanted := is_wanted(chunk):
            transport.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        return wanted

    async def write(self, chunk: bytes) -> None:
        if chunk and not self.write_at_once(chunk, bool):
            await self._send(chunk, last=False)
            self._is_flowing = self.response is not None and "Transfer-Encoding" in self.response.headers

    async def end(self, chunk: bytes) -> None:
        await self._send(chunk, last=True)

    async def _send(self, chunk: bytes, *, last: bool) -> None:
        transport, response = self._transport, self.response
        if transport is None or response is None or transport.is_closing():
            raise ClientGone
        try:
            # A client that has stopped reading would otherwise keep its reservation for ever.
            async with asyncio.timeout(self._timeout):
                await (response.write_eof(chunk) if last else response.write(chunk))
        except (ConnectionError, TimeoutError):
            transport.abort()
            raise ClientGone from None

"""Streams to a Gemini client that did not ask for SSE."""

from aiohttp import web

from checkrein.server.response_writer import HttpResponseWriter
from checkrein.upstream.interface import Headers
from checkrein.wire.gemini.framing import EventsToArray


class ArrayResponseWriter(HttpResponseWriter):
    """Takes a stream's events, and writes them as one JSON array."""

    def __init__(self, request: web.BaseRequest, timeout: float) -> None:
        super().__init__(request, timeout)
        self._array = EventsToArray()

    async def start(self, status: int, headers: Headers) -> None:
        others = [header for header in headers if header[0].lower() != "content-type"]
        await super().start(status, [*others, ("Content-Type", "application/json; charset=UTF-8")])

    async def write(self, chunk: bytes, *, last: bool = False) -> None:
        await super().write(self._array.end(chunk) if last else self._array.feed(chunk), last=last)

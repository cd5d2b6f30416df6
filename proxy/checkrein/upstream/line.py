"""One HTTP/1.1 connection to a provider, read by llhttp.

aiohttp's client would hand over each event of a stream through a buffer, a future and a task, which is a third of what
the stream costs. Here an event can go on from within the callback that receives it.
"""

import asyncio
import math
import time
from collections.abc import Callable

import httptools

from checkrein.upstream.interface import ShortCut

# Below the five seconds after which uvicorn and Node close an idle connection: a call can't be sent twice.
IDLE_SECONDS = 4

# Of headers and the like, with no byte of a body between them.
_MOST_FRAMING = 1 << 20
_MOST_UNREAD = 1 << 18
_LARGE_REQUEST = 1 << 16


class BadReply(OSError):
    """What came is not HTTP, or is not whole."""


class Line(asyncio.Protocol):
    """It carries one exchange at a time. `send` and `read` raise `OSError`, which `TimeoutError` is too."""

    def __init__(self, transport: asyncio.Transport, timeout: float, on_close: Callable[["Line"], None]) -> None:
        self.status = 0
        self.headers: list[tuple[str, str]] = []
        self._transport = transport
        self._timeout = timeout
        self._on_close = on_close
        self._loop = asyncio.get_running_loop()
        self._unread: list[bytes] = []
        self.on_body = self._unread.append
        self._parser = self._new_parser()
        self._framing = self._backlog = 0
        self._skips_body = self._is_large = self._is_paused = self._is_lost = False
        self._has_ended = self._is_kept = True
        self._error: Exception | None = None
        """Why it is closed, if it is."""
        self._waiter: asyncio.Future[None] | None = None
        self._short_cut: ShortCut | None = None
        self._deadline = math.inf
        """When it will have been silent, or idle, for too long."""
        transport.set_protocol(self)
        self._watch()

    def _new_parser(self) -> httptools.HttpResponseParser:
        parser = httptools.HttpResponseParser(self)
        # What aiohttp's client forgives a server, too.
        parser.set_dangerous_leniencies(
            lenient_headers=True, lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
        )
        return parser

    @property
    def is_free(self) -> bool:
        """Whether it can take a request. A provider may answer one before it has read all of it."""
        if not (self._has_ended and self._is_kept) or self._unread or self._error or self._transport.is_closing():
            return False
        return not self._transport.get_write_buffer_size() and time.monotonic() < self._deadline

    async def send(self, head: bytes, body: bytes) -> None:
        """Returns when the reply's headers have come."""
        if self._transport.is_closing():
            raise ConnectionResetError
        if self._skips_body:
            self._parser = self._new_parser()  # The old one can't be told that its reply had no body.
        self._skips_body, self._is_large = head.startswith(b"HEAD "), len(body) > _LARGE_REQUEST
        self.status, self._has_ended, self._framing = 0, False, 0
        if body:
            self._transport.writelines((head, b"\r\nContent-Length: %d\r\n\r\n" % len(body), body))
        else:
            length = b"" if head.startswith((b"GET ", b"HEAD ")) else b"\r\nContent-Length: 0"
            self._transport.write(b"%b%b\r\n\r\n" % (head, length))
        while not self.status:
            await self._wait(None)

    async def read(self, short_cut: ShortCut | None) -> bytes:
        while not (self._unread or self._has_ended):
            await self._wait(short_cut)
        chunk = b"" if self._skips_body else b"".join(self._unread)
        self._unread.clear()
        self._backlog = 0
        if self._is_paused and not self._transport.is_closing():
            self._is_paused = False
            self._transport.resume_reading()
        return chunk

    async def _wait(self, short_cut: ShortCut | None) -> None:
        if self._error:
            raise self._error
        self._waiter, self._short_cut = self._loop.create_future(), short_cut
        self._deadline = time.monotonic() + self._timeout
        try:
            await self._waiter
        finally:
            self._waiter, self._short_cut, self._deadline = None, None, math.inf

    def _wake(self) -> None:
        self._short_cut = None  # What comes next must not overtake what is unread.
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def rest(self) -> None:
        self._deadline = time.monotonic() + IDLE_SECONDS

    def _watch(self) -> None:
        """One timer serves all exchanges: no deadline that is set meanwhile can come before it rings."""
        left = self._deadline - time.monotonic()
        if left > 0:
            self._timer = self._loop.call_later(max(min(left, self._timeout, IDLE_SECONDS), 0.01), self._watch)
        else:
            self.close(TimeoutError())

    def close(self, error: Exception | None = None) -> None:
        if self._error:
            return
        self._error = error or ConnectionResetError()
        self._timer.cancel()
        if not self._is_lost:
            self._transport.abort()  # A gentle close would wait until the provider has read all of the request.
        self._on_close(self)
        self._wake()

    # The transport's callbacks.

    def data_received(self, data: bytes) -> None:
        unread = self._unread
        try:
            self._parser.feed_data(data)
            self._framing = 0 if unread else self._framing + len(data)
            if self._short_cut and unread and not self._has_ended and self._short_cut(b"".join(unread)):
                unread.clear()
                self._deadline = time.monotonic() + self._timeout
                return
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.close(BadReply())
        except Exception as fault:
            unread.clear()
            self.close(fault)  # The short cut's, which its reader must hear of.
        self._backlog += len(data) if unread else 0
        if self._framing > _MOST_FRAMING:
            self.close(BadReply())
        elif self._backlog > _MOST_UNREAD and not (self._is_paused or self._error):
            self._pause()
        self._wake()

    def _pause(self) -> None:
        self._is_paused = True
        # uvloop's TLS would go on reading the socket, and at its end drop what it has not decrypted.
        if set_limits := getattr(self._transport, "set_read_buffer_limits", None):
            set_limits(1, 0)
        self._transport.pause_reading()

    def eof_received(self) -> None:
        headers = {name.lower(): value.lower() for name, value in self.headers}
        is_framed = "content-length" in headers or "chunked" in headers.get("transfer-encoding", "")
        self._has_ended |= bool(self.status) and not (is_framed or self._error)
        self.close(BadReply())

    def connection_lost(self, error: Exception | None) -> None:
        self._is_lost = True
        if error is None:
            self.eof_received()
        else:
            self.close(error if isinstance(error, OSError) else BadReply())

    # The parser's callbacks, beside `on_body`.

    def on_message_begin(self) -> None:
        if self._has_ended:
            raise BadReply("a reply that nobody asked for")
        self.headers = []

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:  # Later ones are trailers.
            self.headers.append((name.decode("latin-1").strip(), value.strip().decode(errors="surrogateescape")))

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:  # The real reply follows one such as 103 Early Hints.
            self.status, self._has_ended = status, self._skips_body
            # A refusal may come before the request is all sent, and TLS doesn't tell how much of it is left.
            self._is_kept = self._parser.should_keep_alive() and not (self._is_large and status >= 300)

    def on_message_complete(self) -> None:
        if self.status:
            self._has_ended, self._is_kept = True, self._is_kept and self._parser.should_keep_alive()

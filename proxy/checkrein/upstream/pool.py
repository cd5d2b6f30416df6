"""aiohttp's connection pool, made safe for requests that must never be sent twice.

A server may close a kept connection at any moment. If a request then fails on it, aiohttp can't say whether the server
had the request, so the call could be neither repeated nor left uncharged. Three measures settle that:

1. A connection rests for less time than servers usually allow.
2. One that has anything to read before a request is sent, be it the server's close or a parting 408, is discarded.
3. If the close and the request cross on the wire, the kernel knows: the close came with the request unacknowledged.
   Only then is a request sent again. Only Linux is asked; elsewhere that rare call fails, and is charged.
"""

import asyncio
import errno
import os
import select
import sys
import time
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import aiohttp
from aiohttp.connector import Connection

# Below the five seconds after which uvicorn and Node close an idle connection.
IDLE_SECONDS = 4

# A close that crosses a request arrives within one round trip.
_CROSSING_SECONDS = 2
# What closing a connection adds to the unacknowledged bytes at most: a TLS alert and a FIN.
_CLOSING_BYTES = 128
# How often the requests that wait for a reply are checked, and so how late a timeout may come.
_CHECK_SECONDS = 0.25


class Checkout:
    """One request's use of a connection. `Pool` fills in the checkout whose `with` block the request is made in.

    If the block has not ended within the pool's timeout after that, the connection is cut.
    """

    def __init__(self, pool: "Pool") -> None:
        self.is_connected = False
        """False as long as no byte of the request can have left."""
        self.has_timed_out = False
        self._pool = pool
        self._taken = 0.0
        self._reused = False
        self._transport: asyncio.Transport | None = None
        self._forbid_reuse: Callable[[], None] | None = None
        self._socket_copy: int | None = None

    def __enter__(self) -> "Checkout":
        self._token = _checkout.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _checkout.reset(self._token)
        self._stop_watching()

    def take(self, transport: asyncio.Transport, forbid_reuse: Callable[[], None], descriptor: int | None) -> None:
        """`descriptor` is the socket's, if the connection has been used before."""
        if self.is_connected:
            self._stop_watching()
        self.is_connected = True
        self._reused = descriptor is not None
        self._transport = transport
        self._forbid_reuse = forbid_reuse
        if descriptor is not None and sys.platform == "linux":
            try:
                self._socket_copy = os.dup(descriptor)  # asyncio closes its own before the failure is reported.
            except OSError:
                self._socket_copy = None  # With no descriptor to spare, a failure counts as received.
        self._taken = time.monotonic()
        self._pool.watch(self)

    def check(self, timeout: float) -> None:
        """Cuts the connection if the reply is overdue. Drops the socket's copy once no close can cross the request."""
        silence = time.monotonic() - self._taken
        if silence >= timeout:
            self._stop_watching()
            self.has_timed_out = True
            self.abort()
        elif silence >= _CROSSING_SECONDS:
            self._close_copy()

    def _stop_watching(self) -> None:
        self._pool.waiting.discard(self)
        self._close_copy()

    def _close_copy(self) -> None:
        if self._socket_copy is not None:
            os.close(self._socket_copy)
            self._socket_copy = None

    def was_closed_before_request(self, error: BaseException) -> bool:
        """True if the server had closed this kept connection before the request could reach it."""
        if self.has_timed_out:
            return False
        if self._reused and isinstance(error.__cause__, aiohttp.ClientConnectionResetError):
            return True  # aiohttp saw the close, and refused to write.
        # A reset proves nothing, since it acknowledges nothing. EPIPE is a reset that followed an orderly close.
        orderly = isinstance(error, aiohttp.ServerDisconnectedError) or getattr(error, "errno", 0) == errno.EPIPE
        return orderly and self._socket_copy is not None and _unacknowledged(self._socket_copy) > _CLOSING_BYTES

    def is_sending(self) -> bool:
        return self._transport is not None and self._transport.get_write_buffer_size() > 0

    def is_closing(self) -> bool:
        return self._transport is not None and self._transport.is_closing()

    def forbid_reuse(self) -> None:
        if self._forbid_reuse:
            self._forbid_reuse()

    def abort(self) -> None:
        """aiohttp's gentle close would wait until the server has read all of the request, which it may never do."""
        if self._transport:
            self._transport.abort()


_checkout: ContextVar[Checkout] = ContextVar("checkout")


class Pool(aiohttp.TCPConnector):
    """Any number of connections, of which it hands out none that the server is known to have given up."""

    def __init__(self, timeout: float) -> None:
        super().__init__(limit=0, keepalive_timeout=IDLE_SECONDS)
        self.waiting: set[Checkout] = set()
        """Those that have no reply yet. One timer checks them all, which is cheaper than one for each."""
        self._reply_timeout = timeout
        self._is_checking = False
        self._descriptors: weakref.WeakKeyDictionary[object, int] = weakref.WeakKeyDictionary()
        """Of the connections that have been used, by their protocol."""

    def watch(self, checkout: Checkout) -> None:
        self.waiting.add(checkout)
        if not self._is_checking:
            self._check_waiting()

    def _check_waiting(self) -> None:
        self._is_checking = bool(self.waiting)
        if self._is_checking:
            asyncio.get_running_loop().call_later(min(_CHECK_SECONDS, self._reply_timeout / 10), self._check_waiting)
        for checkout in list(self.waiting):
            checkout.check(self._reply_timeout)

    async def connect(self, *arguments: Any, **keywords: Any) -> Connection:
        checkout = _checkout.get()
        if checkout.has_timed_out:
            raise TimeoutError  # aiohttp takes the cut for a stale connection, and would repeat a GET or a DELETE.
        while True:
            connection = await super().connect(*arguments, **keywords)
            protocol, transport = connection.protocol, connection.transport
            if protocol is None or transport is None or transport.is_closing():
                connection.close()
                raise ConnectionResetError(errno.ECONNRESET, "it closed the connection at once")
            descriptor = self._descriptors.get(protocol)
            if descriptor is None or not (protocol.should_close or _is_readable(descriptor)):
                break
            connection.close()
            transport.abort()
        if descriptor is None:
            self._descriptors[protocol] = transport.get_extra_info("socket").fileno()
            # While it is paused, uvloop's TLS would read on, and at the socket's end drop what it has not decrypted.
            if set_limits := getattr(transport, "set_read_buffer_limits", None):
                set_limits(1, 0)
        checkout.take(transport, protocol.force_close, descriptor)
        return connection


def _is_readable(descriptor: int) -> bool:
    """Asks the kernel, which may know more than the event loop has seen yet."""
    if sys.platform == "win32":
        return bool(select.select([descriptor], [], [], 0)[0])
    poll = select.poll()  # `select` takes no descriptor past 1,023.
    poll.register(descriptor, select.POLLIN)
    return bool(poll.poll(0))


def _unacknowledged(descriptor: int) -> int:
    """How many bytes sent on a socket its peer has not confirmed; 0 where the kernel won't say."""
    import fcntl
    import termios

    try:
        return int.from_bytes(fcntl.ioctl(descriptor, termios.TIOCOUTQ, bytes(4)), sys.byteorder)
    except OSError:
        return 0

"""aiohttp's connection pool, made safe for requests that must never be sent twice.

A server may close a kept connection at any moment. If a request then fails on it, aiohttp can't say whether the server
had the request, so the call could be neither repeated nor left uncharged. Three measures settle that:

1. A connection rests for less time than servers usually allow.
2. One that has anything to read before a request is sent, be it the server's close or a parting 408, is discarded.
3. If the close and the request cross on the wire, the kernel knows: the close came with the request unacknowledged.
   Only then is a request sent again. Only Linux is asked; elsewhere that rare call fails, and is charged.
"""

import asyncio
import contextlib
import errno
import os
import select
import sys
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


class Checkout:
    """One request's use of a connection. `Pool` fills in the checkout whose `with` block the request is made in."""

    def __init__(self, on_connected: Callable[[], None]) -> None:
        self.is_connected = False
        """False as long as no byte of the request can have left."""
        self._on_connected = on_connected
        self._reused = False
        self._transport: asyncio.Transport | None = None
        self._forbid_reuse: Callable[[], None] | None = None
        self._socket_copy: int | None = None
        self._copy_timer: asyncio.TimerHandle | None = None

    def __enter__(self) -> "Checkout":
        self._token = _checkout.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _checkout.reset(self._token)
        # A connection and its timers keep a copy of the context, and so this object. The callback would keep the
        # request's task, with its body.
        del self._on_connected, self._token
        self._drop_socket_copy()

    def take(self, connection: Connection, *, reused: bool) -> None:
        assert connection.transport is not None and connection.protocol is not None
        self._drop_socket_copy()
        self.is_connected = True
        self._reused = reused
        self._transport = connection.transport
        self._forbid_reuse = connection.protocol.force_close
        if reused and sys.platform == "linux":
            # asyncio closes its own descriptor before the failure is reported.
            with contextlib.suppress(OSError):  # With no descriptor to spare, a failure counts as received.
                self._socket_copy = os.dup(_descriptor(self._transport))
                self._copy_timer = asyncio.get_running_loop().call_later(_CROSSING_SECONDS, self._drop_socket_copy)
        self._on_connected()

    def _drop_socket_copy(self) -> None:
        if self._socket_copy is not None and self._copy_timer is not None:
            self._copy_timer.cancel()
            os.close(self._socket_copy)
            self._socket_copy = self._copy_timer = None

    def was_closed_before_request(self, error: BaseException) -> bool:
        """True if the server had closed this kept connection before the request could reach it."""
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

    def __init__(self) -> None:
        super().__init__(limit=0, keepalive_timeout=IDLE_SECONDS)
        self._used_before: weakref.WeakSet[object] = weakref.WeakSet()

    async def connect(self, *arguments: Any, **keywords: Any) -> Connection:
        while True:
            connection = await super().connect(*arguments, **keywords)
            protocol, transport = connection.protocol, connection.transport
            if protocol is None or transport is None or transport.is_closing():
                connection.close()
                raise ConnectionResetError(errno.ECONNRESET, "it closed the connection at once")
            reused = protocol in self._used_before
            if not (reused and (protocol.should_close or _is_readable(transport))):
                break
            connection.close()
            transport.abort()
        if not reused:
            self._used_before.add(protocol)
            # While it is paused, uvloop's TLS would read on, and at the socket's end drop what it has not decrypted.
            if set_limits := getattr(transport, "set_read_buffer_limits", None):
                set_limits(1, 0)
        _checkout.get().take(connection, reused=reused)
        return connection


def _descriptor(transport: asyncio.Transport) -> int:
    descriptor: int = transport.get_extra_info("socket").fileno()
    return descriptor


def _is_readable(transport: asyncio.Transport) -> bool:
    """Asks the kernel, which may know more than the event loop has seen yet."""
    if sys.platform == "win32":
        return bool(select.select([_descriptor(transport)], [], [], 0)[0])
    poll = select.poll()  # `select` takes no descriptor past 1,023.
    poll.register(_descriptor(transport), select.POLLIN)
    return bool(poll.poll(0))


def _unacknowledged(descriptor: int) -> int:
    """How many bytes sent on a socket its peer has not confirmed; 0 where the kernel won't say."""
    import fcntl
    import termios

    try:
        return int.from_bytes(fcntl.ioctl(descriptor, termios.TIOCOUTQ, bytes(4)), sys.byteorder)
    except OSError:
        return 0

"""Exchanges with one host, on aiohttp's connector and its parser.

`ClientSession` is left out. What it adds (cookies, redirects, default headers) a proxy has to switch off, and it would
still take an eighth of a small request's CPU. The price is a part that aiohttp doesn't document, on the connection's
protocol: `set_response_params`, `read`, `should_close` and `set_exception`.
"""

import asyncio
import base64
import errno
import math
import time
import urllib.request
from collections.abc import Mapping

import aiohttp
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError
from yarl import URL

from checkrein.config.settings import is_loopback
from checkrein.errors import ProxyError, bad_request
from checkrein.upstream.interface import HOP_HEADERS, Headers

_CONNECTING = aiohttp.ClientTimeout(sock_connect=15, connect=45)
# Below the five seconds after which uvicorn and Node close an idle connection: a call can't be sent twice.
_IDLE_SECONDS = 4
_LONGEST_HEADER = 1 << 16
_NOT_RELAYED = HOP_HEADERS | {"alt-svc", "strict-transport-security"}
_BREAKS = (aiohttp.ClientError, HttpProcessingError, OSError)


def proxy_for(url: URL) -> str | None:
    """The proxy that the environment names. aiohttp's `trust_env` would also add credentials from ~/.netrc."""
    if is_loopback(url.host or "") or urllib.request.proxy_bypass(f"{url.host}:{url.port}"):
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme)
    if not proxy and not proxies.get("all", "").startswith("socks"):
        proxy = proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def basic_credentials(url: URL) -> str:
    return "Basic " + base64.b64encode(f"{url.user or ''}:{url.password or ''}".encode()).decode()


class Host:
    """`name` is for messages, and `patience` is for how many seconds it may stay silent."""

    def __init__(self, name: str, url: URL, patience: float) -> None:
        self._name = name
        self._origin = url.origin()
        self._patience = patience
        self._proxy = URL(proxy) if (proxy := proxy_for(url)) else None
        self._connector: aiohttp.TCPConnector | None = None
        self._idle: dict[_Line, None] = {}
        self._before_path = ""
        self._own_headers = [("Host", url.host_port_subcomponent or ""), ("Accept-Encoding", "gzip, deflate")]
        if self._proxy and url.scheme == "http":
            # With no tunnel, the proxy reads the request itself.
            self._before_path = str(self._origin)
            if self._proxy.raw_user:
                self._own_headers.append(("Proxy-Authorization", basic_credentials(self._proxy)))

    def head(self, method: str, target: str, headers: Headers) -> bytes:
        """A request's lines before its length. `target` is the path and query, already encoded."""
        lines = [f"{method} {self._before_path}{target} HTTP/1.1", *map(": ".join, [*self._own_headers, *headers])]
        if " " in target or any("\r" in line or "\n" in line for line in lines):
            raise bad_request("A header or the URL holds a line break or a space that can't be passed on.")
        return "\r\n".join(lines).encode(errors="surrogateescape")

    async def send(self, head: bytes, body: bytes) -> "Exchange":
        """Returns when the reply's headers have come."""
        line = self._reuse() or await self._connect()
        try:
            line.send(head, body)
            message, content = await line.protocol.read()
            while message.code < 200:  # Such as 103 Early Hints, which the real reply follows.
                message, content = await line.protocol.read()
        except BaseException as error:
            line.close()
            if isinstance(error, _BREAKS):
                raise _failure(self._name, error) from None
            raise
        return Exchange(self._name, line, message.code, message.headers, content)

    def _reuse(self) -> "_Line | None":
        while self._idle:
            line, _ = self._idle.popitem()
            if line.is_clean and time.monotonic() < line.deadline:
                return line
            line.close()
        return None

    async def _connect(self) -> "_Line":
        self._connector = self._connector or aiohttp.TCPConnector(limit=0)
        place = aiohttp.ClientRequest("GET", self._origin, proxy=self._proxy, loop=asyncio.get_running_loop())
        try:
            return _Line(await self._connector.connect(place, [], _CONNECTING), self._patience, self._idle)
        except _BREAKS as error:
            advice = "Check its `url`, and the proxy that the environment names." if self._proxy else "Check its `url`."
            message = f"Can't connect to {self._name}: {_cause(error)}. {advice}"
            raise ProxyError(502, "upstream_unreachable", message, retry=True) from None

    async def close(self) -> None:
        for line in list(self._idle):
            line.close()
        if self._connector is not None:
            await self._connector.close()


def _cause(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy on the way answered {error.status}"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return f"its certificate is not trusted ({getattr(error.certificate_error, 'verify_message', 'invalid')})"
    return getattr(error, "strerror", None) or "no answer"


def _failure(name: str, error: Exception) -> ProxyError:
    if isinstance(error, TimeoutError):
        return ProxyError(
            504, "upstream_timeout", f"No word from {name} for longer than `upstream_timeout`.", retry=True
        )
    return ProxyError(502, "upstream_broke", f"The call to {name} broke off ({type(error).__name__}).", retry=True)


class _Line:
    """A connection, which keeps one parser and one timer through all its exchanges."""

    def __init__(self, connection: Connection, patience: float, idle: "dict[_Line, None]") -> None:
        if connection.protocol is None or connection.transport is None:
            connection.close()
            raise ConnectionResetError(errno.ECONNRESET, "the connection was closed at once")
        self.protocol, self._transport = connection.protocol, connection.transport
        self.patience = patience
        self.deadline = math.inf
        """When it will have been silent, or idle, for too long."""
        self.content: aiohttp.StreamReader | None = None
        self._connection = connection
        self._idle = idle
        self._skips_body: bool | None = None
        self._watch()

    def _watch(self) -> None:
        left = self.deadline - time.monotonic()
        if left > 0:
            # No deadline that is set meanwhile can come sooner than this.
            pause = min(left, self.patience, _IDLE_SECONDS)
            self._timer = asyncio.get_running_loop().call_later(max(pause, 0.01), self._watch)
        elif self in self._idle:
            self.close()
        else:
            self.protocol.set_exception(TimeoutError())
            if self.content is not None:
                self.content.set_exception(TimeoutError())

    @property
    def is_clean(self) -> bool:
        """Whether it can take a request. A provider may answer one before it has read all of it."""
        transport = self._transport
        return not (transport.is_closing() or transport.get_write_buffer_size() or self.protocol.should_close)

    def send(self, head: bytes, body: bytes) -> None:
        if self._transport.is_closing():
            raise ConnectionResetError
        if (skips_body := head.startswith(b"HEAD ")) is not self._skips_body:
            self._skips_body = skips_body
            self.protocol.set_response_params(
                skip_payload=skips_body, read_until_eof=True, max_field_size=_LONGEST_HEADER
            )
        if body:
            self._transport.writelines((head, b"\r\nContent-Length: %d\r\n\r\n" % len(body), body))
        else:
            length = b"" if skips_body or head.startswith(b"GET ") else b"\r\nContent-Length: 0"
            self._transport.write(b"%b%b\r\n\r\n" % (head, length))
        self.deadline = time.monotonic() + self.patience

    def rest(self) -> None:
        self.content, self.deadline = None, time.monotonic() + _IDLE_SECONDS
        self._idle[self] = None

    def close(self) -> None:
        self._timer.cancel()
        self._idle.pop(self, None)
        if not self._transport.is_closing() and self._transport.get_write_buffer_size():
            self._transport.abort()
        self._connection.close()


class Exchange:
    """A reply whose headers have come."""

    def __init__(
        self, name: str, line: _Line, status: int, headers: Mapping[str, str], content: aiohttp.StreamReader
    ) -> None:
        self.status = status
        self.headers: Headers = [
            (name, value)
            for name, value in headers.items()
            if name.lower() not in _NOT_RELAYED
            # aiohttp reads control characters, but refuses to write them.
            and (value.isprintable() or value.replace("\t", "").isprintable())
        ]
        self._name = name
        self._line = line
        self._content = line.content = content
        self._is_closed = False
        line.deadline = math.inf

    async def read(self) -> bytes:
        line = self._line
        line.deadline = time.monotonic() + line.patience
        try:
            return await self._content.readany()
        except _BREAKS as error:
            raise _failure(self._name, error) from None
        finally:
            line.deadline = math.inf

    def close(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        if self._content.at_eof() and self._line.is_clean:
            self._line.rest()
        else:
            self._line.close()

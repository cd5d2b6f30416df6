"""Exchanges with one host. aiohttp's connector makes the connections, with their names, proxies and TLS."""

import asyncio
import base64
import urllib.request

import aiohttp
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError
from yarl import URL

from checkrein.config.settings import is_loopback
from checkrein.errors import ProxyError, bad_request
from checkrein.upstream.compression import ACCEPTED, unpacked
from checkrein.upstream.interface import HOP_HEADERS, Headers, ShortCut, UpstreamResponse
from checkrein.upstream.line import Line

_CONNECTING = aiohttp.ClientTimeout(sock_connect=15, connect=45)
_NOT_RELAYED = HOP_HEADERS | {"alt-svc", "strict-transport-security"}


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

    def __init__(self, name: str, url: URL, timeout: float) -> None:
        self._name = name
        self._origin = url.origin()
        self._timeout = timeout
        self._proxy = URL(proxy) if (proxy := proxy_for(url)) else None
        self._connector: aiohttp.TCPConnector | None = None
        self._connections: dict[Line, Connection] = {}
        self._idle: dict[Line, None] = {}
        self._before_path = ""
        self._own_headers = [("Host", url.host_port_subcomponent or ""), ("Accept-Encoding", ACCEPTED)]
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

    async def send(self, head: bytes, body: bytes) -> UpstreamResponse:
        """Returns when the reply's headers have come."""
        line = self._reuse() or await self._connect()
        try:
            await line.send(head, body)
        except BaseException as error:
            line.close()
            if isinstance(error, OSError):
                raise _failure(self._name, error) from None
            raise
        exchange = _Exchange(self._name, line, self._idle)
        return unpacked(exchange, exchange.encoding) if exchange.encoding else exchange

    def _reuse(self) -> Line | None:
        while self._idle:
            line, _ = self._idle.popitem()
            if line.is_free:
                return line
            line.close()
        return None

    async def _connect(self) -> Line:
        self._connector = self._connector or aiohttp.TCPConnector(limit=0)
        place = aiohttp.ClientRequest("GET", self._origin, proxy=self._proxy, loop=asyncio.get_running_loop())
        try:
            connection = await self._connector.connect(place, [], _CONNECTING)
            if connection.transport is None or connection.transport.is_closing():
                connection.close()
                raise ConnectionResetError
        except (aiohttp.ClientError, HttpProcessingError, OSError) as error:
            advice = "Check its `url`, and the proxy that the environment names." if self._proxy else "Check its `url`."
            message = f"Can't connect to {self._name}: {_cause(error)}. {advice}"
            raise ProxyError(502, "upstream_unreachable", message, retry=True) from None
        line = Line(connection.transport, self._timeout, self._drop)
        self._connections[line] = connection
        return line

    def _drop(self, line: Line) -> None:
        self._idle.pop(line, None)
        self._connections.pop(line).close()

    async def close(self) -> None:
        for line in list(self._connections):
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


class _Exchange:
    """A reply whose headers have come."""

    def __init__(self, name: str, line: Line, idle: dict[Line, None]) -> None:
        self.status = line.status
        self.headers: list[tuple[str, str]] = []
        self.encoding = ""
        for header in line.headers:
            key, value = header[0].lower(), header[1]
            if key == "content-encoding":
                self.encoding += f"{value},"
            # aiohttp refuses to write control characters.
            elif key not in _NOT_RELAYED and (key + value.replace("\t", "")).isprintable():
                self.headers.append(header)
        self._name = name
        self._line = line
        self._idle = idle
        self._is_closed = False

    async def read(self, short_cut: ShortCut | None = None) -> bytes:
        try:
            return await self._line.read(short_cut)
        except OSError as error:
            raise _failure(self._name, error) from None

    def close(self) -> None:
        if self._is_closed:
            return  # The line may be another exchange's by now.
        self._is_closed = True
        if self._line.is_free:
            self._line.rest()
            self._idle[self._line] = None
        else:
            self._line.close()

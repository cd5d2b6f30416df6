"""Exchanges with one host, on aiohttp's pool of connections and its parser.

`ClientSession` is left out. What it adds (cookies, redirects, default headers) a proxy has to switch off, and it would
still take an eighth of a small request's CPU. The price is two methods that aiohttp doesn't document, on the
connection's protocol: `set_response_params` and `read`.
"""

import asyncio
import base64
import time
import urllib.request

import aiohttp
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError
from yarl import URL

from checkrein.config.settings import is_loopback
from checkrein.errors import ProxyError, bad_request
from checkrein.upstream.interface import Headers

_CONNECTING = aiohttp.ClientTimeout(sock_connect=15, connect=45)
# Below the five seconds after which uvicorn and Node close an idle connection: a call can't be sent twice.
_IDLE_SECONDS = 4
_LONGEST_HEADER = 1 << 16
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
        self._pool: tuple[aiohttp.TCPConnector, aiohttp.ClientRequest] | None = None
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
        if self._pool is None:
            place = aiohttp.ClientRequest("GET", self._origin, proxy=self._proxy, loop=asyncio.get_running_loop())
            self._pool = aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS), place
        connector, place = self._pool
        try:
            connection = await connector.connect(place, [], _CONNECTING)
        except _BREAKS as error:
            advice = "Check its `url`, and the proxy that the environment names." if self._proxy else "Check its `url`."
            message = f"Can't connect to {self._name}: {_cause(error)}. {advice}"
            raise ProxyError(502, "upstream_unreachable", message, retry=True) from None
        exchange = Exchange(self._name, connection, self._patience)
        try:
            await exchange.begin(head, body)
        except BaseException:
            exchange.close()
            raise
        return exchange

    async def close(self) -> None:
        if self._pool is not None:
            await self._pool[0].close()


def _cause(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy on the way answered {error.status}"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return f"its certificate is not trusted ({getattr(error.certificate_error, 'verify_message', 'invalid')})"
    return getattr(error, "strerror", None) or "no answer"


class Exchange:
    """One request and its reply."""

    # Set by `begin`.
    status: int
    headers: Headers

    def __init__(self, name: str, connection: Connection, patience: float) -> None:
        self._name = name
        self._connection = connection
        self._content: aiohttp.StreamReader | None = None
        self._patience = patience
        # One timer for the whole exchange: aiohttp's `sock_read` would set a new one for every chunk.
        self._waiting_since: float | None = time.monotonic()
        self._timer = asyncio.get_running_loop().call_later(patience, self._watch)

    async def begin(self, head: bytes, body: bytes) -> None:
        protocol, transport = self._connection.protocol, self._connection.transport
        if protocol is None or transport is None or transport.is_closing():
            raise self._failure(ConnectionResetError())
        protocol.set_response_params(
            skip_payload=head.startswith(b"HEAD "), read_until_eof=True, max_field_size=_LONGEST_HEADER
        )
        if body or not head.startswith((b"GET ", b"HEAD ")):
            head += b"\r\nContent-Length: %d" % len(body)
        transport.writelines((head, b"\r\n\r\n", body) if body else (head, b"\r\n\r\n"))
        try:
            message, content = await protocol.read()
            while message.code < 200:  # Such as 103 Early Hints, which the real reply follows.
                message, content = await protocol.read()
        except _BREAKS as error:
            raise self._failure(error) from None
        self.status, self.headers = message.code, list(message.headers.items())
        self._content, self._waiting_since = content, None

    def _watch(self) -> None:
        silence = time.monotonic() - self._waiting_since if self._waiting_since else 0
        if silence < self._patience:
            self._timer = asyncio.get_running_loop().call_later(max(self._patience - silence, 0.01), self._watch)
        elif self._content is not None:
            self._content.set_exception(TimeoutError())
        elif (protocol := self._connection.protocol) is not None:
            protocol.set_exception(TimeoutError())

    async def read(self) -> bytes:
        assert self._content is not None
        self._waiting_since = time.monotonic()
        try:
            return await self._content.readany()
        except _BREAKS as error:
            raise self._failure(error) from None
        finally:
            self._waiting_since = None

    def _failure(self, error: Exception) -> ProxyError:
        if isinstance(error, TimeoutError):
            message = f"No word from {self._name} for longer than `upstream_timeout`."
            return ProxyError(504, "upstream_timeout", message, retry=True)
        message = f"The call to {self._name} broke off ({type(error).__name__})."
        return ProxyError(502, "upstream_broke", message, retry=True)

    def close(self) -> None:
        self._timer.cancel()
        transport = self._connection.transport
        # A provider may answer before it has read all of the request. The rest must not precede the next one.
        if transport is not None and transport.get_write_buffer_size():
            transport.abort()
        elif self._content is not None and self._content.at_eof():
            self._connection.release()
        self._connection.close()

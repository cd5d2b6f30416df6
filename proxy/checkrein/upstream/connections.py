"""Requests to one host, through an `aiohttp.ClientSession` whose defaults are changed to suit a proxy."""

import asyncio
import itertools
import ssl
import time
import urllib.request
from collections.abc import Mapping
from pathlib import Path

import aiohttp
from aiohttp.http import HttpProcessingError
from multidict import CIMultiDict
from yarl import URL

from checkrein.config.settings import is_loopback
from checkrein.errors import ProxyError, SetupError
from checkrein.upstream.compression import ACCEPTED, decompressed
from checkrein.upstream.interface import HOP_HEADERS, Headers, UpstreamResponse, without_headers
from checkrein.upstream.pool import Checkout, Pool

CERTIFICATE_ADVICE = "If a private authority signed it, give that authority's certificate as the upstream's `ca_file`."

# No `total`, since a stream may take hours. No `sock_read`, which would set a timer for each chunk.
_TIMEOUTS = aiohttp.ClientTimeout(sock_connect=15, connect=45)
_NOT_RELAYED = HOP_HEADERS | {"alt-svc", "strict-transport-security"}
# aiohttp would make these up for a request that has none.
_AUTOMATIC = frozenset({"accept", "content-type", "user-agent"})
_FAILURES = (aiohttp.ClientError, HttpProcessingError, OSError)
_LONGEST_HEADER = 1 << 16
_LARGE_REQUEST = 1 << 16
_POLL_SECONDS = 0.05


def proxy_for(url: URL) -> str | None:
    """The proxy that the environment names. aiohttp's `trust_env` would also add credentials from ~/.netrc."""
    if is_loopback(url.host or "") or urllib.request.proxy_bypass(f"{url.host}:{url.port}"):
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme)
    if not proxy and not proxies.get("all", "").startswith("socks"):
        proxy = proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def read_authorities(ca_file: Path, upstream: str) -> str:
    """The certificates in a PEM file. They are ASCII, and what else the file holds is a comment."""
    try:
        text = ca_file.read_text("ascii", errors="ignore")
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=text)
        return text
    except (ssl.SSLError, ValueError):
        cause = "it holds no PEM certificate"
    except OSError as error:
        cause = str(error.strerror)
    raise SetupError(f"The `ca_file` of {upstream}, {ca_file}, can't be used: {cause}.")


def trusting(ca_file: Path, upstream: str) -> ssl.SSLContext:
    """A TLS context that trusts the authorities in a PEM file, and the system's too."""
    context = ssl.create_default_context()
    context.load_verify_locations(cadata=read_authorities(ca_file, upstream))
    return context


class HostClient:
    """Sends requests to one host. `name` is for messages, and `timeout` is how many seconds it may stay silent."""

    def __init__(self, name: str, url: URL, timeout: float, tls: ssl.SSLContext | None = None) -> None:
        self._name = name
        self._timeout = timeout
        self._tls = tls
        self._proxy = URL(proxy) if (proxy := proxy_for(url)) else None
        self._opened: tuple[aiohttp.ClientSession, Pool] | None = None

    def _open(self) -> tuple[aiohttp.ClientSession, Pool]:
        """Called at the first request, since a session belongs to the event loop that makes it."""
        pool = Pool(self._timeout)
        session = aiohttp.ClientSession(
            connector=pool,
            timeout=_TIMEOUTS,
            cookie_jar=aiohttp.DummyCookieJar(),  # A real one would give one caller's cookies to the next.
            headers={"Accept-Encoding": ACCEPTED},
            auto_decompress=False,
            read_bufsize=1 << 17,
            max_line_size=_LONGEST_HEADER,
            max_field_size=_LONGEST_HEADER,
            max_headers=256,
        )
        return session, pool

    async def send(self, method: str, url: URL, headers: CIMultiDict[str], body: bytes) -> UpstreamResponse:
        """Returns when the reply's headers have come."""
        if self._opened is None:
            self._opened = self._open()
        session, pool = self._opened
        lacks_automatic = not all(map(headers.__contains__, _AUTOMATIC))
        while True:
            # The wait for a reply begins once there is a connection. Connecting has time limits of its own.
            with Checkout(pool) as checkout:
                try:
                    response = await session.request(
                        method,
                        url,
                        headers=headers,
                        skip_auto_headers=_AUTOMATIC if lacks_automatic else None,
                        data=body or None,
                        allow_redirects=False,
                        proxy=self._proxy,
                        ssl=self._tls or True,
                    )
                    break
                except BaseException as error:
                    can_send_again = checkout.was_closed_before_request(error)
                    checkout.abort()
                    if not isinstance(error, _FAILURES):
                        raise
                    if not checkout.is_connected:
                        raise self._unreachable(error) from None
                    if not can_send_again:
                        raise _failure(self._name, TimeoutError() if checkout.has_timed_out else error) from None
        # A refusal may come before the request is all sent, and TLS doesn't tell how much of it is left.
        reusable = 200 <= response.status < 300 or (response.status >= 300 and len(body) <= _LARGE_REQUEST)
        reply = _HttpResponse(self._name, response, checkout, self._timeout, reusable=reusable)
        if response.status < 200:
            reply.close()
            raise ProxyError(502, "upstream_broke", f"The call to {self._name} was answered with another protocol.")
        codings = response.headers.getall("Content-Encoding", None)
        return decompressed(reply, ",".join(codings)) if codings else reply

    def _unreachable(self, error: Exception) -> ProxyError:
        cause = getattr(error, "strerror", None) or "no answer"
        advice = "Check its `url`, and the proxy that the environment names." if self._proxy else "Check its `url`."
        if isinstance(error, aiohttp.ClientHttpProxyError):
            cause = f"the proxy on the way answered {error.status}"
        elif isinstance(error, aiohttp.ClientConnectorCertificateError):
            cause = f"its certificate is not trusted ({getattr(error.certificate_error, 'verify_message', 'invalid')})"
            advice = CERTIFICATE_ADVICE
        return ProxyError(502, "upstream_unreachable", f"Can't connect to {self._name}: {cause}. {advice}", retry=True)

    async def close(self) -> None:
        if self._opened:
            await self._opened[0].close()


def _failure(name: str, error: Exception) -> ProxyError:
    """Names only the error's class: aiohttp's messages quote the URL, whose query may hold a key."""
    if isinstance(error, TimeoutError):
        message = f"No word from {name} for longer than `upstream_timeout`."
        return ProxyError(504, "upstream_timeout", message, retry=True)
    return ProxyError(502, "upstream_broke", f"The call to {name} broke off ({type(error).__name__}).", retry=True)


def _relayed(headers: Mapping[str, str]) -> Headers:
    kept = without_headers(headers, _NOT_RELAYED)
    if "".join(itertools.chain.from_iterable(kept)).isprintable():
        return kept
    # aiohttp refuses to write control characters.
    return [(name, value) for name, value in kept if (name + value.replace("\t", "")).isprintable()]


class _HttpResponse:
    """A reply whose headers have come. One timer watches all its reads, so a chunk costs only a look at the clock."""

    def __init__(
        self, name: str, response: aiohttp.ClientResponse, checkout: Checkout, timeout: float, *, reusable: bool
    ) -> None:
        self.status = response.status
        self.headers = _relayed(response.headers)
        self._name = name
        self._response = response
        self._content = response.content
        self._checkout = checkout
        self._timeout = timeout
        self._reusable = reusable
        self._waiting_since: float | None = None
        self._timer: asyncio.TimerHandle | None = None
        if not reusable:
            checkout.forbid_reuse()
        if not self._content.is_eof():
            self._watch()

    def _watch(self) -> None:
        silence = 0 if self._waiting_since is None else time.monotonic() - self._waiting_since
        left = self._timeout - silence
        if self._response.closed:
            return
        if self._checkout.is_sending():
            # A server that refuses a request and closes its side unread would leave asyncio flushing it for ever.
            left = min(left, _POLL_SECONDS)
            if self._checkout.is_closing():
                self._checkout.abort()
        if left > 0:
            self._timer = asyncio.get_running_loop().call_later(left, self._watch)
        else:
            self._content.set_exception(TimeoutError())

    async def read(self) -> bytes:
        self._waiting_since = time.monotonic()
        try:
            return await self._content.readany()
        except _FAILURES as error:
            if arrived := self._arrived_before(error):
                return arrived
            raise _failure(self._name, error) from None
        finally:
            self._waiting_since = None

    def _arrived_before(self, error: Exception) -> bytes:
        """aiohttp reports a break ahead of the bytes that came before it, which may hold the reply's usage."""
        self._content.set_exception(None)  # type: ignore[arg-type]
        try:
            return self._content.read_nowait()
        finally:
            self._content.set_exception(error)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        # After a whole reply, aiohttp has put the connection back, and it may be another request's by now.
        if not (self._reusable and self._content.is_eof()):
            self._checkout.abort()
        self._response.close()

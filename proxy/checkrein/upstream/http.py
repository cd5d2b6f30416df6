"""A provider that speaks the client's API itself."""

import asyncio
import functools
import time
import urllib.request
from collections.abc import Collection

import aiohttp
from yarl import URL

from checkrein.config.settings import is_loopback
from checkrein.errors import ProxyError
from checkrein.upstream.interface import Answer, Headers, Outgoing

CREDENTIAL_HEADERS = frozenset({"authorization", "x-api-key", "api-key", "x-goog-api-key"})
HOP_HEADERS = frozenset(
    [
        "connection",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
        "content-length",
        "content-encoding",
    ]
)
# With a key of ours, these would let a client choose whose account or which route it pays for.
_ACCOUNT_HEADERS = CREDENTIAL_HEADERS | {"openai-organization", "openai-project", "cookie", "x-http-method-override"}
_NOT_RELAYED = HOP_HEADERS | {"alt-svc", "strict-transport-security"}
_CONNECT_SECONDS = 15
# Below the five seconds after which uvicorn and Node close an idle connection: a call can't be sent twice.
_IDLE_SECONDS = 4
_REDACTED = b"[redacted]"


def proxy_for(url: URL) -> str | None:
    """The proxy that the environment names. aiohttp's `trust_env` would also add credentials from ~/.netrc."""
    if is_loopback(url.host or "") or urllib.request.proxy_bypass(f"{url.host}:{url.port}"):
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme)
    if not proxy and not proxies.get("all", "").startswith("socks"):
        proxy = proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


class HttpUpstream:
    def __init__(self, name: str, url: str, api_key: str | None, timeout: float, own_secrets: Collection[str]) -> None:
        self._name = name
        base = URL(url)
        self._query = base.raw_query_string
        self._base = str(base.with_query(None).with_fragment(None)).rstrip("/")
        self._api_key = api_key
        self._holds_key = bool(api_key or base.raw_user)
        self._secret = (api_key or base.password or "").encode()
        self._own_secrets = own_secrets
        self._patience = timeout
        self._proxy = proxy_for(base)
        self._url = functools.lru_cache(16)(self._new_url)
        self._client: aiohttp.ClientSession | None = None

    def _new_url(self, path: str, query: str) -> URL:
        query = "&".join(filter(None, (query, self._query)))
        return URL(f"{self._base}{path}{'?' if query else ''}{query}", encoded=True)

    def _session(self) -> aiohttp.ClientSession:
        if self._client is None:
            self._client = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_SECONDS),
                skip_auto_headers=("User-Agent", "Content-Type", "Accept"),
                max_field_size=1 << 16,
            )
        return self._client

    def _headers(self, outgoing: Outgoing) -> list[tuple[str, str]]:
        headers = []
        for name, value in outgoing.headers:
            lowered = name.lower()
            if self._holds_key and lowered in _ACCOUNT_HEADERS:
                continue
            if value.rpartition(" ")[2] not in self._own_secrets:
                headers.append((name, value))
        if self._api_key and outgoing.api == "messages":
            headers.append(("x-api-key", self._api_key))
        elif self._api_key:
            headers.append(("Authorization", f"Bearer {self._api_key}"))
        return headers

    async def send(self, outgoing: Outgoing) -> Answer:
        url = self._url(outgoing.path, outgoing.query)
        try:
            request = self._session().request(
                outgoing.method,
                url,
                data=outgoing.body or None,
                headers=self._headers(outgoing),
                allow_redirects=False,
                proxy=self._proxy,
            )
            async with asyncio.timeout(self._patience):
                response = await request
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError) as error:
            message = f"Can't connect to the upstream {self._name}: {_cause(error)}."
            advice = "Check its `url`, and the proxy that the environment names." if self._proxy else "Check its `url`."
            raise ProxyError(502, "upstream_unreachable", f"{message} {advice}", retry=True) from None
        except (aiohttp.ClientError, OSError) as error:
            raise _failure(self._name, error) from None
        return _HttpAnswer(self._name, response, self._secret, self._patience)

    async def close(self) -> None:
        if self._client is not None:
            await self._client.close()


def _cause(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy on the way answered {error.status}"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return f"its certificate is not trusted ({getattr(error.certificate_error, 'verify_message', 'invalid')})"
    return getattr(error, "strerror", None) or "no answer"


def _failure(name: str, error: Exception) -> ProxyError:
    if isinstance(error, TimeoutError):
        message = f"The upstream {name} stayed silent for longer than `upstream_timeout`."
        return ProxyError(504, "upstream_timeout", message, retry=True)
    return ProxyError(502, "upstream_broke", f"The upstream {name} broke off ({type(error).__name__}).", retry=True)


class _HttpAnswer:
    def __init__(self, name: str, response: aiohttp.ClientResponse, secret: bytes, patience: float) -> None:
        self._name = name
        self._response = response
        self._content = response.content
        self._patience = patience
        # One timer for the whole reply: aiohttp's `sock_read` would set a new one for every chunk.
        self._waiting_since: float | None = None
        self._timer = (
            None if response.content.is_eof() else asyncio.get_running_loop().call_later(patience, self._watch)
        )
        self.status = response.status
        # A provider's error may quote the key. A short key is a stand-in such as "ollama", which a model may well say.
        self._secret = secret if len(secret) >= (16 if response.ok else 6) else b""
        self._carried = b""
        shown = self._secret.decode() or "\n"
        self.headers: Headers = [
            (name, value)
            for name, value in response.headers.items()
            if (lowered := name.lower()) not in _NOT_RELAYED
            and shown not in value
            and not (secret and lowered == "set-cookie")
            # aiohttp reads control characters, but refuses to write them.
            and (value.isprintable() or value.replace("\t", "").isprintable())
        ]

    def _watch(self) -> None:
        silence = time.monotonic() - self._waiting_since if self._waiting_since else 0
        if silence >= self._patience:
            self._content.set_exception(TimeoutError())
        else:
            self._timer = asyncio.get_running_loop().call_later(max(self._patience - silence, 0.01), self._watch)

    async def read(self) -> bytes:
        try:
            self._waiting_since = time.monotonic()
            chunk = await self._content.readany()
            self._waiting_since = None
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            raise _failure(self._name, error) from None
        if not self._secret:
            return chunk
        if not chunk:
            rest, self._carried = self._carried, b""
            return rest
        return self._redact(self._carried + chunk) or await self.read()

    def _redact(self, chunk: bytes) -> bytes:
        """Holds back an ending that could be the beginning of the key."""
        chunk, self._carried = chunk.replace(self._secret, _REDACTED), b""
        if chunk[-1] in self._secret:
            for length in range(len(self._secret) - 1, 0, -1):
                if chunk.endswith(self._secret[:length]):
                    chunk, self._carried = chunk[:-length], chunk[-length:]
                    break
        return chunk

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._response.content.at_eof():
            self._response.release()
        else:
            self._response.close()

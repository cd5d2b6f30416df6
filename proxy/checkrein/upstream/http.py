"""A provider that speaks the client's API itself."""

import base64
import functools
import re
import ssl
from collections.abc import Collection, Sequence

from multidict import CIMultiDict
from yarl import URL

from checkrein.errors import bad_request
from checkrein.upstream.connections import HostClient
from checkrein.upstream.forwarding import CREDENTIAL_HEADERS as CREDENTIAL_HEADERS
from checkrein.upstream.forwarding import ForwardingRules
from checkrein.upstream.interface import Headers, UpstreamRequest, UpstreamResponse
from checkrein.wire import APIS

_REDACTED = b"[redacted]"
_CONTROL = re.compile("[\x00-\x08\x0a-\x1f\x7f]")
# The server keeps a byte that is not UTF-8 as a surrogate. aiohttp writes only UTF-8, so it is read as HTTP's Latin-1.
_AS_LATIN_1 = {0xDC00 + byte: byte for byte in range(0x80, 0x100)}


class HttpUpstream:
    """An upstream with a `url`. It adds the key that the proxy holds, if any, and keeps that key out of the reply.

    `own_secrets` are the proxy's own keys and its admin token, which never go out.
    """

    def __init__(
        self,
        name: str,
        url: str,
        api_key: str | None,
        timeout: float,
        own_secrets: Collection[str],
        *,
        tls: ssl.SSLContext | None = None,
        forward_headers: Sequence[str] = (),
    ) -> None:
        self._base = base = URL(url)
        self._client = HostClient(name, base, timeout, tls)
        self._api_key = api_key
        self._secret = api_key or base.password or ""
        self._rules = ForwardingRules(name, own_secrets, forward_headers, holds_key=bool(api_key or base.raw_user))
        # An agent sends the same headers all through its run.
        self._address = functools.lru_cache(32)(self._new_address)

    def _new_address(self, api: str, path: str, query: str, given: Headers) -> tuple[URL, CIMultiDict[str]]:
        base = self._base
        headers = [(name, value.translate(_AS_LATIN_1)) for name, value in self._rules.headers(given)]
        if self._api_key:
            headers.append(APIS[api].credential(self._api_key, path))
        elif base.raw_user:
            pair = f"{base.user}:{base.password or ''}"
            headers.append(("Authorization", f"Basic {base64.b64encode(pair.encode()).decode()}"))
        path = APIS[api].upstream_path(base.raw_path, path)
        query = "&".join(filter(None, (self._rules.query(query), base.raw_query_string)))
        for name, value in headers:
            if _CONTROL.search(name + value):
                raise bad_request(f"The header {name!a} holds a control character, which can't be passed on.")
        if " " in path + query or not (path + query).isprintable():
            raise bad_request("The URL holds a space, a control character or a byte that can't be passed on.")
        host = base.host_port_subcomponent or ""
        url = URL.build(scheme=base.scheme, authority=host, path=path, query_string=query, encoded=True)
        return url, CIMultiDict(headers)

    async def send(self, outgoing: UpstreamRequest) -> UpstreamResponse:
        url, headers = self._address(outgoing.api, outgoing.path, outgoing.query, tuple(outgoing.headers))
        response = await self._client.send(outgoing.method, url, headers, outgoing.body)
        return _RedactedResponse(response, self._secret) if self._secret else response

    async def close(self) -> None:
        await self._client.close()


class _RedactedResponse:
    """A reply without the key that the proxy holds, which a provider's error may quote."""

    def __init__(self, response: UpstreamResponse, secret: str) -> None:
        self.status = response.status
        # A short key is a stand-in such as "ollama", which a model may well say.
        secret = secret if len(secret) >= (16 if response.status < 400 else 6) else ""
        self.headers: Headers = [
            (name, value)
            for name, value in response.headers
            if name.lower() != "set-cookie" and not (secret and secret in value)
        ]
        self._response = response
        self._secret = secret.encode()
        self._carried = b""

    async def read(self) -> bytes:
        while chunk := await self._response.read():
            if shown := self._redact(self._carried + chunk) if self._secret else chunk:
                return shown
        rest, self._carried = self._carried, b""
        return rest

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
        self._response.close()

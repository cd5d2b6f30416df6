"""A provider that speaks the client's API itself."""

import functools
from collections.abc import Collection

from yarl import URL

from checkrein.upstream.connections import Host, basic_credentials
from checkrein.upstream.interface import Headers, ShortCut, UpstreamRequest, UpstreamResponse

CREDENTIAL_HEADERS = frozenset({"authorization", "x-api-key", "api-key", "x-goog-api-key"})
# With a key of ours, these would let a client choose whose account or which route it pays for.
_ACCOUNT_HEADERS = CREDENTIAL_HEADERS | {"openai-organization", "openai-project", "cookie", "x-http-method-override"}
_REDACTED = b"[redacted]"


class HttpUpstream:
    def __init__(self, name: str, url: str, api_key: str | None, timeout: float, own_secrets: Collection[str]) -> None:
        self._base = base = URL(url)
        self._host = Host(name, base, timeout)
        self._api_key = api_key
        self._holds_key = bool(api_key or base.raw_user)
        self._secret = api_key or base.password or ""
        self._own_secrets = own_secrets
        # An agent sends the same headers all through its run.
        self._head = functools.lru_cache(32)(self._new_head)

    def _new_head(self, api: str, method: str, path: str, query: str, given: Headers) -> bytes:
        headers = [
            (name, value)
            for name, value in given
            if not (self._holds_key and name.lower() in _ACCOUNT_HEADERS)
            and value.rpartition(" ")[2] not in self._own_secrets
        ]
        if self._api_key and api == "messages":
            headers.append(("x-api-key", self._api_key))
        elif self._api_key:
            headers.append(("Authorization", f"Bearer {self._api_key}"))
        elif self._holds_key:
            headers.append(("Authorization", basic_credentials(self._base)))
        query = "&".join(filter(None, (query, self._base.raw_query_string)))
        return self._host.head(method, f"{self._base.raw_path.rstrip('/')}{path}{'?' if query else ''}{query}", headers)

    async def send(self, outgoing: UpstreamRequest) -> UpstreamResponse:
        head = self._head(outgoing.api, outgoing.method, outgoing.path, outgoing.query, tuple(outgoing.headers))
        exchange = await self._host.send(head, outgoing.body)
        return _Redacted(exchange, self._secret) if self._secret else exchange

    async def close(self) -> None:
        await self._host.close()


class _Redacted:
    """An answer without the key that the proxy holds, which a provider's error may quote."""

    def __init__(self, answer: UpstreamResponse, secret: str) -> None:
        self.status = answer.status
        # A short key is a stand-in such as "ollama", which a model may well say.
        secret = secret if len(secret) >= (16 if answer.status < 400 else 6) else ""
        self.headers: Headers = [
            (name, value)
            for name, value in answer.headers
            if name.lower() != "set-cookie" and not (secret and secret in value)
        ]
        self._answer = answer
        self._secret = secret.encode()
        self._carried = b""

    async def read(self, short_cut: ShortCut | None = None) -> bytes:
        def if_harmless(chunk: bytes) -> bool:
            is_suspect = self._carried or (self._secret and (chunk[-1] in self._secret or self._secret in chunk))
            return not is_suspect and short_cut is not None and short_cut(chunk)

        while chunk := await self._answer.read(if_harmless):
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
        self._answer.close()

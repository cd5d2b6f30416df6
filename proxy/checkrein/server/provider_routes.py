"""The routes that agents call: who is calling, for which session, and on which API."""

import functools
import hashlib
from urllib.parse import quote, unquote

from aiohttp import web

from checkrein.errors import ProxyError, bad_request
from checkrein.pipeline.abandoned import AbandonedCalls
from checkrein.pipeline.context import ClientRequest, RequestContext
from checkrein.pipeline.finalizer import RequestFinalizer
from checkrein.pipeline.handle import handle
from checkrein.pipeline.other_routes import handle_other_route
from checkrein.pipeline.parse import read_session_id
from checkrein.runtime import Runtime
from checkrein.server.bodies import read_body
from checkrein.server.response_writer import HttpResponseWriter
from checkrein.sessions.ids import Caller
from checkrein.upstream.http import CREDENTIAL_HEADERS
from checkrein.upstream.interface import HOP_HEADERS, Headers
from checkrein.wire import APIS
from checkrein.wire.api import Api
from checkrein.wire.endpoint import Endpoint

_BY_PATH = {api.path: api for api in APIS.values()}
_NOT_FORWARDED = HOP_HEADERS | {"host", "expect", "accept-encoding", "content-md5", "content-digest", "forwarded"}
_NOT_FORWARDED_PREFIXES = ("x-checkrein-", "x-forwarded-", "x-original-", "x-rewrite-")


def _fingerprint(key: str) -> bytes:
    """Keys are looked up by their hash, so that the time of a look-up says nothing about them."""
    return hashlib.sha256(key.encode(errors="replace")).digest()


class Target:
    """A path, taken apart. Every spelling that a provider might take for a model call is taken for one here."""

    def __init__(self, raw_path: str) -> None:
        parts = raw_path.lstrip("/").split("/")
        self.prefix: str | None = None
        if len(parts) >= 2 and parts[0] == "s":
            self.prefix, parts = unquote(parts[1], errors="surrogateescape"), parts[2:]
        plain = [part for part in unquote("/".join(parts)).replace("\\", "/").split("/") if part]
        self.escapes = any(part.partition(";")[0].strip() in (".", "..") for part in plain)
        while plain and plain[0].lower() == "v1":
            del plain[0]
        self.path = quote("/" + "/".join(plain), "/:@+,=")
        self.model_api = _BY_PATH.get("/" + "/".join(part.partition(";")[0].strip() for part in plain).lower())

    def family(self, request: web.BaseRequest) -> Api:
        if self.path.startswith("/messages") or "anthropic-version" in request.headers:
            return APIS["messages"]
        return APIS["responses" if self.path.startswith(("/responses", "/conversations")) else "chat"]


_usual_target = functools.lru_cache(1_024)(Target)


class ProviderRoutes:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self._abandoned = AbandonedCalls()
        self._callers = {_fingerprint(key.key): Caller(key.name, key.team) for key in runtime.settings.keys}

    def _caller(self, request: web.BaseRequest) -> Caller:
        if not self.runtime.settings.requires_keys:
            return Caller()
        for name in CREDENTIAL_HEADERS:
            value = request.headers.get(name, "").strip()
            key = value[7:].strip() if value[:7].lower() == "bearer " else value
            if key and (caller := self._callers.get(_fingerprint(key))):
                return caller
        raise ProxyError(401, "invalid_api_key", "This proxy needs one of its own `keys` as the API key.")

    async def serve(self, request: web.BaseRequest, *, draining: bool) -> web.StreamResponse:
        runtime, path = self.runtime, request.rel_url.raw_path
        target = _usual_target(path) if len(path) < 300 else Target(path)
        api = target.model_api or target.family(request)
        writer = HttpResponseWriter(request, runtime.settings.upstream_timeout)
        caller = Caller()
        try:
            _refuse_misuse(request, target, draining)
            caller = self._caller(request)
            body = await read_body(request, runtime.settings.upstream_timeout)
        except ProxyError as error:
            client = ClientRequest(api=api, body=b"", caller=caller, headers=request.headers, prefix=target.prefix)
            context = RequestContext.begin(runtime, client, writer)
            async with RequestFinalizer(context, api.name if target.model_api else "other"):
                read_session_id(context)
                raise error
        else:
            is_model_call = target.model_api and request.method == "POST"
            client = ClientRequest(
                api=api,
                body=body,
                caller=caller,
                headers=request.headers,
                forwarded=_forwarded(request, target),
                prefix=target.prefix,
                endpoint=Endpoint(api.path if is_model_call else target.path, request.rel_url.raw_query_string),
                method=request.method,
            )
            await self._abandoned.serve(runtime, client, writer, handle if is_model_call else handle_other_route)
        return web.Response(status=499) if writer.response is None else writer.response


def _refuse_misuse(request: web.BaseRequest, target: Target, draining: bool) -> None:
    headers = request.headers
    # Any page can post to loopback, and DNS rebinding makes it look like the same origin, so no page is let in.
    if "Origin" in headers or headers.get("Sec-Fetch-Site", "none") != "none":
        raise ProxyError(403, "cross_origin", "Requests from web pages are refused.")
    if headers.get("Upgrade", "").lower() == "websocket":
        raise ProxyError(
            426, "websocket_not_supported", "The proxy speaks HTTP only. Send the request again over HTTP."
        )
    if target.escapes:
        raise bad_request("A path can't hold `.` or `..`.", "invalid_path")
    if target.path == "/":
        raise ProxyError(404, "not_found", "This is checkrein. Point an agent's base URL at /v1.")
    if draining:
        raise ProxyError(503, "shutting_down", "The proxy is shutting down. Try again.", retry=True)


@functools.lru_cache(256)
def _is_for_provider(name: str, connection: str) -> bool:
    """`connection` is that header's value, which may name others that concern only this hop."""
    name, own = name.lower(), map(str.strip, connection.lower().split(","))
    return not (name in _NOT_FORWARDED or name.startswith(_NOT_FORWARDED_PREFIXES) or name in own)


def _forwarded(request: web.BaseRequest, target: Target) -> Headers:
    connection = request.headers.get("Connection", "")
    headers = [header for header in request.headers.items() if _is_for_provider(header[0], connection)]
    if target.model_api and "json" not in request.headers.get("Content-Type", ""):
        # The proxy read the body as JSON, so the provider must not read it as anything else.
        headers = [
            *(header for header in headers if header[0].lower() != "content-type"),
            ("Content-Type", "application/json"),
        ]
    return headers

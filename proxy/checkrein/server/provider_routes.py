"""The routes that agents call: who is calling, for which session, and on which API."""

import functools
import hashlib

from aiohttp import web

from checkrein.errors import ProxyError, bad_request
from checkrein.pipeline.abandoned import AbandonedCalls
from checkrein.pipeline.context import ClientRequest, RequestContext
from checkrein.pipeline.finalizer import RequestFinalizer
from checkrein.pipeline.handle import handle
from checkrein.pipeline.other_routes import handle_other_route
from checkrein.pipeline.parse import read_session_id
from checkrein.pipeline.workers import off_loop_if
from checkrein.runtime import Runtime
from checkrein.server.array_writer import ArrayResponseWriter
from checkrein.server.bodies import read_body
from checkrein.server.request_path import RequestPath
from checkrein.server.response_writer import HttpResponseWriter
from checkrein.sessions.ids import Caller
from checkrein.upstream.http import CREDENTIAL_HEADERS
from checkrein.upstream.interface import HOP_HEADERS, Headers
from checkrein.wire.endpoint import Endpoint
from checkrein.wire.gemini.urls import streams_an_array

_LARGE_BODY = 1 << 16
_NOT_FORWARDED = HOP_HEADERS | {"host", "expect", "accept-encoding", "content-md5", "content-digest", "forwarded"}
_NOT_FORWARDED_PREFIXES = ("x-checkrein-", "x-forwarded-", "x-original-", "x-rewrite-")

_usual_path = functools.lru_cache(1_024)(RequestPath)


def _fingerprint(key: str) -> bytes:
    """Keys are looked up by their hash, so that the time of a look-up says nothing about them."""
    return hashlib.sha256(key.encode(errors="replace")).digest()


class ProviderRoutes:
    """Checks a request's caller, reads its body, and hands it to the pipeline."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self._abandoned = AbandonedCalls()
        self._callers = {_fingerprint(key.key): Caller(key.name, key.team) for key in runtime.settings.keys}

    def _caller(self, request: web.BaseRequest) -> Caller:
        if not self.runtime.settings.requires_keys:
            return Caller()
        given = [*(request.headers.get(name, "") for name in CREDENTIAL_HEADERS), request.query.get("key", "")]
        for value in map(str.strip, given):
            key = value[7:].strip() if value[:7].lower() == "bearer " else value
            if key and (caller := self._callers.get(_fingerprint(key))):
                return caller
        raise ProxyError(401, "invalid_api_key", "This proxy needs one of its own `keys` as the API key.")

    async def serve(self, request: web.BaseRequest, *, draining: bool) -> web.StreamResponse:
        runtime, url = self.runtime, request.rel_url
        path = _usual_path(url.raw_path) if len(url.raw_path) < 300 else RequestPath(url.raw_path)
        api = path.model_api or path.family(request.headers, url.query)
        endpoint = path.endpoint(url.raw_query_string)
        writer_type = ArrayResponseWriter if streams_an_array(endpoint) else HttpResponseWriter
        writer = writer_type(request, runtime.settings.upstream_timeout)
        caller = Caller()
        try:
            _refuse_misuse(request, path, draining)
            caller = self._caller(request)
            body = await read_body(request, runtime.settings.upstream_timeout)
        except ProxyError as error:
            client = ClientRequest(api=api, body=b"", caller=caller, headers=request.headers, prefix=path.session)
            context = RequestContext.begin(runtime, client, writer)
            async with RequestFinalizer(context, api.name if path.model_api else "other"):
                read_session_id(context)
                raise error
        else:
            is_model_call = path.model_api is not None and request.method == "POST"
            if is_model_call and endpoint.path != api.path:
                is_model_call = await off_loop_if(len(body) > _LARGE_BODY, lambda: api.is_call(endpoint, body))
            if not is_model_call:
                api = path.family(request.headers, url.query)
                endpoint = Endpoint(path.other_route(api), endpoint.query)
            client = ClientRequest(
                api=api,
                body=body,
                caller=caller,
                headers=request.headers,
                forwarded=_forwarded(request, is_model_call=is_model_call),
                prefix=path.session,
                endpoint=endpoint,
                method=request.method,
            )
            await self._abandoned.serve(runtime, client, writer, handle if is_model_call else handle_other_route)
        return web.Response(status=499) if writer.response is None else writer.response


def _refuse_misuse(request: web.BaseRequest, path: RequestPath, draining: bool) -> None:
    headers = request.headers
    # Any page can post to loopback, and DNS rebinding makes it look like the same origin, so no page is let in.
    if "Origin" in headers or headers.get("Sec-Fetch-Site", "none") != "none":
        raise ProxyError(403, "cross_origin", "Requests from web pages are refused.")
    if headers.get("Upgrade", "").lower() == "websocket":
        raise ProxyError(
            426, "websocket_not_supported", "The proxy speaks HTTP only. Send the request again over HTTP."
        )
    if path.escapes:
        raise bad_request("A path can't hold `.` or `..`.", "invalid_path")
    if path.is_root:
        raise ProxyError(404, "not_found", "This is checkrein. Point an agent's base URL at /v1.")
    if draining:
        raise ProxyError(503, "shutting_down", "The proxy is shutting down. Try again.", retry=True)


@functools.lru_cache(256)
def _is_for_provider(name: str, connection: str) -> bool:
    """`connection` is that header's value, which may name others that concern only this hop."""
    name, own = name.lower(), map(str.strip, connection.lower().split(","))
    return not (name in _NOT_FORWARDED or name.startswith(_NOT_FORWARDED_PREFIXES) or name in own)


def _forwarded(request: web.BaseRequest, *, is_model_call: bool) -> Headers:
    connection = request.headers.get("Connection", "")
    headers = [header for header in request.headers.items() if _is_for_provider(header[0], connection)]
    if is_model_call and "json" not in request.headers.get("Content-Type", ""):
        # The proxy read the body as JSON, so the provider must not read it as anything else.
        headers = [
            *(header for header in headers if header[0].lower() != "content-type"),
            ("Content-Type", "application/json"),
        ]
    return headers

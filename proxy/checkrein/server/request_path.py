"""What a request's URL asks for: which session, which API, and whether it is a model call."""

from collections.abc import Mapping
from urllib.parse import unquote

from msgspec.structs import replace

from checkrein.wire import APIS
from checkrein.wire.api import Api
from checkrein.wire.endpoint import VERSION, Endpoint, quote_path

_GEMINI = APIS["gemini"]
_GOOGLES_HEADERS = ("x-goog-api-key", "x-goog-api-client")


class RequestPath:
    """A path, taken apart. Every spelling that a provider might take for a model call is taken for one here.

    `/s/ID` in front names a session. A `/v1` after it is the proxy's own, and the upstream's `url` has what replaces
    it. Only in Gemini's API does the client choose the version, so there it is kept.
    """

    def __init__(self, raw_path: str) -> None:
        parts = raw_path.lstrip("/").split("/")
        self.session: str | None = None
        if len(parts) >= 2 and parts[0] == "s":
            self.session, parts = unquote(parts[1], errors="surrogateescape"), parts[2:]
        given = [part for part in unquote("/".join(parts)).replace("\\", "/").split("/") if part]
        self.escapes = any(_plain(part) in (".", "..") for part in given)
        start = next((place for place, part in enumerate(given) if part.lower() != "v1"), len(given))
        self._segments = given[start:]
        names_version = bool(self._segments and VERSION.fullmatch(self._segments[0]))
        self._versioned = ["v1", *self._segments] if start and not names_version else self._segments
        self.is_root = not self._segments
        self.own_route = "/".join(self._segments[1:]) if self._segments[:1] == ["checkrein"] else None
        """What follows `/checkrein/`. The proxy answers these itself."""
        self.model_api: Api | None = None
        """The API whose model calls have such a path."""
        self._endpoint = Endpoint()
        for api in APIS.values():
            segments = [plain for part in self._segments_for(api) if (plain := _plain(part))]
            if segments and (endpoint := api.match(segments, "")):
                self.model_api, self._endpoint = api, endpoint
                break

    def _segments_for(self, api: Api) -> list[str]:
        return self._versioned if api is _GEMINI else self._segments

    def endpoint(self, query: str) -> Endpoint:
        """For a model call. Its path is in the plain spelling, so that the provider reads it as the proxy did."""
        return replace(self._endpoint, query=query) if query else self._endpoint

    def other_route(self, api: Api) -> str:
        """The path to forward, for a request that is not a model call."""
        return quote_path(self._segments_for(api))

    def family(self, headers: Mapping[str, str], query: Mapping[str, str]) -> Api:
        """The API whose upstream serves a route that is not a model call, and whose errors its client reads."""
        segments = self._segments
        if "anthropic-version" in headers or segments[:1] == ["messages"]:
            return APIS["messages"]
        if "openai" not in segments and (
            "key" in query
            or any(name in headers for name in _GOOGLES_HEADERS)
            or any(segment.startswith(("v1beta", "v1alpha", "v1internal")) for segment in segments[:2])
        ):
            return _GEMINI
        return APIS["responses" if "responses" in segments or "conversations" in segments else "chat"]


def _plain(segment: str) -> str:
    """Some servers ignore what follows a semicolon, and white space."""
    return segment.partition(";")[0].strip()

"""What the pipeline needs from an upstream."""

from collections.abc import Callable, Sequence
from typing import Protocol

from msgspec import Struct

from checkrein.wire.views import ParsedResponse

Headers = Sequence[tuple[str, str]]
ShortCut = Callable[[bytes], bool]
"""Takes some bytes of a body as they arrive, if it can, and says whether it has."""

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


class UpstreamRequest(Struct, frozen=True):
    """A request for a provider, in the format of the client's API."""

    api: str
    """`chat`, `responses` or `messages`: the API of this route, or the one whose family it belongs to."""
    path: str
    """After the base URL, such as `/chat/completions` or `/embeddings`."""
    body: bytes
    model: str = ""
    headers: Headers = ()
    """The client's, without those that concern only the hop to the proxy."""
    method: str = "POST"
    query: str = ""
    purpose: str = ""
    """Why the proxy makes this call, if it is not the client's own. With the next, it lets a recording answer."""
    counted_input: int = 0


class UpstreamResponse(Protocol):
    """A provider's reply, in the format of the client's API. An error status is an answer like any other."""

    @property
    def status(self) -> int: ...

    @property
    def headers(self) -> Headers:
        """Those to pass on to the client, `Content-Type` among them."""

    async def read(self, short_cut: ShortCut | None = None) -> bytes:
        """The next bytes of the body as they arrive; empty at its end. Raises `ProxyError` if it breaks off.

        While it waits, it may offer them to `short_cut` first, and then waits on if that takes them.
        """

    def close(self) -> None:
        """Releases the connection, and ends the provider's work if the body was not read to its end."""


class RecordedResponse(Struct, frozen=True):
    """An answer that was read long ago, and is now replayed."""

    parsed: ParsedResponse
    status: int = 200
    headers: Headers = ()

    async def read(self, short_cut: ShortCut | None = None) -> bytes:
        return b""

    def close(self) -> None:
        pass


class Upstream(Protocol):
    async def send(self, outgoing: UpstreamRequest) -> UpstreamResponse:
        """Raises `ProxyError`, with the code `upstream_unreachable` only if the provider can't have got the request."""

    async def close(self) -> None: ...

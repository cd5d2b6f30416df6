"""A provider's compressed reply, decompressed a bounded piece at a time.

aiohttp's own decompression would pass a gzip body that is cut off for a whole one.
"""

import zlib

from checkrein.errors import ProxyError
from checkrein.upstream.interface import UpstreamResponse

ACCEPTED = "gzip, deflate"

_CODINGS = frozenset({"gzip", "x-gzip", "deflate", "br", "zstd", "compress"})
_PIECE = 1 << 18
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


def decompressed(response: UpstreamResponse, content_encoding: str) -> UpstreamResponse:
    """A value that names no compression, such as a server's mistaken "UTF-8", is passed over."""
    codings = [name for part in content_encoding.lower().split(",") if (name := part.strip()) in _CODINGS]
    return _DecompressedResponse(response, ", ".join(codings)) if codings else response


def _unreadable(cause: str, *, retry: bool = True) -> ProxyError:
    return ProxyError(502, "upstream_broke", f"The upstream's compressed reply can't be read: {cause}.", retry=retry)


class _DecompressedResponse:
    def __init__(self, response: UpstreamResponse, coding: str) -> None:
        self.status, self.headers = response.status, response.headers
        self._response = response
        self._coding = coding
        self._decompressor: zlib._Decompress | None = None
        self._compressed = b""

    async def read(self) -> bytes:
        while not (part := self._decompress()):
            if not self._compressed:
                self._compressed = await self._response.read()
                if not self._compressed and self._decompressor and not self._decompressor.eof:
                    raise _unreadable("it is cut off")
                if not self._compressed:
                    break
        return part

    def _decompress(self) -> bytes:
        if self._decompressor and self._decompressor.eof:
            self._compressed = self._compressed.lstrip(b"\0\r\n\t ")  # Padding, before the end or a further member.
        if self._decompressor is None or self._decompressor.eof:
            if not self._compressed:
                return b""
            self._decompressor = zlib.decompressobj(self._window())
        try:
            part = self._decompressor.decompress(self._compressed, _PIECE)
        except zlib.error as error:
            raise _unreadable(str(error)) from None
        self._compressed = (
            self._decompressor.unused_data if self._decompressor.eof else self._decompressor.unconsumed_tail
        )
        return part

    def _window(self) -> int:
        if self._coding not in ("gzip", "x-gzip", "deflate"):
            raise _unreadable(f"it is in {self._coding}, and only {ACCEPTED} were accepted", retry=False)
        # Some servers send deflate without zlib's header, which names its method by an 8.
        return -zlib.MAX_WBITS if self._coding == "deflate" and self._compressed[0] & 0xF != 8 else _GZIP_OR_ZLIB

    def close(self) -> None:
        self._response.close()

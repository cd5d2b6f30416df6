"""A provider's compressed reply, unpacked a bounded piece at a time."""

import zlib

from checkrein.errors import ProxyError
from checkrein.upstream.interface import ShortCut, UpstreamResponse

ACCEPTED = "gzip, deflate"

_CODINGS = frozenset({"gzip", "x-gzip", "deflate", "br", "zstd", "compress"})
_PIECE = 1 << 18
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


def unpacked(answer: UpstreamResponse, content_encoding: str) -> UpstreamResponse:
    """A value that names no compression, such as a server's mistaken "UTF-8", is passed over."""
    codings = [name for part in content_encoding.lower().split(",") if (name := part.strip()) in _CODINGS]
    return _Unpacked(answer, ", ".join(codings)) if codings else answer


def _unreadable(cause: str, *, retry: bool = True) -> ProxyError:
    return ProxyError(502, "upstream_broke", f"The upstream's compressed reply can't be read: {cause}.", retry=retry)


class _Unpacked:
    def __init__(self, answer: UpstreamResponse, coding: str) -> None:
        self.status, self.headers = answer.status, answer.headers
        self._answer = answer
        self._coding = coding
        self._unpacker: zlib._Decompress | None = None
        self._packed = b""

    async def read(self, short_cut: ShortCut | None = None) -> bytes:
        while not (part := self._unpack()):
            if not self._packed:
                self._packed = await self._answer.read()
                if not self._packed and self._unpacker and not self._unpacker.eof:
                    raise _unreadable("it is cut off")
                if not self._packed:
                    break
        return part

    def _unpack(self) -> bytes:
        if self._unpacker and self._unpacker.eof:
            self._packed = self._packed.lstrip(b"\0\r\n\t ")  # Padding, before the end or a further member.
        if self._unpacker is None or self._unpacker.eof:
            if not self._packed:
                return b""
            self._unpacker = zlib.decompressobj(self._window())
        try:
            part = self._unpacker.decompress(self._packed, _PIECE)
        except zlib.error as error:
            raise _unreadable(str(error)) from None
        self._packed = self._unpacker.unused_data if self._unpacker.eof else self._unpacker.unconsumed_tail
        return part

    def _window(self) -> int:
        if self._coding not in ("gzip", "x-gzip", "deflate"):
            raise _unreadable(f"it is in {self._coding}, and only {ACCEPTED} were accepted", retry=False)
        # Some servers send deflate without zlib's header, which names its method by an 8.
        return -zlib.MAX_WBITS if self._coding == "deflate" and self._packed[0] & 0xF != 8 else _GZIP_OR_ZLIB

    def close(self) -> None:
        self._answer.close()

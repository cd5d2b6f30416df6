"""A provider's compressed reply, unpacked a bounded piece at a time."""

import zlib

from checkrein.errors import ProxyError
from checkrein.upstream.interface import Answer, ShortCut

ACCEPTED = "gzip, deflate"

_PIECE = 1 << 18
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


def _unreadable(cause: str) -> ProxyError:
    return ProxyError(502, "upstream_broke", f"The upstream's compressed reply can't be read: {cause}.", retry=True)


class Unpacked:
    def __init__(self, answer: Answer, encoding: str) -> None:
        self.status, self.headers = answer.status, answer.headers
        self._answer = answer
        self._encoding = encoding
        self._unpacker: zlib._Decompress | None = None
        self._packed = b""

    async def read(self, short_cut: ShortCut | None = None) -> bytes:
        while True:
            self._packed = self._packed or await self._answer.read()
            if not self._packed and (self._unpacker is None or self._unpacker.eof):
                return b""
            is_last = not self._packed
            if piece := self._unpack():
                return piece
            if is_last and not (self._unpacker and self._unpacker.eof):
                raise _unreadable("it is cut off")

    def _unpack(self) -> bytes:
        if self._encoding not in ("gzip", "x-gzip", "deflate"):
            raise _unreadable(f"its Content-Encoding is none of {ACCEPTED}")
        if self._unpacker is None or self._unpacker.eof:
            # Some servers send deflate without zlib's header, which names its method by an 8.
            is_raw = self._encoding == "deflate" and self._packed[0] & 0xF != 8
            self._unpacker = zlib.decompressobj(-zlib.MAX_WBITS if is_raw else _GZIP_OR_ZLIB)
        try:
            piece = self._unpacker.decompress(self._packed, _PIECE)
        except zlib.error as error:
            raise _unreadable(str(error)) from None
        self._packed = self._unpacker.unused_data if self._unpacker.eof else self._unpacker.unconsumed_tail
        return piece

    def close(self) -> None:
        self._answer.close()

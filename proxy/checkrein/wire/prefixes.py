"""Finds the request that a body extends, so that only its new bytes have to be read."""

import secrets
import threading
from typing import Generic, TypeVar

T = TypeVar("T")

STAND_IN = b"%d" % (10**17 + secrets.randbelow(10**17))
"""Takes the place of the known items while the rest of a body is parsed. No client can know it."""

_STRIDE = 4_096
_WINDOW = 256
_MOST_PROBES = 64
_SMALLEST = 2 * _STRIDE
_LARGEST = 16 << 20
# By number too, since a run that has ended leaves its prefix behind. Only very long histories reach the size.
_MOST = 40
_MOST_BYTES = 96 << 20

_Key = tuple[str, int, bytes]


class Prefix(Generic[T]):
    """A body up to the end of its last item, with what was made of it."""

    def __init__(self, body: bytes, start: int, end: int, items: list[bytes], parsed: T) -> None:
        self.raw = memoryview(body)[:end]
        self.start = start
        """Where the array of items opens."""
        self.items = items
        self.parsed = parsed


class Prefixes(Generic[T]):
    """A prefix is filed under its bytes before the last multiple of the stride, where a longer body has them too."""

    def __init__(self) -> None:
        self._filed: dict[_Key, list[Prefix[T]]] = {}
        self._sizes: dict[Prefix[T], tuple[_Key, int]] = {}
        """Oldest first."""
        self._bytes = 0
        self._lock = threading.Lock()

    @staticmethod
    def _key(api: str, body: bytes | memoryview, length: int) -> _Key:
        at = length - length % _STRIDE
        return api, at, bytes(body[at - _WINDOW : at])

    def find(self, api: str, body: bytes) -> Prefix[T] | None:
        if _SMALLEST <= len(body) <= _LARGEST:
            for length in range(len(body), _SMALLEST - _STRIDE, -_STRIDE)[:_MOST_PROBES]:
                for prefix in self._filed.get(self._key(api, body, length)) or ():
                    if body.startswith(prefix.raw):
                        return prefix
        return None

    @staticmethod
    def is_worth_filing(body: bytes) -> bool:
        return _SMALLEST <= len(body) <= _LARGEST

    def file(self, api: str, prefix: Prefix[T], instead_of: Prefix[T] | None) -> None:
        if len(prefix.raw) < _STRIDE:
            return
        key = self._key(api, prefix.raw, len(prefix.raw))
        size = 3 * len(prefix.raw) + 500 * len(prefix.items)  # Its body, its items, and their texts.
        with self._lock:
            if instead_of is not None and instead_of in self._sizes:
                self._drop(instead_of)
            self._filed[key] = [prefix, *self._filed.get(key, ())]
            self._sizes[prefix] = key, size
            self._bytes += size
            while len(self._sizes) > _MOST or self._bytes > _MOST_BYTES:
                self._drop(next(iter(self._sizes)))

    def _drop(self, prefix: Prefix[T]) -> None:
        key, size = self._sizes.pop(prefix)
        self._bytes -= size
        if others := [other for other in self._filed[key] if other is not prefix]:
            self._filed[key] = others
        else:
            del self._filed[key]

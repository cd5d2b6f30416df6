"""Finds the request that a body extends, so that only its new bytes have to be read."""

import secrets
from typing import Generic, TypeVar

from checkrein.cache import Cache

T = TypeVar("T")

STAND_IN = b"%d" % (10**17 + secrets.randbelow(10**17))
"""Takes the place of the known items while the rest of a body is parsed. No client can know it."""

_STRIDE = 4_096
_WINDOW = 256
_MOST_PROBES = 64
_MOST_ALIKE = 4
_SMALLEST = 2 * _STRIDE
_LARGEST = 2 << 20


class Prefix(Generic[T]):
    """A body up to the end of its last item, with what was made of it."""

    def __init__(self, body: bytes, start: int, end: int, items: list[bytes], reading: T) -> None:
        self.raw = memoryview(body)[:end]
        self.start = start
        """Where the array of items opens."""
        self.items = items
        self.reading = reading


class Prefixes(Generic[T]):
    """A prefix is filed under its bytes before the last multiple of the stride, where a longer body has them too."""

    def __init__(self, max_bytes: int) -> None:
        self._filed: Cache[tuple[str, int, bytes], list[Prefix[T]]] = Cache(max_bytes)

    @staticmethod
    def _key(api: str, body: bytes | memoryview, length: int) -> tuple[str, int, bytes]:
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
        if instead_of is not None:
            self._change(api, instead_of, add=False)
        if len(prefix.raw) >= _STRIDE:
            self._change(api, prefix, add=True)

    def _change(self, api: str, prefix: Prefix[T], *, add: bool) -> None:
        key = self._key(api, prefix.raw, len(prefix.raw))
        alike = [other for other in self._filed.get(key) or () if other is not prefix]
        alike = [prefix, *alike][:_MOST_ALIKE] if add else alike
        self._filed.discard(key)
        if alike:
            # Its body, its items, and their texts.
            self._filed.put(key, alike, sum(3 * len(other.raw) + 500 * len(other.items) for other in alike))

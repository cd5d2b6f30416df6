"""Finds the request that a body extends, so that only its new bytes have to be read.

An agent sends its whole history with every call. Of each run's last body, the proxy remembers a hash of the bytes up to
the end of the history, where each item lay, and what it made of them. It keeps none of the bytes.
"""

import random
import re
import secrets
import threading
import time
from collections.abc import Sequence
from typing import Generic, TypeVar

from xxhash import xxh3_128

from checkrein.digests import quick_hash

T = TypeVar("T")

STAND_IN = b"%d" % (10**17 + secrets.randbelow(10**17))
"""Takes the place of the known items while the rest of a body is parsed. No client can know it."""

CACHE_MARK = b'"cache_control"'
LIFETIME = b'"ttl"'
BILLED_IN_HISTORY = (b'"input_audio', b'"audio/', b'"prompt_cache_breakpoint')
PDF_OPENINGS = (b'"JVBER', b'"data:')
"""How a string begins that may hold a PDF: as base64, or as a URL."""
MARKERS = (CACHE_MARK, LIFETIME, *BILLED_IN_HISTORY, *PDF_OPENINGS)
"""Rare bytes. A body that lacks one needn't be searched for what it would show."""

# They all begin with a quote, which makes this one fast pass.
_ANY_MARKER = re.compile(b"|".join(map(re.escape, MARKERS)))
_STRIDE = 4_096
_WINDOW = 256
_MOST_PROBES = 64
_MOST_CANDIDATES = 2_000
_SMALLEST = 2 * _STRIDE
_LARGEST = 16 << 20
_MOST_BYTES = 768 << 20
# A body that extends no other may be a single call, so such prefixes get only a part of the room.
_MOST_FIRST_BYTES = 256 << 20
# Runs take turns. If each newcomer displaced a prefix, most would be dropped before their run's next turn.
_CHANCE_TO_DISPLACE = 1 / 8
_BYTES_PER_ITEM = 900
_HASHER_BYTES = 700
# A run that has ended leaves its prefix behind. That is kept for so many times the run's last wait between requests,
# within these bounds. A run that was only slow then has its history read whole, once.
_WAITS_KEPT = 20
_LEAST_SECONDS = 5
_MOST_SECONDS = 900

_Key = tuple[str, int, int]


class Prefix(Generic[T]):
    """A body up to the end of one of its items, with what was made of it."""

    def __init__(
        self,
        body: bytes,
        start: int,
        spans: Sequence[slice],
        parsed: T,
        base: "Prefix[T] | None",
        markers: frozenset[bytes],
    ) -> None:
        """`base` is a shorter prefix of the same body. `markers` are those of the whole body."""
        self.start = start
        """Where the array of items opens."""
        self.spans = spans
        self.end: int = spans[-1].stop
        self.parsed = parsed
        self.tail = body[max(self.end - 64, 0) : self.end]
        self.hasher: xxh3_128 = base.hasher.copy() if base else quick_hash()
        self.hasher.update(memoryview(body)[base.end if base else 0 : self.end])
        self.key = self.hasher.digest()
        self.markers = markers
        self.is_first = base is None
        """Whether its body extends no known one, so that nothing shows yet that a run will go on from it."""
        self.size = self.end + _BYTES_PER_ITEM * len(spans) + _HASHER_BYTES
        """About what its parsed texts take."""
        self.made: float = time.monotonic()
        kept = _WAITS_KEPT * (self.made - base.made) if base else _MOST_SECONDS
        self.expires: float = self.made + min(max(kept, _LEAST_SECONDS), _MOST_SECONDS)


def markers_in(body: bytes, prefix: Prefix[T] | None) -> frozenset[bytes]:
    """Those of `MARKERS` that the body may have. Only what follows its prefix is searched."""
    start, known = (prefix.end, prefix.markers) if prefix else (0, frozenset())
    if first := _ANY_MARKER.search(body, start):
        return known.union(marker for marker in MARKERS if body.find(marker, first.start()) >= 0)
    return known


class Prefixes(Generic[T]):
    """A prefix is filed under its bytes before the last multiple of the stride, where a longer body has them too."""

    def __init__(self) -> None:
        self._filed: dict[_Key, list[Prefix[T]]] = {}
        self._keys: dict[Prefix[T], _Key] = {}
        self._bytes = 0
        self._first_bytes = 0
        self._next_sweep = 0.0
        self._lock = threading.Lock()

    @staticmethod
    def _key(api: str, body: bytes, length: int) -> _Key:
        at = length - length % _STRIDE
        return api, at, hash(body[at - _WINDOW : at])  # This only narrows the search. `Prefix.key` decides.

    def find(self, api: str, body: bytes) -> Prefix[T] | None:
        if not self.is_worth_filing(body):
            return None
        keys: dict[int, bytes] = {}
        for length in range(len(body), _SMALLEST - _STRIDE, -_STRIDE)[:_MOST_PROBES]:
            for prefix in self._filed.get(self._key(api, body, length)) or ():
                if body.endswith(prefix.tail, 0, prefix.end) and prefix.end <= len(body):
                    if prefix.end not in keys:
                        keys[prefix.end] = quick_hash(memoryview(body)[: prefix.end]).digest()
                    if keys[prefix.end] == prefix.key:
                        return prefix
        return None

    @staticmethod
    def is_worth_filing(body: bytes) -> bool:
        return _SMALLEST <= len(body) <= _LARGEST

    def file(self, api: str, body: bytes, prefix: Prefix[T], instead_of: Prefix[T] | None) -> None:
        if prefix.end < _STRIDE:
            return
        key = self._key(api, body, prefix.end)
        with self._lock:
            if instead_of is not None and instead_of in self._keys:
                self._drop(instead_of)
            if prefix.made >= self._next_sweep:
                self._next_sweep = prefix.made + 1
                for ended in [other for other in self._keys if other.expires < prefix.made]:
                    self._drop(ended)
            if prefix.is_first and self._in_the_way_of(prefix) and random.random() > _CHANCE_TO_DISPLACE:
                return
            while others := self._in_the_way_of(prefix):
                self._drop(random.choice(others))  # At random, for the reason that `Cache` gives.
            if len(self._filed.get(key, ())) >= _MOST_CANDIDATES:
                self._drop(self._filed[key][-1])
            self._filed[key] = [prefix, *self._filed.get(key, ())]
            self._keys[prefix] = key
            self._bytes += prefix.size
            self._first_bytes += prefix.size * prefix.is_first

    def _in_the_way_of(self, prefix: Prefix[T]) -> list[Prefix[T]]:
        """Those of which one must go to make room for it. Empty if it fits."""
        if prefix.is_first and self._first_bytes + prefix.size > _MOST_FIRST_BYTES:
            return [other for other in self._keys if other.is_first]
        return list(self._keys) if self._bytes + prefix.size > _MOST_BYTES else []

    def _drop(self, prefix: Prefix[T]) -> None:
        key = self._keys.pop(prefix)
        self._bytes -= prefix.size
        self._first_bytes -= prefix.size * prefix.is_first
        if others := [other for other in self._filed[key] if other is not prefix]:
            self._filed[key] = others
        else:
            del self._filed[key]

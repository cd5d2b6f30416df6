"""A cache bounded by bytes."""

from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")

_ENTRY_BYTES = 200


class Cache(Generic[K, V]):
    """Keeps what was used lately, in two generations: when the young one is full, the old one is dropped.

    A hit costs one dictionary look-up, and a race between threads can lose an entry but not corrupt one.
    """

    def __init__(self, max_bytes: int) -> None:
        self._generation_bytes = max_bytes // 2
        self._young: dict[K, tuple[V, int]] = {}
        self._old: dict[K, tuple[V, int]] = {}
        self._bytes = 0

    def get(self, key: K) -> V | None:
        if entry := self._young.get(key):
            return entry[0]
        if entry := self._old.get(key):
            self.put(key, *entry)
            return entry[0]
        return None

    def put(self, key: K, value: V, size: int) -> None:
        if size > self._generation_bytes:
            self.discard(key)
            return
        self._bytes += size + _ENTRY_BYTES
        if self._bytes > self._generation_bytes:
            self._old, self._young, self._bytes = self._young, {}, size + _ENTRY_BYTES
        self._young[key] = value, size

    def discard(self, key: K) -> None:
        self._young.pop(key, None)
        self._old.pop(key, None)

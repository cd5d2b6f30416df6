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
        self._young: dict[K, V] = {}
        self._young_sizes: dict[K, int] = {}
        self._old: dict[K, V] = {}
        self._old_sizes: dict[K, int] = {}
        self._bytes = 0

    def get(self, key: K) -> V | None:
        value = self._young.get(key)
        if value is None:
            value = self._old.get(key)
            if value is not None:
                self.put(key, value, self._old_sizes.get(key, 0))
        return value

    def put(self, key: K, value: V, size: int) -> None:
        if size > self._generation_bytes:
            self.discard(key)
            return
        if self._bytes + size > self._generation_bytes:
            self._old, self._old_sizes = self._young, self._young_sizes
            self._young, self._young_sizes, self._bytes = {}, {}, 0
        self._young[key] = value
        self._bytes += size - self._young_sizes.get(key, -_ENTRY_BYTES)
        self._young_sizes[key] = size

    def discard(self, key: K) -> None:
        self._young.pop(key, None)
        if (size := self._young_sizes.pop(key, None)) is not None:
            self._bytes -= size + _ENTRY_BYTES
        self._old.pop(key, None)

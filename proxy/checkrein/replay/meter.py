"""What a series of requests costs under a prompt cache."""

from collections import deque

from checkrein.cache import Cache
from checkrein.counting.tokens import count_tokens
from checkrein.wire.request import Request

CACHE_READ = 0.1
CACHE_WRITE = 1.25

_sizes: Cache[int, int] = Cache(4 << 20)


def _size(request: Request, item: bytes) -> int:
    size = _sizes.get(hash(item))
    if size is None:
        size = sum(
            count_tokens(piece.text) + sum(count_tokens(action.arguments) for action in piece.actions)
            for piece in request.pieces(item)
        )
        _sizes.put(hash(item), size, 0)
    return size


class Meter:
    """Whole messages shared with the request before are read from the cache; the rest is written to it."""

    def __init__(self, threads: int = 1) -> None:
        self.calls = 0
        self.tokens = 0
        self.cost = 0.0
        """In tokens at the plain price of input."""
        self._before: deque[list[int]] = deque(maxlen=threads)

    def add(self, request: Request) -> None:
        marks = list(map(hash, request.items))
        shared = max((_common(marks, before) for before in self._before), default=0)
        sizes = [_size(request, item) for item in request.items]
        self.calls += 1
        self.tokens += sum(sizes)
        self.cost += CACHE_READ * sum(sizes[:shared]) + CACHE_WRITE * sum(sizes[shared:])
        self._before.append(marks)


def _common(ours: list[int], theirs: list[int]) -> int:
    pairs = enumerate(zip(ours, theirs, strict=False))
    return next((at for at, (one, other) in pairs if one != other), min(len(ours), len(theirs)))

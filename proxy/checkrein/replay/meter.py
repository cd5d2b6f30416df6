"""What a series of requests costs under a prompt cache."""

from collections import deque

from checkrein.cache import Cache
from checkrein.tokens.count import count_tokens
from checkrein.wire.request import Request
from checkrein.wire.views import MessagePart, ParsedResponse

CACHE_READ = 0.1
CACHE_WRITE = 1.25

_sizes: Cache[int, int] = Cache(4 << 20)


def size_of(said: MessagePart | ParsedResponse) -> int:
    return count_tokens(said.text) + sum(count_tokens(action.arguments) for action in said.tool_calls)


def _size(request: Request, item: bytes) -> int:
    size = _sizes.get(hash(item))
    if size is None:
        _sizes.put(hash(item), size := sum(map(size_of, request.parts(item))), 0)
    return size


class Meter:
    """Whole messages shared with the request before are read from the cache; the rest is written to it."""

    def __init__(self, threads: int = 1) -> None:
        self.calls = 0
        self.tokens = 0
        self.cost = 0.0
        """In tokens at the plain price of input."""
        self._before: deque[list[int]] = deque(maxlen=threads)
        self._at_provider: dict[str, tuple[int, int]] = {}
        """By the id that continues it: the size of a history, and of the reply that ends it."""

    def add(self, request: Request, reply: ParsedResponse) -> None:
        options, marks = request.options, list(map(hash, request.items))
        sizes = [_size(request, item) for item in request.items]
        shared = max((_common(marks, before) for before in self._before), default=0)
        if continued := options.previous or options.conversation:
            shared = min(shared, request.has_system_field)
        history, last_reply = self._at_provider.get(continued, (0, 0))
        read, written = history + sum(sizes[:shared]), last_reply + sum(sizes[shared:])
        self.calls += 1
        self.tokens += read + written
        self.cost += CACHE_READ * read + CACHE_WRITE * written
        self._before.append(marks)
        if name := options.conversation or (options.stored and reply.id):
            # The instructions come again with every request.
            self._at_provider[name] = read + written - sum(sizes[: request.has_system_field]), size_of(reply)


def _common(ours: list[int], theirs: list[int]) -> int:
    pairs = enumerate(zip(ours, theirs, strict=False))
    return next((at for at, (one, other) in pairs if one != other), min(len(ours), len(theirs)))

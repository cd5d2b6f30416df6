"""What a series of requests costs under a prompt cache."""

from collections import defaultdict, deque
from typing import NamedTuple

from checkrein.cache import Cache
from checkrein.digests import content_key
from checkrein.tokens.count import count_tokens
from checkrein.wire.request import Request
from checkrein.wire.views import MessagePart, ParsedResponse

CACHE_READ = 0.1
CACHE_WRITE = 1.25


class _Item(NamedTuple):
    size: int
    content: bytes
    """A hash of what the model reads, which a cache mark doesn't change."""


_items: Cache[bytes, _Item] = Cache(4 << 20)


def size_of(said: MessagePart | ParsedResponse) -> int:
    return count_tokens(said.text) + sum(count_tokens(action.arguments) for action in said.tool_calls)


def _item(request: Request, raw: bytes) -> _Item:
    item = _items.get(key := content_key(raw))
    if item is None:
        parts = request.parts(raw)
        content = [(part.role, part.text, [(call.name, call.arguments) for call in part.tool_calls]) for part in parts]
        _items.put(key, item := _Item(sum(map(size_of, parts)), content_key(repr(content))), 0)
    return item


class Meter:
    """Whole messages shared with the same model's request before are read from the cache; the rest is written to it."""

    def __init__(self, threads: int = 1) -> None:
        self.calls = 0
        self.tokens = 0
        self.costs: dict[str, float] = defaultdict(float)
        """By model, in tokens at its plain price of input."""
        self._before: dict[str, deque[list[bytes]]] = defaultdict(lambda: deque(maxlen=threads))
        self._at_provider: dict[str, tuple[int, int]] = {}
        """By the id that continues it: the size of a history, and of the reply that ends it."""

    def add(self, request: Request, reply: ParsedResponse, model: str, *, is_cached: bool) -> float:
        """Returns the share of the input that is read from the cache."""
        options, items = request.options, [_item(request, raw) for raw in request.items]
        sizes, contents = [item.size for item in items], [item.content for item in items]
        shared = max((_common(contents, before) for before in self._before[model]), default=0)
        if continued := options.previous or options.conversation:
            shared = min(shared, request.has_system_field)
        history, last_reply = self._at_provider.get(continued, (0, 0))
        read, written = history + sum(sizes[:shared]), last_reply + sum(sizes[shared:])
        self.calls += 1
        self.tokens += read + written
        self.costs[model] += CACHE_READ * read + CACHE_WRITE * written if is_cached else read + written
        if is_cached:
            self._before[model].append(contents)
        if name := options.conversation or (options.stored and reply.id):
            # The instructions come again with every request.
            self._at_provider[name] = read + written - sum(sizes[: request.has_system_field]), size_of(reply)
        return read / (read + written) if is_cached and read else 0


def _common(ours: list[bytes], theirs: list[bytes]) -> int:
    pairs = enumerate(zip(ours, theirs, strict=False))
    return next((at for at, (one, other) in pairs if one != other), min(len(ours), len(theirs)))

"""Places Claude's `cache_control` marks in a request that has none.

The provider caches the prompt up to each mark, and looks for an earlier entry at each mark and up to 20 blocks before
it. A turn of parallel tool calls can add more blocks than that, so the place where the request before ended is marked
again. Of the four marks that are allowed, one ends the instructions, which other conversations may share, and three
end this request and the two before it:

    system* | user | assistant | results* | assistant | results* | assistant | results*
"""

import re
from collections.abc import Collection, Iterable
from itertools import islice

from checkrein.wire.rawjson import Json, as_object, as_objects, as_text, dumps, loads, loads_exact

TOOL_MESSAGE = "tool message"
"""Among the markable types, this puts the mark on a tool's whole message, not on a part of it."""

_MARK = re.compile(rb'"cache_control(_injection_points)?"\s*:\s*[{\[]')
# A tool's schema may have a property of that name.
_TOOL_MARK = re.compile(rb'"cache_control"\s*:\s*\{[^{}]*"type"\s*:\s*"ephemeral"')
_MARKED_TURNS = 3
# The provider would not look further back for an entry either.
_LOOK_BACK = 20


def has_marks(fields: dict[str, bytes]) -> bool:
    if any(fields.get(name, b"null") != b"null" for name in ("cache_control", "cache_control_injection_points")):
        return True
    return any((_TOOL_MARK if name == "tools" else _MARK).search(raw) for name, raw in fields.items())


def cache_mark(ttl: str) -> Json:
    # Five minutes is the default, and some gateways refuse `ttl`.
    return {"type": "ephemeral"} if ttl == "5m" else {"type": "ephemeral", "ttl": ttl}


def marked_content(content: object, ttl: str, markable: Collection[str]) -> list[Json] | None:
    """The content with a mark on the last block whose type is `markable`, or None if it has no such block."""
    if isinstance(content, str):
        content = [{"type": "text", "text": content}]
    if not isinstance(content, list):
        return None
    for block in reversed(as_objects(content)):
        kind = as_text(block.get("type"))
        if kind in markable and (kind != "text" or as_text(block.get("text")).strip()):
            block["cache_control"] = cache_mark(ttl)
            return content
    return None


def mark_item(items: list[bytes], end: int, ttl: str, markable: Collection[str]) -> bool:
    """Marks the item at `end`, or failing that the nearest one before it that can take a mark."""
    for index in range(end, max(end - _LOOK_BACK, -1), -1):
        item = as_object(loads_exact(items[index]))
        if item.get("role") == "tool" and TOOL_MESSAGE in markable:
            items[index] = dumps({**item, "cache_control": cache_mark(ttl)})
            return True
        if content := marked_content(item.get("content"), ttl, markable):
            items[index] = dumps({**item, "content": content})
            return True
    return False


def mark_turns(items: list[bytes], ttl: str, markable: Collection[str]) -> bool:
    """Marks the ends of this request and of those before it. Returns whether any could be marked."""
    marked = [mark_item(items, end, ttl, markable) for end in list(islice(_request_ends(items), _MARKED_TURNS))]
    return any(marked)


def role_of(item: bytes) -> str:
    return as_text(as_object(loads(item)).get("role"))


def _request_ends(items: list[bytes]) -> Iterable[int]:
    """The last item, and then each that the model answered, from the latest back."""
    is_answered = False
    for index in reversed(range(len(items))):
        is_assistant = role_of(items[index]) == "assistant"
        if index == len(items) - 1 or (is_answered and not is_assistant):
            yield index
        is_answered = is_assistant

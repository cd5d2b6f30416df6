"""Shortens a JSON result so that it stays JSON, with its numbers and the order of its keys as they were."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field

from checkrein import count_tokens
from checkrein_policies.outputs import signs
from checkrein_policies.outputs.excerpt import ADVICE, mark
from checkrein_policies.outputs.outline import outline

_OPENING = re.compile(r'[ \t\r\n]*[\[{"]')
_STRING = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"')
_SURROGATE = re.compile("[\ud800-\udfff]")

_MARK_TOKENS = 8
# With less than this, a value that is cut says nothing, so it is better to show fewer values.
_MIN_SHARE = 60
_ATTEMPTS = 8


class _Number(str):
    """A number as it was written. Python would round a long one, or refuse it."""


class _Members(list[tuple[str, object]]):
    """An object's members, with any repeated key."""


@dataclass(slots=True)
class _Node:
    key: str
    """`"name":` for a member of an object."""
    text: str
    """A plain value's JSON, or a container's two brackets."""
    size: int
    """In characters, with its key."""
    children: list["_Node"] = field(default_factory=list)

    def whole(self) -> str:
        if not self.children:
            return self.key + self.text
        return self.around([child.whole() for child in self.children])

    def around(self, children: list[str]) -> str:
        return f"{self.key}{self.text[0]}{','.join(children)}{self.text[1]}"


def is_json(text: str) -> bool:
    if not _OPENING.match(text):
        return False
    try:
        json.loads(text, parse_int=len)
    except (ValueError, RecursionError):
        return False
    return True


def edit_strings(text: str, edit: Callable[[str], str]) -> str:
    """Edits each string value of a JSON text in place, and leaves every other character."""

    def edited(literal: re.Match[str]) -> str:
        if text[literal.end() : literal.end() + 20].lstrip().startswith(":"):
            return literal[0]
        value = json.loads(literal[0]) if "\\" in literal[0] else literal[0][1:-1]
        new = edit(value)
        return literal[0] if new == value else _quote(new)

    return _STRING.sub(edited, text)


def cut_json(text: str, max_tokens: int) -> str:
    try:
        parsed = json.loads(
            text, parse_int=_Number, parse_float=_Number, parse_constant=_Number, object_pairs_hook=_Members
        )
        root = _node("", parsed)
        whole = root.whole()
        tokens = count_tokens(whole)
        if tokens <= max_tokens and len(whole) < len(text):
            return whole
        # Sizes are estimates, so the room shrinks until the result really fits.
        room = max_tokens - count_tokens(ADVICE)
        for attempt in range(_ATTEMPTS):
            cut = _Cutter(tokens / len(whole), ADVICE if max_tokens >= 100 else "").cut(root, room)
            size = count_tokens(cut)
            if size <= max_tokens and len(cut) < len(text):
                return cut
            room = int(room * min(max_tokens / size, 1) * (0.97 - 0.05 * attempt))
    except RecursionError:
        # Nested too deeply to walk. The excerpt below is JSON still.
        pass
    cut = _cut_string(text, max_tokens, ADVICE)
    return cut if len(cut) < len(text) else '"[cut]"'


def _quote(value: str) -> str:
    return _SURROGATE.sub(lambda lone: f"\\u{ord(lone[0]):04x}", json.dumps(value, ensure_ascii=False))


def _cut_string(value: str, max_tokens: int, advice: str) -> str:
    return _quote(outline(value, max_tokens - 2, lambda part: count_tokens(_quote(part)[1:-1]), advice))


def _node(key: str, value: object) -> _Node:
    if isinstance(value, _Members):
        text, children = "{}", [_node(_quote(name) + ":", member) for name, member in value]
    elif isinstance(value, list):
        text, children = "[]", [_node("", item) for item in value]
    elif isinstance(value, str):
        text, children = value if isinstance(value, _Number) else _quote(value), []
    else:
        text, children = json.dumps(value), []
    return _Node(key, text, len(key) + len(text) + sum(child.size + 1 for child in children), children)


def _holds_exception(node: _Node) -> bool:
    if node.children:
        return any(map(_holds_exception, node.children))
    return len(node.text) > 8 and any(map(signs.is_exception, node.text[1:-1].split("\\n")))


class _Cutter:
    """One attempt at cutting a document. The advice goes into its first mark."""

    def __init__(self, tokens_per_character: float, advice: str) -> None:
        self._density = tokens_per_character
        self._advice = advice

    def _tokens(self, node: _Node) -> float:
        return (node.size + 1) * self._density

    def _mark(self, count: int, unit: str) -> str:
        advice, self._advice = self._advice, ""
        return _quote(mark(count, unit, advice))

    def cut(self, node: _Node, room: float) -> str:
        if self._tokens(node) <= max(room, _MARK_TOKENS):
            return node.whole()
        room -= len(node.key) * self._density
        if node.children:
            return self._cut_container(node, room)
        if not node.text.startswith('"'):
            return node.key + self._mark(len(node.text), "digit")
        value = json.loads(node.text)
        if count_tokens(node.text) <= room:
            return node.whole()
        advice = self._advice
        cut = _cut_string(value, int(room) + count_tokens(advice), advice)
        if advice in cut:
            self._advice = ""
        return node.key + cut

    def _cut_container(self, node: _Node, room: float) -> str:
        is_array = node.text == "[]"
        shares = self._shares(node.children, room - 2, is_array)
        pieces = []
        previous = -1
        for at in [*sorted(shares), len(node.children)]:
            if gap := at - previous - 1:
                pieces.append(self._mark(gap, "item") if is_array else f'"...{at}":{self._mark(gap, "key")}')
            if at in shares:
                pieces.append(self.cut(node.children[at], shares[at]))
            previous = at
        return node.around(pieces)

    def _shares(self, children: list[_Node], room: float, is_array: bool) -> dict[int, float]:
        """Which children stay, and the room of each. An array shows some items whole; an object, all keys if it can."""
        sizes = [self._tokens(child) for child in children]
        least = max(room / 3, _MIN_SHARE) if is_array else _MIN_SHARE
        needs = [min(size, least) for size in sizes]
        chosen = set(range(len(children))) if sum(needs) <= room else _chosen(children, needs, room)
        room -= _MARK_TOKENS * sum(at + 1 not in chosen and at + 1 < len(children) for at in chosen)
        # Small children stay whole, and the large ones share the rest equally.
        shares = {}
        for done, at in enumerate(sorted(chosen, key=lambda at: (sizes[at], at))):
            shares[at] = min(sizes[at], room / (len(chosen) - done))
            room -= shares[at]
        return shares


def _chosen(children: list[_Node], needs: list[float], room: float) -> set[int]:
    """The first child, the last, those that hold an exception, and then more from both ends, mostly the front."""
    last = len(children) - 1
    chosen = {0}
    room -= needs[0] + _MARK_TOKENS
    for at in [last, *(at for at, child in enumerate(children) if _holds_exception(child))]:
        price = needs[at] + _MARK_TOKENS * (at != last and at - 1 not in chosen)
        if at not in chosen and price <= room:
            chosen.add(at)
            room -= price
    for places, floor in ((range(last, -1, -1), room * 3 / 4), (range(last), 0)):
        for at in places:
            if at not in chosen:
                if room - needs[at] < floor:
                    break
                chosen.add(at)
                room -= needs[at]
    return chosen

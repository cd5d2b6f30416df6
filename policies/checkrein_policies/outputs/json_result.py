"""Shortens a JSON result so that it stays JSON, with its numbers and the order of its keys as they were."""

import json
import re
from collections.abc import Callable, Sequence

from msgspec import Struct

from checkrein import count_tokens
from checkrein_policies.json_strings import quote, spans
from checkrein_policies.long_text import windows
from checkrein_policies.outputs import signs
from checkrein_policies.outputs.excerpt import ADVICE, mark
from checkrein_policies.outputs.outline import outline

_OPENING = re.compile(r'[ \t\r\n]*+[\[{"]')
_COLON = re.compile(r"[ \t\r\n]*+:")

_MARK_TOKENS = 8
# With less than this, a value that is cut says nothing, so it is better to show fewer values.
_MIN_SHARE = 60
_ATTEMPTS = 8


class _Node(Struct, gc=False):
    """A tree has no cycles, and the collector would hold up other threads while it walked a million of these."""

    text: str
    """A plain value's JSON, or a container's two brackets."""
    size: int
    """In characters, with its key."""
    children: tuple["_Node", ...] = ()
    key: str = ""
    """`"name":` for a member of an object."""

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
        json.loads(text, parse_int=_discard, parse_float=_discard, object_pairs_hook=_discard)
    except (ValueError, RecursionError):
        return False
    return True


def _discard(value: object) -> None:
    """Python refuses a very long number. And each call from the parser into Python lets other threads run."""


def edit_strings(text: str, edit: Callable[[str], str]) -> str:
    """Edits each string value of a JSON text in place, and leaves every other character."""
    pieces = []
    done = 0
    for start, end in spans(text, 0, len(text)):
        if _COLON.match(text, end + 1):
            continue
        source = text[start:end]
        value = json.loads(f'"{source}"') if "\\" in source else source
        if (edited := edit(value)) != value:
            pieces += [text[done : start - 1], quote(edited)]
            done = end + 1
    return "".join([*pieces, text[done:]])


def cut_json(text: str, max_tokens: int) -> str:
    try:
        root = _parse(text)
        whole = root.whole()
        tokens = count_tokens(whole)
        if tokens <= max_tokens:
            compact = _marked_as_compact(root)
            if len(compact) < len(text) and count_tokens(compact) <= max_tokens:
                return compact
        # Sizes are estimates, so the room shrinks until the result really fits.
        room = max_tokens - count_tokens(ADVICE)
        for attempt in range(_ATTEMPTS):
            cut = _Cutter(tokens / len(whole), ADVICE if max_tokens >= 100 else "").cut(root, room)
            size = count_tokens(cut)
            if size <= max_tokens and len(cut) < len(text) and cut != whole:
                return cut
            room = int(room * min(max_tokens / size, 1) * (0.97 - 0.05 * attempt))
    except RecursionError:
        # Nested too deeply to walk. The excerpt below is JSON still.
        pass
    cut = _cut_string(text, max_tokens, ADVICE)
    return cut if len(cut) < len(text) else '"[cut]"'


def _marked_as_compact(root: _Node) -> str:
    """The whole document, with a last item that says how it differs from what the tool returned."""
    note = "[spacing removed]"
    if root.text.startswith('"'):
        return quote(f"{json.loads(root.text)}\n{note}")
    last = quote(note) if root.text == "[]" else f'"...":{quote(note)}'
    return root.around([*(child.whole() for child in root.children), last])


def _cut_string(value: str, max_tokens: int, advice: str) -> str:
    return quote(outline(value, max_tokens - 2, lambda part: count_tokens(quote(part)[1:-1]), advice))


def _parse(text: str) -> _Node:
    # A number stays as it was written, since Python would round a long one, and an object keeps any repeated key.
    return _node(json.loads(text, parse_int=_plain, parse_float=_plain, object_pairs_hook=_object))


def _node(value: object) -> _Node:
    if isinstance(value, _Node):
        return value
    if isinstance(value, list):
        return _container("[]", [_node(item) for item in value])
    return _plain(quote(value) if isinstance(value, str) else json.dumps(value))


def _plain(text: str) -> _Node:
    return _Node(text, len(text))


def _object(members: list[tuple[str, object]]) -> _Node:
    children = []
    for name, value in members:
        child = _node(value)
        child.key = quote(name) + ":"
        child.size += len(child.key)
        children.append(child)
    return _container("{}", children)


def _container(brackets: str, children: list[_Node]) -> _Node:
    return _Node(brackets, 2 + sum(child.size + 1 for child in children), tuple(children))


def _holds_exception(node: _Node) -> bool:
    if node.children:
        return any(map(_holds_exception, node.children))
    lines = (line for window in windows(node.text[1:-1]) for line in window.split("\\n"))
    return len(node.text) > 8 and any(map(signs.is_exception, lines))


class _Cutter:
    """One attempt at cutting a document. The advice goes into its first mark."""

    def __init__(self, tokens_per_character: float, advice: str) -> None:
        self._density = tokens_per_character
        self._advice = advice

    def _tokens(self, node: _Node) -> float:
        return (node.size + 1) * self._density

    def _mark(self, count: int, unit: str) -> str:
        advice, self._advice = self._advice, ""
        return quote(mark(count, unit, advice))

    def cut(self, node: _Node, room: float) -> str:
        # A long key may leave no room even for a value that is shorter than any mark.
        if self._tokens(node) <= max(room, _MARK_TOKENS) or node.size - len(node.key) <= _MARK_TOKENS:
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

    def _shares(self, children: Sequence[_Node], room: float, is_array: bool) -> dict[int, float]:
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


def _chosen(children: Sequence[_Node], needs: list[float], room: float) -> set[int]:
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

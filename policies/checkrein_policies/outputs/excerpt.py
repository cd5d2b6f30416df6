"""Some lines of a text, with each gap marked, kept within a number of tokens."""

import re
import sys
from collections.abc import Callable, Iterator
from itertools import groupby

from checkrein_policies.long_text import blocks

Measure = Callable[[str], int]

ADVICE = "Too long to show whole. To see what was cut, ask for less: a line range, a search or a filter."

_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_MARK_TOKENS = 5
# In characters.
_LEAST_END = 256 << 10
_BLOCK = 4 << 10
_WITHOUT_DIGITS = str.maketrans("", "", "0123456789")


def mark(count: int, unit: str, advice: str = "") -> str:
    return f"[{count} {unit}{'' if count == 1 else 's'} cut{'. ' + advice if advice else ''}]"


def most_tokens(text: str) -> int:
    """A bound that needs no counting: a token is at least a byte, and a character at most four."""
    return len(text) * (1 if text.isascii() else 4)


class Excerpt:
    """Starts empty. Its `parts` are the text's lines, except that a line too long to keep whole is several parts.

    Far from both ends of a huge text, a block of lines that differ from earlier ones only in their numbers is one
    part, which reads as empty and can't be kept. So millions of dull lines need not be judged one by one.
    """

    def __init__(self, text: str, max_tokens: int, measure: Measure, advice: str) -> None:
        self._text = text
        self._max_tokens = max_tokens
        self._measure = measure
        # Under a tiny limit, the advice would leave no room for what it is about.
        self._advice = advice if measure(advice) * 3 <= max_tokens else ""
        self._order: list[int] = []
        self.room = max_tokens - measure(self._advice) - _MARK_TOKENS
        self.parts: list[str] = []
        self._offsets = [0]
        self._longest = self.room * 2 // 5
        for block, is_dull in _sifted(text, max(_LEAST_END, 4 * max_tokens)):
            self._add(block, is_dull)
        self.kept = [False] * len(self.parts)

    def _add(self, block: str, is_dull: bool) -> None:
        if is_dull:
            self.parts.append("")
            self._offsets.append(self._offsets[-1] + len(block))
            return
        for line in _LINE.findall(block) if len(block) <= _BLOCK else (block,):
            for part in (line,) if self._is_short(line) else self._split(line):
                self.parts.append(part)
                self._offsets.append(self._offsets[-1] + len(part))

    def _is_short(self, line: str) -> bool:
        longest = self._longest
        return most_tokens(line) <= longest or (len(line) < longest * 16 and self._measure(line) <= longest)

    def _split(self, line: str) -> Iterator[str]:
        size = max(min(self._longest, 200), 24)
        start = 0
        while len(line) - start > size:
            end = start + size
            for separator in ("\\n", ", ", " ", ","):
                if (at := line.rfind(separator, start + size // 4, end)) >= 0:
                    end = at + len(separator)
                    break
            yield line[start:end]
            start = end
        yield line[start:]

    def price(self, at: int) -> int:
        """What keeping a part would add: its tokens, and a mark if it splits a gap, or less one if it closes a gap."""
        if not self.parts[at]:
            return sys.maxsize
        open_sides = (at > 0 and not self.kept[at - 1]) + (at + 1 < len(self.kept) and not self.kept[at + 1])
        return self._measure(self.parts[at]) + (open_sides - 1) * _MARK_TOKENS

    def keep(self, at: int) -> bool:
        """Keeps a part if there is room, and says whether it is in."""
        if not self.kept[at] and (price := self.price(at)) <= self.room:
            self.room -= price
            self.kept[at] = True
            self._order.append(at)
        return self.kept[at]

    def finish(self) -> str:
        """The text. Tokens don't quite add up across lines, so the latest choices are undone until it really fits."""
        undo = 1
        while True:
            text = self._render()
            if len(text) < len(self._text) and self._measure(text) <= self._max_tokens:
                return text
            if not self._order:
                return "[cut]"[: len(self._text)]
            for at in self._order[-undo:]:
                self.kept[at] = False
            del self._order[-undo:]
            undo *= 2

    def _render(self) -> str:
        pieces = []
        advice = self._advice
        passed = 0
        for kept, run in groupby(self.kept):
            start = self._offsets[passed]
            passed += len(list(run))
            end = self._offsets[passed]
            if kept or (end - start < 60 and self._measure(self._text[start:end]) <= _MARK_TOKENS):
                pieces.append(self._text[start:end])
            else:
                pieces.append(_gap(self._text, start, end, advice))
                advice = ""
        return "".join(pieces)


def _gap(text: str, start: int, end: int, advice: str) -> str:
    ending = "\n" if text[end - 1] == "\n" else ""
    if (start == 0 or text[start - 1] == "\n") and (ending or end == len(text)):
        return mark(text.count("\n", start, end - 1) + 1, "line", advice) + ending
    return mark(end - start - len(ending), "character", advice) + ending


def _sifted(text: str, ends: int) -> Iterator[tuple[str, bool]]:
    """Each block, and whether it is dull. None is within `ends` characters of the text's start or end."""
    seen: set[str] = set()
    start = 0
    for block in blocks(text, _BLOCK):
        known = len(seen)
        is_judged = ends <= start < len(text) - ends and len(block) <= _BLOCK
        if is_judged:
            seen.update(block.translate(_WITHOUT_DIGITS).split("\n"))
        yield block, is_judged and len(seen) == known
        start += len(block)

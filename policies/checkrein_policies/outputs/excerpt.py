"""Some lines of a text, with each gap marked, kept within a number of tokens."""

import re
from collections.abc import Callable, Iterator
from itertools import accumulate, groupby

Measure = Callable[[str], int]

ADVICE = "Too long to show whole. To see what was cut, ask for less: a line range, a search or a filter."

_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_MARK_TOKENS = 5


def mark(count: int, unit: str, advice: str = "") -> str:
    return f"[{count} {unit}{'' if count == 1 else 's'} cut{'. ' + advice if advice else ''}]"


class Excerpt:
    """Starts empty. Its `parts` are the text's lines, except that a line too long to keep whole is several parts."""

    def __init__(self, text: str, max_tokens: int, measure: Measure, advice: str) -> None:
        self._max_tokens = max_tokens
        self._measure = measure
        # Under a tiny limit, the advice would leave no room for what it is about.
        self._advice = advice if measure(advice) * 3 <= max_tokens else ""
        self._order: list[int] = []
        self.room = max_tokens - measure(self._advice) - _MARK_TOKENS
        self.parts = [part for line in _LINE.findall(text) for part in self._split(line)]
        self.kept = [False] * len(self.parts)
        self._offsets = [0, *accumulate(map(len, self.parts))]

    def _split(self, line: str) -> Iterator[str]:
        limit = self.room * 2 // 5
        most = len(line) * (1 if line.isascii() else 4)
        if most <= limit or (len(line) < limit * 16 and self._measure(line) <= limit):
            yield line
            return
        size = max(min(limit, 200), 24)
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
            if len(text) < self._offsets[-1] and self._measure(text) <= self._max_tokens:
                return text
            if not self._order:
                return "[cut]"[: self._offsets[-1]]
            for at in self._order[-undo:]:
                self.kept[at] = False
            del self._order[-undo:]
            undo *= 2

    def _render(self) -> str:
        pieces = []
        advice = self._advice
        start = 0
        for kept, run in groupby(self.kept):
            end = start + len(list(run))
            size = self._offsets[end] - self._offsets[start]
            ends_line = self.parts[end - 1].endswith("\n")
            if kept or (size < 60 and self._measure("".join(self.parts[start:end])) <= _MARK_TOKENS):
                pieces += self.parts[start:end]
            else:
                whole = (start == 0 or self.parts[start - 1].endswith("\n")) and (ends_line or end == len(self.parts))
                lines = sum(part.endswith("\n") for part in self.parts[start:end]) + (not ends_line)
                pieces.append(mark(lines, "line", advice) if whole else mark(size - ends_line, "character", advice))
                pieces.append("\n" * ends_line)
                advice = ""
            start = end
        return "".join(pieces)

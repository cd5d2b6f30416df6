"""A text as the lines that parsers read, and the way back from lines to edits of the text."""

import re
from itertools import accumulate
from typing import NamedTuple

_COLOUR = re.compile(r"\x1b\[[0-9;]{0,40}[mK]")
_UNREADABLE = "\0"


class Edit(NamedTuple):
    """Replaces the characters from `start` up to `end`."""

    start: int
    end: int
    text: str


class Lines:
    """Lines without their endings and colour codes. One beyond either end of the text matches no pattern."""

    def __init__(self, text: str) -> None:
        self.raw = text.split("\n")
        self.plain = (_COLOUR.sub("", text) if "\x1b" in text else text).split("\n")
        if "\r" in text:
            # What follows a carriage return inside a line may be anything, an exception too.
            stripped = (line.rstrip("\r") for line in self.plain)
            self.plain = [_UNREADABLE if "\r" in line else line for line in stripped]
        self._characters_before = [0, *accumulate(map(len, self.raw))]
        self._addresses: dict[str, int] = {}

    def __getitem__(self, at: int) -> str:
        return self.plain[at] if 0 <= at < len(self.plain) else _UNREADABLE

    def span(self, start: int, end: int) -> tuple[int, int]:
        """Where these lines are in the text, without the ending of the last."""
        last = self.raw[end - 1]
        return self._offset(start), self._offset(end - 1) + len(last.rstrip("\r"))

    def replace(self, start: int, end: int, line: str | None) -> Edit:
        """Puts one line, or none, in the place of several. `start` must be above 0 for none."""
        first, last = self.span(start, end)
        if line is None:
            return Edit(self.span(start - 1, start)[1], last, "")
        return Edit(first, last, line)

    def mask(self, at: int, address: re.Pattern[str]) -> list[Edit]:
        """Numbers a line's memory addresses, so that two runs read alike and two objects can still be told apart."""
        if at >= len(self.raw) or "0x" not in self.raw[at]:
            return []
        offset = self._offset(at)
        edits = []
        for found in address.finditer(self.raw[at]):
            mask = f"0x#{self._addresses.setdefault(found[0], len(self._addresses) + 1)}"
            if len(mask) < len(found[0]):
                edits.append(Edit(offset + found.start(), offset + found.end(), mask))
        return edits

    def _offset(self, at: int) -> int:
        return self._characters_before[at] + at


def indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]

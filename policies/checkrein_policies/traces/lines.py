"""A text as the lines that parsers read, and the way back from lines to edits of the text."""

import re
from array import array
from itertools import accumulate
from typing import NamedTuple

from checkrein_policies.long_text import PIECE, blocks

_COLOUR = re.compile(r"\x1b\[[0-9;]{0,40}[mK]")
_UNREADABLE = "\0"


class Edit(NamedTuple):
    """Replaces the characters from `start` up to `end`."""

    start: int
    end: int
    text: str
    is_address: bool = False
    """Whether it shortens or drops a memory address, and so needs a mark of its own."""


def saving(*edits: Edit) -> int:
    """In characters."""
    return sum(edit.end - edit.start - len(edit.text) for edit in edits)


class Lines:
    """Lines without their endings and colour codes. One beyond either end of the text matches no pattern."""

    def __init__(self, text: str) -> None:
        self.raw: list[str] = []
        self.plain: list[str] = []
        self.blocks: list[range] = []
        """The lines' numbers, in runs that are short enough to search at once."""
        self._characters_before = array("q", [0])
        self._addresses: dict[str, int] = {}
        for block in blocks(text + "\n"):
            self._add(block[:-1])

    def _add(self, block: str) -> None:
        raw = plain = block.split("\n")
        if len(block) > PIECE:
            plain = [_UNREADABLE]  # No frame has so long a line.
        elif "\x1b" in block:
            plain = _COLOUR.sub("", block).split("\n")
        if "\r" in block:
            # What follows a carriage return inside a line may be anything, an exception too.
            stripped = (line.rstrip("\r") for line in plain)
            plain = [_UNREADABLE if "\r" in line else line for line in stripped]
        self.blocks.append(range(len(self.raw), len(self.raw) + len(raw)))
        self.raw += raw
        self.plain += plain
        self._characters_before.extend(accumulate(map(len, raw), initial=self._characters_before.pop()))

    def __getitem__(self, at: int) -> str:
        return self.plain[at] if 0 <= at < len(self.plain) else _UNREADABLE

    def span(self, start: int, end: int) -> tuple[int, int]:
        """Where these lines are in the text, without the ending of the last."""
        last = self.raw[end - 1]
        return self._offset(start), self._offset(end - 1) + len(last.rstrip("\r"))

    def replace(self, start: int, end: int, line: str) -> Edit:
        """Puts one line in the place of several."""
        return Edit(*self.span(start, end), line)

    def insert(self, at: int, line: str) -> Edit:
        """Puts a line before another, with the same ending."""
        offset = self._offset(at)
        return Edit(offset, offset, line + ("\r\n" if self.raw[at].endswith("\r") else "\n"))

    def cut_around(self, start: int, failing: int, after: int, end: int) -> list[Edit]:
        """Drops the lines of a listing before `failing`, and from `after` on."""
        return [self._drop(first, last) for first, last in ((start, failing), (after, end)) if first < last]

    def _drop(self, start: int, end: int) -> Edit:
        return Edit(self.span(start - 1, start)[1], self.span(start, end)[1], "")

    def mask(self, at: int, address: re.Pattern[str]) -> list[Edit]:
        """Numbers a line's memory addresses, so that two runs read alike and two objects can still be told apart."""
        if at >= len(self.raw) or "0x" not in self.raw[at]:
            return []
        offset = self._offset(at)
        edits = []
        for found in address.finditer(self.raw[at], 0, PIECE):
            mask = f"0x#{self._addresses.setdefault(found[0], len(self._addresses) + 1)}"
            if len(mask) < len(found[0]):
                edits.append(Edit(offset + found.start(), offset + found.end(), mask, is_address=True))
        return edits

    def _offset(self, at: int) -> int:
        return self._characters_before[at] + at


def indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]

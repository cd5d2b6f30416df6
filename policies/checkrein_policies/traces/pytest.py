"""pytest's reports, in the long style, the short one, and its default mix of the two.

The lines marked `E`, and the place under them, are the exception: they lie outside every frame.
"""

import re

from checkrein_policies.traces.lines import Lines, indent, saving
from checkrein_policies.traces.python import ADDRESS, is_source, library
from checkrein_policies.traces.stacks import Format, Frame, Stack

_PATH = r"((?:[A-Za-z]:)?[^\s:][^:]*+):\d++:"
_SHORT = re.compile(rf"{_PATH} in \S++$")
_LONG = re.compile(rf"{_PATH} ?$")
_VARIABLE = re.compile(r"[\w@.]++ ++= ")
_DEFINITION = re.compile(r" *+(?:async )?def ")
_SOURCE = "    "
_FAILING = ">   "
# Each deeper margin would read the lines below it once more, so the depth is bounded.
_OPENING = re.compile(rf"[ \t]{{0,16}}+(?![ \t])(?:{_FAILING}|{_SHORT.pattern})")


class _Report:
    """The lines of a report, without the margin that all of them share."""

    def __init__(self, lines: Lines, margin: str) -> None:
        self.lines = lines
        self.margin = margin

    def __getitem__(self, at: int) -> str:
        line = self.lines[at]
        return line[len(self.margin) :] if line.startswith(self.margin) else line.lstrip()

    def is_error(self, at: int) -> bool:
        return self[at].startswith("E  ") or self[at].rstrip() == "E"

    def past_variables(self, at: int) -> int:
        while not self[at] or (_VARIABLE.match(self[at]) and not self.is_error(at)):
            at += 1
        return at

    def past_source(self, at: int) -> int:
        while is_source(self[at], _SOURCE):
            at += 1
        return at

    def past_separator(self, at: int) -> int:
        return at + 1 if self[at].startswith("_ _ _ ") and not self[at].strip("_ ") else at

    def next_failing(self, at: int) -> int | None:
        """The failing line of the long frame that begins here. Its arguments may run over many lines."""
        while at < len(self.lines.plain) and not (self[at].startswith(("__", "==", "--")) or self.is_error(at)):
            if self[at].startswith(_FAILING):
                return at
            if _SHORT.match(self[at]):
                break
            at += 1
        return None

    def short_frame(self, at: int) -> Frame | None:
        if not (found := _SHORT.match(self[at])):
            return None
        return Frame(at, self.past_separator(self.past_source(at + 1)), self[at], library(found[1]))

    def long_frame(self, failing: int, floor: int) -> Frame | None:
        statement_end = self.past_source(failing + 1)
        place = self.past_variables(statement_end)
        if self.is_error(statement_end):
            frame = Frame(failing, statement_end, self[failing])
        elif found := _LONG.match(self[place]):
            frame = Frame(failing, self.past_separator(place + 1), self[place], library(found[1]))
        else:
            return None
        listing = failing
        while listing > floor and is_source(self[listing - 1], _SOURCE):
            listing -= 1
        frame.start = listing
        while frame.start > floor and (not self[frame.start - 1] or _VARIABLE.match(self[frame.start - 1])):
            frame.start -= 1
        for at in (*range(frame.start, listing), *range(statement_end, frame.end)):
            frame.edits += self.lines.mask(at, ADDRESS)
        # Nothing else in a long frame names its function.
        definition = next((at for at in range(listing, failing) if _DEFINITION.match(self[at])), listing - 1)
        self._cut_source(frame, definition + 1, failing)
        return frame

    def _cut_source(self, frame: Frame, start: int, end: int) -> None:
        if end - start > 1:
            edit = self.lines.replace(start, end, f"{indent(self.lines[start])}[... {end - start} lines ...]")
            if saving(edit) > 0:
                frame.edits.append(edit)


def _parse(lines: Lines, at: int, floor: int) -> Stack | None:
    report = _Report(lines, indent(lines[at]))
    frames = []
    frame = report.long_frame(at, floor) if report[at].startswith(_FAILING) else report.short_frame(at)
    while frame:
        frames.append(frame)
        at = frame.end
        frame = report.short_frame(at)
        if not frame and report[at - 1].startswith("_ _ _ ") and (failing := report.next_failing(at)):
            frame = report.long_frame(failing, at)
    if not frames:
        return None
    stack = Stack(frames, report.margin, innermost_first=False, end=at)
    while report.is_error(stack.end):
        stack.edits += lines.mask(stack.end, ADDRESS)
        stack.end += 1
    return stack


FORMAT = Format(hints=("E   ",), cues=(_FAILING, ": in "), opening=_OPENING, parse=_parse)

"""The boxed tracebacks of rich, which typer and others print."""

import re

from checkrein_policies.traces.lines import Lines
from checkrein_policies.traces.python import HEADING, HEADING_HINT, library, stack_above_exception
from checkrein_policies.traces.stacks import Format, Frame, Stack

# A box that has lost its top is known by a frame's place. The margin holds the sides of an exception group's box.
_OPENING = re.compile(rf"([ \t│]*+)(?:╭─++ {re.escape(HEADING)}|(?<=│ )[^\s:]++:\d++ in )")
_PLACE = re.compile(r":\d++ ?in ?\S{1,200}+$|^in \S++(?<=\d)$")
_NUMBERED = re.compile(r"(?:[❱>] | {2}) *+\d++(?: |$)")
_HIDDEN = re.compile(r" *+\.\.\. \d++ frames hidden \.\.\.$")
_LONGEST_PLACE = 6


class _Box:
    def __init__(self, lines: Lines, margin: str) -> None:
        self.lines = lines
        self.side = margin + "│ "

    def inside(self, at: int) -> str | None:
        line = self.lines[at]
        return line[len(self.side) :].rstrip(" │") if line.startswith(self.side) else None

    def past_blanks(self, at: int) -> int:
        while self.inside(at) == "":
            at += 1
        return at

    def place(self, at: int) -> tuple[str, int] | None:
        """A frame's file, line and function, which wrap at any character, and the line after them."""
        place = ""
        for end in range(at, at + _LONGEST_PLACE):
            if not (text := self.inside(end)) or text[0] == " ":
                break
            place += text
            if _PLACE.search(place):
                return place, end + 1
        return None

    def frame(self, at: int) -> Frame | None:
        if _HIDDEN.match(self.inside(at) or ""):
            return Frame(at, self.past_blanks(at + 1))
        if not (found := self.place(at)):
            return None
        place, start = found
        end = self.past_blanks(start)
        failing = after = None
        beside_locals = False
        while (text := self.inside(end)) and not _HIDDEN.match(text) and (text[0] == " " or _NUMBERED.match(text)):
            beside_locals |= "─ locals ─" in text
            if text[0] != " ":
                failing, after = end, end + 1
            elif after == end and not _NUMBERED.match(text):
                after = end + 1
            end += 1
        frame = Frame(at, self.past_blanks(end), place, library(place))
        if failing and after and not beside_locals:
            frame.edits, frame.listing_cut = self.lines.cut_around(start, failing, after, frame.end), True
        while (self.inside(frame.end) or "").startswith(("╭", "│", "╰")):
            frame.end = self.past_blanks(frame.end + 1)
        return frame


def _parse(lines: Lines, at: int, floor: int) -> Stack | None:
    if not (opening := _OPENING.match(lines[at])):
        return None
    has_top = lines[at].startswith("╭", opening.end(1))
    margin = opening[1] if has_top else opening[1][:-2]
    box = _Box(lines, margin)
    frames = [Frame(at, box.past_blanks(at + 1))] if has_top else []
    at = frames[0].end if has_top else at
    while frame := box.frame(at):
        frames.append(frame)
        at = frame.end
    if not any(frame.place for frame in frames):
        return None
    if lines[at].startswith(margin + "╰─"):
        frames.append(Frame(at, at + 1))
    return stack_above_exception(lines, frames, box.side)


FORMAT = Format(hints=(HEADING_HINT, "❱", "\\u2771"), cues=("╭─", "│ "), opening=_OPENING, parse=_parse)

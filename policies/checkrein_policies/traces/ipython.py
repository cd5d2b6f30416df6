"""The tracebacks of IPython and Jupyter: each frame is a heading over a numbered listing with an arrow."""

import re

from checkrein_policies.traces.lines import Lines, indent
from checkrein_policies.traces.python import HEADING, HEADING_HINT, library, stack_above_exception
from checkrein_policies.traces.stacks import Format, Frame, Stack

_PLACE = re.compile(
    r"[ \t]*+(?:(?:Cell|Input) In ?\[\d*+\], (?:line|in) "
    r"|File [^\"].*?:\d++(?:, in |$)"
    r"|(?:<[^<>]++>|\S++(?:(?<=\.py)|(?<=\.pyx)|(?<=\.pxi))) in \S)"
)
_OPENING = re.compile(rf"{_PLACE.pattern}|.*?{re.escape(HEADING)}\w")
_ARROW = re.compile(r"[ \t]*+-*+> \d++(?: |$)")
_LISTED = re.compile(r"[ \t]++(?:\d++(?: |$)|\(\.\.\.\))")
_SKIPPED = re.compile(r"[ \t]*+\[\.\.\. skipping (?:similar|hidden) ")


def _parse(lines: Lines, at: int, floor: int) -> Stack | None:
    margin = indent(lines[at])
    frames = []
    if not _PLACE.match(lines[at]):
        # A notebook's traceback is a list, and tools that join it with nothing put the first place on the title's line.
        title, _, place = lines[at].partition(HEADING)
        if not title or _LISTED.match(title) or not (first := _frame(lines, at, place)):
            return None
        first.start += 1
        frames.append(first)
        at = first.end
    while frame := _frame(lines, at, lines[at]):
        frames.append(frame)
        at = frame.end
    # A heading alone, as compiled code has, is too little to know a traceback by.
    if not any(_ARROW.match(lines[line]) for frame in frames for line in range(frame.start, frame.end)):
        return Stack([], margin, innermost_first=False, end=at) if frames else None
    return stack_above_exception(lines, frames, margin)


def _frame(lines: Lines, at: int, place: str) -> Frame | None:
    if _SKIPPED.match(place):
        return Frame(at, _past_blank(lines, at + 1))
    if not _PLACE.match(place):
        return None
    end = at + 1
    arrow = None
    while _LISTED.match(lines[end]) or (arrow is None and _ARROW.match(lines[end])):
        if _ARROW.match(lines[end]):
            arrow = end
        end += 1
    if arrow is None:
        whole = end == at + 1 and place is lines[at]
        return Frame(at, _past_blank(lines, end), place, library(place)) if whole else None
    edits = lines.cut_around(at + 1, arrow, arrow + 1, end)
    return Frame(at, _past_blank(lines, end), place + lines[arrow], library(place), edits=edits, listing_cut=True)


def _past_blank(lines: Lines, at: int) -> int:
    return at if lines[at].strip() else at + 1


FORMAT = Format(
    hints=(HEADING_HINT, "--> "), cues=("In[", "In [", "File ", " in ", HEADING), opening=_OPENING, parse=_parse
)

"""The interpreter's own tracebacks, which unittest and logging print too, and what all of Python's formats share."""

import re

from checkrein_policies.traces.lines import Lines
from checkrein_policies.traces.stacks import LOG_PREFIX, Format, Frame, Stack

HEADING = "Traceback (most recent call last)"
HEADING_HINT = "(most recent call last)"
"""rich puts colour codes between the heading's two parts."""
ADDRESS = re.compile(r"(?<= at )0x[0-9a-fA-F]{6,16}(?=[>,;:]| [a-z])")
"""As in an object's default `repr`. Any other number in a message may be the very thing that is wrong."""

# The bars are those of an exception group. The place of a SyntaxError names no function: it is part of the exception.
_FRAME = re.compile(rf'({LOG_PREFIX}[ \t|]*+)File "([^"]++)", line \d++, in (?:<[^<>]*+>|\S)++ *+$')
_REPEATS = re.compile(r"\[Previous line repeated (\d{1,9}) more times?\]$")
# Perhaps after a label, such as "Caused by:".
_EXCEPTION = re.compile(r"(?:[\w \[\]]{1,20}: )?[\w.]++(?:(?<=Error)|(?<=Exception)|(?<=Interrupt)|(?<=Exit))(?::|$)")
_INSTALLED = re.compile(r"(?:site|dist)-packages/([\w-]{1,40})")
_STANDARD = re.compile(r"(?:/lib(?:64)?/(?:python|pypy)[\d.]{1,8}t?|/Python[\d-]{0,8}/[Ll]ib|^<frozen)[/ ](\w{1,40})")
_LONGEST_STATEMENT = 16


def library(path: str) -> str | None:
    path = path.replace("\\", "/")
    found = _INSTALLED.search(path) or _STANDARD.search(path)
    return found[1] if found else None


def is_source(line: str, margin: str) -> bool:
    """Whether a line under a frame's heading is its source. Where a trace was cut off, it may be something else."""
    if not line.startswith(margin):
        return False
    code = line[len(margin) :].lstrip(" \t|")
    return not code.startswith(('File "', HEADING)) and not _EXCEPTION.match(code)


def stack_above_exception(lines: Lines, frames: list[Frame], margin: str) -> Stack:
    end = frames[-1].end
    masks = lines.mask(end, ADDRESS)
    return Stack(frames, margin, innermost_first=False, end=end + 1 if masks else end, edits=masks)


def _parse(lines: Lines, at: int, floor: int) -> Stack | None:
    frames = []
    if at > floor and lines[at - 1].lstrip(" \t|") == f"{HEADING}:":
        frames.append(Frame(at - 1, at))
    margin = None
    while (found := _FRAME.match(lines[at])) and margin in (None, found[1]):
        margin = found[1]
        frame = Frame(at, at + 1, lines[at], library(found[2]))
        while frame.end - at <= _LONGEST_STATEMENT and is_source(lines[frame.end], margin + "  "):
            frame.end += 1
        if lines[frame.end].startswith(margin) and (repeats := _REPEATS.match(lines[frame.end], len(margin))):
            frame.calls += int(repeats[1])
            frame.end += 1
        frames.append(frame)
        at = frame.end
    if margin is None:
        return None
    return stack_above_exception(lines, frames, margin)


# The hint has no quote, because Python 3.13 puts a colour code after that.
FORMAT = Format(hints=(", line ",), cues=('", line ',), opening=_FRAME, parse=_parse)

"""The stack traces of V8: Node, Deno and the test runners on them."""

import re

from checkrein_policies.traces.lines import Lines
from checkrein_policies.traces.stacks import LOG_PREFIX, Format, Frame, Stack

_AT = re.compile(rf"({LOG_PREFIX}[ \t]++)at ")
# Where an error is printed as an object, the brace of its properties, or a list's comma, ends its last frame's line.
_ENDING = re.compile(r"(?::\d++:\d++\)*+|\((?:<anonymous>|native|index \d++)\))( \{|,)?$")
_CLOCK = re.compile(r"[ T(]\d\d?:\d\d:\d\d")
_SHARED = re.compile(r"[ \t]++\.\.\. \d++ lines matching cause stack trace \.\.\.$")
_PACKAGE = re.compile(r"node_modules/((?:@[\w.-]{1,40}/)?\w[\w.-]{0,40})")
_RUNTIME = re.compile(r"[ (](?:node:|ext:|internal/)|\((?:<anonymous>|native|index \d++)\)")


def _parse(lines: Lines, at: int, floor: int) -> Stack | None:
    frames: list[Frame] = []
    margin = None
    while not (frames and frames[-1].tail):
        line = lines[at]
        if frames and _SHARED.match(line):
            frames.append(Frame(at, at + 1))
        elif (found := _AT.match(line)) and margin in (None, found[1]) and (ending := _ending(line)):
            margin = found[1]
            tail = ending[1] or ""
            frames.append(Frame(at, at + 1, _place(line, ending.start()), _library(line), tail=tail))
        else:
            break
        at += 1
    return None if margin is None else Stack(frames, margin, innermost_first=True, end=at)


def _ending(line: str) -> re.Match[str] | None:
    return None if _CLOCK.search(line) else _ENDING.search(line)


def _place(line: str, position: int) -> str:
    """A stack overflows on entry to a function, not at its call to itself, so a named function is one place."""
    return line[:position] if "(" in line[:position] and "<anonymous>" not in line else line


def _library(line: str) -> str | None:
    if packages := _PACKAGE.findall(line.replace("\\", "/")):
        return str(packages[-1])
    return "node" if _RUNTIME.search(line) else None


FORMAT = Format(hints=("  at ",), cues=("at ",), opening=_AT, parse=_parse)

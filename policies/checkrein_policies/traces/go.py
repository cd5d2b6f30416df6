"""The stacks of Go's goroutines: each frame is a call over its file and line."""

import re

from checkrein_policies.traces.lines import Edit, Lines
from checkrein_policies.traces.stacks import Format, Frame, Stack

_CALL = re.compile(r"([ \t]*+)(?:created by (\S++)(?: in goroutine \d++)?|[^\s(]++\(.*+(?<=\)))$")
_FILE = re.compile(r"[ \t]++((?:[A-Za-z]:)?[^:]++(?:(?<=\.go)|(?<=\.s)):\d++)((?: (?:\+|fp=|sp=|pc=)0x[0-9a-f]++)*+)$")
_ELIDED = re.compile(r"[ \t]*+\.\.\.(?:\d++|additional) frames elided\.\.\.$")
_ADDRESS = re.compile(r"0x[0-9a-f]{10,16}\b")
_DEPENDENCY = re.compile(r"/(?:pkg/mod|vendor)/([^/@]{1,40}(?:/[^/@]{1,40}(?=[/@])){0,2})")
# A module of the user's may have a name without a dot too, and lie under some `src`.
_STANDARD = re.compile(
    r"(archive|bufio|bytes|compress|container|context|crypto|database|encoding|errors|fmt|html|internal|io|iter|log"
    r"|maps|math|net|os|path|reflect|regexp|runtime|slices|sort|strconv|strings|sync|syscall|testing|text|time)[./]"
)


def _parse(lines: Lines, at: int, floor: int) -> Stack | None:
    frames: list[Frame] = []
    margin = None
    while True:
        if frames and _ELIDED.match(lines[at]):
            frames.append(Frame(at, at + 1))
        elif (call := _CALL.match(lines[at])) and margin in (None, call[1]) and (file := _FILE.match(lines[at + 1])):
            margin = call[1]
            edits = lines.mask(at, _ADDRESS)
            if file[2] and lines.raw[at + 1].rstrip("\r").endswith(file[2]):
                end = lines.span(at + 1, at + 2)[1]
                edits.append(Edit(end - len(file[2]), end, "", is_address=True))
            function = call[2] or lines[at].rpartition("(")[0].strip()
            frames.append(Frame(at, at + 2, function + file[1], _library(function, file[1]), edits=edits))
        else:
            break
        at = frames[-1].end
    return None if margin is None else Stack(frames, margin, innermost_first=True, end=at)


def _library(function: str, path: str) -> str | None:
    if function == "panic":
        return "runtime"
    found = _STANDARD.match(function) or _DEPENDENCY.search(path)
    return found[1] if found else None


FORMAT = Format(hints=(".go:",), cues=("(", "created by "), opening=_CALL, parse=_parse)

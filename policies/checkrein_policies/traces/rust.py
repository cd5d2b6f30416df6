"""Rust's backtraces, short and full: each frame is a numbered symbol, mostly over its file and line."""

import re

from checkrein_policies.traces.lines import Edit, Lines, indent
from checkrein_policies.traces.stacks import Format, Frame, Stack

_SYMBOL = re.compile(r"[ \t]*+(\d{1,9}): ( *+0x[0-9a-f]++ - )?(\S.*+)")
_FILE = re.compile(r"[ \t]++at (\S.*+)(?<=\d)")
_CRATE = re.compile(r"/\.cargo/(?:registry/src/[^/]{1,80}|git/checkouts)/([\w-]{1,40}?)-(?:\d++\.|[0-9a-f]{16})")
_STANDARD_PATH = re.compile(r"^/rustc/|/rustlib/src/|/sysdeps/|/csu/")
_STANDARD_SYMBOL = re.compile(
    r"[<&]*+(?:std|core|alloc|test)(?:::|\[)|__rust|__libc|(?:rust_begin_unwind|_start|main|<unknown>)$"
)


def _parse(lines: Lines, at: int, floor: int) -> Stack | None:
    # A numbered list is no backtrace, nor are the numbered causes that anyhow prints above one.
    if not (lines[at - 1].strip().lower() == "stack backtrace:" or _is_located(lines[at + 1])):
        return None
    margin = indent(lines[at])
    frames: list[Frame] = []
    number = None
    while (symbol := _SYMBOL.match(lines[at])) and number in (None, int(symbol[1])):
        number = int(symbol[1]) + 1
        file = _FILE.match(lines[at + 1])
        path = file[1] if file else ""
        frame = Frame(at, at + (2 if file else 1), symbol[3] + path, _library(symbol[3], path))
        if symbol[2] and lines.raw[at].startswith(lines[at]):
            start = lines.span(at, at + 1)[0]
            frame.edits.append(Edit(start + symbol.start(2), start + symbol.end(2), "", is_address=True))
        frames.append(frame)
        at = frame.end
    return Stack(frames, margin, innermost_first=True, end=at)


def _is_located(line: str) -> bool:
    return ".rs:" in line and _FILE.match(line) is not None


def _library(symbol: str, path: str) -> str | None:
    path = path.replace("\\", "/")
    if crate := _CRATE.search(path):
        return crate[1]
    standard = _STANDARD_PATH.search(path) if path else _STANDARD_SYMBOL.match(symbol)
    return "std" if standard else None


FORMAT = Format(hints=("  at ", "tack backtrace:"), cues=(": ",), opening=_SYMBOL, parse=_parse)

"""Finds the stack traces in a text, and shortens them.

A parser recognises frames, never exceptions, and only what it recognised can be cut. So an exception of any shape, and
a trace in an unknown format, stay. Parsers and their patterns take linear time: a tool's result is hostile input.
"""

import re
from collections.abc import Iterator
from itertools import compress
from operator import itemgetter

from checkrein_policies.long_text import windows
from checkrein_policies.traces import go, ipython, java, node, pytest, python, rich, rust
from checkrein_policies.traces.escapes import escaped_texts
from checkrein_policies.traces.folding import fold
from checkrein_policies.traces.lines import Edit, Lines
from checkrein_policies.traces.stacks import Format, Stack

_FORMATS = (python.FORMAT, pytest.FORMAT, ipython.FORMAT, rich.FORMAT, rust.FORMAT, java.FORMAT, node.FORMAT, go.FORMAT)
_HINTS = tuple(dict.fromkeys(hint for form in _FORMATS for hint in form.hints))
_JSON_DEPTH = 3
"""A tool's JSON, in a protocol's JSON, in a framework's JSON."""
_TAIL_CHARACTERS = 4_000
# What may follow the last frame: the exception, a runtime's closing words, and the end of a client's wrapper.
_AFTER_A_TRACE = re.compile(
    r"(?:[A-Za-z_][\w.]*+(?::[^\n]*+)?(?:\n|\Z))?"
    r"(?:(?:\s*+\.\.\. \d++ more|Node\.js v[\d.]++|exit status \d++|</\w++>|)(?:\r?\n|\Z))*+"
)


def ends_in_trace(text: str) -> bool:
    """Whether a stack trace is the last thing in a text, and not quoted in the middle of something else."""
    tail = text[-_TAIL_CHARACTERS:]
    if not _holds(tail, _HINTS):
        return False
    lines = Lines(tail)
    stacks = [
        stack for stack in _stacks(lines, [form for form in _FORMATS if _holds(tail, form.hints)]) if stack.frames
    ]
    return bool(stacks and _AFTER_A_TRACE.fullmatch("\n".join(lines.plain[stacks[-1].frames[-1].end :])))


def shorten(text: str, frames: int) -> str | None:
    """Returns the text with at most `frames` frames in each stack, or None if there is nothing to cut."""
    if not _holds(text, _HINTS):
        return None
    pieces = []
    done = 0
    for edit in _edits(text, frames, _JSON_DEPTH):
        pieces += [text[done : edit.start], edit.text]
        done = edit.end
    return "".join([*pieces, text[done:]]) if pieces else None


def _holds(text: str, phrases: tuple[str, ...]) -> bool:
    # Looking for one character costs next to nothing. A forward search stops at each occurrence of a phrase's last
    # character, mostly a space; a backward one at its first, which is rarer. One pattern for all is slower than either.
    for window in windows(text):
        for phrase in phrases:
            if phrase[0] in window and window.rfind(phrase) >= 0:
                return True
    return False


def _edits(text: str, frames: int, depth: int) -> Iterator[Edit]:
    """Yields edits in order. They don't overlap, and together they make the text shorter."""
    lines = Lines(text)
    done = 0
    for stack in _stacks(lines, [form for form in _FORMATS if _holds(text, form.hints)]):
        edits = fold(lines, stack, frames)
        if edits:
            yield from _escaped_edits(text, done, edits[0].start, frames, depth)
            yield from edits
            done = edits[-1].end
    yield from _escaped_edits(text, done, len(text), frames, depth)


def _stacks(lines: Lines, formats: list[Format]) -> Iterator[Stack]:
    floor = 0
    for at, form in _openings(lines, formats):
        if at >= floor and (stack := form.parse(lines, at, floor)):
            yield stack
            floor = max(stack.end, at + 1)


def _openings(lines: Lines, formats: list[Format]) -> Iterator[tuple[int, Format]]:
    for block in lines.blocks:
        plain = lines.plain[block.start : block.stop]
        text = "\n".join(plain)
        cued = [form for form in formats if _holds(text, form.cues)]
        found = [(at, form) for form in cued for at in compress(block, map(form.opening.match, plain))]
        yield from sorted(found, key=itemgetter(0))


def _escaped_edits(text: str, start: int, end: int, frames: int, depth: int) -> Iterator[Edit]:
    if depth:
        for string in escaped_texts(text, start, end):
            if _holds(string.value, _HINTS):
                yield from string.escape(list(_edits(string.value, frames, depth - 1)))

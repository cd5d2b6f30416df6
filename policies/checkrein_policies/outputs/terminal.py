"""Drops what a terminal would not have left on its screen: control codes, and progress that was drawn over."""

import re
from collections.abc import Iterable

from checkrein_policies.long_text import PIECE, blocks, split, windows
from checkrein_policies.outputs.signs import is_failure, shape

_CODE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[()][0-9A-B]|[78=>M])")
_ESCAPED = re.compile(r"\\(?:r(?!\\n)|b|u00(?:1[bB]|0[8dD])|u2501)")
_COUNTER = re.compile(r"\d ?%|\d/\d")
_PROGRESS = re.compile(r"%\||\.\.\.|[…━█▏⠁-⣿]|[=#]{3}|B/s|it/s|\bETA\b|  $|^\W*$")
# A frame of tqdm, pip or Keras, alone on its line because the tool turned each carriage return into a line end.
_FRAME = re.compile(
    r"(?P<label>.{0,120}?) {0,3}(?P<percent>\d{1,3})%\|[^|]*\| [^\[]*\[[^\]]*\]\s*$"
    r"| *[━╸╺]{10}[━╸╺ ]* (?P<bytes>[\d.]+)/[\d.]+ \w+ [^\n]{0,20}eta [\d:-]+\s*$"
    r"| *(?P<batch>\d+)/\d+ \[[=>.]{10,}\] - ETA"
)


def is_drawn(text: str) -> bool:
    """Whether `as_shown` could change it. This runs on every result, so single characters, the quickest, go first."""
    return (
        "\x1b" in text
        or ("\r" in text and text.count("\r") > text.count("\r\n"))
        or "\b" in text
        or "━" in text
        or ("|" in text and "%" in text and "%|" in text)
        or ("]" in text and "] - ETA" in text)
    )


def is_drawn_in_json(text: str) -> bool:
    """Whether it may hold one of those characters as an escape."""
    return "\\" in text and any(_ESCAPED.search(window) for window in windows(text))


def as_shown(text: str) -> str:
    """The text with a last line that says what was removed; or as it was, if that line would take up the saving."""
    if not is_drawn(text):
        return text
    plain = "".join([_CODE.sub("", block) for block in blocks(text)])
    shown = "\n".join(_last_frames(map(_overwritten, split(plain, "\n")))) if is_drawn(plain) else plain
    removed = [what for what, went in (("colour codes", plain != text), ("redrawn lines", shown != plain)) if went]
    mark = f"[{' and '.join(removed)} removed]"
    marked = f"{shown}{mark}\n" if shown.endswith("\n") else f"{shown}\n{mark}"
    return marked if len(marked) < len(text) else text


def _overwritten(line: str) -> str:
    body = line.rstrip("\r")
    if "\r" not in body and "\b" not in body:
        return line
    parts = [_backspaced(part) for part in split(body, "\r")]
    while len(parts) > 1 and not parts[-1].strip():
        parts.pop()
    kept = [parts[at] for at in range(len(parts) - 1) if not _is_drawn_over(parts, at)]
    return "\r".join([*kept, parts[-1]]) + line[len(body) :]


def _is_drawn_over(parts: list[str], at: int) -> bool:
    """A carriage return can be data, or an old Mac's line end, so only what looks like progress goes."""
    part, following = parts[at], parts[at + 1]
    if len(part) > PIECE:
        return False
    if is_failure(part) and shape(part) != shape(following[:PIECE]):
        return False
    if _PROGRESS.search(part):
        return True
    own = shape(part)
    neighbours = [shape(other[:PIECE]) for other in (following, *parts[max(at - 1, 0) : at])]
    if _COUNTER.search(part):
        # A table's rows have percentages too, but each under a label of its own.
        return any(own.partition(" ")[0] == other.partition(" ")[0] for other in neighbours)
    return " " in own and own in neighbours


def _backspaced(text: str) -> str:
    if "\b" not in text:
        return text
    screen: list[str] = []
    cursor = 0
    for character in text:
        if character == "\b":
            cursor = max(cursor - 1, 0)
        else:
            screen[cursor : cursor + 1] = character
            cursor += 1
    return "".join(screen)


def _last_frames(lines: Iterable[str]) -> list[str]:
    """Of the frames of one bar that follow each other, the last. A bar that starts again is another bar."""
    kept: list[str] = []
    bar, done, place = None, 0.0, 0
    for line in lines:
        frame = _FRAME.match(line) if "%|" in line or "━" in line or "] - ETA" in line else None
        if frame and not is_failure(line):
            label = (frame["label"] or "").strip()
            now = float((frame["percent"] or frame["bytes"] or frame["batch"]).partition(".")[0][:15] or 0)
            if label == bar and now >= done:
                del kept[place:]
            bar, done, place = label, now, len(kept)
        elif line.strip():
            bar = None
        kept.append(line)
    return kept

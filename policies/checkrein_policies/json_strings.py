"""Finds, reads and writes the strings of a JSON text, so that one can be edited and the rest left as it was written."""

import json
import re
from collections.abc import Iterator

ESCAPE = re.compile(r'\\(?:u[0-9a-fA-F]{4}|["\\/bfnrt])')

# Bounded, so that no single match holds up other threads for long.
_STRETCH = re.compile(rf'(?:[^"\\\n]{{1,256}}+|{ESCAPE.pattern}){{1,1024}}+')
_MEANINGS = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}
_encode = json.JSONEncoder(ensure_ascii=False).encode


def spans(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """Where each string is, without its quotes. The closing one is not asked for: a result may have been cut off."""
    while opening := text.find('"', start, end) + 1:
        closing = opening
        while stretch := _STRETCH.match(text, closing, end):
            closing = stretch.end()
        yield opening, closing
        start = closing + text.startswith('"', closing)


def unescape(source: str) -> str:
    """Unlike `json.loads`, it joins no surrogate pair: each escape is one character, so offsets can be traced back."""
    return "".join([ESCAPE.sub(_meaning, stretch[0]) for stretch in _STRETCH.finditer(source)])


def _meaning(escape: re.Match[str]) -> str:
    letter = escape[0][1]
    return chr(int(escape[0][2:], 16)) if letter == "u" else _MEANINGS.get(letter, letter)


def quote(value: str) -> str:
    """Other characters stay as they are, which takes fewer tokens, but UTF-8 can't carry a lone surrogate."""
    quoted = _encode(value)
    return quoted if quoted.isascii() else quoted.encode("utf-8", "backslashreplace").decode()

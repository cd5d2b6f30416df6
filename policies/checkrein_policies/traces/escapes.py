"""The JSON strings in a text, and the way back from edits of their values to edits of the text."""

import json
import re
from collections.abc import Iterator

from checkrein_policies.traces.lines import Edit

_ESCAPE = re.compile(r'\\(?:u[0-9a-fA-F]{4}|["\\/bfnrt])')
# The closing quote is not asked for: a result may have been cut off.
_STRING = re.compile(rf'"((?:[^"\\\n]++|{_ESCAPE.pattern})*+)"?')
_SURROGATE = re.compile("[\ud800-\udfff]")
_MEANINGS = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}


class JsonString:
    """What stands between two quotes, from `start` on."""

    def __init__(self, source: str, start: int) -> None:
        self._source = source
        self._start = start
        # Not json.loads, which joins surrogate pairs: here each escape is one character, so offsets can be traced back.
        self.value = _ESCAPE.sub(_unescape, source)

    def escape(self, edits: list[Edit]) -> list[Edit]:
        """Turns ordered edits of the value into edits of the text, so that the rest keeps its own escapes."""
        offsets = self._offsets(offset for edit in edits for offset in (edit.start, edit.end))
        only_ascii = self._source.isascii()
        escaped = [Edit(next(offsets), next(offsets), _escape(edit.text, only_ascii)) for edit in edits]
        return escaped if sum(edit.end - edit.start - len(edit.text) for edit in escaped) > 0 else []

    def _offsets(self, ascending: Iterator[int]) -> Iterator[int]:
        escapes = _ESCAPE.finditer(self._source)
        following = next(escapes, None)
        extra = 0
        for offset in ascending:
            while following and following.start() < offset + extra:
                extra += len(following[0]) - 1
                following = next(escapes, None)
            yield self._start + offset + extra


def json_strings(text: str, start: int, end: int) -> Iterator[JsonString]:
    """Yields the strings that hold a line break, on the lines between two offsets."""
    while (escape := text.find("\\n", start, end)) >= 0:
        # No JSON string spans lines, so each line begins outside one, whatever stray quotes came before it.
        line_start = max(start, text.rfind("\n", start, escape) + 1)
        line_end = text.find("\n", escape, end)
        start = end if line_end < 0 else line_end
        previous = line_start
        for found in _STRING.finditer(text, line_start, start):
            before = text[previous : found.start()].rstrip()
            previous = found.end()
            # After `=` or `(` it is a literal in source code, which the agent may need to quote exactly.
            if "\\n" in found[1] and before[-1:] in ("", ":", ",", "[", ">"):
                yield JsonString(found[1], found.start(1))


def _unescape(escape: re.Match[str]) -> str:
    letter = escape[0][1]
    return chr(int(escape[0][2:], 16)) if letter == "u" else _MEANINGS.get(letter, letter)


def _escape(text: str, only_ascii: bool) -> str:
    return _SURROGATE.sub(lambda half: f"\\u{ord(half[0]):04x}", json.dumps(text, ensure_ascii=only_ascii)[1:-1])

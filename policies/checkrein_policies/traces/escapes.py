"""The strings that hold escaped lines, and the way back from edits of their values to edits of the text."""

import json
from collections.abc import Iterator

from checkrein_policies import json_strings
from checkrein_policies.traces.lines import Edit, saving


class EscapedText:
    """What stands between two quotes, from `start` on."""

    def __init__(self, source: str, start: int) -> None:
        self._source = source
        self._start = start
        self.value = json_strings.unescape(source)

    def escape(self, edits: list[Edit]) -> list[Edit]:
        """Turns ordered edits of the value into edits of the text, so that the rest keeps its own escapes."""
        offsets = self._offsets(offset for edit in edits for offset in (edit.start, edit.end))
        quote = json.dumps if self._source.isascii() else json_strings.quote
        escaped = [Edit(next(offsets), next(offsets), quote(edit.text)[1:-1]) for edit in edits]
        return escaped if saving(*escaped) > 0 else []

    def _offsets(self, ascending: Iterator[int]) -> Iterator[int]:
        escapes = json_strings.ESCAPE.finditer(self._source)
        following = next(escapes, None)
        extra = 0
        for offset in ascending:
            while following and following.start() < offset + extra:
                extra += len(following[0]) - 1
                following = next(escapes, None)
            yield self._start + offset + extra


def escaped_texts(text: str, start: int, end: int) -> Iterator[EscapedText]:
    """Yields the JSON strings that hold a line break, on the lines between two offsets."""
    while (escape := text.find("\\n", start, end)) >= 0:
        # No JSON string spans lines, so each line begins outside one, whatever stray quotes came before it.
        line_start = max(start, text.rfind("\n", start, escape) + 1)
        line_end = text.find("\n", escape, end)
        start = end if line_end < 0 else line_end
        previous = line_start
        for opening, closing in json_strings.spans(text, line_start, start):
            source, before = text[opening:closing], text[previous : opening - 1].rstrip()
            previous = closing + text.startswith('"', closing)
            # After `=` or `(` it is a literal in source code, which the agent may need to quote exactly.
            if "\\n" in source and before[-1:] in ("", ":", ",", "[", ">"):
                yield EscapedText(source, opening)

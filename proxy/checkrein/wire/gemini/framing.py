"""Without `alt=sse`, Gemini streams one JSON array. The proxy works in SSE, and converts at both ends.

Each element keeps its bytes, but for CRs between its tokens. The commas between elements are written as Google's are.
"""

import re

from checkrein.wire import sse

_STRUCTURE = re.compile(rb'["{}]')
_STRING_BODY = re.compile(rb'(?:[^"\\]++|\\.)*+', re.DOTALL)


def event_data(event: bytes) -> bytes:
    """Google writes an error in the middle of a stream as bare JSON, with no `data:`."""
    return sse.event_data(event) or (event.strip() if event.lstrip().startswith(b"{") else b"")


class ArrayToEvents:
    """Cuts a JSON array of objects, as it arrives, into one event for each. A lone object counts as an array of one."""

    def __init__(self) -> None:
        self._depth = 0
        self._in_string = False
        self._unread = b""
        """A backslash that ended a chunk."""

    def feed(self, chunk: bytes) -> bytes:
        """An unfinished element is returned as an unfinished event, so that the reader's limit on size applies."""
        chunk, self._unread = self._unread + chunk, b""
        events: list[bytes] = []
        start = at = 0
        while at < len(chunk):
            if self._in_string:
                at = _STRING_BODY.match(chunk, at).end()  # type: ignore[union-attr]
                if chunk[at : at + 1] == b"\\":
                    chunk, self._unread = chunk[:at], b"\\"
                elif at < len(chunk):
                    self._in_string, at = False, at + 1
                continue
            if (found := _STRUCTURE.search(chunk, at)) is None:
                break
            at = found.end()
            if found[0] == b'"':
                self._in_string = True
            elif found[0] == b"{":
                if not self._depth:
                    start = found.start()
                    events.append(b"data: ")
                self._depth += 1
            elif self._depth:
                self._depth -= 1
                if not self._depth:
                    events += (_data_lines(chunk[start:at]), b"\n\n")
        if self._depth:
            events.append(_data_lines(chunk[start:]))
        return b"".join(events)


def _data_lines(raw: bytes) -> bytes:
    return raw.replace(b"\r", b"").replace(b"\n", b"\ndata: ")


class EventsToArray:
    """Writes events as the elements of a JSON array. Events with no data become white space, which keeps it alive."""

    def __init__(self) -> None:
        self._splitter = sse.Splitter()
        self._opening = b"["
        self._separator = b""

    def feed(self, chunk: bytes) -> bytes:
        return b"".join(map(self._element, self._splitter.feed(chunk)))

    def end(self, chunk: bytes) -> bytes:
        written = self.feed(chunk)
        if rest := self._splitter.rest.strip():
            written += self._element(rest)
        return written + self._opening + b"\n]"

    def _element(self, event: bytes) -> bytes:
        data = event_data(event)
        opening, self._opening = self._opening, b""
        if not data.lstrip().startswith(b"{"):
            return opening + b"\n"
        separator, self._separator = self._separator, b"\n,\r\n"
        return opening + separator + data

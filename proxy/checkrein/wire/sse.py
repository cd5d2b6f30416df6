"""Server-sent events, cut from a byte stream so that their bytes add up to the stream again."""

import re
from collections.abc import Callable
from typing import TypeVar

import msgspec

from checkrein.wire.rawjson import Json, dumps

T = TypeVar("T")

KEEP_ALIVE = b": keep-alive\n\n"

_BLANK_LINE = re.compile(rb"(?:\r\n|\n|\r(?!\n)){2}")


class Splitter:
    """Cuts a stream into whole events, wherever its chunks happen to end."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    @property
    def rest(self) -> bytes:
        """What has arrived of an event that has not ended."""
        return bytes(self._buffer)

    @property
    def waiting(self) -> int:
        return len(self._buffer)

    def feed(self, chunk: bytes) -> list[bytes]:
        """Returns the events that this chunk completes, each with its blank line."""
        buffer = self._buffer
        if not buffer and b"\r" not in chunk:
            if chunk.find(b"\n\n") == len(chunk) - 2 >= 0:
                return [chunk]
            *whole, rest = chunk.split(b"\n\n")
            buffer += rest
            return [event + b"\n\n" for event in whole]
        searched = max(len(buffer) - 3, 0)
        buffer += chunk
        events, start = [], 0
        for blank in _BLANK_LINE.finditer(buffer, searched):
            end = blank.end()
            if end == len(buffer) and buffer[-1] == 13:
                break  # This CR may be half of a CRLF.
            events.append(bytes(buffer[start:end]))
            start = end
        del buffer[:start]
        return events


def event_data(event: bytes) -> bytes:
    if event.startswith(b"data: ") and event.find(b"\n") == len(event) - 2 and b"\r" not in event:
        return event[6:-2]
    lines = event.removeprefix(b"\xef\xbb\xbf").splitlines()
    return b"\n".join([line[5:].removeprefix(b" ") for line in lines if line.startswith(b"data:")])


def plain_events(shape: type[T], name: str = "") -> Callable[[bytes], list[T]]:
    """Makes a reader for a chunk of whole events, written the usual way, all of one shape. Others give it nothing."""
    head = b"event: %b\ndata: " % name.encode() if name else b"data: "
    decode, seam, lines = msgspec.json.Decoder(shape).decode_lines, b"\n" + head, 3 if name else 2

    def read(chunk: bytes) -> list[T]:
        if not chunk.startswith(head) or not chunk.endswith(b"\n\n") or 13 in chunk:
            return []
        try:
            events = decode(chunk[len(head) :].replace(seam, b""))
        except (ValueError, RecursionError):
            return []
        return events if chunk.count(10) == lines * len(events) else []

    return read


def is_error_event(event: bytes) -> bool:
    return any(line.replace(b" ", b"") == b"event:error" for line in event.splitlines())


def named_event(data: Json) -> bytes:
    name = "".join(str(data.get("type", "message")).split())
    return b"event: %b\ndata: %b\n\n" % (name.encode(errors="replace"), dumps(data))

"""Reads JSON records from a UTF-8 file, which may be gzipped: one a line, indented, or in one array."""

import gzip
import io
import json
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO, Any

from checkrein.errors import SetupError

_CHUNK = 1 << 18
_LARGEST_RECORD = 1 << 29
# Between records: white space, an array's punctuation, and the marks of files that were joined.
_BETWEEN = re.compile(r"[\s,\[\]\ufeff\x1a\x1e]*")
_UNDECODABLE = re.compile("[\0\udc80-\udcff]")


def read_records(name: str) -> Iterator[tuple[int, Any]]:
    """Gives each record with the number of the line that it begins on. Only one is in memory at a time."""
    try:
        with ExitStack() as stack:
            raw: Any = sys.stdin.buffer if name == "-" else stack.enter_context(open(name, "rb"))
            if raw.peek(2)[:2] == b"\x1f\x8b":
                raw = stack.enter_context(gzip.open(raw))
            # Bytes that are not UTF-8 are kept as escapes, so that the error can name their line.
            yield from _records(name, io.TextIOWrapper(raw, "utf-8-sig", "surrogateescape"))
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise SetupError(f"{name}: can't be read: {cause}. Check the file.") from None


def _records(name: str, text: IO[str]) -> Iterator[tuple[int, Any]]:
    decode = json.JSONDecoder().raw_decode
    buffer, at, line, ended = "", 0, 1, False
    while True:
        start = _BETWEEN.match(buffer, at).end()  # type: ignore[union-attr]
        line, at = line + buffer.count("\n", at, start), start
        if at == len(buffer) and ended:
            return
        try:
            record, end = decode(buffer, at)
        except (ValueError, RecursionError) as error:
            # A fault with a line break after it is no mere end of what has been read so far.
            place = getattr(error, "pos", at)
            if ended or buffer.find("\n", place) >= 0 or len(buffer) - at > _LARGEST_RECORD:
                _refuse_undecodable(name, buffer, at, place + 1, line)
                # In JSON Lines, where a record has more than its brace on its first line, that line is the bad one.
                is_indented = buffer[at : at + 80].partition("\n")[0].strip() == "{"
                where = line + (buffer[at:place].rstrip().count("\n") if is_indented else 0)
                said = getattr(error, "msg", "too long or too deeply nested").removesuffix(" at")
                raise SetupError(f"{name}: line {where}: not JSON ({said}). Correct or remove that line.") from None
            more = text.read(max(_CHUNK, len(buffer) - at))
            buffer, at, ended = buffer[at:] + more, 0, not more
            continue
        _refuse_undecodable(name, buffer, at, end, line)
        yield line, record
        line, at = line + buffer.count("\n", at, end), end


def _refuse_undecodable(name: str, buffer: str, start: int, end: int, line: int) -> None:
    if bad := _UNDECODABLE.search(buffer, start, end):
        where = line + buffer.count("\n", start, bad.start())
        raise SetupError(f"{name}: line {where}: not UTF-8 text. Save the file as UTF-8.")

"""Changes the ids of a reply's tool calls, and no other byte of it."""

import re
from collections.abc import Mapping

# Inside a string, such as a call's arguments, these quotes would be escaped.
_ID = re.compile(rb'("(?:call_)?id"\s*:\s*")([^"\\]+)(?=")')


def with_ids(raw: bytes, ids: Mapping[str, str]) -> bytes:
    def renamed(found: re.Match[bytes]) -> bytes:
        new = ids.get(found[2].decode(errors="replace"))
        return found[0] if new is None else found[1] + new.encode()

    return _ID.sub(renamed, raw)

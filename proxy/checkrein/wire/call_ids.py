"""What ties a tool call to its result."""

import re
from collections.abc import Mapping

from checkrein.wire.views import MessagePart

# Inside a string, such as a call's arguments, these quotes would be escaped.
_ID = re.compile(rb'("(?:call_)?id"\s*:\s*")([^"\\]+)(?=")')


class NamedResult(MessagePart, frozen=True):
    """A result that names its tool, in an API where it or its call may have no id."""

    tool: str = ""


def with_ids(raw: bytes, ids: Mapping[str, str]) -> bytes:
    """Changes the ids of a reply's tool calls, and no other byte of it."""

    def renamed(found: re.Match[bytes]) -> bytes:
        new = ids.get(found[2].decode(errors="replace"))
        return found[0] if new is None else found[1] + new.encode()

    return _ID.sub(renamed, raw)

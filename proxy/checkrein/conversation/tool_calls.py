"""Tool calls as policies see them, from the wire or from the text of a reply."""

import ast
import contextlib
import functools
import json

from checkrein.api.history import ToolCall
from checkrein.conversation.clients.table import ClientTable
from checkrein.digests import call_digest, parsed_arguments
from checkrein.wire.views import RawToolCall

_COMMAND_ARGUMENTS = ("command", "cmd", "code", "script")
_LONGEST_COMMAND = 2_000
_LONGEST_ECHO = 200_000


def tool_call(action: RawToolCall, table: ClientTable) -> ToolCall:
    """Each is read twice, in the reply and then in the next request, so short ones are remembered."""
    return (_remembered if len(action.arguments) < _LONGEST_COMMAND else _read_call)(action, table)


def _read_call(action: RawToolCall, table: ClientTable) -> ToolCall:
    command = _command(action.arguments)
    opening = command[:_LONGEST_COMMAND]
    return ToolCall(
        action.id,
        action.name,
        action.arguments,
        call_digest(action.name, action.arguments),
        reads_file=bool(table.is_read_tool(action.name) or any(read.search(opening) for read in table.read_commands)),
        waits=bool(table.is_wait_tool(action.name) or any(wait.search(opening) for wait in table.wait_commands)),
        finishes=bool(table.is_finishing_tool(action.name)),
    )


_remembered = functools.lru_cache(256)(_read_call)


def _command(arguments: str) -> str:
    try:
        parsed = parsed_arguments(arguments)
    except (ValueError, RecursionError):
        return arguments
    if not isinstance(parsed, dict):
        return arguments
    command = next((parsed[name] for name in _COMMAND_ARGUMENTS if name in parsed), "")
    return " ".join(map(str, command)) if isinstance(command, list) else str(command)


def find_action(text: str, table: ClientTable) -> tuple[int, RawToolCall] | None:
    """The first action in a reply's text, and where it begins. An action that isn't closed runs to the end."""
    found = [(start, row) for pattern, row in table.actions if (start := pattern.search(text))]
    if not found:
        return None
    start, row = min(found, key=lambda pair: pair[0].start())
    end = text.find(row.end, start.end())
    command = text[start.end() : end if end >= 0 else None].strip()
    if row.end.startswith('"'):
        with contextlib.suppress(ValueError):  # A cut-off or badly escaped string stays as it is.
            command = str(json.JSONDecoder().raw_decode(text, start.end() - 1)[0])
    return start.start(), RawToolCall("", start.groupdict().get("tool") or row.tool, command)


def split_echo(text: str, table: ClientTable) -> tuple[str, tuple[RawToolCall, ...]]:
    """Separates a reply's own text from the calls that a client wrote after it."""
    for echo in table.echoes:
        own, mark, listing = text.partition(f"{echo}[")
        if not mark or len(listing) > _LONGEST_ECHO:
            continue
        try:
            calls = ast.literal_eval("[" + listing.split("\n", 1)[0])
            return own, tuple(
                RawToolCall(str(call["id"]), str(call["function"]["name"]), _arguments(call["function"]["arguments"]))
                for call in calls
            )
        except (ValueError, SyntaxError, TypeError, KeyError, RecursionError, MemoryError):
            return own, ()  # The model wrote something that only looks like an echo.
    return text, ()


def _arguments(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)

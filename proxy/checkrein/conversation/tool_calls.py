"""Tool calls as policies see them, from the wire or from the text of a reply."""

import ast
import contextlib
import functools
import json
import re
import time
from collections.abc import Sequence

from msgspec.structs import replace

from checkrein.api.history import ToolCall
from checkrein.api.shell import MAX_CHARACTERS, parsing_deadline
from checkrein.api.shell_calls import shell_commands
from checkrein.conversation.clients.table import ClientTable
from checkrein.conversation.shell_effects import Effects, code_effects, line_effects
from checkrein.conversation.xml_calls import find_xml_calls
from checkrein.digests import call_digest, digest, parsed_arguments
from checkrein.wire.views import RawToolCall

_COMMAND_ARGUMENTS = ("command", "cmd", "code", "script", "commands")
_OPERATION_ARGUMENTS = ("action", "operation", "method", "op")
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|[.:/-]")
_LONGEST_COMMAND = 2_000
_LONGEST_ECHO = 200_000
_LIKE_A_RESULT = re.compile(
    r"(?i)\s*(?:<[\w-]{0,30}(?:result|response|output|observation)s?[ >]"
    r"|(?:\[[^\n]{1,300}\] |(?:tool|command|execution) )?(?:result|output|observation)(?: of [^\n:]{1,80})?:)"
)


def tool_call(action: RawToolCall, table: ClientTable) -> ToolCall:
    """Classifies a call. Each is seen twice, in the reply and then in the next request, so short ones are cached."""
    return (_remembered if len(action.arguments) < _LONGEST_COMMAND else _read_call)(action, table)


def _unclassified(action: RawToolCall) -> ToolCall:
    return ToolCall(action.id, action.name, action.arguments, call_digest(action.name, action.arguments))


def _read_call(action: RawToolCall, table: ClientTable) -> ToolCall:
    name = action.name
    call = _unclassified(action)
    command = _command(action.arguments)
    opening = command[:_LONGEST_COMMAND]
    line = shell_commands(call)
    shell = line_effects(line) if line else Effects()
    # What is not wholly shell may be code, in a notebook's cell or a Python agent's action.
    code = Effects() if line and line.complete else code_effects(command[:MAX_CHARACTERS])
    # A tool of an MCP server is named `mcp__server__tool`.
    names = (name, name.rpartition("__")[2])
    spellings = (*names, _WORD_BREAK.sub("_", names[1]), *_operations(action.arguments))
    reads_file = (
        shell.reads_file
        or code.reads_file
        or any(map(table.is_read_tool, spellings))
        or any(pattern.search(opening) for pattern in table.read_commands)
    )
    waits = (
        shell.waits
        or code.waits
        or any(map(table.is_wait_tool, spellings))
        or any(pattern.search(opening) for pattern in table.wait_commands)
    )
    runs_program = (
        shell.runs_program
        or any(map(table.is_program_tool, names))
        or any(pattern.search(opening) for pattern in table.program_commands)
    )
    return replace(
        call,
        reads_file=reads_file,
        runs_program=runs_program and not reads_file,
        searches=shell.searches or any(map(table.is_search_tool, spellings)),
        waits=waits,
        finishes=bool(table.is_finishing_tool(name)),
    )


_remembered = functools.lru_cache(256)(_read_call)


def _operations(arguments: str) -> list[str]:
    """What a tool of many uses is asked to do, as in `computer {"action": "wait"}`."""
    try:
        parsed = parsed_arguments(arguments)
    except (ValueError, RecursionError):
        return []
    if not isinstance(parsed, dict):
        return []
    # To send a terminal nothing is to wait for what it is running.
    idle = ["wait"] if parsed.get("keystrokes") == "" else []
    return [*idle, *(value[:100] for name in _OPERATION_ARGUMENTS if isinstance(value := parsed.get(name), str))]


def _command(arguments: str) -> str:
    """The command or code of a call as one text, for the patterns of the client table."""
    try:
        parsed = parsed_arguments(arguments)
    except (ValueError, RecursionError):
        return arguments
    if not isinstance(parsed, dict):
        return arguments
    command = next((parsed[name] for name in _COMMAND_ARGUMENTS if name in parsed), "")
    return " ".join(map(str, command)) if isinstance(command, list) else str(command)


def text_actions(text: str, table: ClientTable) -> tuple[ToolCall, ...]:
    """The actions of a reply that is known to hold some. If their form is unknown, the whole text stands for one."""
    found = _find_actions(text, table, answered=True)
    return _classified(found[1] if found else [RawToolCall("", "", text.strip())], table)


def text_action(text: str, table: ClientTable) -> ToolCall:
    """All the actions of such a reply, as one call."""
    return as_one(text_actions(text, table))


def xml_actions(reply: str, following: str, table: ClientTable) -> tuple[ToolCall, ...]:
    """The calls that a reply makes in XML tags, if the user message `following` it is their result."""
    found = find_xml_calls(reply, table.is_xml_call, answered=bool(_LIKE_A_RESULT.match(following)))
    calls = _classified(found[1], table) if found else ()
    return () if any(call.finishes for call in calls) else calls


def _classified(actions: list[RawToolCall], table: ClientTable) -> tuple[ToolCall, ...]:
    deadline = parsing_deadline(sum(len(action.arguments) for action in actions))
    calls = [tool_call(action, table) if time.thread_time() < deadline else _unclassified(action) for action in actions]
    if len(calls) == 1 and any(final.search(calls[0].arguments) for final in table.final_commands):
        return (replace(calls[0], finishes=True),)
    return tuple(calls)


def as_one(calls: Sequence[ToolCall]) -> ToolCall:
    """Stands for calls whose results share one message. That message holds a file's content if any of them reads."""
    if len(calls) == 1:
        return calls[0]
    return replace(
        calls[0],
        digest=digest(*(call.digest for call in calls)),
        reads_file=any(call.reads_file for call in calls),
        runs_program=all(call.runs_program for call in calls),
        searches=all(call.searches for call in calls),
        waits=any(call.waits for call in calls),
        finishes=any(call.finishes for call in calls),
    )


def find_action(text: str, table: ClientTable) -> tuple[int, RawToolCall] | None:
    """The first action in a reply's text, and where it begins."""
    found = _find_actions(text, table, answered=False)
    return (found[0], found[1][0]) if found else None


def _find_actions(text: str, table: ClientTable, *, answered: bool) -> tuple[int, list[RawToolCall]] | None:
    delimited = _delimited_action(text, table)
    tagged = find_xml_calls(text, table.is_xml_call, answered=answered and not delimited)
    # A fenced command within an XML call is one of its values, but a tag before a fenced command is only prose.
    if delimited and (not tagged or tagged[0] >= delimited[0] or not text.rstrip().endswith(">")):
        return delimited[0], [delimited[1]]
    return tagged


def _delimited_action(text: str, table: ClientTable) -> tuple[int, RawToolCall] | None:
    """The first action in one of the forms of the table's `actions`. One that isn't closed runs to the end."""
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

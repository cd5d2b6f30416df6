"""Classifies a tool call: whether it reads a file, runs a program, searches, waits or ends the run."""

import functools
import re
from collections.abc import Sequence
from itertools import repeat

from msgspec.structs import replace

from checkrein.api.history import ToolCall
from checkrein.api.shell import MAX_CHARACTERS
from checkrein.api.shell_calls import shell_commands
from checkrein.conversation.clients.table import ClientTable
from checkrein.conversation.shell_effects import Effects, code_effects, line_effects
from checkrein.digests import call_digest, digest, parsed_arguments
from checkrein.wire.views import RawToolCall

_COMMAND_ARGUMENTS = ("command", "cmd", "code", "script", "commands")
_OPERATION_ARGUMENTS = ("action", "operation", "method", "op")
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|[.:/-]")
_LONGEST_COMMAND = 2_000


def tool_call(action: RawToolCall, table: ClientTable) -> ToolCall:
    """Classifies a call. Each is seen twice, in the reply and then in the next request, so short ones are cached."""
    return (_remembered if len(action.arguments) < _LONGEST_COMMAND else _read_call)(action, table)


def unclassified(action: RawToolCall) -> ToolCall:
    return ToolCall(action.id, action.name, action.arguments, call_digest(action.name, action.arguments))


def _read_call(action: RawToolCall, table: ClientTable) -> ToolCall:
    name = action.name
    call = unclassified(action)
    command, operations = _command_and_operations(action.arguments)
    opening = command[:_LONGEST_COMMAND]
    line = shell_commands(call)
    shell = line_effects(line) if line else Effects()
    # What is not wholly shell may be code, in a notebook's cell or a Python agent's action.
    code = Effects() if line and line.complete else code_effects(command[:MAX_CHARACTERS])
    named = _by_name(name[-_LONGEST_COMMAND:], operations, table)
    reads_file = shell.reads_file or code.reads_file or named.reads_file or _matches(table.read_commands, opening)
    runs_program = shell.runs_program or named.runs_program or _matches(table.program_commands, opening)
    return replace(
        call,
        reads_file=reads_file,
        runs_program=runs_program and not reads_file,
        searches=shell.searches or named.searches,
        waits=shell.waits or code.waits or named.waits or _matches(table.wait_commands, opening),
        finishes=named.finishes,
    )


def _matches(patterns: Sequence[re.Pattern[str]], command: str) -> bool:
    return any(map(re.Pattern.search, patterns, repeat(command)))


@functools.lru_cache(256)
def _by_name(name: str, operations: tuple[str, ...], table: ClientTable) -> ToolCall:
    """What the table says of any call to this tool."""
    # A tool of an MCP server is named `mcp__server__tool`.
    names = (name, name.rpartition("__")[2])
    spellings = (*names, _WORD_BREAK.sub("_", names[1]), *operations)
    return ToolCall(
        id="",
        name=name,
        arguments="",
        reads_file=any(map(table.is_read_tool, spellings)),
        runs_program=any(map(table.is_program_tool, names)),
        searches=any(map(table.is_search_tool, spellings)),
        waits=any(map(table.is_wait_tool, spellings)),
        finishes=bool(table.is_finishing_tool(name)),
    )


_remembered = functools.lru_cache(256)(_read_call)


def _command_and_operations(arguments: str) -> tuple[str, tuple[str, ...]]:
    try:
        parsed = parsed_arguments(arguments)
    except (ValueError, RecursionError):
        return arguments, ()
    return (_command(parsed), _operations(parsed)) if isinstance(parsed, dict) else (arguments, ())


def _command(arguments: dict[str, object]) -> str:
    """The command or code of a call as one text, for the patterns of the client table."""
    for name in _COMMAND_ARGUMENTS:
        if name in arguments:
            command = arguments[name]
            return " ".join(map(str, command)) if isinstance(command, list) else str(command)
    return ""


def _operations(arguments: dict[str, object]) -> tuple[str, ...]:
    """What a tool of many uses is asked to do, as in `computer {"action": "wait"}`."""
    # To send a terminal nothing is to wait for what it is running.
    found = ["wait"] if arguments.get("keystrokes") == "" else []
    for name in _OPERATION_ARGUMENTS:
        if isinstance(value := arguments.get(name), str):
            found.append(value[:100])
    return tuple(found)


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

"""The form that a final message must take to end this agent's run."""

import ast
import json
import re
import secrets
import shlex
from collections.abc import Collection
from dataclasses import dataclass

from checkrein.api.history import Reply, Tool
from checkrein.conversation.clients.columns import Ends
from checkrein.pipeline.parse import ParsedRequest
from checkrein.pipeline.prepared import PreparedRequest
from checkrein.wire.views import RawToolCall

_PLACEHOLDER = re.compile(r"\{(text|python|shell)\}")
_PLAIN = Ends()


def _quoted(kind: str, text: str) -> str:
    """The text may be a model's, and the agent will run it. Nor may it close the block that it is in."""
    if kind == "python":
        return repr(text).replace("`", r"\x60").replace("<", r"\x3c")
    if kind == "shell":
        return re.sub("`(?=`)", "`''", shlex.quote(text.replace("\0", "")))
    return text


@dataclass(frozen=True)
class StopFormat:
    """How a final message is written: as text, as a call to a finishing tool, as code, or as JSON."""

    ends: Ends
    argument: str = ""

    @property
    def is_plain(self) -> bool:
        return self.ends == _PLAIN

    def shape(self, message: str) -> tuple[str, RawToolCall | None]:
        def fill(template: str) -> str:
            return _PLACEHOLDER.sub(lambda found: _quoted(found[1], message), template)

        if self.ends.json_ is not None:
            return json.dumps({key: fill(template) for key, template in self.ends.json_.items()}), None
        if self.ends.tool:
            arguments = json.dumps({**self.ends.arguments, self.argument: fill(self.ends.text)})
            return "", RawToolCall(secrets.token_hex(12), self.ends.tool, arguments)
        return fill(self.ends.text), None

    def answer_in(self, reply: Reply) -> str | None:
        """The final answer that a reply gives. None if it does anything else, or leaves an action half written."""
        if not reply.calls:
            return None if self.ends.json_ is not None else reply.text.strip() or None
        call, *others = reply.calls
        if others or reply.cut or not call.finishes:
            return None
        if isinstance(arguments := call.input, dict):
            answer = arguments.get(self.argument) if self.argument else next(iter(arguments.values()), None)
        else:
            answer = _literal_answer(call.arguments)
        return None if answer in (None, "") else answer if isinstance(answer, str) else json.dumps(answer)


def _literal_answer(code: str) -> object:
    """The argument of code that is one call with a literal. Other code would act, and the run is over."""
    try:
        match ast.parse(code).body:
            case [ast.Expr(ast.Call(ast.Name(), [value], []) | ast.Call(ast.Name(), [], [ast.keyword(value=value)]))]:
                return json.loads(json.dumps(ast.literal_eval(value)))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
    return None


def _carrying_argument(tool: Tool, usual: str, fixed: Collection[str]) -> str | None:
    """The argument that can take the text, if the tool needs no other: the proxy invents no fields."""
    schema = tool.schema or {}
    properties, required = schema.get("properties") or {}, schema.get("required") or []
    if not isinstance(properties, dict) or not isinstance(required, list):
        return None
    name = usual
    if properties and usual not in properties:
        name = str(next((other for other in (*required, *properties) if other not in fixed), ""))
    needs_others = any(other != name and other not in fixed for other in required)
    return name if not needs_others and _takes_any_text(properties.get(name, {})) else None


def _takes_any_text(schema: object) -> bool:
    if not isinstance(schema, dict) or {"enum", "const", "$ref"} & set(schema):
        return False
    choices = schema.get("anyOf") or schema.get("oneOf") or [schema]
    if not isinstance(choices, list):
        return False
    kinds = [choice.get("type", "string") for choice in choices if isinstance(choice, dict)]
    return any(kind in ("string", "any") or (isinstance(kind, list) and "string" in kind) for kind in kinds)


def _is_compaction(request: ParsedRequest) -> bool:
    table, messages = request.conversation.table, request.conversation.messages
    prompts = [message.original for message in messages[:4] if message.kind == "system"]
    prompts += [
        m.original for m in messages[request.fingerprint.reply.stop :][-4:] if m.kind in ("task", "user", "machine")
    ]
    fields = request.wire.parameters
    marks = [f"{name}: {value}" for name, value in request.client.headers.items()]
    marks += [fields[name].decode() for name in ("metadata", "client_metadata") if name in fields]
    marks += [f"request_kind: {fields['request_kind'].decode()}"] if "request_kind" in fields else []
    return any(phrase in prompt for phrase in table.compaction for prompt in prompts) or any(
        pattern.search(mark) for pattern in table.compaction_marks for mark in marks
    )


def _is_named_side_call(request: ParsedRequest) -> bool:
    conversation = request.conversation
    prompt = "" if conversation.toolset.tokens else conversation.system_prompt
    return any(phrase in prompt for phrase in conversation.table.side_calls)


def _looks_like_side_call(prepared: PreparedRequest) -> bool:
    """Whether this is a single question beside the agent's own conversation, as for a title or a page's summary.

    Its reply would be used as data. It has no tools and no past, and the agent has tools or another system prompt.
    """
    conversation, session = prepared.request.conversation, prepared.resolved.session
    if prepared.resolved.thread.first or conversation.toolset.tokens or conversation.turn or conversation.partial:
        return False
    return session.has_tools or session.main_prompt not in (0, conversation.system_checksum)


def stop_format_for(prepared: PreparedRequest) -> StopFormat | None:
    """None where no text can be a valid reply."""
    request = prepared.request
    options, tools = request.wire.options, request.conversation.toolset.tools
    if _is_compaction(request) or _is_named_side_call(request):
        return None
    # An agent that was stopped by a call to its finishing tool, and came back with the result, doesn't end on it.
    steps = prepared.history.steps
    came_back = (
        prepared.resolved.thread.stops_in_a_row and steps and steps[-1].call.finishes and not options.forced_tool
    )
    for ends in (client.ends for client in request.clients if client.ends):
        if (ends.json_ is None) != (options.format is None):
            continue
        if not ends.tool:
            if options.forced_tool is None:
                return StopFormat(ends)
        elif options.forced_tool in (None, "*", ends.tool) and not options.tools_off and not came_back:
            tool = next((tool for tool in tools if tool.name == ends.tool), None)
            if tool and (argument := _carrying_argument(tool, ends.argument, ends.arguments)):
                return StopFormat(ends, argument)
    if options.format is not None or (options.forced_tool and tools) or _looks_like_side_call(prepared):
        return None
    # A program that writes replies into its prompt parses them first. Given text that it can't parse, it asks again
    # in other words, and that request would open a session with a new budget.
    return None if prepared.resolved.quotes_reply and not tools else StopFormat(_PLAIN)

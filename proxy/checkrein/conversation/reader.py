"""Reads requests, and remembers what it has read: whole beginnings of bodies, and failing that, single messages."""

import functools
from itertools import islice, takewhile

from msgspec.structs import replace

from checkrein.api.history import Reply, Tool
from checkrein.cache import Cache
from checkrein.conversation.builder import Conversation, RemoteHistory, ToolSet
from checkrein.conversation.clients.table import ClientTable
from checkrein.conversation.segments import Segment, segments
from checkrein.conversation.text_actions import find_action, split_echo, text_actions
from checkrein.conversation.tool_calls import tool_call, unclassified
from checkrein.digests import content_key
from checkrein.tokens.count import count_tokens
from checkrein.wire.api import Api
from checkrein.wire.call_ids import NamedResult
from checkrein.wire.endpoint import Endpoint
from checkrein.wire.prefixes import Prefixes
from checkrein.wire.request import Request
from checkrein.wire.views import ParsedResponse

_MOST_PARALLEL_CALLS = 256


def _with_call_ids(segment: Segment, conversation: Conversation) -> Segment:
    """Numbers the calls that have no id, and gives a result the id of the first waiting call of its tool.

    A result's own id counts only if a call has it too: some clients make one up for the result alone.
    """
    steps = conversation.steps
    if not all(call.id for call in segment.calls):
        calls = enumerate(segment.calls, len(steps))
        return replace(segment, calls=tuple(replace(call, id=call.id or f"{call.name}#{n}") for n, call in calls))
    if not isinstance(segment.source, NamedResult):
        return segment
    latest = takewhile(lambda step: step.turn == conversation.turn, reversed(steps))
    waiting = [step.call for step in islice(latest, _MOST_PARALLEL_CALLS) if step.result is None][::-1]
    if any(call.id == segment.answers for call in waiting):
        return segment
    return next((replace(segment, answers=call.id) for call in waiting if call.name == segment.source.tool), segment)


class ConversationReader:
    """Turns request bodies into conversations, reading only what it has not seen before."""

    def __init__(self, table: ClientTable) -> None:
        self.table = table
        self._tool_call = functools.partial(tool_call, table=table)
        self._segments: Cache[tuple[str, bytes], tuple[Segment, ...]] = Cache(8 << 20)
        self._prefixes: Prefixes[Conversation] = Prefixes()
        self._toolsets: Cache[tuple[str, bytes, bool], ToolSet] = Cache(4 << 20)

    def request(self, api: Api, body: bytes, endpoint: Endpoint | None = None) -> Request:
        return Request(api, body, self._prefixes.find(api.name, body), endpoint)

    def unseen_bytes(self, request: Request) -> int:
        """How much of it will have to be parsed and counted."""
        if request.prefix:
            return sum(len(raw) + 100 for raw in request.items[len(request.prefix.spans) :])
        api = request.api.name
        return sum(len(raw) + 100 for raw in request.items if self._segments.get((api, content_key(raw))) is None)

    def conversation(self, request: Request, earlier: RemoteHistory | None = None, seed: str = "") -> Conversation:
        """`seed` names the history at the provider, if there is one."""
        api, toolset = request.api.name, self._toolset(request)
        system = request.items[0] if request.has_system_field else b""
        before: Conversation | None = request.prefix.parsed if request.prefix and not seed else None
        if request.prefix and before is not None and before.system_field == system:
            conversation, start = before.branch(toolset), len(request.prefix.spans) + request.has_system_field
        else:
            conversation, start = Conversation(self.table, toolset, earlier, seed), 0
        conversation.system_field = system
        is_filed = not seed and self._prefixes.is_worth_filing(request.body)
        settled, trunk = request.settled_items, conversation
        for index, raw in enumerate(request.items[start:], start):
            if index == settled and is_filed:
                conversation = trunk.branch(toolset)
                conversation.trunk = trunk
            # A run that goes on from its last request will do so again, so its messages need no cache of their own.
            for segment in segments(request.parts(raw), self.table) if start else self._segments_of(request, raw):
                conversation.add(index, segment if request.api.has_call_ids else _with_call_ids(segment, conversation))
        if is_filed and (prefix := request.as_prefix(settled, trunk)):
            self._prefixes.file(api, request.body, prefix, request.prefix)
        return conversation

    def _segments_of(self, request: Request, raw: bytes) -> tuple[Segment, ...]:
        found = self._segments.get(key := (request.api.name, content_key(raw)))
        if found is None:
            found = segments(request.parts(raw), self.table)
            self._segments.put(key, found, len(raw) + 800)
        return found

    def reply(self, parsed: ParsedResponse, *, acts_in_text: bool = False) -> Reply:
        calls = tuple(map(self._tool_call, parsed.tool_calls))
        if acts_in_text and not calls and find_action(parsed.text, self.table):
            calls = text_actions(split_echo(parsed.text, self.table)[0], self.table)
        unknown = tuple(map(unclassified, parsed.unknown))
        return Reply(text=parsed.text, calls=calls, cut=parsed.cut, unknown=unknown)

    def _toolset(self, request: Request) -> ToolSet:
        key = (request.api.name, request.raw_tools, request.api.has_stored_prompt(request.parameters))
        toolset = self._toolsets.get(key)
        if toolset is None:
            offered, complete = request.tools()
            tools = tuple(
                Tool(tool.name, tool.schema, bool(self.table.is_finishing_tool(tool.name))) for tool in offered
            )
            tokens = count_tokens(key[1].decode(errors="replace")) if tools or not complete else 0
            toolset = ToolSet(tools, frozenset(tool.name for tool in tools), complete, tokens)
            self._toolsets.put(key, toolset, 6 * len(key[1]))
        return toolset

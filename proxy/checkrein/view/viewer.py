"""Reads requests, and remembers what it has read: whole beginnings of bodies, and failing that, single messages."""

from checkrein.cache import Cache
from checkrein.clients.table import ClientTable
from checkrein.counting.tokens import count_tokens
from checkrein.history import Reply, Tool
from checkrein.view.actions import find_action, split_echo, tool_call
from checkrein.view.conversation import Conversation, Earlier, Toolbox, text_action
from checkrein.view.segments import Segment, segments
from checkrein.wire.api import Api
from checkrein.wire.prefixes import Prefixes
from checkrein.wire.request import Request
from checkrein.wire.views import Reading


class Viewer:
    def __init__(self, table: ClientTable) -> None:
        self.table = table
        self._segments: Cache[tuple[str, bytes], tuple[Segment, ...]] = Cache(12 << 20)
        self._prefixes: Prefixes[Conversation] = Prefixes()
        self._toolboxes: Cache[tuple[str, bytes], Toolbox] = Cache(4 << 20)

    def request(self, api: Api, body: bytes) -> Request:
        return Request(api, body, self._prefixes.find(api.name, body))

    def unseen_bytes(self, request: Request) -> int:
        api, items = request.api.name, request.items[len(request.prefix.items) if request.prefix else 0 :]
        return sum(len(raw) + 100 for raw in items if self._segments.get((api, raw)) is None)

    def conversation(self, request: Request, earlier: Earlier | None = None, seed: str = "") -> Conversation:
        """`seed` names the history at the provider, if there is one."""
        api, toolbox = request.api.name, self._toolbox(request)
        system = request.items[0] if request.has_system_field else b""
        before: Conversation | None = request.prefix.reading if request.prefix and not seed else None
        if before is not None and before.system_field == system:
            conversation, start = before.branch(toolbox), before.items[-1] + 1
        else:
            conversation, start = Conversation(self.table, toolbox, earlier, seed), 0
        conversation.system_field = system
        for index, raw in enumerate(request.items[start:], start):
            found = self._segments.get((api, raw))
            if found is None:
                found = segments(request.pieces(raw), self.table)
                self._segments.put((api, raw), found, 2 * len(raw) + 600)
            for segment in found:
                conversation.add(index, segment)
        if not seed and self._prefixes.is_worth_filing(request.body) and (prefix := request.as_prefix(conversation)):
            self._prefixes.file(api, prefix, request.prefix)
        return conversation

    def reply(self, reading: Reading, *, acts_in_text: bool = False) -> Reply:
        calls = tuple(tool_call(action, self.table) for action in reading.actions)
        if acts_in_text and not calls and find_action(reading.text, self.table):
            calls = (text_action(split_echo(reading.text, self.table)[0], self.table),)
        return Reply(reading.text, calls, reading.cut)

    def _toolbox(self, request: Request) -> Toolbox:
        key = (request.api.name, request.raw_tools)
        toolbox = self._toolboxes.get(key)
        if toolbox is None:
            offered, complete = request.tools()
            tools = tuple(
                Tool(tool.name, tool.schema, bool(self.table.is_finishing_tool(tool.name))) for tool in offered
            )
            tokens = count_tokens(key[1].decode(errors="replace")) if tools or not complete else 0
            toolbox = Toolbox(tools, frozenset(tool.name for tool in tools), complete, tokens)
            self._toolboxes.put(key, toolbox, 6 * len(key[1]))
        return toolbox

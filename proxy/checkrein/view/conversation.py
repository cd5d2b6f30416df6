"""Builds a request's messages and steps. Each wire message is parsed once, and found in a cache after that."""

from collections import deque
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from checkrein.cache import Cache
from checkrein.clients import ClientTable
from checkrein.counting.tokens import count_tokens
from checkrein.history import Kind, Message, Reply, Step, Tool, ToolCall
from checkrein.view.actions import find_action, split_echo, tool_call
from checkrein.view.segments import Segment, segments
from checkrein.wire.request import Request
from checkrein.wire.views import Action, Reading

_UNKNOWN_ACTION = ToolCall("", "", "")


class Earlier(Struct, frozen=True):
    """The part of a conversation that lives at the provider, as far as guards need it."""

    steps: tuple[Step, ...] = ()
    attended: int = 0
    turn: int = 0
    calls: tuple[ToolCall, ...] = ()
    """Those of the last reply, which the next request answers."""


class Toolbox(Struct, frozen=True):
    tools: tuple[Tool, ...]
    names: frozenset[str]
    complete: bool
    tokens: int


class Conversation:
    """`segments` and `items` run parallel to `messages`: what each was read from, and the wire message it is in."""

    def __init__(self, table: ClientTable, toolbox: Toolbox, earlier: Earlier | None) -> None:
        self.table = table
        self.toolbox = toolbox
        self.earlier = earlier
        self.partial = earlier is not None
        self.messages: list[Message] = []
        self.segments: list[Segment] = []
        self.items: list[int] = []
        self.steps: list[Step] = list(earlier.steps) if earlier else []
        self.attended = earlier.attended if earlier else 0
        self.turn = earlier.turn if earlier else 0
        self._kinds: set[Kind] = {"task", "assistant"} if earlier else set()
        self._open: dict[str, deque[int]] = {}
        self._spoke = earlier is not None and 0 < earlier.attended == len(earlier.steps)
        self._before: Segment | None = None
        if earlier:
            self._open_steps(earlier.calls)

    def add(self, item: int, segment: Segment) -> None:
        voice, call, failed = segment.voice, None, False
        places: Sequence[int] = ()
        kinds = self._kinds
        kind: Kind
        if voice == "result" and segment.source.role == "user" and "task" not in kinds and "assistant" not in kinds:
            voice = "person"  # Nothing has run yet, so this is a task that happens to begin like a result.
        if voice == "assistant":
            kind = "assistant"
            if self._before is None or self._before.voice != "assistant":
                self.turn += 1
                self._open = {}
            self._open_steps(segment.calls)
        elif voice == "result":
            kind = "tool_result"
            places = self._answered(segment)
            call = self.steps[places[0]].call
            failed = segment.looks_failed and not call.reads_file if segment.flagged is None else segment.flagged
        elif voice == "person":
            kind = "user" if "task" in kinds else "task"
            self._spoke, self.attended = True, len(self.steps)
        else:
            kind = voice
        text = segment.text
        message = Message(
            len(self.messages),
            kind,
            text,
            text,
            segment.digest,
            self.turn,
            kind not in kinds,
            segment.calls,
            call,
            failed,
        )
        for place in places:
            step = self.steps[place]
            self.steps[place] = Step(step.call, message, failed, step.turn, step.person_spoke)
        kinds.add(kind)
        self.messages.append(message)
        self.segments.append(segment)
        self.items.append(item)
        if voice != "system":
            self._before = segment

    def _open_steps(self, calls: Sequence[ToolCall]) -> None:
        for call in calls:
            self._open.setdefault(call.id, deque()).append(len(self.steps))
            self.steps.append(Step(call, None, False, self.turn, self._spoke))
            self._spoke = False

    def _answered(self, result: Segment) -> Sequence[int]:
        """The steps that this is the result of. It opens one if no call is waiting."""
        if result.source.role == "tool":
            waiting = self._open.get(result.answers) or (
                None if result.answers else next(iter(self._open.values()), None)
            )
            if waiting:
                return (waiting.popleft(),)
        elif places := [place for waiting in self._open.values() for place in waiting]:
            self._open = {}
            return places
        elif result.answers and self.steps and self.steps[-1].call.id == result.answers:
            return (len(self.steps) - 1,)  # A step that printed something, and then failed.
        before = self._before
        if before is not None and before.voice == "assistant" and not before.calls:
            if before.text_action is None:
                before.text_action = text_action(before.text, self.table)
            call = before.text_action
        else:
            # Its call has vanished from the history, as smolagents' failed ones do.
            call = replace(_UNKNOWN_ACTION, id=result.answers)
            self.turn += result.source.role == "user"
        self.steps.append(Step(call, None, False, self.turn, self._spoke))
        self._spoke = False
        return (len(self.steps) - 1,)

    @property
    def is_partly_hidden(self) -> bool:
        """Whether the provider reads something that can't be counted here: images, its own tools, earlier turns."""
        return self.partial or not self.toolbox.complete or any(segment.opaque_tokens for segment in self.segments)

    def first_text(self, kind: Kind) -> str:
        return next((message.original for message in self.messages[:8] if message.kind == kind), "")


def text_action(text: str, table: ClientTable) -> ToolCall:
    found = find_action(text, table)
    call = tool_call(found[1] if found else Action("", "", text.strip()), table)
    return replace(call, finishes=any(final.search(call.arguments) for final in table.final_commands))


class Viewer:
    def __init__(self, table: ClientTable) -> None:
        self.table = table
        self._segments: Cache[tuple[str, bytes], tuple[Segment, ...]] = Cache(32 << 20)
        self._toolboxes: Cache[tuple[str, bytes], Toolbox] = Cache(4 << 20)

    def unseen_bytes(self, request: Request) -> int:
        api = request.api.name
        return sum(len(raw) + 100 for raw in request.items if self._segments.get((api, raw)) is None)

    def conversation(self, request: Request, earlier: Earlier | None = None) -> Conversation:
        conversation = Conversation(self.table, self._toolbox(request), earlier)
        api, known, add = request.api.name, self._segments.get, conversation.add
        for index, raw in enumerate(request.items):
            found = known((api, raw))
            if found is None:
                found = segments(request.pieces(raw), self.table)
                self._segments.put((api, raw), found, 2 * len(raw) + 600)
            for segment in found:
                add(index, segment)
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

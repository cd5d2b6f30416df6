"""The read-only view of a conversation that policies see, the same on every API."""

import json
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import force_setattr

from checkrein.api.actions import action_digest
from checkrein.api.outcomes import error_digest, failure_digest, outcome_digest, positions
from checkrein.api.waiting import says_to_wait
from checkrein.digests import digest
from checkrein.tokens.count import count_tokens

Kind = Literal["system", "task", "user", "assistant", "tool_result", "machine"]
"""Who a message is from, whatever role it has on the wire.

`task` is the first thing that a person asked, and `user` is anything that a person said later. `tool_result` includes
results that a framework sends as user messages. `machine` is any other text that a framework wrote in the user's role,
which includes a message that keeps coming back word for word.
"""

TOOL_RESULT = "tool_result:"
"""Where a prompt is measured by its parts, this and a tool's name stands for that tool's results."""


class Tool(Struct, frozen=True):
    """A tool that the request offers to the model."""

    name: str
    schema: dict[str, Any] | None = None
    """The JSON Schema of its arguments, or None where the request gives none."""
    finishes: bool = False
    """Whether calling it ends the agent's run, as `final_answer` does."""


class ToolCall(Struct, frozen=True):
    """One action of the model: a tool call, or the command in the text of an agent that has no tool calls."""

    id: str
    name: str
    arguments: str
    """As the model wrote them: JSON, which may be invalid, or the command of a text action."""
    digest: str = ""
    """Equal for calls of one tool with the same arguments, whatever their ids, spacing and key order."""
    reads_file: bool = False
    """Whether a file's content is known to be in its result."""
    waits: bool = False
    """Whether it waits or polls, alone or among other commands."""
    finishes: bool = False
    """Whether it gives the agent's final answer."""
    runs_program: bool = False
    """Whether its result is known to be a program's output. If neither this nor `reads_file` is set, nobody knows."""
    searches: bool = False
    """Whether it looks for something, so that finding nothing is an answer and not a failure."""

    @property
    def input(self) -> Any:
        """The parsed arguments, or None if they are not JSON."""
        try:
            return json.loads(self.arguments)
        except (ValueError, RecursionError):
            return None


class Message(Struct, frozen=True):
    """One thing that was said. A wire message that holds several, such as two tool results, is several of these."""

    index: int
    kind: Kind
    text: str
    """What the model will read: the text after the edits so far, without notes."""
    original: str
    """What the agent sent."""
    digest: str
    """A hash of the original that survives the ways in which clients re-render a message."""
    turn: int = 0
    """The number of the model's turn that this belongs to or follows; 0 before the first."""
    first: bool = False
    """Whether no message of this kind comes before it."""
    calls: tuple[ToolCall, ...] = ()
    """In an assistant message, its actions."""
    call: ToolCall | None = None
    """In a tool result, the action that it answers."""
    failed: bool = False
    replaced: bool = False
    """Whether a pinned `Replace` stands in for it."""
    removed: bool = False
    """Whether a pinned `Remove` keeps it from the model."""
    repeated: bool = False
    """Whether it is `machine` only because it keeps coming back. A person may have written its words."""

    @property
    def tokens(self) -> int:
        """The size of its text and its calls, as the model will get them."""
        if self.removed:
            return 0
        return count_tokens(self.text) + sum(count_tokens(call.arguments) for call in self.calls if call.id)


class Step(Struct, frozen=True):
    """An action with its result.

    A final reply that a machine answers with the same message again and again is a step too. Its call has no name.
    """

    call: ToolCall
    result: Message | None
    """None if the result is missing, or lives at the provider (`previous_response_id`)."""
    failed: bool
    turn: int
    """Parallel calls share their turn."""
    person_spoke: bool = False
    """Whether a person said something between the step before and this one."""
    known_outcome: str = ""
    """The `outcome` of a step whose result lives at the provider."""
    known_error: str = ""
    """The `error` of such a step."""
    attachments: str = ""
    """A hash of the images and other files that came with the result."""
    action: str = ""
    """Equal for calls that differ only in a timeout, or in a label such as the `description` beside a command."""

    def __post_init__(self) -> None:
        if not self.action:
            call = self.call
            is_classified = call.runs_program or call.reads_file or call.searches or call.waits
            action = action_digest(call.name, call.arguments, call.digest, is_classified=is_classified)
            force_setattr(self, "action", action)

    @property
    def tool(self) -> str:
        return self.call.name

    @property
    def outcome(self) -> str:
        """Equal for results that differ only in timings, memory addresses, ids and a client's counters."""
        if self.result is None:
            return self.known_outcome
        call, result = self.call, self.result.original
        text = (failure_digest if self.failed else outcome_digest)(result, call.id, self.turn)
        if not (self.failed or call.runs_program) and (answer := positions(result, is_read=call.reads_file)):
            text = digest(text, *answer)
        return digest(text, self.attachments) if self.attachments else text

    @property
    def error(self) -> str:
        """Equal for failures that differ only in noise and in quoting their own arguments. Empty if it didn't fail.

        A bare exit status, as from `test -f`, or a bare "not found" answers its own call alone.
        For those this is the `action`.
        """
        if self.result is None or not self.failed:
            return self.known_error
        arguments = self.call.arguments if self.call.digest else None
        text = error_digest(self.result.original, self.call.id, self.turn, arguments, is_read=self.call.reads_file)
        return digest(text, self.attachments) if text or self.attachments else self.action

    @property
    def waits(self) -> bool:
        """Whether its call waits, or its result says that something is still under way."""
        if self.call.waits or self.result is None or self.result.kind != "tool_result":
            return self.call.waits
        return says_to_wait(self.result.original, failed=self.failed)


class History(Struct, frozen=True):
    """One thread's conversation, as the current request tells it."""

    messages: tuple[Message, ...]
    steps: tuple[Step, ...]
    """In the order of their calls."""
    attended: int = 0
    """How many of the steps came before a person last spoke, or an operator last resumed the session."""

    @property
    def unattended(self) -> tuple[Step, ...]:
        """The steps since a person last spoke or resumed the session. Guards count only these."""
        return self.steps[self.attended :]

    @property
    def task(self) -> Message | None:
        return next((message for message in self.messages if message.kind == "task"), None)

    @property
    def tokens(self) -> int:
        return sum(message.tokens for message in self.messages)


class Reply(Struct, frozen=True):
    """What the model answered."""

    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    cut: bool = False
    """Whether the output limit ended it."""
    unknown: tuple[ToolCall, ...] = ()
    """Output of a kind that the proxy doesn't know, read as calls. The agent may act on it, or may not."""

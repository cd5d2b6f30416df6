"""The typed values that the APIs are read into."""

from typing import Any, Literal

from msgspec import Struct

from checkrein.wire.media import Media
from checkrein.wire.usage import Usage

Role = Literal["system", "user", "assistant", "tool"]
Setting = Literal[
    "reasoning_effort", "thinking", "adaptive_thinking", "temperature", "top_p", "top_k", "verbosity", "speed"
]
"""A setting that some models lack, by a name that is the same for every API."""


class RawToolCall(Struct, frozen=True):
    """A tool call as it is on the wire."""

    id: str
    name: str
    arguments: str


class MessagePart(Struct, frozen=True):
    """The part of a wire message that one speaker said."""

    role: Role
    text: str = ""
    tool_calls: tuple[RawToolCall, ...] = ()
    answers: str = ""
    """The id of the call, in a tool's result."""
    error: bool = False
    """Whether the API's own flag marks the result as a failure."""
    opaque_tokens: int = 0
    """A guess at the size of what is neither text nor a file, such as reasoning and search results."""
    opaque_digest: str = ""
    """Tells messages apart that differ only in an image."""
    signed: bool = False
    """Whether it holds reasoning whose signature is bound to the messages before it."""
    field: str = "content"
    """Where the text is, in the item or its block. Empty if it can't be edited."""
    block: int | None = None
    """Its place in the item's content, where an item holds several results."""
    media: tuple[Media, ...] = ()
    """Its files. Their size is not part of `opaque_tokens`."""


class ToolDefinition(Struct, frozen=True):
    """A tool that a request offers to the model."""

    name: str
    schema: dict[str, Any] | None = None


class Options(Struct, frozen=True):
    """What a request asks for, beside its messages."""

    output_limit: int | None = None
    least_output: int = 1
    choices: int = 1
    forced_tool: str | None = None
    """The tool that the model must call; `*` for any."""
    tools_off: bool = False
    format: str | None = None
    """The name of the structured output that it wants; empty if that has none."""
    previous: str = ""
    """The id of the response that it continues."""
    conversation: str = ""
    stored: bool = False
    """Whether the provider will keep the reply for a later request to continue."""
    continues_once: bool = False
    """Whether the provider lets a stored reply be continued only once, so that a call can't be sent again."""
    media_detail: str = ""
    """The resolution for the files that name none of their own."""


class ParsedResponse(Struct):
    """A provider's reply, or as much of it as has arrived."""

    id: str = ""
    text: str = ""
    tool_calls: tuple[RawToolCall, ...] = ()
    other_output: str = ""
    """Reasoning and further choices: billed, but not part of the answer."""
    cut: bool = False
    bill: tuple[Usage, ...] = ()
    """Empty if the provider reported no usage."""
    running: bool = False
    """Whether it is a background response that has not finished."""
    reasoning: str = ""
    """Of a stream: the part of `other_output` that is the first choice's reasoning, with no tool's arguments."""
    unknown: tuple[RawToolCall, ...] = ()
    """Output that is neither a tool call nor known to be harmless. See `unknown_output`."""


class SyntheticResponse(Struct, frozen=True):
    """A reply that the proxy writes itself."""

    model: str
    text: str
    action: RawToolCall | None
    input_tokens: int
    output_tokens: int

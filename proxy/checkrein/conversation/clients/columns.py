"""The columns of a row."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, JsonValue, model_validator


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return pattern


Pattern = Annotated[str, Field(min_length=1), AfterValidator(_compiles)]


class _Columns(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, frozen=True, defer_build=True)


class When(_Columns):
    """How to recognise a client from its request."""

    system: str = ""
    """Text in the system prompt."""
    prompt: str = ""
    """Text in the system prompt or the task."""
    tool: str = ""
    """A tool that the request offers."""
    no_tools: bool = False
    """The request offers no tools."""
    format: str = ""
    """The name of the structured output."""
    header: dict[str, str] = {}
    """Headers, and a glob for the value of each."""


class Ends(_Columns):
    """The form of a reply that ends a client's run."""

    tool: str = ""
    """The tool to call, if the request offers it."""
    argument: str = ""
    """The argument of that tool that takes the text."""
    arguments: dict[str, JsonValue] = {}
    """Fixed values for the other arguments that the tool requires."""
    text: str = "{text}"
    """The reply, or the argument. `{text}` is the final message; `{python}` and `{shell}` quote it as a literal."""
    json_: dict[str, str] | None = Field(default=None, alias="json")
    """A structured reply, each value filled in like `text`."""


class Join(_Columns):
    """A message that a client appends to the user message before it."""

    start: Pattern
    """Where the joined message begins, at the start of a line."""
    end: str = ""
    """Text that it must hold."""


class TextAction(_Columns):
    """An action in a reply's text, known by what stands before and after it."""

    start: Pattern
    """What comes before the command. A group named `tool` gives the tool's name."""
    end: str = Field(min_length=1)
    """What comes after the command."""
    tool: str = ""
    """The name that policies see."""


class Client(_Columns):
    """One row of the client table: what the proxy knows about one agent."""

    name: str
    """A label for the row."""
    when: When | None = None
    """How to recognise the client: all that is given must hold."""
    ends: Ends | None = None
    """The form of a reply that ends its run. Default: plain text."""
    error_status: int | None = Field(default=None, ge=400, le=499)
    """The status of a stop that is an error, where it retries 402."""
    acts_in_text: bool = False
    """Its actions are in the text of a reply, so a reply that may be withdrawn is held back whole."""
    sorts_calls: bool = False
    """It sorts a reply's calls, and their results, by id."""
    session_headers: list[str] = []
    """Headers that hold its session's id."""
    parent_headers: list[str] = []
    """Headers that hold a sub-agent's parent's id."""
    results: list[Pattern] = []
    """How user messages begin that are the results of actions. A group named `id` gives the call's id."""
    machine: list[Pattern] = []
    """How other user messages begin that no person wrote."""
    summaries: list[Pattern] = []
    """How the message begins that it puts in place of a history that it has compacted."""
    wrappers: list[str] = []
    """Tags around machine-written lines in a user message."""
    joins: list[Join] = []
    """Messages that it appends to the user message before them."""
    echo: str = ""
    """The line after which it repeats a reply's tool calls, as a Python list."""
    quotes: list[str] = []
    """Text after which it quotes a reply, in a turn that it words itself."""
    actions: list[TextAction] = []
    """How an action looks in the text of a reply."""
    xml_calls: list[str] = []
    """Globs for tags that are tool calls in a reply's text. The user message after one is its result."""
    failures: list[Pattern] = []
    """How the result of a failed step begins."""
    exit_statuses: list[Pattern] = []
    """Where a result gives an exit status, which is the first group. Sought near its start and its end."""
    finishing_tools: list[str] = []
    """Globs for tools that give the final answer."""
    final_commands: list[Pattern] = []
    """Actions in text that give the final answer."""
    read_tools: list[str] = []
    """Globs for tools that read a file."""
    read_commands: list[Pattern] = []
    """Commands that read a file, besides those that the shell parser knows."""
    program_tools: list[str] = []
    """Globs for tools whose result is a program's output, and never a file's content, so that it may be tidied."""
    program_commands: list[Pattern] = []
    """Commands of that kind, besides those that the shell parser knows. A line that also reads a file is a read."""
    search_tools: list[str] = []
    """Globs for tools that look for something, so that finding nothing is no failure."""
    wait_tools: list[str] = []
    """Globs for tools that only wait or poll."""
    wait_commands: list[Pattern] = []
    """Commands that wait, besides those that the shell parser knows."""
    compaction: list[str] = []
    """Text in the system prompt or the last message of its requests to summarise its own history."""
    side_calls: list[str] = []
    """Text in the system prompt of its calls whose reply it uses as data, such as a commit message."""
    compaction_marks: list[Pattern] = []
    """What marks a request to summarise its history, in its headers or metadata."""

    @model_validator(mode="after")
    def _can_be_recognised(self) -> Self:
        if self.ends and self.ends.tool and not self.ends.argument:
            raise ValueError("`ends.tool` needs `ends.argument`, the argument that takes the text")
        if self.ends and self.ends.arguments and not self.ends.tool:
            raise ValueError("`ends.arguments` needs `ends.tool`, the tool that takes them")
        if not self.when and (
            self.error_status or self.acts_in_text or self.sorts_calls or (self.ends and not self.ends.tool)
        ):
            raise ValueError("this row needs `when`, or it would change the stops of every client")
        if any(not re.compile(pattern).groups for pattern in self.exit_statuses):
            raise ValueError("each of `exit_statuses` needs a group around the number")
        return self

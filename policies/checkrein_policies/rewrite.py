import asyncio
from collections.abc import Awaitable
from typing import Literal, Self

import regex
from pydantic import Field, model_validator

from checkrein import Message, Policy

_SECONDS = 1.0
_SECONDS_PER_MEGABYTE = 1.0
_SEPARATOR = "\n\n"


class Rewrite(Policy):
    """Edit the task, the system prompt, what the person says, or tool results, in the same way on every turn."""

    target: Literal["task", "system", "user", "tool_result", "all"] = "task"
    """`task` is the first thing that the person asked; `user` is that and all they said later. Neither is ever a
    retry message or a result that a framework sends in the user's role. `all`, with `pattern`, is the text of every
    message: the model's too, and what the client adds, such as attached files and project instructions."""
    prepend: str = ""
    """Text to put first. A blank line follows it, unless it ends in white space."""
    append: str = ""
    """Text to put last. A blank line comes before it, unless it begins with white space."""
    pattern: str | None = Field(default=None, min_length=1)
    """A regular expression. A search that takes over a second, and one more for each megabyte, is an error."""
    replace: str | None = None
    r"""What takes the place of each match of `pattern`. `\1` and `\g<name>` stand for its groups."""

    @model_validator(mode="after")
    def _edits_in_one_way(self) -> Self:
        if self.pattern is None:
            if self.target == "all":
                raise ValueError("`target: all` needs `pattern` and `replace`. To add text, choose one target")
            if self.replace is not None:
                raise ValueError("`replace` needs `pattern`, which says what to replace")
            if not (self.prepend or self.append):
                raise ValueError("it changes nothing. Give `prepend`, `append`, or `pattern` with `replace`")
        elif self.prepend or self.append:
            raise ValueError("`pattern` doesn't go with `prepend` or `append`. Use a second rewrite for those")
        elif self.replace is None:
            raise ValueError('`pattern` needs `replace`. To delete what matches, give `replace: ""`')
        else:
            _check_substitution(self.pattern, self.replace)
        return self

    def rewrite(self, message: Message) -> str | Awaitable[str] | None:
        kind = "user" if message.repeated else message.kind  # A person may have said it again.
        if self.target not in ("all", kind) and (kind, self.target) != ("task", "user"):
            return None
        if self.pattern is not None:
            return _substitute(self.pattern, self.replace or "", message.text) if message.text else None
        if message.kind == "system" and not message.first:
            return None
        return self._surround(message.text)

    def _surround(self, text: str) -> str:
        if self.prepend:
            text = self.prepend + (_SEPARATOR if text and not self.prepend[-1].isspace() else "") + text
        if self.append:
            text += (_SEPARATOR if text and not self.append[0].isspace() else "") + self.append
        return text


def _check_substitution(pattern: str, replace: str) -> None:
    try:
        compiled = regex.compile(pattern)
    except regex.error as error:
        raise ValueError(f"`pattern` is not a regular expression: {error}") from None
    # A template is only read when something matches, so try it on a pattern with the same groups that always does.
    names = {number: name for name, number in compiled.groupindex.items()}
    groups = "".join(f"(?P<{names[n]}>)" if n in names else "()" for n in range(1, compiled.groups + 1))
    try:
        regex.sub(groups, replace, "")
    except (regex.error, IndexError) as error:
        raise ValueError(
            f"`replace` doesn't fit `pattern`: {error}. Name only groups that it has, and write a backslash as \\\\"
        ) from None


async def _substitute(pattern: str, replace: str, text: str) -> str:
    seconds = _SECONDS + _SECONDS_PER_MEGABYTE * len(text) / 1e6
    try:
        # `concurrent` lets go of the interpreter's lock, so other requests go on meanwhile.
        return await asyncio.to_thread(regex.sub, pattern, replace, text, concurrent=True, timeout=seconds)
    except TimeoutError:
        raise TimeoutError(
            f"`pattern` took over {seconds:.0f} s on a text of {len(text):,} characters."
            " Simplify it: a repeat inside a repeat is the usual cause."
        ) from None

import json
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from checkrein import Call, Duration, Pause, Policy, Reply, Retry, ShellCommand, Stop, ToolCall, shell_commands
from checkrein_policies.command_globs import fits_as_written, may_fit

Action = Literal["allow", "deny", "ask"]

_SHELLS = ("bash", "sh", "zsh", "dash", "ksh")
_SHELL_BLOCK = re.compile(
    r"(?ims)^[ \t]*(`{3,}|~{3,})[ \t]*\w*(?:sh|shell|console|bash_command)\b[^\n]*\n(.*?)(?:^[ \t]*\1|\Z)"
)
_PROMPT = re.compile(r"(?m)^\$ ")
_LONGEST_SHOWN = 1_500


class Rule(BaseModel):
    """A rule fits a call if all that it names fits."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, coerce_numbers_to_str=True)

    tool: str = Field(default="*", min_length=1)
    """A glob for the tool's name, in any letter case."""
    command: str | None = Field(default=None, min_length=1)
    """A glob for a simple command of a shell line, such as `git push *`."""
    arguments: str | dict[str, str] | None = None
    """A glob for each named argument; or one glob, for the arguments' text and for each of their values."""
    action: Action
    """`deny` asks the model again, and then stops the run. `ask` waits for a person."""

    def fits_call(self, call: ToolCall) -> bool:
        if not fnmatchcase(call.name.lower(), self.tool.lower()):
            return False
        values = call.input
        if self.arguments is None:
            return True
        if isinstance(self.arguments, str):
            texts = [call.arguments, *_texts(values)]
            return any(fnmatchcase(text, self.arguments) for text in texts)
        if not isinstance(values, dict):
            return self.action != "allow" and bool(call.arguments.strip())  # It can't be read, so it may fit.
        return all(self._fits_value(values.get(name), glob) for name, glob in self.arguments.items())

    def _fits_value(self, value: object, glob: str) -> bool:
        """Of a list, one item is enough to deny, and all are needed to allow."""
        fits = [fnmatchcase(text, glob) for text in _texts(value)]
        return bool(fits) and all(fits) if self.action == "allow" else any(fits)

    def fits_command(self, command: ShellCommand) -> bool:
        assert self.command is not None
        return (fits_as_written if self.action == "allow" else may_fit)(command, self.command)


class _Ruling(NamedTuple):
    action: Action
    by: str
    """The rule that decided, in words."""
    subject: str
    """The command or the arguments that it was about."""


class ToolRules(Policy):
    """Deny tool calls and shell commands, or ask a person first. It guards against accidents, and is no sandbox."""

    reasons = ("tool_call_denied",)
    is_strict = True

    rules: list[Rule]
    """For each call, and each simple command in it, the first rule that fits decides."""
    default: Action = "allow"
    """For a call or a command that no rule fits."""
    retries: int = Field(default=2, ge=0, le=10)
    """How often to ask the model again after a denial, before the run stops."""
    wait: Duration | None = None
    """How long `ask` waits for a person, before it denies. Default: `stop.wait`, or 10m."""

    def after_call(self, call: Call, reply: Reply) -> Retry | Stop | Pause | None:
        calls = reply.calls + reply.unknown
        rulings = [(made, ruling) for made in calls for ruling in self._rulings(made, self.default)]
        if not call.tools:
            # An agent with no tools may run any block of shell code in the text. A chat only shows it, so no default.
            blocks = [ToolCall("", "bash", _PROMPT.sub("", code)) for _, code in _SHELL_BLOCK.findall(reply.text)]
            rulings += [(block, ruling) for block in blocks for ruling in self._rulings(block, "allow")]
        for made, ruling in rulings:
            if ruling.action == "deny":
                return self._denial(call, made, ruling, f"is denied by {ruling.by}")
        asked = {made: ruling for made, ruling in reversed(rulings) if ruling.action == "ask"}
        if not asked:
            return None
        made, ruling = next(reversed(asked.items()))
        shown = "\n".join(f"{each.name}: {_shortened(each.arguments)}" for each in reversed(asked))
        whole = {each.arguments for each in asked}
        # The person must see what they approve, also if it comes at the end of a long script.
        cut = [r.subject for each, r in rulings if r.action == "ask" and len(each.arguments) > _LONGEST_SHOWN]
        shown += "".join(f"\nIt has: {_shortened(subject)}" for subject in dict.fromkeys(cut) if subject not in whole)
        otherwise = self._denial(call, made, ruling, "needs a person's approval, and did not get it")
        detail = f"the model wants to call {_name(made)}, which needs approval by {ruling.by}\n{shown}"
        return Pause("tool_call_needs_approval", detail, otherwise=otherwise, wait=self.wait)

    def _denial(self, call: Call, made: ToolCall, ruling: _Ruling, why: str) -> Retry | Stop:
        subject = _shortened(ruling.subject)
        if call.attempt < self.retries:
            return Retry(f"This {why}: {subject}\nDo not try it another way. Go on without it, or say that you can't.")
        return Stop("tool_call_denied", f"the model kept making a call to {_name(made)} that {why}")

    def _rulings(self, made: ToolCall, default: Action) -> Iterator[_Ruling]:
        rules = [(f"rule {number}", rule) for number, rule in enumerate(self.rules, 1) if rule.fits_call(made)]
        line = shell_commands(made)
        # Rules after the first that names no command can't be reached.
        last = next((at for at, (_, rule) in enumerate(rules) if rule.command is None), None)
        by_command = rules[:last]
        if last is not None:
            fallback = _Ruling(rules[last][1].action, rules[last][0], made.arguments)
        else:  # A run must be able to end.
            fallback = _Ruling("allow" if made.finishes and line is None else default, "the default", made.arguments)
        if line is None or not line.commands or not line.complete:
            yield fallback
        if line is None:
            return
        if not line.complete:  # It may run anything.
            for name, rule in by_command:
                yield _Ruling(rule.action, f"{name}, since the line can't be read with certainty", made.arguments)
        for command in line.commands:
            fitting = (
                _Ruling(rule.action, name, command.text) for name, rule in by_command if rule.fits_command(command)
            )
            if ruling := next(fitting, None):
                yield ruling
            elif not (command.wrapper and command.program in _SHELLS):  # `bash -c` does only what its line does.
                yield fallback._replace(subject=command.text)


def _texts(value: object) -> list[str]:
    """Each value inside this one, as text."""
    texts, left = [], [value]
    while left:
        inner = left.pop()
        if isinstance(inner, dict | list):
            left += inner.values() if isinstance(inner, dict) else inner
        elif inner is not None:
            texts.append(inner if isinstance(inner, str) else json.dumps(inner))
    return texts


def _name(call: ToolCall) -> str:
    return " ".join(call.name.split())[:80] or "a tool"


def _shortened(text: str) -> str:
    return (
        text
        if len(text) <= _LONGEST_SHOWN
        else f"{text[:_LONGEST_SHOWN]}… ({len(text) - _LONGEST_SHOWN:,} more characters)"
    )

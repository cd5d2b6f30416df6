"""Finds the error itself in a failed result, among the framework's wrapping and the program's other output."""

import json
import re
from collections.abc import Callable

from checkrein import Message

_LONGEST = 600
_EDGE = 20_000
_MOST_LINES = 4
_LINE_START = 500
_FIELDS = (
    "error",
    "exception_info",
    "stderr",
    "message",
    "detail",
    "output",
    "output_tail",
    "stdout",
    "content",
    "result",
)

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f]")
_TAGS = re.compile(
    r"<returncode>-?\d+</returncode>|</?(?:output(?:_head|_tail)?|exception|tool_use_error|error|stderr|stdout)>"
    r"|\A(?i:observation):\s*(?:```)?"
)
_REMINDER = re.compile(r"(?s)<system-reminder>.*?(?:</system-reminder>|\Z)")
_ADVICE = re.compile(
    r"""
      Now\ let's\ retry.*
    | Please\ try\ again(?:\ or\ use\ another\ tool|\.(?=\ Error:|$))
    | (?:Please\ fix\ (?:the\ error|your\ mistakes)|Fix\ the\ errors)(?:\ and\ try\ again)?\.
    | An\ error\ occurred\ while\ running\ the\ tool\.(?=\ \S)
    """,
    re.VERBOSE,
)
_FRAMING = re.compile(
    r"""
      (?:Error|Observation|Output|Stdout|Stderr):?(?:\ \((?:none|empty)\))?
    | (?:Call\ id|Chunk\ ID|Wall\ time|Original\ token\ count|Command|Directory|Signal|Process\ Group\ PGID
        |Background\ PIDs|Exit\ code):\ .*
    | (?:Process\ exited\ with|Exit)\ code\ -?\d+
    | \[(?:Command\ finished|The\ command\ completed|Current\ working\ directory|Python\ interpreter).*\]
    | \((?:Open\ file|Current\ directory):.*\) | bash-\$
    | \W*
    """,
    re.VERBOSE | re.IGNORECASE,
)
_EXCEPTION = re.compile(
    r"(?:E +|Caused by: |Exception in thread \S+ |Uncaught )?[\w.$]*(?:[a-z]Error|[A-Z]{2}Error|Exception)\b(?::|$)"
)
_TROUBLE = re.compile(
    r"(?i)\b(?:error|fatal|fail(?:ed|ure)?|panic(?:ked)?|denied|not found|no such|cannot|invalid|timed out)\b"
)
_FRAME = re.compile(r"\s+at \S|\s*File \"")


def last_error(result: Message) -> str:
    """At most a few lines; empty if the result says nothing but its exit status."""
    # The rewritten text, so that what a policy hid doesn't come back to the model inside a stop's message.
    text = "" if result.replaced else _unwrapped(result.text)
    text = text if len(text) <= 2 * _EDGE else f"{text[:_EDGE]} … {text[-_EDGE:]}"
    text = _REMINDER.sub("", text)
    lines = [_ADVICE.sub("", line).rstrip() for line in _TAGS.sub("\n", _COLOUR.sub("", text)).split("\n")]
    lines = [line for line in lines if not _FRAMING.fullmatch(line.strip())]
    found = "\n".join(_error_lines(lines)).strip()
    return found if len(found) <= _LONGEST else f"{found[: _LONGEST // 3]} … {found[-2 * _LONGEST // 3 :]}"


def _error_lines(lines: list[str]) -> list[str]:
    start = _last(_EXCEPTION.match, lines)
    if start is None and len(lines) > _MOST_LINES:
        start = _last(_TROUBLE.search, lines)
    if start is None:  # A framework says first what went wrong, and a program last.
        return lines if len(lines) <= _MOST_LINES else [lines[0], "…", *lines[-2:]]
    following = lines[start + 1 : start + _MOST_LINES]
    end = next((at for at, line in enumerate(following) if _FRAME.match(line) or not line.startswith(" ")), None)
    return [lines[start], *following[:end]]


def _last(fits: Callable[[str], object], lines: list[str]) -> int | None:
    # The bars are those of an exception group.
    return next((at for at in reversed(range(len(lines))) if fits(lines[at][:_LINE_START].lstrip(" |"))), None)


def _unwrapped(text: str) -> str:
    try:
        value = json.loads(text) if text.lstrip().startswith(("{", "[")) else None
    except (ValueError, RecursionError):
        return text
    if isinstance(value, list) and value:  # A batch of results.
        value = value[-1]
    if not isinstance(value, dict):
        return text
    while isinstance(value, dict) and (
        inner := next((value[name] for name in _FIELDS if _says(value.get(name))), None)
    ):
        value = inner
    if isinstance(value, dict) and any(name in value for name in _FIELDS):
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _says(value: object) -> bool:
    return bool(value) and isinstance(value, str | dict | list)

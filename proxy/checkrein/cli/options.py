"""The flags that several commands share, and how a command runs its event loop."""

import asyncio
import functools
import importlib.util
import os
from collections.abc import Callable, Coroutine
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

import click

from checkrein.config.load import Flags
from checkrein.errors import SetupError

T = TypeVar("T")


class _Count(click.IntRange):
    name = "whole number"


class _Dollars(click.FloatRange):
    name = "number"


COUNT = _Count(0, 10**15)

_OPTIONS: dict[str, dict[str, Any]] = {
    "config": {
        "type": click.Path(path_type=Path),
        "metavar": "FILE",
        "help": "Default: ./checkrein.yaml, if it exists.",
    },
    "listen": {"metavar": "HOST:PORT", "help": "Where to listen."},
    "upstream": {"metavar": "URL", "help": "The provider's base URL, with its /v1, for every API and model."},
    "budget_tokens": {"type": COUNT, "metavar": "N", "help": "Limit each session's tokens."},
    "budget_usd": {"type": _Dollars(0), "metavar": "X", "help": "Limit each session's cost."},
    "daily_usd": {"type": _Dollars(0), "metavar": "X", "help": "Limit the cost of all sessions together, per UTC day."},
    "store": {"metavar": "URL", "help": "sqlite:///path, redis://host or memory."},
    "policies": {
        "metavar": "NAMES",
        "help": "Replaces the ready-made list only: defaults, lean, none, or names with commas.",
    },
    "log_format": {"type": click.Choice(["text", "json"]), "help": "How to write the log."},
}
SERVE_FLAGS = tuple(_OPTIONS)

Command = Callable[..., None]


def with_flags(*names: str) -> Callable[[Command], Command]:
    """Adds these flags, each with its variable, and hands them to the command as `flags`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gathered(**values: Any) -> None:
            given = {field.name: values.pop(field.name) for field in fields(Flags) if field.name in names}
            _refuse_empty(given)
            command(flags=Flags(**given, admin_token=os.environ.get("CHECKREIN_ADMIN_TOKEN")), **values)

        result: Command = gathered
        for name in reversed(names):
            result = click.option(_flag(name), envvar=_variable(name), show_envvar=True, **_OPTIONS[name])(result)
        return result

    return decorate


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _variable(name: str) -> str:
    return f"CHECKREIN_{name.upper()}"


def _refuse_empty(given: dict[str, object]) -> None:
    """An empty value is most often a shell variable that was not set. Ignoring it could leave a run with no limit."""
    for name, value in given.items():
        if value is None and _variable(name) in os.environ:
            raise SetupError(f"{_variable(name)} is set, but empty. Give it a value, or unset it.")
        if isinstance(value, str) and not value.strip():
            raise SetupError(f"{_flag(name)}: is empty. Give it a value, or leave it out.")


def run_async(work: Coroutine[Any, Any, T]) -> T:
    factory = importlib.import_module("uvloop").new_event_loop if importlib.util.find_spec("uvloop") else None
    with asyncio.Runner(loop_factory=factory) as runner:
        return runner.run(work)

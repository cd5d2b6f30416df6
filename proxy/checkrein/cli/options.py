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
    "store": {"metavar": "URL", "help": "sqlite:///path, redis://host or memory."},
    "policies": {
        "metavar": "NAMES",
        "help": "Replaces the file's list: defaults, lean, none, or names with commas.",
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
            command(flags=Flags(**given, admin_token=os.environ.get("CHECKREIN_ADMIN_TOKEN")), **values)

        result: Command = gathered
        for name in reversed(names):
            flag, variable = f"--{name.replace('_', '-')}", f"CHECKREIN_{name.upper()}"
            result = click.option(flag, envvar=variable, show_envvar=True, **_OPTIONS[name])(result)
        return result

    return decorate


def run_async(work: Coroutine[Any, Any, T]) -> T:
    factory = importlib.import_module("uvloop").new_event_loop if importlib.util.find_spec("uvloop") else None
    with asyncio.Runner(loop_factory=factory) as runner:
        return runner.run(work)

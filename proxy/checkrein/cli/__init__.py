"""The `checkrein` command."""

import gc
import importlib
import sys

import click

from checkrein.errors import ProxyError, SetupError
from checkrein.telemetry.logs import printable

_COMMANDS = (
    "serve",
    "run",
    "demo",
    "check",
    "policies",
    "sessions",
    "budgets",
    "keys",
    "report",
    "prices",
    "store",
    "replay",
)


class _Commands(click.Group):
    """Each command is a module of its name, imported only when it is used."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        gc.disable()  # Imports make many objects and no garbage.
        try:
            command: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
        finally:
            gc.freeze()
            gc.enable()
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except (SetupError, ProxyError) as error:
            click.echo(printable(str(error)), err=True)
            sys.exit(2 if isinstance(error, SetupError) else 1)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="checkrein")
def main() -> None:
    """A proxy that keeps an AI agent inside its budget, out of loops and lean in context."""
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")

"""`checkrein policies`."""

import inspect
from pathlib import Path

import click

from checkrein.config.describe import settings_of
from checkrein.errors import SetupError
from checkrein.plugins.entry import PolicyEntry
from checkrein.plugins.loader import installed_policies, load_class, ready_made_lists


@click.command("policies")
def command() -> None:
    """List the installed policies and their settings."""
    broken = []
    for name in installed_policies():
        try:
            kind = load_class(name, Path())
        except SetupError as error:
            broken.append(f"{name}: {error}")
            continue
        summary = inspect.cleandoc(kind.__doc__ or "").partition("\n\n")[0].replace("\n", " ")
        click.echo(f"{click.style(name, bold=True)}: {summary}")
        for setting in settings_of(kind):
            click.echo(f"  {setting.name} ({setting.kind}; {setting.default})  {setting.meaning}".rstrip())
        click.echo()
    for name, entries in ready_made_lists().items():
        click.echo(f"{click.style(name, bold=True)} is the list: {', '.join(entry.use for entry in entries)}")
    click.echo(f"Every policy also takes {', '.join(name for name in PolicyEntry.model_fields if name != 'use')}.")
    if broken:
        raise SetupError(" ".join(broken))

"""Writes docs/reference.md from the declarations in the code."""

import inspect
from pathlib import Path

import click

from checkrein.cli import main
from checkrein.config.describe import settings_of
from checkrein.config.settings import Settings
from checkrein.plugins.entry import PolicyEntry
from checkrein.plugins.loader import installed_policies, load_class, ready_made_lists
from checkrein.telemetry.metrics import Metrics
from checkrein.validation import section_of

PAGE = Path(__file__).resolve().parents[2] / "docs" / "reference.md"


def table(heading, rows):
    lines = [heading, ["---"] * len(heading), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def setting_rows(model, prefix=""):
    for setting in settings_of(model):
        section = section_of(setting.annotation)
        default = setting.default.removeprefix("default ")
        if setting.meaning or not section:
            shown = f"`{default}`" if default != setting.default else "required" if default == "required" else ""
            yield [f"`{prefix}{setting.name}`", setting.kind, shown, setting.meaning]
        if section and setting.name not in ("policies", "clients"):
            joint = "[]" if setting.kind.startswith("list") else ".NAME" if setting.name == "prices" else ""
            yield from setting_rows(section, f"{prefix}{setting.name}{joint}.")


def settings(model):
    return table(["Setting", "Type", "Default", "Meaning"], setting_rows(model))


def policies():
    yield f"Every policy takes these:\n\n{settings(PolicyEntry)}"
    for name in installed_policies():
        kind = load_class(name, Path())
        yield f"### `{name}`\n\n{inspect.cleandoc(kind.__doc__)}\n\n{settings(kind)}"
    for name, entries in ready_made_lists().items():
        written = [
            ", ".join(f"{k}: {str(v).lower()}" for k, v in e.model_dump(exclude_unset=True).items()) for e in entries
        ]
        yield (
            f"### The list `{name}`\n\n```yaml\npolicies:\n" + "".join(f"  - {{{line}}}\n" for line in written) + "```"
        )


def commands(command, parent):
    name = command.name if parent else "checkrein"
    context = click.Context(command, parent, name, terminal_width=110, help_option_names=["-h", "--help"])
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name), context)
    else:
        yield f"```text\n{command.get_help(context)}\n```"


def metric_rows():
    for name, kind, labels, meaning in Metrics(with_callers=True).descriptions:
        yield [f"`{name}`", kind, ", ".join(f"`{label}`" for label in labels), meaning]


def reference():
    parts = [
        "# Reference",
        "This page is generated from the code by `./dev docs`.",
        "## Settings",
        "Every key is optional, and an unknown key is an error. A duration is written like `90s`, `15m` or `30d`.",
        settings(Settings),
        "## Policies",
        *policies(),
        "## Clients",
        "The columns of a row in `clients`. Patterns are Python's regular expressions.",
        settings(section_of(Settings.model_fields["clients"].annotation)),
        "## Metrics",
        "`key` and `team` are there only with `keys`. Past 100 names, the rest of `model` are `other`."
        " The process's own figures begin `checkrein_process_`.",
        table(["Metric", "Type", "Labels", "Meaning"], metric_rows()),
        "## Commands",
        "`CHECKREIN_ADMIN_TOKEN` sets `admin.token`, and `CHECKREIN_STATE_DIR` the state folder.",
        *commands(main, None),
    ]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")

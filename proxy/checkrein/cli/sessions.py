"""`checkrein sessions`."""

import json
from collections.abc import AsyncIterator
from typing import Any

import click

from checkrein.admin.operations import MOST_PER_PAGE, Grant
from checkrein.admin.reports import Report
from checkrein.admin.search import SORTS, Filters
from checkrein.api.durations import parse_moment
from checkrein.cli import timeline
from checkrein.cli.access import Access, all_events, as_json, duration_option, grant_options, with_access
from checkrein.cli.breakdown import changes, where_tokens_went
from checkrein.cli.options import COUNT, Command
from checkrein.errors import bad_request
from checkrein.telemetry.logs import printable

_SHOWN = 50


@click.group("sessions")
def command() -> None:
    """List, show, stop, resume, answer and export sessions, also after the proxy is gone."""


def _filter_options(function: Command) -> Command:
    for option in (
        click.option("--policy", metavar="NAME", help="Only those that this policy edited or stopped."),
        click.option("--team", metavar="NAME", help="Only this team's."),
        click.option("--key", metavar="NAME", help="Only this caller's."),
        click.option("--state", type=click.Choice(["active", "paused", "stopped"]), help="Only those in this state."),
        click.option("--since", type=parse_moment, metavar="TIME", help="Only those in use since: 8h, or a UTC date."),
        click.option("--search", "-q", "q", metavar="TEXT", help="Only those whose id, key, team or tags hold this."),
    ):
        function = option(function)
    return function


async def _listing(access: Access, filters: Filters, limit: int = 0) -> AsyncIterator[Report]:
    cursor, count = None, 0
    while True:
        page = await access.sessions(filters, cursor, min(limit or MOST_PER_PAGE, MOST_PER_PAGE))
        for session in page["sessions"]:
            yield session
            if (count := count + 1) == limit:
                return
        if not (cursor := page["next"]):
            return


@command.command("list")
@_filter_options
@click.option("--sort", type=click.Choice(list(SORTS)), help="Highest first. Default: created.")
@click.option("--limit", type=COUNT, help=f"How many; 0 is all. Default: {_SHOWN}, or all with --json.")
@as_json
@with_access()
async def list_sessions(access: Access, sort: str | None, limit: int | None, as_json: bool, **filters: Any) -> None:
    """List and search sessions, newest first."""
    limit = (0 if as_json else _SHOWN) if limit is None else limit
    found = [session async for session in _listing(access, Filters(**filters, sort=sort), limit and limit + 1)]
    shown = found[: limit or None]
    if as_json:
        click.echo(json.dumps({"sessions": shown}))
    elif not shown:
        click.echo("No sessions fit." if any(filters.values()) else "There are no sessions yet.")
    else:
        rows = [
            (
                s["id"],
                s["created"],
                f"{s['calls']:,}",
                f"{s['tokens']['total']:,}",
                timeline.cost(s),
                s["state"],
                s["pauses"][0]["reason"] if s["state"] == "paused" else s["stop_reason"] or "",
            )
            for s in shown
        ]
        heading = ("SESSION", "STARTED", "CALLS", "TOKENS", "COST", "STATE", "REASON")
        click.echo("\n".join(timeline.table([heading, *rows], right=(2, 3, 4))))
        if len(found) > len(shown):
            click.echo(f"These are the {'first' if sort else 'newest'} {limit}. --limit 0 lists all.")


@command.command()
@click.argument("session")
@click.option("--full", is_flag=True, help="Print the whole text before and after each edit, not only what differs.")
@as_json
@with_access()
async def show(access: Access, session: str, full: bool, as_json: bool) -> None:
    """Tell, step by step, what a session spent and on what, what each policy changed, and why it ended."""
    report, events = await access.session(session), await all_events(access, session)
    breakdown = await access.breakdown(session)
    if as_json:
        click.echo(json.dumps({**report, "events": events, "breakdown": breakdown}))
    else:
        sections = [*timeline.steps(events), *changes(events, whole=full), *where_tokens_went(breakdown)]
        click.echo("\n".join([*sections, "", *timeline.receipt(report, events)]))


@command.command()
@click.argument("session")
@as_json
@with_access()
async def stop(access: Access, session: str, as_json: bool) -> None:
    """Stop a session: its next call gets a final message."""
    report = await access.stop(session)
    click.echo(json.dumps(report) if as_json else printable(f"{session} is stopped until it is resumed."))


@command.command()
@click.argument("session")
@grant_options
@duration_option
@as_json
@with_access()
async def resume(access: Access, session: str, as_json: bool, **amounts: Any) -> None:
    """Lift a session's stop, and add to its limits."""
    limits = (await access.session(session))["limits"]
    for unit, amount in amounts.items():
        if amount and unit not in limits:
            raise bad_request(
                f"{session} has no `{unit}` limit of its own, so nothing was changed."
                f" Leave out --{unit}, or raise a shared limit with `checkrein budgets grant`."
            )
    report = await access.resume(session, Grant(**amounts))
    click.echo(json.dumps(report) if as_json else printable(f"{session} may go on, as far as its budgets allow."))


_pause_option = click.option("--pause", metavar="ID", help="Which call, where several are waiting.")


@command.command()
@click.argument("session")
@_pause_option
@as_json
@with_access()
async def approve(access: Access, session: str, pause: str | None, as_json: bool) -> None:
    """Let a paused call go on."""
    report = await access.answer(session, "approved", pause)
    click.echo(json.dumps(report) if as_json else printable(f"The paused call of {session} is approved."))


@command.command()
@click.argument("session")
@_pause_option
@as_json
@with_access()
async def deny(access: Access, session: str, pause: str | None, as_json: bool) -> None:
    """Refuse a paused call, or all that are waiting."""
    report = await access.answer(session, "denied", pause)
    click.echo(json.dumps(report) if as_json else printable(f"The paused call of {session} is denied."))


@command.command()
@click.argument("sessions", nargs=-1)
@_filter_options
@click.option("--json", is_flag=True, expose_value=False, help="It is JSON in any case.")
@with_access()
async def export(access: Access, sessions: tuple[str, ...], **filters: Any) -> None:
    """Write the sessions named, or all that fit, as JSON Lines that `replay` reads."""
    names = sessions or [session["id"] async for session in _listing(access, Filters(**filters))]
    bare = 0
    for name in names:
        exported = await access.export(name)
        bare += not exported["contents"]
        click.echo(json.dumps(exported))
    if bare:
        advice = "can't be replayed. Set `journal: {content: true}` to keep the messages."
        click.echo(f"{timeline.counted(bare, 'session')} without content {advice}", err=True)

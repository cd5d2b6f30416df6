"""`checkrein run`."""

import asyncio
import dataclasses
import functools
import os
import secrets
import signal
import subprocess
import sys
import time

import click

from checkrein.cli import timeline
from checkrein.cli.access import all_events
from checkrein.cli.child import child_environment, connected_command, inherited_upstreams
from checkrein.cli.options import SERVE_FLAGS, run_async, with_flags
from checkrein.cli.serve import on_signal, raise_file_limit
from checkrein.config.load import Configuration, Flags, load
from checkrein.errors import ProxyError
from checkrein.server.service import Service
from checkrein.sessions.reply_index import thread_key
from checkrein.store.base import Transaction
from checkrein.store.records import Thread
from checkrein.telemetry.logs import printable, set_up_logging

STOPPED = 3

_NO_CALLS = """\
WARNING: no call reached checkrein, so nothing was guarded.
WARNING: If the command used a model, it ignores OPENAI_BASE_URL and ANTHROPIC_BASE_URL. Point it at the proxy in its
WARNING: own settings."""


@click.command("run", context_settings={"allow_interspersed_args": False})
@with_flags(*SERVE_FLAGS)
@click.argument("words", metavar="-- COMMAND...", nargs=-1, required=True)
def command(flags: Flags, words: tuple[str, ...]) -> None:
    """Run a command as one session behind a private proxy, and print its receipt.

    Exits with the command's status, or with 3 if the session was stopped.
    """
    flags = dataclasses.replace(flags, listen=flags.listen or "127.0.0.1:0")
    configuration = _private(load(flags, upstreams=inherited_upstreams(os.environ)))
    level = configuration.settings.log.level
    set_up_logging(configuration.settings.log.format, "warning" if level == "info" else level)
    for warning in configuration.warnings.values():
        click.echo(f"checkrein: {warning}", err=True)
    raise_file_limit()
    sys.exit(run_async(_run(configuration, words)))


def _private(configuration: Configuration) -> Configuration:
    """One session, and an admin token that isn't in a file for the command to find."""
    settings = configuration.settings
    name = settings.sessions.fixed or f"run-{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(3)}"
    admin = {"listen": None, "token": settings.admin.token or secrets.token_urlsafe(32)}
    changes = {
        "sessions": settings.sessions.model_copy(update={"fixed": name}),
        "admin": settings.admin.model_copy(update=admin),
    }
    return dataclasses.replace(configuration, settings=settings.model_copy(update=changes))


async def _run(configuration: Configuration, words: tuple[str, ...]) -> int:
    inherited = dict(os.environ)  # Before LiteLLM adds to it.
    service = Service(configuration)
    await service.start()
    try:
        try:
            environment = child_environment(inherited, configuration.settings, service.url)
            status = await _wait_for(connected_command(words, environment), environment)
        except OSError as error:
            click.echo(printable(f"checkrein: can't run {words[0]}: {error.strerror}."), err=True)
            return 127 if isinstance(error, FileNotFoundError) else 126
        finally:
            service.hurry = True
            await service.close(log_totals=False)
        return STOPPED if await _print_receipt(service) else status
    finally:
        await service.reservations.store.close()


def _terminal_signals_child() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return sys.platform == "win32"


async def _wait_for(words: list[str], environment: dict[str, str]) -> int:
    def forward(name: str) -> None:
        # Ctrl-C reaches the whole foreground group, and a second one means something else to many agents.
        if name not in ("SIGINT", "SIGQUIT") or not _terminal_signals_child():
            child.send_signal(getattr(signal, name))

    for name in ("SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2"):
        on_signal(name, functools.partial(forward, name))
    child = subprocess.Popen(words, env=environment)
    status = await asyncio.to_thread(child.wait)
    return status if status >= 0 else 128 - status


async def _print_receipt(service: Service) -> bool:
    """Returns whether the run was stopped."""
    stopped = told = False
    for name in service.reservations.sessions:
        try:
            session, events = await service.operations.session(name), await all_events(service.operations, name)
        except ProxyError as error:
            if error.status != 404:
                raise
            continue
        click.echo(
            "\n".join(["checkrein receipt", *(f"  {line}" for line in timeline.receipt(session, events))]), err=True
        )
        ended = await service.reservations.transact(functools.partial(_first_thread_stopped, name, session["threads"]))
        stopped, told = stopped or ended or session["state"] == "stopped", True
    for failure, count in service.runtime.failures.items():
        click.echo(printable(f"checkrein: {timeline.counted(count, 'request')} failed. {failure}"), err=True)
    if not told:
        refused = "WARNING: checkrein refused every request, so no call reached a model."
        click.secho(refused if service.requests else _NO_CALLS, err=True, fg="yellow", bold=True)
    return stopped


def _first_thread_stopped(session: str, threads: int, transaction: Transaction) -> bool:
    """A small side request after a budget stop makes a session active again, though its run has ended."""
    keys = [thread_key(session, number) for number in range(1, threads + 1)]
    transaction.prefetch(Thread, keys)
    firsts = [thread for key in keys if (thread := transaction.get(Thread, key)) and thread.first]
    return bool(firsts and firsts[-1].stop)

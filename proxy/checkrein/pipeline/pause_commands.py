"""The command that lets a paused call go on, ready to paste into a shell."""

import math
import shlex
from decimal import Decimal

from checkrein.budget.limits import ScopedLimit


def approve_command(session: str, pause: str) -> str:
    return _command("sessions approve", session, "--pause", pause)


def resume_command(session: str, exceeded: ScopedLimit | None) -> str:
    """For a budget's stop, it grants as much again as the budget allows."""
    if exceeded is None:
        return _command("sessions resume", session)
    limit = exceeded.limit
    amount = f"{Decimal(repr(limit.amount)).normalize():f}" if limit.unit == "usd" else str(math.ceil(limit.amount))
    if limit.scope == "session":
        return _command("sessions resume", session, f"--{limit.unit}", amount)
    chosen = (
        "--policy",
        exceeded.policy,
        "--scope",
        limit.scope,
        *(("--window", limit.window) if limit.window else ()),
    )
    return _command("budgets grant", exceeded.subject, *chosen, f"--{limit.unit}", amount)


def _command(verb: str, subject: str, *options: str) -> str:
    # The agent chooses its session's id, which must not be read as an option.
    words = [*options, "--", subject] if subject.startswith("-") else [subject, *options]
    return f"checkrein {verb} {shlex.join(words)}"

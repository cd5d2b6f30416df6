"""Sessions, events and shared budgets as the admin API and the commands give them: in JSON's values."""

import time
from typing import Any

from msgspec import to_builtins

from checkrein.admin.pauses import is_paused, pause_reports
from checkrein.admin.status import status_of
from checkrein.api.windows import format_time
from checkrein.budget.ledger import BudgetSnapshot, LimitState
from checkrein.budget.limits import ScopedLimit
from checkrein.store.base import Transaction
from checkrein.store.events import AnyEvent, CallEvent, UsageEvent
from checkrein.store.money import to_usd
from checkrein.store.records import Amount, Charge, Session

Report = dict[str, Any]

_SHOWN_CONTENT = 20_000


def by_unit(amount: Amount) -> dict[str, float]:
    return {"tokens": amount.tokens, "usd": to_usd(amount.picos), "calls": amount.calls, "duration": amount.seconds}


def charge_report(charge: Charge) -> Report:
    return {
        "calls": charge.calls,
        "tokens": {
            "input": charge.all_input,
            "output": charge.output,
            "total": charge.tokens,
            "cache_read": charge.cache_read,
            "cache_write": charge.cache_write,
        },
        "usd": to_usd(charge.picos),
    }


def session_report(session: Session) -> Report:
    stop, granted, now = session.stop, by_unit(session.granted), time.time()
    return {
        "id": session.id,
        "state": "paused" if is_paused(session.pauses, now) else "stopped" if stop else "active",
        "status": status_of(session, now),
        "failure": session.failure or None,
        "stopped_threads": [{"thread": number, "reason": reason} for number, reason in session.stopped_threads.items()],
        "untied": session.untied,
        "pauses": pause_reports(session, now),
        "stop_reason": stop and stop.reason,
        **charge_report(session.spent),
        "estimated_calls": session.spent.estimated,
        "provisional_calls": session.spent.provisional,
        "unpriced_calls": session.spent.unpriced,
        "stop": stop and {"policy": stop.policy, "reason": stop.reason, "detail": stop.detail, "figures": stop.figures},
        "limits": {unit: amount + granted[unit] for unit, amount in session.limits.items()},
        "granted": {unit: amount for unit, amount in granted.items() if amount},
        "reserved": {unit: amount for unit, amount in by_unit(session.held).items() if unit != "duration"},
        "model": session.model,
        "models": session.models,
        "key": session.key,
        "team": session.team,
        "tags": session.tags,
        "exit_status": session.exit_status,
        "threads": session.threads,
        "events": session.events,
        "created": format_time(session.created),
        "updated": format_time(session.updated),
        "last_call": format_time(session.last_call or session.updated),
    }


def event_report(event: AnyEvent, contents: dict[str, bytes]) -> Report:
    report: Report = {"type": event.__struct_config__.tag}
    report |= {
        name: to_builtins(getattr(event, name)) for name in ("number", "time", "thread", *event.__struct_fields__)
    }
    report["time"] = format_time(event.time)
    if isinstance(event, UsageEvent):
        del report["charge"], report["cache_would_save"]
        report |= charge_report(event.charge)
        report |= {"estimated": event.charge.estimated > 0, "unpriced": event.charge.unpriced > 0}
        report |= {"provisional": event.charge.provisional > 0, "cache_would_save_usd": to_usd(event.cache_would_save)}
    elif isinstance(event, CallEvent):
        del report["request"]
        if event.request:
            kept = (contents.get(name, b"") for name in event.request.items)
            report["new_messages"] = [raw[:_SHOWN_CONTENT].decode(errors="ignore") for raw in kept]
    return report


def budget_identity(scoped: ScopedLimit) -> Report:
    return {
        "policy": scoped.policy,
        "scope": scoped.limit.scope,
        "subject": scoped.subject,
        "window": scoped.limit.window,
    }


def shared_state(transaction: Transaction, scoped: ScopedLimit) -> LimitState:
    return BudgetSnapshot(transaction, Session("", 0, 0, 0), [scoped], fresh=True).states[0]


def budget_report(transaction: Transaction, scoped: ScopedLimit) -> Report:
    return limit_report(shared_state(transaction, scoped))


def limit_report(state: LimitState) -> Report:
    scoped, limit, balance = state.scoped, state.scoped.limit, state.balance
    granted = int(state.ceiling - scoped.ceiling)
    return {
        **budget_identity(scoped),
        "models": list(scoped.models),
        "shadow": scoped.shadow,
        "unit": limit.unit,
        "used": balance.used,
        "limit": balance.limit,
        "granted": to_usd(granted) if limit.unit == "usd" else granted,
        "reserved": to_usd(state.held) if limit.unit == "usd" else state.held,
        "resets": state.resets and format_time(state.resets),
    }

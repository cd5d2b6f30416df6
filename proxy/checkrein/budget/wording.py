"""Puts a budget's figures into words."""

from checkrein.api.durations import format_duration
from checkrein.api.limits import Unit
from checkrein.api.windows import format_time
from checkrein.budget.ledger import LimitExceeded
from checkrein.store.money import to_usd
from checkrein.store.records import Stopped

_NOUNS: dict[Unit, str] = {"tokens": "token", "usd": "cost", "calls": "call", "duration": "time"}


def describe(unit: Unit, value: float) -> str:
    if unit == "usd":
        whole, _, fraction = f"{value:,.{6 if value < 0.01 else 4}f}".partition(".")
        return f"${whole}.{fraction[:2]}{fraction[2:].rstrip('0')}"
    return format_duration(value) if unit == "duration" else f"{value:,.0f}"


def budget_stop(exceeded: LimitExceeded) -> Stopped:
    state = exceeded.state
    unit, balance, scope = state.unit, state.balance, state.scoped.limit.scope
    whose = {"session": "", "global": "shared "}.get(scope, f"{scope}'s ")
    models = f" for {', '.join(state.scoped.models)}" if state.scoped.models else ""
    figures = f"{describe(unit, balance.used)} of {describe(unit, balance.limit)}"
    figures += f" {unit} used" if unit in ("tokens", "calls") else " used"
    if state.used < state.ceiling:
        figures += f", and the next call {_need(exceeded)}"
    detail = f"the {whose}{_NOUNS[unit]} budget{models} is used up ({figures})"
    if state.resets:
        detail += f"; it resets at {format_time(state.resets)}"
    numbers = {"used": round(balance.used, 3) if unit == "duration" else balance.used, "limit": balance.limit}
    return Stopped(reason=exceeded.reason, detail=detail, policy=state.scoped.policy, figures=numbers)


def _need(exceeded: LimitExceeded) -> str:
    need, unit = exceeded.need, exceeded.state.unit
    if need is None:
        return "does not fit"
    amount = describe(unit, to_usd(need.picos) if unit == "usd" else need.of(unit))
    return f"needs {amount}{', with room for a wrap-up' if exceeded.includes_wrap_up else ''}"

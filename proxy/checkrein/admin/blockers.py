"""Which limits keep a session from going on, and whether a resume would get it past them."""

import math
from collections.abc import Sequence

from checkrein.admin.reports import Report, limit_report
from checkrein.api.limits import Limit
from checkrein.budget.ledger import BudgetSnapshot, LimitState
from checkrein.budget.limits import BUDGET_REASONS, ScopedLimit
from checkrein.budget.wording import describe
from checkrein.config.load import Configuration
from checkrein.errors import ProxyError, bad_request
from checkrein.sessions.ids import Caller
from checkrein.store.base import Transaction
from checkrein.store.records import FIELDS, Amount, Session


def subjects_of(key: str | None, team: str | None) -> dict[str, str]:
    """A caller's subject in each scope of a shared budget."""
    key = key or "default"
    return {"key": key, "team": team or f"key:{key}", "global": "all"}


def recorded_limits(session: Session, shared: Sequence[ScopedLimit]) -> list[ScopedLimit]:
    """With no configuration: its own limits as of its latest call, and those of `shared` that stopped or paused it."""
    stops = {(stop.policy, stop.reason) for stop in (session.budget_stop, *session.pauses.values()) if stop}
    subjects = subjects_of(session.key, session.team)
    met = [
        scoped
        for scoped in shared
        if scoped.subject == subjects[scoped.limit.scope]
        and (scoped.policy, BUDGET_REASONS[scoped.limit.unit]) in stops
    ]
    # A session doesn't keep which policy set its limit, but a stop names it.
    own_stops = stops - {(scoped.policy, BUDGET_REASONS[scoped.limit.unit]) for scoped in met}
    policies = {reason: policy for policy, reason in own_stops}
    own = [
        ScopedLimit(Limit(unit, session.limits[unit]), policies.get(BUDGET_REASONS[unit], ""), "")
        for unit in FIELDS
        if unit in session.limits
    ]
    return own + met


def configured_limits(session: Session, configuration: Configuration) -> list[ScopedLimit]:
    """Those that its next call would meet."""
    caller = Caller(session.key, session.team)
    # A budget may select the name that the client used, which the session doesn't keep.
    stoppers = {stop.policy for stop in (session.budget_stop, *session.pauses.values()) if stop}
    return [
        policy.scoped_limit(limit, caller)
        for policy in configuration.policies
        if not (policy.shadow or session.holdouts.get(policy.entry.holdout_group or policy.name))
        and policy.applies(None if policy.name in stoppers else [session.model], caller)
        for limit in policy.limits
    ]


def blockers(transaction: Transaction, session: Session, limits: Sequence[ScopedLimit]) -> list[LimitState]:
    """The limits that are used up, and those with some room that a call was stopped or held for all the same."""
    stop = session.budget_stop
    waiting = {(each.policy, each.reason) for each in session.pauses.values() if each.is_open(transaction.now)}
    return [
        state
        for state in BudgetSnapshot(transaction, session, limits, fresh=True).states
        if state.used >= state.ceiling
        or (stop and stop.policy == state.scoped.policy and state.still_exceeded(stop))
        or (state.scoped.policy, BUDGET_REASONS[state.unit]) in waiting
    ]


def blocker_reports(transaction: Transaction, session: Session, limits: Sequence[ScopedLimit]) -> list[Report]:
    return [limit_report(state) for state in blockers(transaction, session, limits)]


def _is_own(state: LimitState) -> bool:
    return state.scoped.limit.scope == "session"


def counted_from_now(amount: Amount, blocking: Sequence[LimitState]) -> Amount:
    """A session's clock runs on while it is stopped, so a grant of time first makes up for what has passed since."""
    overdue = max((state.used - state.ceiling for state in blocking if state.unit == "duration"), default=0)
    seconds = amount.seconds + math.ceil(max(overdue, 0)) if amount.seconds > 0 else amount.seconds
    return Amount(amount.tokens, amount.picos, amount.calls, seconds)


def is_lifted_by(amount: Amount, state: LimitState) -> bool:
    added = amount.of(state.unit)
    return _is_own(state) and added > 0 and state.used < state.ceiling + added


def refuse_useless_grant(
    session: Session, amount: Amount, limits: Sequence[ScopedLimit], blocking: Sequence[LimitState]
) -> None:
    """Raises if the grant is for a limit that the session doesn't have, or lifts none of those that block it."""
    granted = [unit for unit in FIELDS if amount.of(unit)]
    own = {*session.limits, *(scoped.limit.unit for scoped in limits if scoped.limit.scope == "session")}
    if granted and blocking and not any(is_lifted_by(amount, state) for state in blocking):
        message = f'This grant would not let "{session.id}" go on, so nothing was changed. {_remedy(blocking[0])}'
        raise ProxyError(409, "still_blocked", message)
    for unit in granted:
        if unit not in own:
            raise bad_request(
                f'"{session.id}" has no `{unit}` limit of its own, so nothing was changed. Leave out `{unit}`.',
                "no_such_limit",
            )


def _remedy(state: LimitState) -> str:
    unit, balance, scoped = state.unit, state.balance, state.scoped
    figures = f"{describe(unit, balance.used)} of {describe(unit, balance.limit)}"
    if _is_own(state):
        return f"Its own `{unit}` limit is in the way ({figures} used): grant enough `{unit}`."
    return (
        f'The `{unit}` budget that "{scoped.subject}" shares is in the way ({figures} used):'
        " raise it with `checkrein budgets grant` or POST /admin/budgets/grant."
    )

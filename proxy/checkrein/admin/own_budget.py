"""What a caller may know of its own limits, for `GET /checkrein/budget`."""

from checkrein.admin.reports import Report
from checkrein.api.windows import format_time
from checkrein.budget.ledger import BudgetSnapshot
from checkrein.runtime import Runtime
from checkrein.sessions.ids import Caller
from checkrein.store.base import Transaction
from checkrein.store.records import Session


async def own_budget(runtime: Runtime, caller: Caller, session_id: str | None) -> Report:
    """A session's limits show its spend if the request names one, and otherwise what a new session would have."""
    policies = [policy for policy in runtime.policies if policy.applies(None, caller) and not policy.shadow]
    limits = [policy.scoped_limit(limit, caller) for policy in policies for limit in policy.limits]

    def read(transaction: Transaction) -> list[Report]:
        now = transaction.now
        session = (session_id and transaction.get(Session, session_id)) or Session("", now, now, 0)
        return [
            {
                "policy": state.scoped.policy,
                "scope": state.scoped.limit.scope,
                "subject": state.scoped.subject or session_id,
                "window": state.scoped.limit.window,
                "models": list(state.scoped.models) or None,
                "unit": state.unit,
                "used": state.balance.used,
                "limit": state.balance.limit,
                "left": state.balance.left,
                "resets": state.resets and format_time(state.resets),
            }
            for state in BudgetSnapshot(transaction, session, limits, fresh=True).states
        ]

    rates = [
        {"policy": policy.name, "scope": rate.scope, "unit": rate.unit, "limit": rate.amount, "per": rate.per}
        for policy in policies
        for rate in policy.rates
    ]
    return {
        "key": caller.key,
        "team": caller.team,
        "budgets": await runtime.reservations.transact(read),
        "rates": rates,
    }

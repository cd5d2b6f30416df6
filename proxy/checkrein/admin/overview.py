"""The sessions that an operator should see first, from one pass over all of them."""

import heapq
from collections import Counter
from collections.abc import Sequence

from checkrein.admin.blockers import subjects_of
from checkrein.admin.reports import Report, limit_report, session_report
from checkrein.admin.search import SORTS, Summary, scan
from checkrein.admin.status import STATUSES, status_of
from checkrein.budget.ledger import LimitState
from checkrein.store.base import Store, decode
from checkrein.store.records import Session

_SHOWN = 6
_MOST_PAUSED = 20

_Ranked = list[tuple[float, str, bytes | str]]


def _stopped_by(summary: Summary, budgets: dict[tuple[str, str], list[LimitState]]) -> list[LimitState]:
    """The shared limits that still stop a session. One seldom fills up: it stops the call that would not fit."""
    stop = summary.budget_stop
    if stop is None:
        return []
    return [
        state
        for scope, subject in subjects_of(summary.key, summary.team).items()
        for state in budgets.get((stop.policy, subject), ())
        if state.scoped.limit.scope == scope and state.still_exceeded(stop)
    ]


async def sessions_overview(
    store: Store, since: float | None, until: float | None, shared: Sequence[LimitState]
) -> Report:
    """Of the sessions that were in use in the period; but those that run or wait now are listed whatever it is."""
    now, untied, sessions = store.clock(), 0, 0
    budgets: dict[tuple[str, str], list[LimitState]] = {}
    for state in shared:
        budgets.setdefault((state.scoped.policy, state.scoped.subject), []).append(state)
    stopped: Counter[LimitState] = Counter()
    counts: Counter[str] = Counter()
    lists: dict[str, _Ranked] = {"paused": [], "running": [], "dearest": [], "troubled": []}

    def in_period(summary: Summary) -> bool:
        return (since is None or summary.updated >= since) and (until is None or summary.created < until)

    async for page in scan(store):
        sessions += len(page)
        for summary, raw in page:
            if summary.budget_stop:
                stopped.update(_stopped_by(summary, budgets))
            status = status_of(summary, now)
            if status in ("paused", "running"):
                lists[status].append((summary.created, summary.id, raw))
            elif not in_period(summary):
                continue
            counts[status] += 1
            untied += summary.untied
            if in_period(summary) and (cost := SORTS["usd"](summary)):
                lists["dearest"].append((cost, summary.id, raw))
            if status in ("stopped", "failing") or summary.stopped_threads:
                lists["troubled"].append((summary.updated, summary.id, raw))
        for name, ranked in lists.items():
            ranked[:] = heapq.nlargest(_MOST_PAUSED if name == "paused" else _SHOWN, ranked)
    return {
        "sessions": sessions,
        "budgets": [{**limit_report(state), "stopped_sessions": stopped[state]} for state in shared],
        "statuses": {status: counts[status] for status in STATUSES},
        "untied": untied,
        **{name: [session_report(decode(Session, raw)) for _, _, raw in ranked] for name, ranked in lists.items()},
    }

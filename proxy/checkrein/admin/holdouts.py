"""Compares the sessions that had a policy with those held out from it."""

import asyncio
import math
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from datetime import UTC, datetime

from msgspec import Struct, field

from checkrein.admin.intervals import CONFIDENCE, Interval, difference_of_shares, ratio_of_means
from checkrein.admin.reports import Report
from checkrein.admin.spend import SpendQuery
from checkrein.errors import ProxyError, bad_request
from checkrein.store.base import Store, decode
from checkrein.store.events import AnyEvent, StopEvent
from checkrein.store.money import to_usd
from checkrein.store.records import DAY, Charge, Session, Stopped
from checkrein.store.totals import day_of

LEAST_SESSIONS = 30
"""In each arm, before an interval is given."""

_SLICE = 1_000
_FILTERS = ("since", "until", "day", "month", "key", "team", "tag")
# Under this many sessions in an arm, the rare and very dear ones may well be missing from it.
_FEW_SESSIONS = 200


class _Summary(Struct, gc=False):
    """The fields of a stored `Session` that the comparison uses."""

    id: str
    created: float
    holdouts: dict[str, bool] = {}
    key: str | None = None
    team: str | None = None
    tags: dict[str, str] = {}
    spent: Charge = field(default_factory=Charge)
    exit_status: int | None = None
    operator_stop: Stopped | None = None
    budget_stop: Stopped | None = None
    thread_stop: Stopped | None = None
    stopped_by: tuple[str, ...] = ()

    @property
    def is_stopped(self) -> bool:
        return bool(self.operator_stop or self.budget_stop or self.thread_stop)

    def value_of(self, dimension: str) -> str:
        if dimension.startswith("tag:"):
            return self.tags.get(dimension.removeprefix("tag:"), "")
        return (self.key if dimension == "key" else self.team) or ""


class _Arm(Struct):
    """The sessions with the policy, or those without it."""

    picos: list[int] = []
    calls: list[int] = []
    stops: int = 0
    exited: int = 0
    succeeded: int = 0
    unpriced_calls: int = 0

    @property
    def sessions(self) -> int:
        return len(self.picos)

    def add(self, session: _Summary, *, was_stopped: bool) -> None:
        self.picos.append(session.spent.picos)
        self.calls.append(session.spent.calls)
        self.stops += was_stopped
        self.exited += session.exit_status is not None
        # Most agents exit with 0 after a stop's final message.
        self.succeeded += session.exit_status == 0 and not session.is_stopped
        self.unpriced_calls += session.spent.unpriced

    def report(self) -> Report:
        usd, calls, sessions = to_usd(sum(self.picos)), sum(self.calls), self.sessions
        return {
            "sessions": sessions,
            "usd": usd,
            "calls": calls,
            "stops": self.stops,
            "exited": self.exited,
            "succeeded": self.succeeded,
            "unpriced_calls": self.unpriced_calls,
            "usd_per_session": usd / sessions if sessions else None,
            "calls_per_session": calls / sessions if sessions else None,
            "stops_per_session": self.stops / sessions if sessions else None,
            "success_rate": self.succeeded / self.exited if self.exited else None,
        }


async def _sessions(store: Store) -> AsyncIterator[_Summary]:
    below = None
    while page := await store.ranked_json(Session, below, _SLICE):
        for _, _, raw in page:
            yield decode(_Summary, raw)
        below = page[-1][:2]
        await asyncio.sleep(0)  # A store in memory would otherwise let no request through meanwhile.


async def _was_stopped(store: Store, session: _Summary) -> bool:
    """Only the journal tells a stop that has been lifted from one in shadow."""
    if session.is_stopped or not session.stopped_by:
        return session.is_stopped
    read = 0
    while page := await store.events(session.id, read, _SLICE):
        events: list[AnyEvent] = [decode(AnyEvent, raw) for raw in page]  # type: ignore[arg-type]
        if any(isinstance(event, StopEvent) and not event.shadow for event in events):
            return True
        read = events[-1].number
    return False


async def list_holdouts(store: Store) -> Report:
    """The policies and lists for which the store has sessions to compare."""
    counts = Counter([arm async for session in _sessions(store) for arm in session.holdouts.items()])
    return {
        "holdouts": [
            {"policy": name, "sessions": {"on": counts[name, False], "off": counts[name, True]}}
            for name in sorted({name for name, _ in counts})
        ]
    }


async def holdout_report(store: Store, policy: str, parameters: Sequence[tuple[str, str]]) -> Report:
    """Takes the spend report's filters that select whole sessions. A period selects those that began in it."""
    for name, _ in parameters:
        if name.partition(":")[0] not in _FILTERS:
            raise bad_request(f'A holdout compares whole sessions, and takes no "{name}". Use {", ".join(_FILTERS)}.')
    query = SpendQuery.parse(parameters, store.clock())
    given = {name for name, value in parameters if value}
    first = query.first if given & {"since", "day", "month"} else None
    last = query.last if given & {"until", "day", "month"} else None

    on, off = _Arm(), _Arm()
    known: set[str] = set()
    async for session in _sessions(store):
        known.update(session.holdouts)
        in_period = (first or 0) <= day_of(session.created) <= (math.inf if last is None else last)
        fits = in_period and all(session.value_of(name) == value for name, value in query.filters)
        if fits and policy in session.holdouts:
            (off if session.holdouts[policy] else on).add(session, was_stopped=await _was_stopped(store, session))
    if policy not in known:
        hint = f"There is one for: {', '.join(sorted(known))}." if known else "Add `holdout: 0.2` to its entry."
        raise ProxyError(404, "holdout_not_found", f'No stored session ran under a holdout of "{policy}". {hint}')
    comparison = await asyncio.to_thread(_compare, policy, on, off)
    return {"policy": policy, "since": _date(first), "until": _date(last), **comparison}


def _date(day: int | None) -> str | None:
    return None if day is None else datetime.fromtimestamp(day * DAY, UTC).date().isoformat()


def _compare(policy: str, on: _Arm, off: _Arm) -> Report:
    effects = {
        "usd_per_session": _relative(on.picos, off.picos),
        "calls_per_session": _relative(on.calls, off.calls),
        "stops_per_session": _absolute(on.stops, on.sessions, off.stops, off.sessions),
        "success_rate": _absolute(on.succeeded, on.exited, off.succeeded, off.exited),
    }
    verdict, summary = _verdict(policy, on, off, effects["usd_per_session"])
    return {
        "confidence": CONFIDENCE,
        "least_sessions": LEAST_SESSIONS,
        "verdict": verdict,
        "summary": summary,
        "notes": _notes(on, off, effects, verdict),
        "arms": {"on": on.report(), "off": off.report()},
        "effects": effects,
    }


def _effect(kind: str, change: float | None, interval: Interval | None) -> Report:
    return {"kind": kind, "change": change, "low": interval and interval.low, "high": interval and interval.high}


def _relative(on: Sequence[int], off: Sequence[int]) -> Report:
    change = sum(on) * len(off) / (sum(off) * len(on)) - 1 if on and sum(off) else None
    ratio = ratio_of_means(on, off) if min(len(on), len(off)) >= LEAST_SESSIONS else None
    return _effect("relative", change, ratio and Interval(ratio.low - 1, ratio.high - 1))


def _absolute(on: int, of_on: int, off: int, of_off: int) -> Report:
    change = on / of_on - off / of_off if of_on and of_off else None
    is_enough = min(of_on, of_off) >= LEAST_SESSIONS
    return _effect("absolute", change, difference_of_shares(on, of_on, off, of_off) if is_enough else None)


def _verdict(policy: str, on: _Arm, off: _Arm, cost: Report) -> tuple[str, str]:
    if min(on.sessions, off.sessions) < LEAST_SESSIONS:
        counts = f"{on.sessions:,} with {policy} and {off.sessions:,} without"
        return "too_few", f"There are too few sessions to tell: {counts}. It takes at least {LEAST_SESSIONS} of each."
    if unpriced := on.unpriced_calls + off.unpriced_calls:
        return "unpriced", f"The costs can't be compared, since they leave out calls with no price ({unpriced:,})."
    change, low, high = cost["change"], cost["low"], cost["high"]
    if low is None:
        return "too_few", "There are too few sessions that cost anything to tell."
    if high < 0:
        return "saves", f"{policy} saves {-change:.1%} of a session's cost (95% interval: {-high:.1%} to {-low:.1%})."
    if low > 0:
        return "costs_more", f"{policy} adds {change:.1%} to a session's cost (95% interval: {low:.1%} to {high:.1%})."
    span = f"save up to {-low:.1%} of a session's cost, or add up to {high:.1%}"
    return "unclear", f"These sessions can't tell whether {policy} saves anything: it may {span}."


def _notes(on: _Arm, off: _Arm, effects: Report, verdict: str) -> list[str]:
    notes = []
    if (effects["stops_per_session"]["low"] or 0) > 0:
        notes.append("More sessions are stopped with it, so a lower cost may be work that was not done.")
    if (effects["success_rate"]["high"] or 0) < 0:
        notes.append("Fewer runs succeed with it.")
    if not (on.exited or off.exited):
        notes.append("Whether the work was done is not known: only `checkrein run` records an exit status.")
    elif effects["success_rate"]["low"] is None:
        notes.append(f"Too few runs have an exit status to compare their success: {on.exited:,} and {off.exited:,}.")
    if verdict in ("saves", "costs_more", "unclear") and min(on.sessions, off.sessions) < _FEW_SESSIONS:
        notes.append("With so few sessions, an effect on the rare, very dear ones may not show yet.")
    return notes

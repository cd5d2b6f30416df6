"""Reserving and settling. Every function runs inside one transaction, so it is atomic across all limits."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from msgspec import Struct

from checkrein.api.durations import format_duration
from checkrein.api.limits import Balance, Limit, Scope, Unit
from checkrein.api.windows import format_time, window_end
from checkrein.store.base import Transaction
from checkrein.store.events import Event, UsageEvent
from checkrein.store.journal import save_session
from checkrein.store.money import to_picos, to_usd
from checkrein.store.records import DAY, FIELDS, Account, Amount, Charge, Lease, Session, Stopped

BUDGET_REASONS: dict[Unit, str] = {
    "tokens": "token_budget_exceeded",
    "usd": "cost_budget_exceeded",
    "calls": "call_budget_exceeded",
    "duration": "time_budget_exceeded",
}
_NOUNS: dict[Unit, str] = {"tokens": "token", "usd": "cost", "calls": "call", "duration": "time"}

Also = Callable[[Transaction, Session], Sequence[Event]]
"""Goes with a charge: it may change the charged session before that is saved, and returns further events."""


@dataclass(frozen=True)
class ScopedLimit:
    """A limit, as it applies to one caller."""

    limit: Limit
    policy: str
    subject: str
    shadow: bool = False

    @functools.cached_property
    def ceiling(self) -> float:
        """The limit in the books' own units, before grants."""
        return to_picos(self.limit.amount) if self.limit.unit == "usd" else self.limit.amount


class CostEstimate(Struct, frozen=True):
    """The most that a call may cost."""

    input: Charge
    output: int
    """For each choice."""
    least_output: int = 1
    choices: int = 1
    output_rate: int = 0
    spare: Amount | None = None
    """Room to leave for a last call after this one, which will also have to read this one's output."""
    input_rate: int = 0


class Decision(Struct):
    output: int = 0
    """The output that fits."""
    binding: ScopedLimit | None = None
    """The limit that lowered it."""
    stop: Stopped | None = None
    wait: float | None = None
    """Set if only other calls' reservations are in the way: how long it may wait for them."""
    shadow_stops: list[Stopped] = []


def account_key(scope: Scope, subject: str, window: str | None, now: float) -> str:
    return f"{scope}:{window or 'ever'}:{int(window_end(window, now)) if window else 0}:{subject}"


def open_account(transaction: Transaction, scope: Scope, subject: str, window: str | None) -> tuple[str, Account]:
    key = account_key(scope, subject, window, transaction.now)
    ends = window_end(window, transaction.now) if window else None
    return key, transaction.get(Account, key) or Account(scope, subject, window, ends)


def save_account(transaction: Transaction, key: str, account: Account) -> None:
    # It stays past its window for the calls that began inside it.
    expires = account.ends + 2 * DAY if account.ends else math.inf
    transaction.put(key, account, expires, rank=account.ends or 1e18)


class LimitState(Struct):
    """Where one claim stands, in whole tokens, picodollars or calls, or in seconds."""

    claim: ScopedLimit
    unit: Unit
    book: Session | Account
    limit: float
    used: float

    def is_blocked(self, need: Amount) -> bool:
        """Whether other calls' reservations leave no room for this one."""
        if self.claim.shadow or not self.claim.limit.hard or not (held := self.book.held.of(self.unit)):
            return False
        return self.used + held + need.of(self.unit) > self.limit

    @property
    def balance(self) -> Balance:
        if self.unit == "usd":
            return Balance(to_usd(int(self.used)), to_usd(int(self.limit)))
        return Balance(self.used, self.limit)

    def still_exceeded(self, stop: Stopped) -> bool:
        """Whether this is the limit that made a stop, with no grant and no new window since."""
        balance, figures = self.balance, stop.figures
        is_its = stop.reason == BUDGET_REASONS[self.unit] and balance.limit == figures.get("limit")
        return is_its and balance.used >= figures.get("used", 0)

    def stop(self, demand: CostEstimate | None = None) -> Stopped:
        balance, limit = self.balance, self.claim.limit
        whose = {"session": "", "global": "shared "}.get(limit.scope, f"{limit.scope}'s ")
        used, allowed = (describe(self.unit, value) for value in (balance.used, balance.limit))
        figures = f"{used} of {allowed}{f' {self.unit}' if self.unit in ('tokens', 'calls') else ''} used"
        detail = f"the {whose}{_NOUNS[self.unit]} budget is used up ({figures}"
        detail += ")" if self.used >= self.limit else f", and the next call {self._need(demand)})"
        if isinstance(self.book, Account) and self.book.ends:
            detail += f"; it resets at {format_time(self.book.ends)}"
        numbers = {"used": round(balance.used, 3) if self.unit == "duration" else balance.used, "limit": balance.limit}
        return Stopped(BUDGET_REASONS[self.unit], detail, self.claim.policy, figures=numbers)

    def _need(self, demand: CostEstimate | None) -> str:
        if demand is None:
            return "does not fit"
        need = _most(demand, min(demand.least_output, demand.output))
        need.add(demand.spare or Amount())
        amount = describe(self.unit, to_usd(need.picos) if self.unit == "usd" else need.of(self.unit))
        return f"needs {amount}{', with room for a last word' if demand.spare else ''}"


def describe(unit: Unit, value: float) -> str:
    if unit == "usd":
        whole, _, fraction = f"{value:,.{6 if value < 0.01 else 4}f}".partition(".")
        return f"${whole}.{fraction[:2]}{fraction[2:].rstrip('0')}"
    return format_duration(value) if unit == "duration" else f"{value:,.0f}"


class BudgetSnapshot:
    """A session and the shared accounts that its claims name, read once."""

    def __init__(self, transaction: Transaction, session: Session, claims: Sequence[ScopedLimit]) -> None:
        self.transaction = transaction
        self.session = session
        self.accounts: dict[str, Account] = {}
        self.standings: list[LimitState] = []
        for claim in claims:
            unit, account = claim.limit.unit, None if claim.limit.scope == "session" else self._account(claim)
            book, spent, name = account or session, account.used if account else session.spent, FIELDS[unit]
            used = transaction.now - session.created if unit == "duration" else getattr(spent, name)
            self.standings.append(LimitState(claim, unit, book, claim.ceiling + getattr(book.granted, name), used))

    def _account(self, claim: ScopedLimit) -> Account:
        key, account = open_account(self.transaction, claim.limit.scope, claim.subject, claim.limit.window)
        account = self.accounts.setdefault(key, account)
        account.limits.setdefault(claim.policy, {})[claim.limit.unit] = claim.limit.amount
        return account

    def decide(self, demand: CostEstimate) -> Decision:
        decision = Decision(demand.output)
        for standing in self.standings:
            output = _output_that_fits(standing, demand)
            if output is None and standing.claim.shadow:
                decision.shadow_stops.append(standing.stop(demand))
            elif output is None:
                decision.stop = decision.stop or standing.stop(demand)
            elif output < decision.output and not standing.claim.shadow:
                decision.output, decision.binding = output, standing.claim
        if decision.stop is None and (self.accounts or self.session.held.calls):
            need = _most(demand, decision.output)
            waits = [standing.claim.limit.max_wait for standing in self.standings if standing.is_blocked(need)]
            decision.wait = min(waits, default=None)
        return decision

    def reserve(self, call: str, thread: int, model: str, demand: CostEstimate, output: int, seconds: float) -> None:
        transaction, session = self.transaction, self.session
        held = _most(demand, output)
        session.held.add(held)
        for key, account in self.accounts.items():
            account.held.add(held)
            save_account(transaction, key, account)
        lease = Lease(session.id, thread, model, held, demand.input, list(self.accounts), session.key, session.team)
        save_lease(transaction, call, lease, seconds)

    def remaining(self, unit: Unit) -> float | None:
        """What is left of the tightest limit in a unit, in the books' own units."""
        left = None
        for standing in self.standings:
            if standing.unit == unit and not standing.claim.shadow:
                room = standing.limit - standing.used
                left = room if left is None or room < left else left
        return left and max(left, 0)


def session_limits(claims: Sequence[ScopedLimit]) -> dict[str, float]:
    """The tightest limits on a session, by unit."""
    limits: dict[str, float] = {}
    for claim in claims:
        if claim.limit.scope == "session" and not claim.shadow:
            limits[claim.limit.unit] = min(claim.limit.amount, limits.get(claim.limit.unit, math.inf))
    return limits


def _most(demand: CostEstimate, output: int) -> Amount:
    tokens = output * demand.choices
    return Amount(demand.input.all_input + tokens, demand.input.picos + tokens * demand.output_rate, 1)


def _output_that_fits(standing: LimitState, demand: CostEstimate) -> int | None:
    """Judged by settled spend alone. None is a stop."""
    unit, room = standing.unit, standing.limit - standing.used
    if room <= 0:
        return None
    if not standing.claim.limit.hard or unit == "duration":
        return demand.output
    if unit == "tokens":
        cost, rate, reading_rate = demand.input.tokens, 1, 1
    elif unit == "usd":
        cost, rate, reading_rate = demand.input.picos, demand.output_rate, demand.input_rate
    else:
        cost, rate, reading_rate = 1, 0, 0
    room, rate = room - cost, rate * demand.choices
    if demand.spare:
        room, rate = room - demand.spare.of(unit), rate + reading_rate
    if room < 0:
        return None
    if room >= rate * demand.output:
        return demand.output
    output = int(room // rate)
    return output if output >= demand.least_output else None


def save_lease(transaction: Transaction, call: str, lease: Lease, seconds: float) -> None:
    lease.until = transaction.now + seconds
    transaction.put(call, lease, math.inf, rank=lease.until)


def renew(transaction: Transaction, calls: Sequence[str], seconds: float) -> None:
    transaction.prefetch(Lease, calls)
    for call in calls:
        lease = transaction.get(Lease, call)
        if lease is not None and not lease.lost and lease.until < transaction.now + 0.8 * seconds:
            lease.doubted = False
            save_lease(transaction, call, lease, seconds)


def settle(transaction: Transaction, event: UsageEvent, also: Also | None = None) -> Charge | None:
    """Charges a call and frees its reservation. The lease goes with that, so a second try changes nothing."""
    lease = transaction.get(Lease, event.call)
    if lease is None:
        return None
    if lease.lost:
        correction = Charge()
        correction.add(event.charge)
        correction.add(lease.if_lost, -1)
        event = UsageEvent(event.call, event.model, correction, "late", event.status, event.reply)
    _book(transaction, lease, event, also)
    transaction.delete(Lease, event.call)
    return event.charge


def reap(transaction: Transaction, calls: Sequence[str], grace: float) -> list[Lease]:
    """Charges leases that ran out for their estimated input. Each is kept a day, in case its process is only late.

    While the store is down nobody can renew, so a lease first gets `grace` seconds in which the store takes writes.
    """
    transaction.prefetch(Lease, calls)
    lost = []
    for call in calls:
        lease = transaction.get(Lease, call)
        if lease is None or lease.lost or lease.until > transaction.now:
            continue
        if not lease.doubted:
            lease.doubted = True
            save_lease(transaction, call, lease, grace)
            continue
        _book(transaction, lease, UsageEvent(call, lease.model, lease.if_lost, "lost"))
        lease.lost, lease.held = True, Amount()
        transaction.put(call, lease, transaction.now + DAY)
        lost.append(lease)
    return lost


def _book(transaction: Transaction, lease: Lease, event: UsageEvent, also: Also | None = None) -> None:
    for key in lease.accounts:
        if account := transaction.get(Account, key):
            account.held.add(lease.held, -1)
            account.used.add(event.charge.amount)
            save_account(transaction, key, account)
    if session := transaction.get(Session, lease.session):
        session.held.add(lease.held, -1)
        session.spent.add(event.charge)
        save_session(transaction, session, [event, *also(transaction, session)] if also else [event], lease.thread)

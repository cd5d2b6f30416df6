"""What an operator can read and do. The admin API and the command line both come here, and get JSON's values."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from msgspec import to_builtins

from checkrein.config.load import Configuration
from checkrein.counting.prices import to_picos, to_usd
from checkrein.errors import ProxyError, bad_request
from checkrein.limits import Limit
from checkrein.logs import log
from checkrein.sessions.ids import Caller
from checkrein.store.base import FORMAT, Store, Transaction, decode
from checkrein.store.journal import AnyEvent, CallEvent, ResumeEvent, StopEvent, UsageEvent, save_session
from checkrein.store.ledger import Claim, Standing, open_account, save_account
from checkrein.store.records import Account, Amount, Charge, Session, Stopped
from checkrein.windows import format_time

Report = dict[str, Any]

MOST_PER_PAGE = 1_000

_MOST_SCANNED = 5_000
_SHOWN_CONTENT = 20_000
_OPERATOR_STOP = Stopped("stopped_by_operator", "an operator stopped this session", "operator")


@dataclass(frozen=True)
class Filters:
    since: float | None = None
    state: str | None = None
    key: str | None = None
    policy: str | None = None

    def fit(self, session: Session) -> bool:
        return (
            (self.since is None or session.updated >= self.since)
            and self.state in (None, "stopped" if session.stop else "active")
            and self.key in (None, session.key)
            and self.policy in (None, *session.stopped_by, *session.edited_by)
        )


@dataclass(frozen=True)
class Grant:
    tokens: int = 0
    usd: float = 0
    calls: int = 0
    duration: float = 0

    @property
    def amount(self) -> Amount:
        return Amount(self.tokens, to_picos(self.usd), self.calls, round(self.duration))


def _units(amount: Amount) -> dict[str, float]:
    return {"tokens": amount.tokens, "usd": to_usd(amount.picos), "calls": amount.calls, "duration": amount.seconds}


def _charge(charge: Charge) -> Report:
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
    stop, granted = session.stop, _units(session.granted)
    return {
        "id": session.id,
        "state": "stopped" if stop else "active",
        "stop_reason": stop and stop.reason,
        **_charge(session.spent),
        "estimated_calls": session.spent.estimated,
        "unpriced_calls": session.spent.unpriced,
        "stop": stop and {"policy": stop.policy, "reason": stop.reason, "detail": stop.detail, "figures": stop.figures},
        "limits": {unit: amount + granted[unit] for unit, amount in session.limits.items()},
        "reserved": {unit: amount for unit, amount in _units(session.held).items() if unit != "duration"},
        "model": session.model,
        "key": session.key,
        "team": session.team,
        "threads": session.threads,
        "events": session.events,
        "created": format_time(session.created),
        "updated": format_time(session.updated),
    }


def _event_report(event: AnyEvent, contents: dict[str, bytes]) -> Report:
    report: Report = {"type": event.__struct_config__.tag}
    report |= {
        name: to_builtins(getattr(event, name)) for name in ("number", "time", "thread", *event.__struct_fields__)
    }
    report["time"] = format_time(event.time)
    if isinstance(event, UsageEvent):
        del report["charge"]
        report |= _charge(event.charge)
        report |= {"estimated": event.charge.estimated > 0, "unpriced": event.charge.unpriced > 0}
    elif isinstance(event, CallEvent):
        del report["request"]
        if event.request:
            kept = (contents.get(name, b"") for name in event.request.items)
            report["new_messages"] = [raw[:_SHOWN_CONTENT].decode(errors="ignore") for raw in kept]
    return report


def shared_claims(configuration: Configuration) -> list[Claim]:
    """Every shared limit that the configuration sets, for every subject that it applies to."""
    callers = [Caller(key.name, key.team) for key in configuration.settings.keys] or [Caller()]
    return list(
        dict.fromkeys(
            policy.claim(limit, caller)
            for policy in configuration.policies
            for limit in policy.limits
            for caller in callers
            if limit.scope != "session" and policy.applies(None, caller)
        )
    )


class Operations:
    def __init__(self, store: Store, claims: Sequence[Claim] | None = None) -> None:
        """Without `claims`, shared limits are taken from what the store last saw."""
        self._store = store
        self._claims = claims
        self.has_shared = claims is None or bool(claims)

    async def sessions(self, filters: Filters, cursor: str | None = None, limit: int = 100) -> Report:
        below = None
        if cursor:
            rank, _, key = cursor.partition("_")
            try:
                below = float(rank), bytes.fromhex(key).decode()
            except ValueError:
                raise bad_request("`cursor` must be the `next` of an earlier page.") from None
        found: list[Report] = []
        size = limit + 1 if filters == Filters() else 500
        for _ in range(_MOST_SCANNED // 500):
            page = await self._store.ranked(Session, below, size)
            for rank_, key, session in page:
                if filters.fit(session):
                    if len(found) == limit:
                        break
                    found.append(session_report(session))
                below = rank_, key
            else:
                if len(page) < size:
                    return {"sessions": found, "next": None}
                continue
            break
        return {"sessions": found, "next": below and f"{below[0]!r}_{below[1].encode().hex()}"}

    @staticmethod
    def _find(transaction: Transaction, name: str) -> Session:
        session = transaction.get(Session, name)
        if session is None:
            raise ProxyError(404, "session_not_found", f'There is no session "{name}".')
        return session

    async def session(self, name: str) -> Report:
        return session_report(await self._store.transact(lambda transaction: self._find(transaction, name)))

    async def _events(self, name: str, after: int, limit: int) -> list[AnyEvent]:
        return [decode(AnyEvent, raw) for raw in await self._store.events(name, after, limit)]  # type: ignore[arg-type]

    async def events(self, name: str, cursor: str | None = None, limit: int = MOST_PER_PAGE) -> Report:
        if cursor and not (cursor.isdecimal() and len(cursor) < 12):
            raise bad_request("`cursor` must be the `next` of an earlier page, or the number of an event.")
        await self.session(name)
        events = await self._events(name, int(cursor or 0), limit + 1)
        kept = [
            item for event in events if isinstance(event, CallEvent) and event.request for item in event.request.items
        ]
        contents = await self._store.contents(name, list(set(kept))) if kept else {}
        reports = [_event_report(event, contents) for event in events[:limit]]
        return {"events": reports, "next": str(events[limit - 1].number) if len(events) > limit else None}

    async def export(self, name: str) -> Report:
        """The whole of a session, as it is stored, in the form that `replay` reads."""
        session = await self.session(name)
        events: list[AnyEvent] = []
        while page := await self._events(name, len(events), MOST_PER_PAGE):
            events += page
        requests = [event.request for event in events if isinstance(event, CallEvent) and event.request]
        names = {name for request in requests for name in (request.fields, request.tools, *request.items)}
        contents = await self._store.contents(name, sorted(names))
        return {
            "format": FORMAT,
            **session,
            "events": to_builtins(events),
            "contents": {name: raw.decode() for name, raw in contents.items()},
        }

    async def stop(self, name: str) -> Report:
        def work(transaction: Transaction) -> Session:
            session, stop = self._find(transaction, name), _OPERATOR_STOP
            if session.operator_stop is None:
                session.operator_stop = stop
                save_session(transaction, session, [StopEvent(stop.policy, stop.reason, stop.detail)])
            return session

        session = await self._store.transact(work, durable=True)
        log(logging.INFO, "operator_stop", session=name)
        return session_report(session)

    async def resume(self, name: str, grant: Grant) -> Report:
        def work(transaction: Transaction) -> Session:
            session = self._find(transaction, name)
            session.operator_stop = session.budget_stop = session.thread_stop = None
            session.resumes += 1
            session.granted.add(grant.amount)
            granted = {unit: amount for unit, amount in _units(grant.amount).items() if amount}
            save_session(transaction, session, [ResumeEvent(granted)])
            return session

        session = await self._store.transact(work, durable=True)
        log(logging.INFO, "operator_resume", session=name)
        return session_report(session)

    async def _shared(self) -> Sequence[Claim]:
        if self._claims is not None:
            return self._claims
        claims, below = [], None
        while page := await self._store.ranked(Account, below, MOST_PER_PAGE):
            below = page[-1][:2]
            for _, _, account in page:
                claims += [
                    Claim(Limit(unit, amount, account.scope, account.window), policy, account.subject)  # type: ignore[arg-type]
                    for policy, limits in account.limits.items()
                    for unit, amount in limits.items()
                ]
        # The newest window comes first, and has the limits that are in force.
        newest = {(c.policy, c.subject, c.limit.scope, c.limit.window, c.limit.unit): c for c in reversed(claims)}
        return list(newest.values())

    async def budgets(self) -> Report:
        claims = await self._shared()
        return {"budgets": await self._store.transact(lambda transaction: [_budget(transaction, c) for c in claims])}

    async def grant(self, chosen: dict[str, str], grant: Grant) -> Report:
        """`chosen` narrows the shared budgets to one, by `policy`, `scope`, `subject` and `window`."""
        claims = [
            claim
            for claim in await self._shared()
            if grant.amount.of(claim.limit.unit) and chosen.items() <= _identity(claim).items()
        ]
        accounts = {(claim.limit.scope, claim.subject, claim.limit.window) for claim in claims}
        if not accounts:
            raise ProxyError(
                404, "budget_not_found", "No shared budget in that unit fits. See `checkrein budgets list`."
            )
        if len(accounts) > 1:
            choices = "; ".join(sorted(" ".join(filter(None, account)) for account in accounts))
            raise bad_request(
                f"That fits several budgets ({choices}). Name the subject, scope or window.", "ambiguous_budget"
            )

        def work(transaction: Transaction) -> list[Report]:
            key, account = open_account(transaction, *next(iter(accounts)))
            account.granted.add(grant.amount)
            save_account(transaction, key, account)
            return [_budget(transaction, claim) for claim in claims]

        budgets = await self._store.transact(work, durable=True)
        log(logging.INFO, "operator_grant", **_identity(claims[0]), **vars(grant))
        return {"budgets": budgets}


def _identity(claim: Claim) -> Report:
    return {"policy": claim.policy, "scope": claim.limit.scope, "subject": claim.subject, "window": claim.limit.window}


def _budget(transaction: Transaction, claim: Claim) -> Report:
    limit = claim.limit
    _, account = open_account(transaction, limit.scope, claim.subject, limit.window)
    balance = Standing(claim, Session("", 0, 0, 0), account, transaction.now).balance
    return {
        **_identity(claim),
        "unit": limit.unit,
        "used": balance.used,
        "limit": balance.limit,
        "granted": _units(account.granted)[limit.unit],
        "reserved": _units(account.held)[limit.unit],
        "resets": account.ends and format_time(account.ends),
    }

"""Small transactions for the tests of the stores."""

import asyncio
import math
from types import SimpleNamespace
from typing import ClassVar

from checkrein import Limit
from checkrein.budget import accounts, leases, ledger
from checkrein.budget.estimates import CostEstimate
from checkrein.budget.limits import ScopedLimit
from checkrein.store.base import Record, decode
from checkrein.store.events import AnyEvent, UsageEvent
from checkrein.store.journal import save_session
from checkrein.store.records import DAY, Charge, Session


class Tally(Record):
    kind: ClassVar[str] = "tally"

    count: int = 0
    text: str = ""


def put(key, count=0, *, text="", expires=math.inf, rank=None):
    return lambda transaction: transaction.put(key, Tally(count, text), expires, rank)


def add_one(key):
    def work(transaction):
        count = (transaction.get(Tally, key) or Tally()).count + 1
        transaction.put(key, Tally(count), math.inf)
        return count

    return work


async def read(store, key, kind=Tally):
    return await store.transact(lambda transaction: transaction.get(kind, key))


def session_in(transaction, name, retention=DAY):
    return transaction.get(Session, name) or Session(name, transaction.now, transaction.now, retention)


def scoped_limit(unit, amount, scope="session", window=None, subject=""):
    return ScopedLimit(Limit(unit, amount, scope, window), "budget", subject)


def reserve(call, scoped_limits=(), *, session="run", seconds=60, retention=DAY):
    """A call of 100 tokens of input and at most 300 of output."""
    estimate = CostEstimate(Charge(input=100, calls=1, estimated=1), 300)

    def work(transaction):
        known = session_in(transaction, session, retention)
        snapshot, decision = ledger.judge_call(transaction, known, scoped_limits, estimate)
        if decision.exceeded is None and decision.blocked_by is None:
            leases.save_lease(
                transaction, call, leases.open_lease(snapshot, 1, "scripted", estimate, decision.output), seconds
            )
            save_session(transaction, snapshot.session)
        return decision

    return work


def usage(call, input=110, output=40):
    return UsageEvent(call, "scripted", Charge(input=input, output=output, calls=1), "ok")


def settle(call, **charge):
    def work(transaction):
        settled = leases.settle(transaction, usage(call, **charge))
        return settled and settled.charge

    return work


async def account(store, scope="global", window=None, subject=""):
    def work(transaction):
        key, opened = accounts.open_account(transaction, scoped_limit("calls", 1, scope, window, subject))
        used, held = accounts.read_spend(transaction, key, opened, fresh=True)
        return SimpleNamespace(used=used, held=held)

    return await store.transact(work)


async def journal(store, session="run"):
    return [decode(AnyEvent, raw) for raw in await store.events(session, 0, 10_000)]


async def eventually(condition):
    async with asyncio.timeout(20):
        while not (result := await condition()):
            await asyncio.sleep(0.02)
    return result

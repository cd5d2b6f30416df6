"""The spend that sessions share. It is kept in counters, so that replicas add to it without conflicting."""

import math
from collections.abc import Mapping

from checkrein.api.windows import window_end
from checkrein.budget.limits import ScopedLimit
from checkrein.store.base import Transaction
from checkrein.store.records import DAY, FIELDS, Account, Amount

_COUNTED = ("tokens", "picos", "calls")


def account_key(scoped: ScopedLimit, now: float, selection: str | None = None) -> str:
    scope, window = scoped.limit.scope, scoped.limit.window
    selection = scoped.selection if selection is None else selection
    ends = int(window_end(window, now)) if window else 0
    return f"{scope}{selection and '/'}{selection}:{window or 'ever'}:{ends}:{scoped.subject}"


def open_account(transaction: Transaction, scoped: ScopedLimit) -> tuple[str, Account]:
    key, limit = account_key(scoped, transaction.now), scoped.limit
    if account := transaction.get(Account, key):
        return key, account
    ends = window_end(limit.window, transaction.now) if limit.window else None
    account = Account(scope=limit.scope, subject=scoped.subject, window=limit.window, ends=ends)
    if scoped.selection:
        account.selection = scoped.selection
        # In format 1, budgets shared one account whatever their selectors. What it held then still counts.
        whole = transaction.get(Account, account_key(scoped, transaction.now, ""))
        if whole and scoped.policy in whole.limits:
            account.used, account.granted = whole.used, whole.granted
    return key, account


def _expiry(key: str) -> float:
    """An account stays past its window, for the calls that began inside it."""
    ends = int(key.split(":")[2])
    return ends + 2 * DAY if ends else math.inf


def save_account(transaction: Transaction, key: str, account: Account) -> None:
    transaction.put(key, account, _expiry(key), rank=account.ends or 1e18)


def read_spend(transaction: Transaction, key: str, account: Account, *, fresh: bool) -> tuple[Amount, Amount]:
    """What is used, and what is reserved. Unless it is `fresh`, it may lack other replicas' last second."""
    counts = transaction.counters(_group(key), fresh=fresh)
    return _amount(counts, "used", account.used), _amount(counts, "held", account.held)


def add_spend(transaction: Transaction, key: str, used: Amount, held: Amount) -> None:
    amounts = {f"used.{name}": getattr(used, name) for name in _COUNTED}
    amounts |= {f"held.{name}": getattr(held, name) for name in _COUNTED}
    transaction.add(_group(key), amounts, _expiry(key))


def guard_spend(transaction: Transaction, key: str, account: Account, scoped: ScopedLimit, at_most: float) -> None:
    """Lets the transaction commit only if the spend is at most this, with reservations if the limit is hard."""
    unit, name = scoped.limit.unit, FIELDS[scoped.limit.unit]
    fields, at_most = [f"used.{name}"], at_most - account.used.of(unit)
    if scoped.limit.hard:
        fields, at_most = [*fields, f"held.{name}"], at_most - account.held.of(unit)
    transaction.guard(_group(key), fields, math.floor(at_most))


def _group(key: str) -> str:
    return f"budget:{key}"


def _amount(counts: Mapping[str, int], kind: str, base: Amount) -> Amount:
    return Amount(*(getattr(base, name) + counts.get(f"{kind}.{name}", 0) for name in _COUNTED))

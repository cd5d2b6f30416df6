"""Rates: at most so much in any period. Each function runs inside a transaction.

A period is cut into slots. A call counts in the slot where it began, until a whole period after that slot's end.
"""

from collections.abc import Sequence

from msgspec import Struct

from checkrein.budget.limits import ScopedRate
from checkrein.store.base import Transaction
from checkrein.store.money import to_picos
from checkrein.store.records import Amount, RateEntry, RateWindow

_SLOTS = 50


class RateDelay(Struct, frozen=True):
    """A rate that has no room for a call yet."""

    rate: ScopedRate
    key: str
    seconds: float


def rate_key(scoped: ScopedRate, session: str) -> str:
    rate = scoped.rate
    return f"{scoped.policy}:{rate.unit}:{rate.per}:{session if rate.scope == 'session' else scoped.subject}"


def _current(transaction: Transaction, key: str, width: float) -> dict[int, int]:
    window = transaction.get(RateWindow, key) or RateWindow()
    oldest = int(transaction.now // width) - _SLOTS
    return {slot: amount for slot, amount in sorted(window.slots.items()) if slot >= oldest}


def delays(transaction: Transaction, rates: Sequence[ScopedRate], session: str, need: Amount) -> list[RateDelay]:
    """A call that is larger than a whole rate goes alone, when the period is empty."""
    found = []
    for scoped in rates:
        rate, key, width = scoped.rate, rate_key(scoped, session), scoped.rate.per / _SLOTS
        slots = _current(transaction, key, width)
        excess = (
            sum(slots.values()) + need.of(rate.unit) - (to_picos(rate.amount) if rate.unit == "usd" else rate.amount)
        )
        free_at = 0.0
        for slot, amount in slots.items():
            if excess > 0 and amount:
                excess -= amount
                free_at = (slot + _SLOTS + 1) * width
        if free_at:
            found.append(RateDelay(scoped, key, free_at - transaction.now))
    return found


def count(transaction: Transaction, rates: Sequence[ScopedRate], session: str, need: Amount) -> list[RateEntry]:
    entries = []
    for scoped in rates:
        key, width = rate_key(scoped, session), scoped.rate.per / _SLOTS
        slots, slot = _current(transaction, key, width), int(transaction.now // width)
        entry = RateEntry(key, slot, scoped.rate.unit, need.of(scoped.rate.unit), scoped.rate.per)
        slots[slot] = slots.get(slot, 0) + entry.amount
        transaction.put(key, RateWindow(slots), transaction.now + 2 * entry.per)
        entries.append(entry)
    return entries


def correct(transaction: Transaction, entries: Sequence[RateEntry], charged: Amount) -> None:
    """Puts what a call used in place of its estimate. A call that the provider refused still counts as a call."""
    for entry in entries:
        window = transaction.get(RateWindow, entry.key) if entry.unit != "calls" else None
        if window and entry.slot in window.slots:
            window.slots[entry.slot] += charged.of(entry.unit) - entry.amount
            transaction.put(entry.key, window, transaction.now + 2 * entry.per)

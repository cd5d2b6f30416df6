"""Holds a proxy's records against what the agents and the model saw in a simulation."""

import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from urllib.parse import quote

from tests.faults.simulation import MICROS, OUTPUT, SCARCE_TOKENS, SESSION_CALLS, SESSION_TOKENS


@dataclass
class BudgetSnapshot:
    sessions: list  # as they are exported, each with its journal
    budgets: dict  # by policy

    @property
    def usage(self):
        return [event for session in self.sessions for event in session["events"] if event["type"] == "usage"]


def read_records(proxy, timeout=30):
    """The records once they are at rest, or as they stand when patience runs out."""
    deadline = time.monotonic() + timeout
    while True:
        before, overdue = proxy.sessions(), time.monotonic() > deadline
        if overdue or not any(session["reserved"]["calls"] for session in before):
            sessions = [proxy.admin(f"/sessions/{quote(session['id'], safe='')}/export") for session in before]
            budgets = {budget["policy"]: budget for budget in proxy.admin("/budgets")["budgets"]}
            if overdue or proxy.sessions() == before:
                return BudgetSnapshot(sessions, budgets)
        time.sleep(0.2)


def total(events):
    summed = Counter()
    for event in events:
        summed.update(event.get("charge", {}))
    return summed


def tokens(charge):
    return sum(charge[kind] for kind in ("input", "cache_read", "cache_write", "output"))


def _calls(session):
    """Each call that was let through, with the events that settled it."""
    settled = defaultdict(list)
    for event in session["events"]:
        if event["type"] == "usage":
            settled[event["call"]].append(event)
    return [(event, settled[event["call"]]) for event in session["events"] if event.get("estimated_input")]


def _exact_bills(session):
    charges = (total(settled) for _, settled in _calls(session))
    return Counter(
        (charge["input"] + charge["cache_read"], charge["cache_read"], charge["output"])
        for charge in charges
        if charge["calls"] and not charge["estimated"]
    )


def _charged_once(history, records):
    owed = defaultdict(Counter)
    for request, session in history.answered.items():
        owed[session].update(history.bills.get(request, []))
    charged = {session["id"]: _exact_bills(session) for session in records.sessions}
    for session, bills in owed.items():
        if missing := bills - charged.get(session, Counter()):
            yield f"{session}: answered, but not charged as billed: {missing}"
    billed = Counter(bill for bills in history.bills.values() for bill in bills)
    if invented := sum(charged.values(), Counter()) - billed:
        yield f"charged more often than billed: {invented}"
    calls = [call for session in records.sessions for call in _calls(session)]
    if len(calls) < history.model_calls:
        yield f"{history.model_calls} calls reached the model, and {len(calls)} are in the journal"
    for call, settled in calls:
        results, charge = [event["result"] for event in settled], total(settled)
        if len(results) != 1 and results != ["lost", "late"]:
            yield f"{call['call']} was settled as {results}"
        if charge["picos"] != sum(charge[kind] * price for kind, price in MICROS.items()) * 10**6:
            yield f"{call['call']} is mispriced: {charge}"
        if results == ["lost"] and (tokens(charge), charge["estimated"]) != (call["reserved_tokens"], 1):
            yield f"{call['call']} was lost, and not charged its reservation: {charge}"


def _nothing_reserved(history, records):
    for session in records.sessions:
        if any(session["reserved"].values()):
            yield f"{session['id']} holds {session['reserved']}"
    for name, budget in records.budgets.items():
        if budget["reserved"]:
            yield f"{name} holds {budget['reserved']}"


def _allowance(calls):
    """What the proxy could not know: input past its estimate, and the rest of a call that it took for lost."""
    late = [total([event]) for _, settled in calls for event in settled if event["result"] == "late"]
    charges = [(call, total(settled)) for call, settled in calls]
    errors = [tokens(charge) - charge["output"] - call["estimated_input"] for call, charge in charges]
    return sum(max(amount, 0) for amount in [*map(tokens, late), *errors])


def _within_limits(history, records):
    for session in records.sessions:
        used, held = Counter(), {}
        for event in session["events"]:
            if event["type"] == "usage":
                held.pop(event["call"], None)
                used.update(event["charge"])
            elif event.get("estimated_input"):
                held[event["call"]] = event["estimated_input"] + event.get("output_limit", OUTPUT)
                if tokens(used) + sum(held.values()) > SESSION_TOKENS or used["calls"] + len(held) > SESSION_CALLS:
                    yield f"{session['id']}: {event['call']} was let through on top of {used} and {held}"
        if tokens(used) > SESSION_TOKENS + _allowance(_calls(session)) or used["calls"] > SESSION_CALLS:
            yield f"{session['id']} spent {used}"
    scarce = [call for session in records.sessions for call in _calls(session) if call[0]["model"] == "scarce"]
    if records.budgets["scarce"]["used"] > SCARCE_TOKENS + _allowance(scarce):
        yield f"the shared budget stands at {records.budgets['scarce']['used']}"


def _totals_equal_journal(history, records):
    for session in records.sessions:
        summed, numbers = total(session["events"]), [event["number"] for event in session["events"]]
        shown = session["calls"], session["tokens"]["total"], round(session["usd"] * 10**12), session["estimated_calls"]
        if shown != (summed["calls"], tokens(summed), summed["picos"], summed["estimated"]):
            yield f"{session['id']} shows {shown}, and its journal adds up to {summed}"
        if numbers != list(range(1, len(numbers) + 1)):
            yield f"{session['id']} has the events {numbers}"
    if round(records.budgets["everyone"]["used"] * 10**12) != total(records.usage)["picos"]:
        yield f"everyone has used {records.budgets['everyone']['used']}, and the journals say {total(records.usage)}"
    scarce = tokens(total(event for event in records.usage if event["model"] == "scarce"))
    if records.budgets["scarce"]["used"] != scarce:
        yield f"the shared budget stands at {records.budgets['scarce']['used']}, and the journals say {scarce}"


RULES = {
    "charged exactly once": _charged_once,
    "nothing stays reserved": _nothing_reserved,
    "within limits": _within_limits,
    "totals equal the journal": _totals_equal_journal,
}


def audit(history, records):
    """The rules that were broken, each with how."""
    return {name: breaches for name, rule in RULES.items() if (breaches := list(rule(history, records)))}

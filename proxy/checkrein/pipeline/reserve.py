"""`reserve`: lets a call through if it fits every limit, and holds the most that it can cost."""

import logging
import time
from collections.abc import Callable

from msgspec.structs import replace

from checkrein.budget.ledger import BudgetSnapshot, Decision
from checkrein.errors import ProxyError, StoreError
from checkrein.pipeline.passage import Attempt, Passage, Plan
from checkrein.pipeline.pending import Pending, call_event
from checkrein.store.base import Transaction
from checkrein.store.events import Event, StopEvent
from checkrein.store.records import Session, Stopped, Thread
from checkrein.telemetry.logs import log


def storable(passage: Passage, stop: Stopped) -> Stopped:
    """After its first line, a detail may quote the conversation."""
    return stop if passage.runtime.settings.journal.content else replace(stop, detail=stop.detail.partition("\n")[0])


def shadow_stop(passage: Passage, stop: Stopped) -> StopEvent:
    passage.runtime.metrics.action(stop.policy, "stop", True)
    if stop.policy not in passage.visit.session.stopped_by:
        log(logging.INFO, "would_stop", session=passage.session, policy=stop.policy, reason=stop.reason)
    return StopEvent(stop.policy, stop.reason, storable(passage, stop).detail, stop.figures, shadow=True)


async def reserve(passage: Passage, plan: Plan) -> Attempt | Stopped:
    reservations = passage.runtime.reservations
    attempt = Attempt(passage.next_call(), plan)

    def admit(transaction: Transaction, session: Session, thread: Thread, events: list[Event]) -> Decision:
        books, demand = BudgetSnapshot(transaction, session, plan.claims), plan.estimate(passage)
        decision = Decision(stop=session.operator_stop) if session.operator_stop else books.decide(demand)
        if plan.purpose != "ask":
            passage.downstream.books = books
        if plan.purpose == "":
            session.limits, session.model = passage.policies.session_limits, plan.model
        if decision.stop or decision.wait is not None:
            return decision
        books.reserve(attempt.id, thread.number, plan.model, demand, decision.output, reservations.lease)
        attempt.demand = demand
        if plan.purpose in ("", "other"):
            session.budget_stop = None
        event = call_event(passage, attempt.id, plan.purpose)
        event.model, event.estimated_input = plan.model, demand.input.all_input
        event.counted_input = plan.counted
        event.output_limit = decision.output if decision.binding else None
        events.append(event)
        return decision

    def is_blocked(transaction: Transaction) -> bool:
        session, _ = passage.visit.read(transaction)
        if session.operator_stop:
            return False
        return BudgetSnapshot(transaction, session, plan.claims).decide(plan.estimate(passage)).wait is not None

    # Open from before the store is asked: if the answer is lost, or the client leaves, the lease is still released.
    passage.open.append(attempt)
    reservations.hold(attempt.id)
    began = time.monotonic()
    try:
        while (decision := await reservations.transact(Pending(passage, admit))).wait is not None:
            await _wait(passage, is_blocked, began + decision.wait)
    except StoreError as error:
        if not error.uncertain:
            passage.open.remove(attempt)
            reservations.let_go(attempt.id)
        raise
    if decision.stop:
        passage.open.remove(attempt)
        reservations.let_go(attempt.id)
        return decision.stop
    passage.announced |= plan.purpose == ""
    passage.events += [shadow_stop(passage, stop) for stop in decision.shadow_stops]
    attempt.output, attempt.lowered_by = decision.output, decision.binding
    if decision.binding:
        passage.runtime.metrics.action(decision.binding.policy, "lower_output_limit", False)
        passage.changed_by(decision.binding.policy)
    return attempt


async def _wait(passage: Passage, is_blocked: Callable[[Transaction], bool], deadline: float) -> None:
    """Waits, holding nothing, until other calls' reservations are out of the way."""
    reservations, began = passage.runtime.reservations, time.monotonic()
    try:
        while time.monotonic() < deadline:
            await reservations.wait_for_room()
            if not await reservations.transact(is_blocked):
                return
    finally:
        passage.waited += time.monotonic() - began
    message = "Other calls have reserved what is left of the budget. Try again when they have ended."
    raise ProxyError(503, "budget_reserved", message, retry=True)

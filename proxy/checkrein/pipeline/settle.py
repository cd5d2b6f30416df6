"""`settle` and `reply`: a call goes on the books, durably, and only then does its last byte go out."""

import asyncio
import time
from collections.abc import Sequence

from checkrein.api.history import Reply
from checkrein.budget import ledger
from checkrein.conversation.builder import text_action
from checkrein.errors import ProxyError
from checkrein.pipeline.charges import charge_for
from checkrein.pipeline.content import kept_reply
from checkrein.pipeline.passage import Attempt, Passage
from checkrein.pipeline.pending import Pending
from checkrein.sessions.continuations import history_after, to_stored
from checkrein.sessions.fingerprint import action_mark, reply_marks
from checkrein.sessions.reply_index import file_reply
from checkrein.store.base import Transaction
from checkrein.store.events import Event, UsageEvent
from checkrein.store.records import DAY, Continuation, Link, Session, Thread
from checkrein.wire.views import ParsedResponse

BACKGROUND_SECONDS = 600.0
"""How long a background response keeps its reservation after it was last asked for."""


def remember_reply(passage: Passage, reply: Reply, transaction: Transaction) -> None:
    """Files the reply that the client gets, so that the request that carries it finds this thread."""
    if passage.conversation.partial:
        return
    visit, fingerprint = passage.visit, passage.fingerprint
    messages, marks = passage.conversation.messages, reply_marks(reply.text, reply.calls)
    length, names = len(messages), marks[:1]
    if messages and messages[-1].kind == "assistant":
        # A prefill, which comes back joined to the reply, or not at all.
        length = fingerprint.reply.start
        marks += [mark for mark in reply_marks(messages[-1].original + reply.text, ()) if mark not in marks]
    elif not reply.calls and passage.conversation.has_system_text and passage.acts_in_text:
        # When it plans, smolagents drops the text of a reply and keeps only the action that was in it.
        marks.append(action_mark(text_action(reply.text, passage.runtime.table)))
        names.append(marks[-1])
    link = Link(visit.session.id, visit.thread.number, fingerprint.head, marks, fingerprint.context(length))
    file_reply(transaction, visit.scope, link, visit.session.retention, [fingerprint.at(length), *names])


def remember_ids(passage: Passage, ids: Sequence[str], continuation: Continuation, transaction: Transaction) -> None:
    options = passage.request.options
    expires = transaction.now + min(DAY, passage.visit.session.retention)
    if options.conversation:
        ids, continuation.request = [*ids, options.conversation], ""
    for name in filter(None, ids):
        transaction.put(passage.caller.own(name), continuation, expires)


def _acceptance(passage: Passage, attempt: Attempt) -> Pending[None]:
    """The transaction that records that the client gets this attempt's reply."""
    plan, visit, parsed = attempt.plan, passage.visit, attempt.received.parsed
    reply = passage.runtime.conversation_reader.reply(parsed)
    usage = parsed.bill[-1] if parsed.bill and attempt.received.usage_is_final else None
    if plan.note:
        visit.pins.append(plan.note)
        passage.pins_changed = True
    continuation = None
    if passage.request.options.stored or passage.request.options.conversation:
        earlier = to_stored(history_after(passage.conversation, passage.history.attended, reply))
        held = usage.all_input + usage.output if usage else attempt.demand.input.all_input
        # The tools and the instructions come again with every request.
        tokens = max(held - passage.conversation.toolset.tokens, 0)
        continuation = Continuation(visit.session.id, visit.thread.number, passage.fingerprint.head, parsed.id, earlier)
        continuation.tokens, continuation.lease = tokens, attempt.id if parsed.running else ""
    ids = [parsed.id]
    if continuation and attempt.received.continues:
        ids.append(passage.downstream.already_sent().id)  # The client knows it by the id of the withdrawn reply.

    def work(transaction: Transaction, session: Session, thread: Thread, events: list[Event]) -> None:
        thread.stop, thread.stops_in_a_row, thread.model, thread.answered = None, 0, plan.model, transaction.now
        if usage and usage.all_input:
            thread.reported_input, thread.counted_input = usage.all_input, plan.counted
            thread.cached_input = usage.cache_read + usage.cache_write
        if thread.first:
            session.thread_stop = None
        remember_reply(passage, reply, transaction)
        if continuation:
            remember_ids(passage, ids, continuation, transaction)
        if plan.claims:
            passage.downstream.books = ledger.BudgetSnapshot(transaction, session, plan.claims)

    return Pending(passage, work)


def _left_unanswered(passage: Passage, text: str) -> Pending[None]:
    def work(transaction: Transaction, session: Session, thread: Thread, events: list[Event]) -> None:
        thread.unanswered = True
        if text:  # A client that was interrupted may keep the part that it got.
            remember_reply(passage, Reply(text), transaction)

    return Pending(passage, work)


def _result(attempt: Attempt, abandoned: bool) -> str:
    if abandoned:
        return "abandoned"
    return (
        "ok" if attempt.succeeded else "provider_error" if attempt.reception and attempt.reception.errored else "failed"
    )


def _is_running(attempt: Attempt) -> bool:
    parsed = attempt.reception and attempt.reception.parsed
    return bool(parsed and parsed.running and parsed.id and not parsed.bill)


def _bill(
    passage: Passage, attempt: Attempt, *, accepted: bool, abandoned: bool
) -> tuple[UsageEvent, ledger.Also | None]:
    runtime, plan, reception = passage.runtime, attempt.plan, attempt.reception
    parsed, succeeded = reception.parsed if reception else ParsedResponse(), attempt.succeeded
    charge = charge_for(runtime, attempt, passage.request.options.tier if plan.purpose != "other" else "")
    plain = plan.counted and len(parsed.bill) == 1 and not charge.estimated and charge.all_input
    if plain and (plan.purpose == "ask" or not (passage.conversation.is_partly_hidden or passage.request.brings_more)):
        runtime.calibration.learn(plan.model, plan.counted, charge.all_input)
    event = UsageEvent(attempt.id, plan.model, charge, _result(attempt, abandoned))
    if reception:
        event.status, event.reply = reception.status, kept_reply(passage, parsed)
    # A client that leaves once the model has finished may well carry that reply in its next request.
    if succeeded and (accepted or (abandoned and plan.purpose == "" and attempt.received.finished)):
        return event, _acceptance(passage, attempt).with_charge
    if plan.purpose in ("", "retry") and (abandoned or not succeeded):
        return event, _left_unanswered(passage, parsed.text).with_charge
    return event, None


def _close(
    passage: Passage, attempt: Attempt, *, accepted: bool, abandoned: bool
) -> tuple[UsageEvent, ledger.Also | None]:
    passage.open.remove(attempt)
    try:
        return _bill(passage, attempt, accepted=accepted, abandoned=abandoned)
    except Exception:
        passage.runtime.reservations.let_go(attempt.id)  # Its lease runs out, and it is charged as lost.
        raise


async def _leave_running(passage: Passage, attempt: Attempt) -> None:
    """A background response keeps its reservation, and is charged when it is first fetched finished."""

    def work(transaction: Transaction) -> None:
        ledger.renew(transaction, [attempt.id], BACKGROUND_SECONDS)
        acceptance(transaction)

    try:
        acceptance = _acceptance(passage, attempt)
        await passage.runtime.reservations.transact(work, durable=True)
    finally:
        passage.runtime.reservations.let_go(attempt.id)


async def settle(passage: Passage, attempt: Attempt, *, accepted: bool = False) -> None:
    """The call is charged even if the request is cancelled meanwhile."""
    if _is_running(attempt):
        await passage.runtime.reservations.settled(
            settle_later(passage, attempt, abandoned=False), since=time.monotonic()
        )
        return
    event, also = _close(passage, attempt, accepted=accepted, abandoned=False)
    await passage.runtime.reservations.settle(event, passage.caller, also)


def settle_later(passage: Passage, attempt: Attempt, *, abandoned: bool) -> asyncio.Task[None]:
    """For a request that can't wait."""
    if _is_running(attempt):
        passage.open.remove(attempt)
        return passage.runtime.reservations.in_background(_leave_running(passage, attempt))
    event, also = _close(passage, attempt, accepted=False, abandoned=abandoned)
    return passage.runtime.reservations.settle_later(event, passage.caller, also)


async def accept(passage: Passage, settled: Attempt) -> Attempt:
    await passage.runtime.reservations.transact(_acceptance(passage, settled), durable=True)
    return settled


async def reply(passage: Passage, attempt: Attempt) -> None:
    reception, downstream = attempt.received, passage.downstream
    if reception.broken:
        raise reception.broken
    passage.result = "ok" if attempt.succeeded else "provider_error"
    if reception.status >= 300:
        hint = " Check the model's name, and that the upstream's URL has its /v1." if reception.status == 404 else ""
        passage.runtime.count_failure(f"The provider answered {reception.status}.{hint}")
    if reception.streamed:
        await downstream.release(reception.headers, reception.held, continues=reception.continues)
    elif downstream.started:
        said = reception.body[:500].decode(errors="replace")
        await downstream.error(ProxyError(502, "upstream_error", f"The upstream answered {reception.status}: {said}"))
    else:
        await downstream.whole(reception.status, reception.headers, reception.body)

"""Ends a run: with a final message in the form that its agent understands, or with an error where there is none."""

import logging
import re
from collections.abc import Sequence

from checkrein.api.policy import AskError
from checkrein.api.verdicts import Stop
from checkrein.budget.ledger import BUDGET_REASONS, BudgetSnapshot, describe
from checkrein.conversation.clients.columns import Client
from checkrein.conversation.tool_calls import find_action
from checkrein.errors import ProxyError
from checkrein.pipeline.call_view import CallView, spend_of
from checkrein.pipeline.extra import extra_call
from checkrein.pipeline.forms import StopFormat, form_for
from checkrein.pipeline.heavy import off_loop_if
from checkrein.pipeline.hooks import run_hook, text_result
from checkrein.pipeline.passage import Attempt, Passage, header_value
from checkrein.pipeline.pending import Pending, call_event
from checkrein.pipeline.plan import count_input, plan_wrap_up
from checkrein.pipeline.reserve import storable
from checkrein.pipeline.settle import remember_ids, remember_reply
from checkrein.sessions.continuations import to_stored
from checkrein.store.base import Transaction
from checkrein.store.events import Event, StopEvent
from checkrein.store.records import Continuation, Session, Stopped, Thread
from checkrein.telemetry.logs import log
from checkrein.tokens.count import count_tokens
from checkrein.wire.api import Fields
from checkrein.wire.rawjson import Json
from checkrein.wire.views import SyntheticResponse

_STOPS_BEFORE_ERROR = 2
_PLACEHOLDER = re.compile(r"\{(\w+)\}")


async def cut_short(passage: Passage, attempt: Attempt) -> Stopped:
    """A reply that a lowered limit cut becomes the stop. Its text is kept, but never a half-written action."""
    assert attempt.lowered_by is not None
    claims, text = [attempt.lowered_by], attempt.received.parsed.text
    if passage.request.options.format is not None:
        text = ""
    elif passage.acts_in_text and (found := find_action(text, passage.runtime.table)):
        text = text[: found[0]]
    passage.cut_text = text.strip()
    return await passage.runtime.reservations.transact(
        lambda transaction: BudgetSnapshot(transaction, passage.visit.read(transaction)[0], claims).standings[0].stop()
    )


async def _final_message(passage: Passage, stop: Stopped) -> str:
    for policy in passage.policies.worders:
        arguments = CallView(passage, policy), Stop(stop.reason, stop.detail, stop.holds)
        if worded := await run_hook(passage, policy, "final_message", text_result, *arguments):
            return worded
    templates, spent = passage.runtime.settings.stop.message, spend_of(passage.visit.session)
    template = templates.get(stop.reason) or templates.get("default") or "Stopped: {detail}"
    values = {
        "detail": stop.detail,
        "reason": stop.reason,
        "tokens": str(spent.tokens),
        "usd": describe("usd", spent.usd).removeprefix("$"),
        "calls": str(spent.calls),
    }
    return _PLACEHOLDER.sub(lambda found: values[found[1]], template)


def stop_error(stop: Stopped, clients: Sequence[Client]) -> ProxyError:
    status = next((client.error_status for client in clients if client.error_status), 402)
    # No figures: smolagents takes an error whose text holds "429" for a rate limit, and sleeps for minutes.
    words = re.sub(r"[\d_]+", " ", stop.reason).strip()
    return ProxyError(status, stop.reason, f"checkrein stopped this run: {words}. See the header x-checkrein-detail.")


def _is_budget(stop: Stopped) -> bool:
    return stop.reason in BUDGET_REASONS.values() and not stop.holds


def note_stop(stop: Stopped, session: Session, thread: Thread) -> bool:
    """Puts a stop into the records. Returns whether it is news."""
    if session.operator_stop and stop.policy == session.operator_stop.policy:
        is_new, session.operator_stop.met = not session.operator_stop.met, True
    elif _is_budget(stop):
        is_new = stop.reason not in [known.reason for known in (session.budget_stop, thread.stop) if known]
        session.budget_stop = stop
    else:
        is_new = thread.stop is None or thread.stop.reason != stop.reason
        if thread.first:
            session.thread_stop = stop
    thread.stop, thread.stops_in_a_row = stop, thread.stops_in_a_row + 1
    return is_new


def announce_stop(passage: Passage, stop: Stopped, form: str) -> None:
    passage.result, passage.stop = "stopped", stop
    passage.downstream.headers["x-checkrein-stop"] = stop.reason
    passage.downstream.headers["x-checkrein-detail"] = header_value(stop.detail[:400])
    passage.runtime.metrics.stop(stop.policy, stop.reason, passage.caller)
    spent = spend_of(passage.visit.session)
    # A policy's detail may quote a tool's output, which doesn't belong in a log.
    detail = stop.detail.partition("\n")[0]
    log(
        logging.WARNING,
        "run_stopped",
        session=passage.session,
        policy=stop.policy,
        reason=stop.reason,
        detail=detail,
        reply=form,
        tokens=spent.tokens,
        usd=spent.usd,
        calls=spent.calls,
    )


async def end_run(passage: Passage, stop: Stopped) -> None:
    runtime, visit = passage.runtime, passage.visit
    wanted = runtime.settings.stop.reply
    form = None if wanted == "error" or visit.thread.stops_in_a_row >= _STOPS_BEFORE_ERROR else form_for(passage)
    if not passage.announced:
        passage.events.append(call_event(passage, passage.next_call()))
    may_spend = not (visit.session.operator_stop or visit.session.budget_stop or visit.thread.stops_in_a_row)
    last_word = await _wrap_up(passage, stop, form) if form and wanted == "wrap_up" and may_spend else None
    body = await _write(passage, stop, form, last_word) if form else None
    kind = "error" if body is None else "message" if last_word is None else "wrap_up"
    parsed = passage.api.read(body) if body else None
    continuation = _continuation(passage, body, wrapped_up=last_word is not None) if body else None
    claims, kept = passage.policies.claims, storable(passage, stop)

    def record(transaction: Transaction, session: Session, thread: Thread, events: list[Event]) -> bool:
        events.append(StopEvent(stop.policy, stop.reason, kept.detail, stop.figures, kind))
        session.limits, session.model = passage.policies.session_limits, passage.model
        passage.downstream.books = BudgetSnapshot(transaction, session, claims)
        if parsed:
            remember_reply(passage, runtime.conversation_reader.reply(parsed), transaction)
        if parsed and continuation:
            remember_ids(passage, [parsed.id, passage.downstream.already_sent().id], continuation, transaction)
        return note_stop(kept, session, thread)

    passage.stop_is_new = await runtime.reservations.transact(Pending(passage, record), durable=True)
    announce_stop(passage, stop, kind)
    if body is None:
        await passage.downstream.error(stop_error(stop, passage.clients))
    else:
        asked_for_usage = not passage.api.ask_for_usage(Fields(passage.request.fields))
        await passage.downstream.own_reply(body, stream=passage.request.stream, usage=asked_for_usage)


async def _write(passage: Passage, stop: Stopped, form: StopFormat, last_word: str | None) -> Json:
    # Text that has streamed out already needn't be said again.
    shown = passage.downstream.already_sent().text.strip() if form.is_plain else ""
    kept = passage.cut_text.removeprefix(shown).strip()
    message = last_word or "\n\n".join(filter(None, (kept, await _final_message(passage, stop))))
    text, action = form.shape(message)
    # Some clients crash on a reply with no usage. None of this is booked.
    counted = await off_loop_if(passage.heavy, lambda: count_input(passage))
    output = max(count_tokens(action.arguments if action else text), 1)
    return passage.api.write(SyntheticResponse(passage.model, text, action, counted, output))


def _continuation(passage: Passage, body: Json, *, wrapped_up: bool) -> Continuation | None:
    """The provider knows nothing of this turn, so a request that continues from it must bring it along."""
    request, known, visit = passage.request, passage.continuation, passage.visit
    if not (request.options.stored or request.options.conversation):
        return None
    # A `conversation` has taken in the items of a call that reached the provider.
    delivered = request.options.conversation and (wrapped_up or passage.reported_input is not None)
    own = [] if delivered and wrapped_up else passage.api.output_items(body)
    items = [] if delivered else request.items[int(request.has_system_field) :]
    return Continuation(
        visit.session.id,
        visit.thread.number,
        passage.fingerprint.head,
        known.previous if known else request.options.previous,
        passage.conversation.earlier and to_stored(passage.conversation.earlier),
        [item.decode() for item in (*items, *own)],
        known.tokens if known else 0,
    )


async def _wrap_up(passage: Passage, stop: Stopped, form: StopFormat) -> str | None:
    """The model's own best answer, or None if the proxy's message must stand in."""
    finishing = form.ends.tool and passage.runtime.table.is_finishing_tool(form.ends.tool)
    how = (
        f"Give it by calling {form.ends.tool}, and call no other tool."
        if finishing
        else "Call no tools; write it as text."
    )
    reason = stop.detail.partition("\n")[0]
    note = f"This run has to end now: {reason}. Give your best final answer, and say what is unfinished. {how}"
    try:
        plan = await plan_wrap_up(passage, note)
        parsed = await extra_call(passage, plan)
    except AskError as error:
        log(logging.INFO, "wrap_up_failed", session=passage.session, cause=str(error))
        return None
    return form.answer_in(passage.runtime.conversation_reader.reply(parsed, acts_in_text=passage.acts_in_text))

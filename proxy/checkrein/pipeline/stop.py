"""Ends a run: with a final message in the form that its agent understands, or with an error where there is none."""

import logging
import re
from collections.abc import Sequence

from msgspec import Struct

from checkrein.api.policy import AskError
from checkrein.api.verdicts import Stop
from checkrein.budget.ledger import BudgetSnapshot, LimitExceeded, LimitState
from checkrein.budget.limits import BUDGET_REASONS, ScopedLimit
from checkrein.budget.wording import budget_stop, describe
from checkrein.conversation.clients.columns import Client
from checkrein.conversation.text_actions import find_action
from checkrein.errors import ProxyError
from checkrein.pipeline.call_spec import CallResult
from checkrein.pipeline.call_view import CallView, extra_call
from checkrein.pipeline.context import RequestContext
from checkrein.pipeline.journal import request_event
from checkrein.pipeline.prepared import PreparedRequest
from checkrein.pipeline.reply_filing import reply_filing, save_continuation
from checkrein.pipeline.specs import count_input, wrap_up_call
from checkrein.pipeline.stop_format import StopFormat, stop_format_for
from checkrein.pipeline.verdicts import storable
from checkrein.pipeline.workers import off_loop_if
from checkrein.plugins.hooks import as_text
from checkrein.sessions.continuations import to_stored
from checkrein.store.base import Transaction
from checkrein.store.events import StopEvent
from checkrein.store.records import Continuation, Session, Stopped, Thread
from checkrein.telemetry.logs import log
from checkrein.tokens.count import count_tokens
from checkrein.wire.api import Fields
from checkrein.wire.rawjson import Json
from checkrein.wire.views import SyntheticResponse

# An agent that goes on after a stop message gets the error instead: after this many in a row in its thread; after a few
# more with no progress between them, though a person seems to be speaking; and after a few more still if it opens a
# new thread each time.
_MESSAGES_IN_A_ROW = 2
_MESSAGES_TO_A_PERSON = 4
_MESSAGES_TO_NEW_THREADS = 10
_PLACEHOLDER = re.compile(r"\{(\w+)\}")


class RunEnding(Struct, frozen=True):
    """Why a run ends, and the call that the request made before that, if any."""

    stop: Stopped
    last_call: CallResult | None = None
    kept_text: str = ""
    """Text of a reply that was cut short, which goes before the final message."""


async def cut_short(context: RequestContext, prepared: PreparedRequest, result: CallResult) -> RunEnding:
    """A reply that was cut becomes the stop. If a budget cut it, its text is kept, but never a half-written action."""
    request, stop, text = prepared.request, result.received.stop, result.received.parsed.text
    if stop and stop.reason not in BUDGET_REASONS.values():
        return RunEnding(stop, result)
    if request.wire.options.format is not None:
        text = ""
    elif request.acts_in_text and (found := find_action(text, context.runtime.table)):
        text = text[: found[0]]
    limits = [scoped for scoped in result.target.limits if _cut_it(scoped, result)][:1]

    def read(transaction: Transaction) -> LimitExceeded:
        session, _ = prepared.resolved.read(transaction)
        return LimitExceeded(BudgetSnapshot(transaction, session, limits, fresh=True).states[0])

    return RunEnding(budget_stop(await context.runtime.reservations.transact(read)), result, text.strip())


def _cut_it(scoped: ScopedLimit, result: CallResult) -> bool:
    if stop := result.received.stop:
        return (scoped.policy, BUDGET_REASONS[scoped.limit.unit]) == (stop.policy, stop.reason)
    return result.reservation is not None and scoped is result.reservation.lowered_by


def stop_error(stop: Stopped, clients: Sequence[Client]) -> ProxyError:
    status = next((client.error_status for client in clients if client.error_status), 402)
    # No figures: smolagents takes an error whose text holds "429" for a rate limit, and sleeps for minutes.
    words = re.sub(r"[\d_]+", " ", stop.reason).strip()
    return ProxyError(status, stop.reason, f"checkrein stopped this run: {words}. See the header x-checkrein-detail.")


def record_stop(stop: Stopped, session: Session, thread: Thread) -> bool:
    """Puts a stop into the records. Returns False if the session or thread had met it already."""
    if session.operator_stop and stop.policy == session.operator_stop.policy:
        is_new, session.operator_stop.met = not session.operator_stop.met, True
    elif stop.reason in BUDGET_REASONS.values() and not stop.holds:
        is_new = stop.reason not in [known.reason for known in (session.budget_stop, thread.stop) if known]
        session.budget_stop = stop
    else:
        is_new = thread.stop is None or thread.stop.reason != stop.reason
        if thread.first:
            session.thread_stop = stop
    thread.stop = stop
    thread.stops_in_a_row += 1
    return is_new


def announce_stop(context: RequestContext, stop: Stopped, form: str) -> None:
    outcome, spent = context.outcome, context.outcome.spent
    outcome.result, outcome.stop = "stopped", stop
    context.reply.set_header("x-checkrein-stop", stop.reason)
    context.reply.set_header("x-checkrein-detail", stop.detail[:400])
    context.runtime.metrics.stop(stop.policy, stop.reason, context.client.caller)
    log(
        logging.WARNING,
        "run_stopped",
        session=outcome.session_id,
        policy=stop.policy,
        reason=stop.reason,
        detail=stop.detail.partition("\n")[0],  # The rest may quote a tool's output, which doesn't belong in a log.
        reply=form,
        tokens=spent.tokens,
        usd=spent.usd,
        calls=spent.calls,
    )


async def end_run(context: RequestContext, prepared: PreparedRequest, ending: RunEnding) -> None:
    runtime, request, stop = context.runtime, prepared.request, ending.stop
    session = context.outcome.session or prepared.resolved.session
    thread = prepared.resolved.thread
    api = request.wire.api
    form = stop_format_for(prepared) if _may_get_message(context, prepared.resolved.session, thread) else None
    if not context.pending.has_call_event:
        event, kept = await off_loop_if(request.is_large, lambda: request_event(context, prepared))
        event.call = context.next_call_id()
        context.pending.events.append(event)
        if event.request:
            context.pending.thread_changes["kept"] = (event.call, *kept)
    may_spend = not (session.operator_stop or session.budget_stop or thread.stops_in_a_row)
    wraps_up = form and may_spend and runtime.settings.stop.reply == "wrap_up"
    answer = await _wrap_up(context, prepared, ending, form) if form and wraps_up else None
    body = await _write(context, prepared, ending, form, answer) if form else None
    kind = "error" if body is None else "message" if answer is None else "wrap_up"

    parsed = api.read(body) if body else None
    stored_stop = storable(context, stop)
    writes = context.pending.take()
    file_reply = reply_filing(context, prepared, runtime.conversation_reader.reply(parsed)) if parsed else None
    continuation = _continuation(prepared, ending, body, wrapped_up=answer is not None) if body else None
    ids = [parsed.id, context.reply.already_sent().id] if parsed and continuation else []

    def record(transaction: Transaction) -> tuple[Session, bool, list[LimitState]]:
        records = writes.read(transaction)
        event = StopEvent(
            policy=stop.policy, reason=stop.reason, detail=stored_stop.detail, figures=stop.figures, form=kind
        )
        records.events.append(event)
        records.session.limits, records.session.model = prepared.policies.session_limits, prepared.model
        records.session.failure = ""
        if file_reply:
            file_reply(transaction)
        if continuation:
            save_continuation(transaction, prepared, ids, continuation)
        if body is not None:
            records.thread.stops_unanswered += 1
        if not thread.answered:
            # From what the request saw on arrival, so that sub-agents that are stopped together count once.
            in_a_row = prepared.resolved.session.unanswered_stops + 1
            records.session.unanswered_stops = max(records.session.unanswered_stops, in_a_row)
        is_new = record_stop(stored_stop, records.session, records.thread)
        event.repeated = not is_new
        limits = BudgetSnapshot(transaction, records.session, prepared.policies.limits).states
        writes.save(transaction, records)
        return records.session, is_new, limits

    recorded = await runtime.reservations.transact(record, durable=True)
    context.outcome.session, context.outcome.stop_is_new, context.reply.limits = recorded
    announce_stop(context, stop, kind)
    if body is None:
        await context.reply.error(stop_error(stop, request.clients))
    else:
        asked_for_usage = not api.ask_for_usage(Fields(request.wire.parameters))
        await context.reply.synthetic(body, stream=request.wire.stream, usage=asked_for_usage)


def _may_get_message(context: RequestContext, session: Session, thread: Thread) -> bool:
    has_ignored_them = (
        thread.stops_in_a_row >= _MESSAGES_IN_A_ROW
        or thread.stops_unanswered >= _MESSAGES_TO_A_PERSON
        or (not thread.answered and session.unanswered_stops >= _MESSAGES_TO_NEW_THREADS)
    )
    # Where part of a tool call has gone out, only an error keeps the agent from acting on it.
    has_half_a_call = bool(context.reply.sent and context.reply.already_sent().tool_calls)
    return not (context.runtime.settings.stop.reply == "error" or has_ignored_them or has_half_a_call)


async def _final_message(context: RequestContext, prepared: PreparedRequest, stop: Stopped) -> str:
    for policy in prepared.policies.final_message:
        arguments = CallView(context, prepared, policy), Stop(stop.reason, stop.detail, stop.holds)
        if worded := await context.run_hook(policy, "final_message", as_text, *arguments):
            return worded
    templates, spent = context.runtime.settings.stop.message, context.outcome.spent
    template = templates.get(stop.reason) or templates.get("default") or "Stopped: {detail}"
    values = {
        "detail": stop.detail,
        "reason": stop.reason,
        "session": context.outcome.session_id,
        "tokens": str(spent.tokens),
        "usd": describe("usd", spent.usd).removeprefix("$"),
        "calls": str(spent.calls),
    }
    # `checkrein run` adds a command to the message, whose session or path may have braces of its own.
    return _PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), template)


async def _write(
    context: RequestContext, prepared: PreparedRequest, ending: RunEnding, form: StopFormat, answer: str | None
) -> Json:
    # Text that has streamed out already needn't be said again.
    streamed = context.reply.already_sent().text.strip()
    shown = streamed if form.is_plain else ""
    kept = ending.kept_text.removeprefix(shown).strip()
    message = answer or "\n\n".join(filter(None, (kept, await _final_message(context, prepared, ending.stop))))
    text, call = form.shape(message)
    if streamed and text:
        text = f"\n\n{text}"  # Clients join a reply's texts with nothing between them.
    # Some clients crash on a reply with no usage. None of this is charged.
    counted = await off_loop_if(prepared.request.is_large, lambda: count_input(prepared))
    output = max(count_tokens(call.arguments if call else text), 1)
    return prepared.request.wire.api.write(SyntheticResponse(prepared.request.model, text, call, counted, output))


def _continuation(prepared: PreparedRequest, ending: RunEnding, body: Json, *, wrapped_up: bool) -> Continuation | None:
    """The provider knows nothing of this turn, so a request that continues from it must bring it along."""
    wire, known, remote = prepared.request.wire, prepared.request.continuation, prepared.request.conversation.earlier
    if not (wire.options.stored or wire.options.conversation):
        return None
    # A `conversation` has taken in the items of a call that reached the provider.
    delivered = wire.options.conversation and (wrapped_up or ending.last_call is not None)
    own = [] if delivered and wrapped_up else wire.api.output_items(body)
    items = [] if delivered else wire.items[int(wire.has_system_field) :]
    return Continuation(
        session=prepared.resolved.session.id,
        thread=prepared.resolved.thread.number,
        request=prepared.request.fingerprint.head,
        previous=known.previous if known else wire.options.previous,
        history=to_stored(remote) if remote else None,
        unsent=[item.decode() for item in (*items, *own)],
        tokens=known.tokens if known else 0,
    )


async def _wrap_up(
    context: RequestContext, prepared: PreparedRequest, ending: RunEnding, form: StopFormat
) -> str | None:
    """The model's own best answer, or None if the proxy's message must stand in."""
    request, tool = prepared.request, form.ends.tool
    if tool and context.runtime.table.is_finishing_tool(tool):
        how = f"Give it by calling {tool}, and call no other tool."
    else:
        how = "Call no tools; write it as text."
    reason = ending.stop.detail.partition("\n")[0]
    note = f"This run has to end now: {reason}. Give your best final answer, and say what is unfinished. {how}"
    try:
        spec = await off_loop_if(request.is_large, lambda: wrap_up_call(context, prepared, note, ending.last_call))
        parsed = await extra_call(context, spec)
    except AskError as error:
        log(logging.INFO, "wrap_up_failed", session=context.outcome.session_id, cause=str(error))
        return None
    return form.answer_in(context.runtime.conversation_reader.reply(parsed, acts_in_text=request.acts_in_text))

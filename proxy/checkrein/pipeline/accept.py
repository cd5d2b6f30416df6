"""Records the reply that the client gets, so that its next request finds this thread, and then delivers it."""

import functools
import zlib

from checkrein.api.history import Reply, Step
from checkrein.errors import ProxyError
from checkrein.pipeline.call_spec import CallResult, SessionWork
from checkrein.pipeline.context import RequestContext
from checkrein.pipeline.payload import changes_signer, is_substitute
from checkrein.pipeline.pending import SessionRecords
from checkrein.pipeline.prepared import PreparedRequest
from checkrein.pipeline.reply_filing import reply_filing, save_continuation
from checkrein.pipeline.settle import record
from checkrein.sessions.continuations import history_after, to_stored
from checkrein.store.base import Transaction
from checkrein.store.records import Continuation


def reply_records(
    context: RequestContext, prepared: PreparedRequest, result: CallResult, *, accept: bool
) -> SessionWork | None:
    """What to record with a call's charge. `accept` says that no policy has yet to judge its reply."""
    received = result.received
    if received.succeeded and received.finished and result.was_abandoned:
        return _acceptance(context, prepared, result)  # The client may well carry that reply in its next request.
    if result.was_abandoned or not received.succeeded:
        return functools.partial(_left_unanswered, context, prepared, result)
    is_whole = not (result.was_cut or received.stop)
    if is_whole and (accept or received.is_running):
        return _acceptance(context, prepared, result)
    if received.reached_client:
        context.pending.if_abandoned = functools.partial(_left_unanswered, context, prepared, result)
    return None


async def accept(context: RequestContext, prepared: PreparedRequest, result: CallResult) -> None:
    """Records a reply that policies have judged as its thread's latest. Any other is recorded with its charge."""
    context.pending.if_abandoned = None
    work = functools.partial(record, writes=context.pending.take(), work=_acceptance(context, prepared, result))
    await context.runtime.reservations.transact(work, durable=True)


def _left_unanswered(
    context: RequestContext,
    prepared: PreparedRequest,
    result: CallResult,
    transaction: Transaction,
    records: SessionRecords,
) -> None:
    received = result.received
    records.thread.unanswered = True
    if received.errored:
        records.session.failure = f"provider_error_{received.status}"
    if received.parsed.text:  # A client that was interrupted may keep the part that it got.
        reply_filing(context, prepared, Reply(received.parsed.text), is_interrupted=True)(transaction)


def _moves_on(prepared: PreparedRequest, reply: Reply) -> bool:
    """Whether a reply is an answer, or a new action after a step that worked. Any other may lead to the same stop."""
    steps = prepared.history.steps
    if not (reply.calls and steps):
        return True
    done = {step.action for step in steps}
    return not steps[-1].failed and any(Step(call, None, False, 0).action not in done for call in reply.calls)


def _acceptance(context: RequestContext, prepared: PreparedRequest, result: CallResult) -> SessionWork:
    request, resolved, target, size = prepared.request, prepared.resolved, result.target, result.size
    received, parsed, wire = result.received, result.received.parsed, prepared.request.wire
    reply = context.runtime.conversation_reader.reply(parsed)
    usage = parsed.bill[-1] if parsed.bill and received.usage_is_final else None
    file_reply = reply_filing(context, prepared, reply, is_interrupted=result.was_abandoned)
    continuation, ids = None, [parsed.id]
    if wire.options.stored or wire.options.conversation:
        assert result.reservation is not None
        stored = usage.all_input + usage.output if usage else result.reservation.estimate.input.all_input
        continuation = Continuation(
            session=resolved.session.id,
            thread=resolved.thread.number,
            request=request.fingerprint.head,
            previous=parsed.id,
            history=to_stored(history_after(request.conversation, prepared.history.attended, reply)),
            # The tools and the instructions come again with every request.
            tokens=max(stored - request.conversation.toolset.tokens, 0),
            lease=result.reservation.call if parsed.running else "",
        )
        if received.continues:
            ids.append(context.reply.already_sent().id)  # The client knows it by the id of the withdrawn reply.

    def work(transaction: Transaction, records: SessionRecords) -> None:
        session, thread = records.session, records.thread
        if changes_signer(thread, target, request.model):
            thread.foreign_items = wire.history_length
        thread.stop, thread.stops_in_a_row = None, 0
        if thread.stops_unanswered and _moves_on(prepared, reply):
            thread.stops_unanswered = 0
        thread.model, thread.upstream, thread.answered = target.model, target.route.name, transaction.now
        thread.is_substitute = is_substitute(target, request.model)
        thread.tools = zlib.crc32(wire.raw_tools)
        if usage and usage.all_input and size:
            thread.reported_input, thread.counted_input, thread.files = usage.all_input, size.counted, len(size.media)
            thread.cached_input = usage.cache_read + usage.cache_write
        session.failure, session.unanswered_stops = "", 0
        if thread.first:
            session.thread_stop, session.main_prompt = None, request.conversation.system_checksum
        if prepared.last_message and prepared.last_message.digest:
            # The model has answered it, so it is part of the past: a cache and a signature depend on it.
            resolved.save_pins(transaction, thread, [*prepared.pins, prepared.last_message])
        file_reply(transaction)
        if continuation:
            save_continuation(transaction, prepared, ids, continuation)

    return work


async def deliver(context: RequestContext, result: CallResult) -> None:
    """Sends the client the rest of a provider's response, which may be the provider's error."""
    received, reply = result.received, context.reply
    if received.broken:
        raise received.broken
    context.outcome.result = "ok" if received.succeeded else "provider_error"
    if received.status >= 300:
        hint = " Check the model's name, and that the upstream's URL has its /v1." if received.status == 404 else ""
        context.runtime.count_failure(f"The provider answered {received.status}.{hint}")
    if received.streamed:
        await reply.release(received.headers, received.buffered, continues=received.continues)
    elif reply.started:
        said = received.body[:500].decode(errors="replace")
        await reply.error(ProxyError(502, "upstream_error", f"The upstream answered {received.status}: {said}"))
    else:
        await reply.whole(received.status, received.headers, received.body)

"""The way of one request for a model's reply, which may take several calls to a provider.

    parse → resolve_session → run_policies → calls.run → judge_reply → accept → deliver
                                  │ ↑           │ ↑          │
                                  │ │           │ └─ Retry ──┤
                                  └─│─ a stop ──┴────────────┴─→ wait_for_resume → end_run
                                    └─────────── an operator resumes ───┘

    every outcome → RequestFinalizer: the journal, metrics, the log, the policies' `finish`

Each step takes values and returns one. `calls.run`, in `call.py`, alone talks to providers: it routes, reserves, sends
and settles. `accept` records the reply as its thread's latest, and `deliver` sends it.

The model can change in three places: `parse` applies an alias, a policy may `Adjust` it in `run_policies` (the result
is `PreparedRequest.model`), and `calls.run` may move on to a fallback's.

A stream reaches the client during `calls.run`, except for what waits for `deliver`: its last event, and its tool calls
if a budget may cut it or it has *watchers*. Those are the policies whose `after_call` wants to judge this reply. With
no watchers, `judge_reply` and `accept` are skipped: the transaction that settles the call also records its reply.

The client's socket is not in view here. Every step writes to `context.reply`. If the client leaves, this task is
cancelled, unless `abandoned.py` lets an unstreamed call run to its end.
"""

from collections.abc import Sequence

from checkrein.errors import ProxyError
from checkrein.pipeline import call as calls
from checkrein.pipeline.accept import accept, deliver
from checkrein.pipeline.after_call import Withdrawal, judge_reply, retries_exhausted, stream_judge, watchers_of
from checkrein.pipeline.before_call import run_policies
from checkrein.pipeline.context import RequestContext
from checkrein.pipeline.finalizer import RequestFinalizer
from checkrein.pipeline.interrupted import OpenStream
from checkrein.pipeline.parse import parse
from checkrein.pipeline.pause import wait_for_resume
from checkrein.pipeline.prepared import PreparedRequest
from checkrein.pipeline.relay import Received
from checkrein.pipeline.session import reread_session, resolve_session
from checkrein.pipeline.specs import agent_call, with_retry_note
from checkrein.pipeline.stop import RunEnding, cut_short, end_run
from checkrein.pipeline.workers import off_loop_if
from checkrein.plugins.configured import ConfiguredPolicy
from checkrein.store.records import Stopped


async def handle(context: RequestContext) -> PreparedRequest | None:
    """Answers the client, whatever happens. Returns the request as the policies left it, if it got that far."""
    prepared = None
    async with RequestFinalizer(context) as finalizer:
        request = await parse(context)
        session = await resolve_session(context, request)
        while True:
            prepared, stop = await run_policies(context, request, session)
            if session.is_inferred and request.wire.stream:
                # A client with no id may hang up, and be back with half the reply before that is recorded.
                finalizer.at_end(OpenStream(context, prepared).close)
            ending = RunEnding(stop) if stop else await _call_model(context, prepared)
            if ending is None:
                break
            if not await wait_for_resume(context, prepared, ending.stop):  # At once, unless `stop.wait` is set.
                await end_run(context, prepared, ending)
                break
            session = await reread_session(context, request, session)
    return prepared


async def _call_model(context: RequestContext, prepared: PreparedRequest) -> RunEnding | None:
    """Calls the model until the policies accept a reply, and delivers that. Returns None unless the run must end."""
    context.outcome.notices = prepared.notices
    withdrawn: Withdrawal | None = None
    while True:
        watchers = await watchers_of(context, prepared)
        during_call = stream_judge(context, prepared)  # Runs the hooks of that name, which may cut a stream.
        withdrawn_call = withdrawn.result if withdrawn else None
        is_large = prepared.request.is_large  # Then counting its tokens needs a thread.
        # `agent_call` makes no call. It describes one, for `calls.run`.
        spec = await off_loop_if(is_large, agent_call, context, prepared, watchers, during_call, withdrawn_call)
        result = await calls.run(context, spec)
        if isinstance(result, Stopped):  # A budget has no room for the call.
            return RunEnding(result, withdrawn_call)
        if result.was_cut or result.received.stop:  # A budget's output limit ended it, or the proxy cut its stream.
            _drop_cut_reasoning_later(context, prepared, result.received)
            return await cut_short(context, prepared, result)

        if withdrawn and result.received.is_bad_request:  # The provider won't take a request with our note.
            if not withdrawn.or_pass:  # With `or_pass`, the policy lets the agent have the withdrawn reply after all.
                return RunEnding(retries_exhausted(withdrawn.policy, "the provider refused the retry"), withdrawn_call)
            await accept(context, withdrawn.prepared, withdrawn.result)
            await deliver(context, withdrawn.result)
            return None
        if watchers and result.received.succeeded and not result.received.is_running:
            verdict = await judge_reply(context, prepared, watchers, result)
            if isinstance(verdict, Stopped):
                return RunEnding(verdict, result)
            if isinstance(verdict, Withdrawal):
                withdrawn = verdict
                prepared = with_retry_note(prepared, verdict.policy, verdict.reply, verdict.note)
                continue
            result = verdict  # The same reply, perhaps with its tool calls' ids put in order.
            await accept(context, prepared, result)
        elif watchers:  # There is nothing to judge: it failed, or still runs in the background.
            _refuse_unjudged(context, watchers, result.received)
        await deliver(context, result)  # A provider's error too.
        return None


def _drop_cut_reasoning_later(context: RequestContext, prepared: PreparedRequest, received: Received) -> None:
    """Reasoning that the proxy cut has no signature. If the run goes on, the provider would refuse to get it back."""
    if received.stop and received.reached_client and received.parsed.reasoning and not received.parsed.text:
        # Later calls leave out the reasoning of so many items, from the first: this request's, and its reply.
        context.pending.thread_changes["foreign_items"] = prepared.request.wire.history_length + 1


def _refuse_unjudged(context: RequestContext, watchers: Sequence[ConfiguredPolicy], received: Received) -> None:
    """Raises if the agent could act on a reply that a policy with `is_strict` has not seen."""
    strict = next((policy.name for policy in watchers if policy.is_strict), None)
    if strict and received.is_running and received.succeeded:
        message = f"The provider put the reply in the background, where the policy {strict} can't judge it."
        raise ProxyError(400, "reply_not_judged", message, policy=strict)
    if strict and received.errored:
        unsent = received.unsent(context.client.api)  # A stream's last event, or its error, may hold output too.
        if unsent.text or unsent.tool_calls or unsent.unknown:
            message = "The upstream reported an error in the middle of its reply."
            raise ProxyError(502, "upstream_error", message, retry=True)

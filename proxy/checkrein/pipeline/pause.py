"""Holds a request until a person answers: for a policy's `Pause`, and for a stop under `stop.wait`.

The pause is a record in the session, so any replica or command can answer it. Its key is the request, so a client's
retry joins the same pause, with the same deadline. A waiting request has nothing reserved.
"""

import asyncio
import dataclasses
import enum
import functools
import logging
import time
from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from checkrein.api.history import Reply
from checkrein.api.verdicts import Pause, Refuse, Retry, Stop
from checkrein.budget.ledger import BudgetSnapshot
from checkrein.budget.limits import BUDGET_REASONS
from checkrein.digests import digest
from checkrein.errors import StoreError
from checkrein.pipeline.context import RequestContext
from checkrein.pipeline.finalizer import tell_policies
from checkrein.pipeline.pause_commands import approve_command, resume_command
from checkrein.pipeline.pending import SessionWrites
from checkrein.pipeline.prepared import PreparedRequest
from checkrein.pipeline.verdicts import storable_detail
from checkrein.plugins.configured import ConfiguredPolicy
from checkrein.store.base import Transaction
from checkrein.store.events import PauseEvent
from checkrein.store.records import DAY, Paused, Session, Stopped
from checkrein.telemetry.logs import log

DEFAULT_WAIT_SECONDS = 600.0

_POLL_SECONDS = 0.25
_SIGN_OF_LIFE_SECONDS = 3.0
# An ended pause is kept a while, so that a retry of its request gets the same answer.
_KEPT_SECONDS = 600.0
_MOST_ENDED = 32
_LONGEST_DETAIL = 20_000
_LONGEST_WAIT_SECONDS = 365 * DAY

IsLifted = Callable[[Transaction, Session], bool]


class PauseResult(enum.StrEnum):
    """How a pause ended. The values are the journal's."""

    APPROVED = "approved"
    DENIED = "denied"
    TIMED_OUT = "timed_out"
    SHUTDOWN = "shutdown"


class _Question(Struct, frozen=True, kw_only=True):
    """What a request waits for."""

    key: str
    policy: str
    pause: Pause
    stop: Stopped | None = None
    is_lifted: IsLifted | None = None
    approves_once: bool = False
    """Whether an approval is used up by the request that gets it. Otherwise it also serves that request's retries."""


class _Poll(Struct, frozen=True):
    session: Session
    result: PauseResult | None
    is_new: bool


async def wait_for_approval(
    context: RequestContext,
    prepared: PreparedRequest,
    policy: ConfiguredPolicy,
    pause: Pause,
    reply: Reply | None = None,
) -> Stop | Retry | Refuse | None:
    """None if the request may go on. Otherwise, the verdict that applies in the pause's place."""
    context.record_action(policy, "pause")
    if policy.shadow:
        return None
    # A retry may get another reply from the model, which an approval of this one must not cover.
    actions = [call.digest for call in reply.calls + reply.unknown] if reply else []
    if reply and (prepared.request.acts_in_text or not reply.calls):
        actions.append(reply.text)
    key = _key(prepared, policy.name, pause.reason, *actions)
    seconds = pause.wait if pause.wait is not None else context.runtime.settings.stop.wait or DEFAULT_WAIT_SECONDS
    pause = dataclasses.replace(pause, wait=seconds, command=approve_command(context.outcome.session_id, key))
    question = _Question(key=key, policy=policy.name, pause=pause, approves_once=reply is not None)
    result = await _wait(context, prepared, question)
    if result is PauseResult.APPROVED:
        return None
    if result is PauseResult.SHUTDOWN and isinstance(pause.otherwise, Retry):
        return Stop(pause.reason, pause.detail)  # There is no time to ask the model again.
    return pause.otherwise or Stop(pause.reason, pause.detail)


async def wait_for_resume(context: RequestContext, prepared: PreparedRequest, stop: Stopped) -> bool:
    """Under `stop.wait`, holds a request that would be stopped. Returns whether an operator has let it go on."""
    seconds, session = context.runtime.settings.stop.wait, context.outcome.session
    if not (seconds and session and _is_worth_asking(context, prepared, session, stop)):
        return False
    request = prepared.request
    names = (request.wire.model, request.model, prepared.model)
    limits = context.runtime.policy_chain(context.client.caller, names, prepared.resolved.holdouts).limits
    limits = [
        scoped
        for scoped in limits
        if stop.figures and scoped.policy == stop.policy and BUDGET_REASONS[scoped.limit.unit] == stop.reason
    ]
    resumes = session.resumes

    def is_lifted(transaction: Transaction, now: Session) -> bool:
        states = BudgetSnapshot(transaction, now, limits, fresh=True).states
        return now.resumes > resumes or (bool(states) and not any(state.still_exceeded(stop) for state in states))

    key = _key(prepared, stop.policy, stop.reason, str(resumes), str(stop.figures.get("limit")))
    command = resume_command(session.id, next(iter(limits), None))
    pause = Pause(stop.reason, storable_detail(context, stop.detail), wait=seconds, command=command)
    question = _Question(key=key, policy=stop.policy, pause=pause, stop=stop, is_lifted=is_lifted, approves_once=True)
    return await _wait(context, prepared, question) is PauseResult.APPROVED


def _is_worth_asking(context: RequestContext, prepared: PreparedRequest, session: Session, stop: Stopped) -> bool:
    """Not where a person has had their say on this stop, or where the reply could not go on after a resume."""
    was_refused = any(
        key.startswith(_request_key(prepared)) and (each.policy, each.answer) == (stop.policy, "denied")
        for key, each in session.pauses.items()
        if not each.is_stop
    )
    if was_refused or session.operator_stop or prepared.resolved.thread.stops_in_a_row:
        return False
    has_half_a_call = bool(context.reply.sent and context.reply.already_sent().tool_calls)
    return context.runtime.is_live and not (context.runtime.reservations.is_draining or has_half_a_call)


def _request_key(prepared: PreparedRequest) -> str:
    return digest(prepared.request.fingerprint.head)[:8]


def _key(prepared: PreparedRequest, *parts: str) -> str:
    return _request_key(prepared) + digest(*parts)[:12]


def _shortened(detail: str) -> str:
    unseen = len(detail) - _LONGEST_DETAIL
    return f"{detail[:_LONGEST_DETAIL]}… ({unseen:,} more characters)" if unseen > 0 else detail


async def _wait(context: RequestContext, prepared: PreparedRequest, question: _Question) -> PauseResult:
    runtime, pause, began = context.runtime, question.pause, time.monotonic()
    clock = runtime.reservations.store.clock
    now = clock()
    # The person who is asked must see all of it. The journal has only what `journal.content` allows.
    paused = Paused(
        policy=question.policy,
        reason=pause.reason,
        detail=_shortened(str(pause.detail)),
        since=now,
        until=now + min(pause.wait or 0, _LONGEST_WAIT_SECONDS),
        seen=now,
        is_stop=question.stop is not None,
    )
    logged = storable_detail(context, paused.detail)
    if prepared.request.wire.stream:
        context.reply.keep_alive()
    runtime.metrics.paused_calls.inc()
    poll = None
    try:
        while True:
            forced = _forced_answer(context, question)
            work = functools.partial(_poll, context.pending.take(), question, paused, logged, forced)
            try:
                poll = await runtime.reservations.transact(work)
            except StoreError:
                # A wait that is on record outlasts a store's restart. The failure is logged where it happens.
                if poll is None or forced or clock() >= paused.until:
                    raise
            else:
                context.outcome.session = poll.session
                if poll.is_new:
                    context.outcome.pauses = (*context.outcome.pauses, pause)
                if poll.result:
                    return poll.result
                if poll.is_new:
                    _announce(context, question)
            await asyncio.sleep(_POLL_SECONDS)
    finally:
        runtime.metrics.paused_calls.dec()
        context.outcome.waited += time.monotonic() - began


def _forced_answer(context: RequestContext, question: _Question) -> str | None:
    """Where nobody can be asked. An approval with no grant would only lead to the same stop again."""
    runtime = context.runtime
    if runtime.reservations.is_draining:
        return PauseResult.SHUTDOWN
    return PauseResult.DENIED if runtime.answer_to_pauses and question.stop else runtime.answer_to_pauses


def _announce(context: RequestContext, question: _Question) -> None:
    pause = question.pause
    log(
        logging.WARNING,
        "paused",
        session=context.outcome.session_id,
        policy=question.policy,
        reason=pause.reason,
        detail=str(pause.detail).partition("\n")[0],
        command=pause.command,
    )
    tell_policies(context, paused=(question.policy, pause), stop=question.stop)


def _poll(
    writes: SessionWrites, question: _Question, new: Paused, logged: str, forced: str | None, transaction: Transaction
) -> _Poll:
    records, now, key = writes.read(transaction), transaction.now, question.key
    session, event = records.session, PauseEvent(policy=new.policy, reason=new.reason, detail=logged)
    _forget_old(session, now)
    is_new = key not in session.pauses
    paused = session.pauses.setdefault(key, replace(new))
    if is_new:
        records.events.append(event)

    result = PauseResult.DENIED if session.operator_stop else PauseResult(paused.answer) if paused.answer else None
    if result is None and question.is_lifted and question.is_lifted(transaction, session):
        result = PauseResult.APPROVED
    elif result is None and forced:
        result = PauseResult(forced)
    elif result is None and now >= paused.until:
        result = PauseResult.TIMED_OUT
    if result and not paused.has_ended:
        paused.has_ended, paused.seen, paused.detail = True, now, logged
        paused.answer = "approved" if result is PauseResult.APPROVED else "denied"
        records.events.append(replace(event, result=result.value))
        # After a shutdown, another replica may take a retry, and must wait anew.
        if result is PauseResult.SHUTDOWN or (question.approves_once and result is PauseResult.APPROVED):
            del session.pauses[key]
    if not result and now > paused.seen + _SIGN_OF_LIFE_SECONDS:
        paused.seen = now
    if records.events or not writes.is_empty or paused.seen == now:
        writes.save(transaction, records)
    return _Poll(session, result, is_new)


def _forget_old(session: Session, now: float) -> None:
    """Also a pause whose client never came back, so that its answer can't reach the same request on another day."""
    ends = {key: each.seen if each.has_ended else each.until for key, each in session.pauses.items()}
    over = [key for key, end in ends.items() if end <= now]
    for key in {*over[:-_MOST_ENDED], *(key for key in over if ends[key] < now - _KEPT_SECONDS)}:
        del session.pauses[key]

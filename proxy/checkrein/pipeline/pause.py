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
from checkrein.pipeline.context import RequestContext
from checkrein.pipeline.finalizer import tell_policies
from checkrein.pipeline.pending import SessionWrites
from checkrein.pipeline.prepared import PreparedRequest
from checkrein.pipeline.verdicts import storable_detail
from checkrein.plugins.configured import ConfiguredPolicy
from checkrein.store.base import Transaction
from checkrein.store.events import PauseEvent
from checkrein.store.records import Paused, Session, Stopped
from checkrein.telemetry.logs import log

DEFAULT_WAIT_SECONDS = 600.0

_POLL_SECONDS = 0.25
_SIGN_OF_LIFE_SECONDS = 3.0
# An ended pause is kept a while, so that a retry of its request gets the same answer.
_KEPT_SECONDS = 600.0
_MOST_ENDED = 32
_LONGEST_DETAIL = 2_000

IsLifted = Callable[[Transaction, Session], bool]


class PauseResult(enum.StrEnum):
    """How a pause ended. The values are the journal's."""

    APPROVED = "approved"
    DENIED = "denied"
    TIMED_OUT = "timed_out"
    SHUTDOWN = "shutdown"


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
    calls = [reply.text if not reply.calls else "", *(call.digest for call in reply.calls)] if reply else []
    key = _key(prepared, policy.name, pause.reason, *calls)
    seconds = pause.wait if pause.wait is not None else context.runtime.settings.stop.wait or DEFAULT_WAIT_SECONDS
    result = await _wait(context, prepared, key, policy.name, dataclasses.replace(pause, wait=seconds))
    if result is PauseResult.APPROVED:
        return None
    if result is PauseResult.SHUTDOWN and isinstance(pause.otherwise, Retry):
        return Stop(pause.reason, pause.detail)  # There is no time to ask the model again.
    return pause.otherwise or Stop(pause.reason, pause.detail)


async def wait_for_resume(context: RequestContext, prepared: PreparedRequest, stop: Stopped) -> bool:
    """Under `stop.wait`, holds a request that would be stopped. Returns whether an operator has let it go on."""
    seconds, session = context.runtime.settings.stop.wait, context.outcome.session
    if not (seconds and session and context.runtime.is_live):
        return False
    if session.operator_stop or prepared.resolved.thread.stops_in_a_row:
        return False
    request = prepared.request
    names = (request.wire.model, request.model, prepared.model)
    limits = context.runtime.policy_chain(context.client.caller, names, prepared.resolved.holdouts).limits
    limits = [
        scoped for scoped in limits if scoped.policy == stop.policy and BUDGET_REASONS[scoped.limit.unit] == stop.reason
    ]
    resumes = session.resumes

    def is_lifted(transaction: Transaction, now: Session) -> bool:
        states = BudgetSnapshot(transaction, now, limits, fresh=True).states
        return now.resumes > resumes or (bool(states) and not any(state.still_exceeded(stop) for state in states))

    key = _key(prepared, stop.policy, stop.reason, str(resumes), str(stop.figures.get("limit")))
    pause = Pause(stop.reason, stop.detail, wait=seconds)
    return await _wait(context, prepared, key, stop.policy, pause, stop, is_lifted) is PauseResult.APPROVED


def _key(prepared: PreparedRequest, *parts: str) -> str:
    return digest(prepared.request.fingerprint.head, *parts)[:12]


async def _wait(
    context: RequestContext,
    prepared: PreparedRequest,
    key: str,
    policy: str,
    pause: Pause,
    stop: Stopped | None = None,
    is_lifted: IsLifted | None = None,
) -> PauseResult:
    runtime, began = context.runtime, time.monotonic()
    now = runtime.reservations.store.clock()
    # The person who is asked must see all of it. The journal has only what `journal.content` allows.
    paused = Paused(
        policy=policy,
        reason=pause.reason,
        detail=storable_detail(context, stop.detail) if stop else str(pause.detail)[:_LONGEST_DETAIL],
        since=now,
        until=now + (pause.wait or 0),
        seen=now,
        is_stop=stop is not None,
    )
    logged = storable_detail(context, paused.detail)
    if prepared.request.wire.stream:
        context.reply.keep_alive()
    runtime.metrics.paused_calls.inc()
    try:
        while True:
            forced = PauseResult.SHUTDOWN if runtime.reservations.is_draining else runtime.answer_to_pauses
            work = functools.partial(_poll, context.pending.take(), key, paused, logged, is_lifted, forced)
            poll = await runtime.reservations.transact(work)
            context.outcome.session = poll.session
            if poll.is_new:
                context.outcome.pauses = (*context.outcome.pauses, pause)
            if poll.result:
                return poll.result
            if poll.is_new:
                detail = paused.detail.partition("\n")[0]
                log(
                    logging.WARNING,
                    "paused",
                    session=poll.session.id,
                    policy=policy,
                    reason=pause.reason,
                    detail=detail,
                )
                tell_policies(context, paused=(policy, pause), stop=stop)
            await asyncio.sleep(_POLL_SECONDS)
    finally:
        runtime.metrics.paused_calls.dec()
        context.outcome.waited += time.monotonic() - began


def _poll(
    writes: SessionWrites,
    key: str,
    new: Paused,
    logged: str,
    is_lifted: IsLifted | None,
    forced: str | None,
    transaction: Transaction,
) -> _Poll:
    records, now = writes.read(transaction), transaction.now
    session, event = records.session, PauseEvent(policy=new.policy, reason=new.reason, detail=logged)
    known = session.pauses.get(key)
    if known and known.has_ended and now > known.seen + _KEPT_SECONDS:
        known = None
    paused = known or replace(new)
    if known is None:
        ended = [name for name, each in session.pauses.items() if each.has_ended or each.until < now]
        for name in ended[:-_MOST_ENDED] + [name for name in ended if session.pauses[name].seen < now - _KEPT_SECONDS]:
            session.pauses.pop(name, None)
        session.pauses[key] = paused
        records.events.append(event)

    result = PauseResult(paused.answer) if paused.answer else PauseResult(forced) if forced else None
    if result is None and session.operator_stop:
        result = PauseResult.DENIED
    elif result is None and is_lifted and is_lifted(transaction, session):
        result = PauseResult.APPROVED
    elif result is None and now >= paused.until:
        result = PauseResult.TIMED_OUT
    if result and not paused.has_ended:
        paused.has_ended, paused.seen, paused.detail = True, now, logged
        paused.answer = "approved" if result is PauseResult.APPROVED else "denied"
        records.events.append(replace(event, result=result.value))
        # A lifted stop may be met again at once, and another replica may take a retry after this one has gone.
        if result is PauseResult.SHUTDOWN or (paused.is_stop and result is PauseResult.APPROVED):
            del session.pauses[key]
    if records.events or not writes.is_empty or (not result and now > paused.seen + _SIGN_OF_LIFE_SECONDS):
        paused.seen = now
        writes.save(transaction, records)
    return _Poll(session, result, known is None)

"""`before_call` and `after_call`: asks the policies, and acts on their verdicts."""

import functools
import re
from collections.abc import Sequence

from checkrein.api.verdicts import KeepOrder, Note, Remark, Remove, Reorder, Replace, Retry, Stop
from checkrein.pipeline.call_view import CallView
from checkrein.pipeline.heavy import off_loop
from checkrein.pipeline.hooks import run_hook, verdicts
from checkrein.pipeline.passage import Attempt, Passage, Withdrawal
from checkrein.pipeline.pins import Editor
from checkrein.pipeline.plan import count_input
from checkrein.pipeline.reception import Buffering
from checkrein.pipeline.reserve import shadow_stop
from checkrein.plugins.configured import ConfiguredPolicy
from checkrein.store.records import Stopped

MOST_RETRIES = 10
"""For one request, whatever the policies ask for."""

_PLAIN_ID = re.compile(r"[\w.:-]+", re.ASCII)
_BEFORE = (Stop, Note, Replace, Remove, Reorder, Remark)
_AFTER = (Stop, Retry, KeepOrder, Remark)


def _stopped(passage: Passage, policy: ConfiguredPolicy, stop: Stop) -> Stopped | None:
    stopped = Stopped(stop.reason, str(stop.detail) or stop.reason.replace("_", " "), policy.name, stop.holds)
    if not policy.shadow:
        return stopped
    passage.events.append(shadow_stop(passage, stopped))
    return None


def _remarks_and_stop(passage: Passage, policy: ConfiguredPolicy, found: Sequence[object]) -> Stopped | None:
    for remark in found:
        if isinstance(remark, Remark):
            passage.record(policy, remark.action)
    return next((_stopped(passage, policy, stop) for stop in found if isinstance(stop, Stop)), None)


async def before_call(passage: Passage) -> Stopped | None:
    if stop := passage.visit.session.operator_stop:
        return stop
    if passage.heavy:
        await off_loop(lambda: count_input(passage))  # So that a policy finds every count cached.
    stop = passage.visit.thread.stop
    holder = passage.runtime.by_name.get(stop.policy) if stop and stop.holds else None
    if holder and not holder.shadow:
        # The store has only the first line of its detail, so the policy may word it again.
        return await _ask_before(passage, [holder]) or stop
    return await _ask_before(passage, passage.policies.before)


def _act_before(passage: Passage, policy: ConfiguredPolicy, result: object) -> Stopped | None:
    found = verdicts(result, _BEFORE)
    stop = _remarks_and_stop(passage, policy, found)
    if not stop and (edits := [edit for edit in found if not isinstance(edit, Stop | Remark)]):
        Editor(passage, policy).carry_out(edits)
    return stop


async def _ask_before(passage: Passage, policies: Sequence[ConfiguredPolicy]) -> Stopped | None:
    for policy in policies:
        act = functools.partial(_act_before, passage, policy)
        if stop := await run_hook(passage, policy, "before_call", act, CallView(passage, policy)):
            return stop
    return None


async def hold_for(passage: Passage, attempt: Attempt) -> Buffering:
    """How much of a streamed reply may have to be withdrawn."""
    passage.watchers = []
    for policy in passage.policies.after:
        if await run_hook(passage, policy, "watches", bool, CallView(passage, policy)):
            passage.watchers.append(policy)
    if not passage.request.stream or not (attempt.lowered_by or any(not policy.shadow for policy in passage.watchers)):
        return Buffering.NOTHING
    options = passage.request.options
    return (
        Buffering.ALL
        if options.format is not None or options.choices > 1 or passage.acts_in_text
        else Buffering.ACTIONS
    )


async def after_call(passage: Passage, attempt: Attempt) -> Stopped | Withdrawal | None:
    if not passage.watchers or not attempt.succeeded or attempt.received.parsed.running:
        return None
    reply = passage.runtime.conversation_reader.reply(attempt.received.parsed, acts_in_text=passage.acts_in_text)
    for policy in passage.watchers:
        call = CallView(passage, policy)
        found = (
            await run_hook(passage, policy, "after_call", lambda result: verdicts(result, _AFTER), call, reply) or ()
        )
        if stop := _remarks_and_stop(passage, policy, found):
            return stop
        if retry := next((verdict for verdict in found if isinstance(verdict, Retry)), None):
            # A `conversation` at the provider has taken the reply in, and would want results for its calls.
            possible = passage.retries < MOST_RETRIES and not passage.request.options.conversation
            passage.record(policy, "retry" if possible else "retry_not_possible")
            if possible and not policy.shadow:
                passage.changed_by(policy.name)
                return Withdrawal(policy.name, str(retry.note), reply)
        if any(isinstance(verdict, KeepOrder) for verdict in found):
            _keep_order(passage, attempt, policy)
    return None


def _keep_order(passage: Passage, attempt: Attempt, policy: ConfiguredPolicy) -> None:
    ids = [action.id for action in attempt.received.parsed.tool_calls]
    swappable = len(set(ids)) == len(ids) and all(_PLAIN_ID.fullmatch(call_id) for call_id in ids)
    if swappable and ids != sorted(ids) and any(client.sorts_calls for client in passage.clients):
        passage.record(policy, "keep_order")
        if not policy.shadow:
            attempt.received.sort_ids()

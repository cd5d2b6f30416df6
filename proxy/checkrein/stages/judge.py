"""`before_call` and `after_call`: asks the policies, and gives them their view of the call."""

import re
from collections.abc import Mapping, Sequence

from checkrein.counting.prices import to_usd
from checkrein.errors import ProxyError
from checkrein.history import History, Tool
from checkrein.installed import Installed
from checkrein.limits import Balance, Limit, Spend
from checkrein.policy import AskError
from checkrein.stages.arrive import off_loop_if
from checkrein.stages.extra import extra_call
from checkrein.stages.hooks import run_hook, verdicts
from checkrein.stages.passage import Attempt, Passage, Withdrawal
from checkrein.stages.pins import Editor
from checkrein.stages.plan import count_input, plan_question
from checkrein.stages.reception import Hold
from checkrein.stages.reserve import shadow_stop
from checkrein.store.base import Transaction
from checkrein.store.ledger import Books
from checkrein.store.records import Session, Stopped
from checkrein.verdicts import KeepOrder, Note, Remark, Remove, Reorder, Replace, Retry, Stop

MOST_RETRIES = 10
"""For one request, whatever the policies ask for."""

_PLAIN_ID = re.compile(r"[\w.:-]+", re.ASCII)
_BEFORE = (Stop, Note, Replace, Remove, Reorder, Remark)
_AFTER = (Stop, Retry, KeepOrder, Remark)


def spend_of(session: Session) -> Spend:
    return Spend(session.spent.tokens, to_usd(session.spent.picos), session.spent.calls)


class CallView:
    """The `Call` that one policy sees."""

    def __init__(self, passage: Passage, policy: Installed) -> None:
        self._passage = passage
        self._policy = policy

    @property
    def history(self) -> History:
        return self._passage.history

    @property
    def tools(self) -> Sequence[Tool]:
        return self._passage.conversation.toolbox.tools

    @property
    def all_tools_known(self) -> bool:
        conversation = self._passage.conversation
        # The Responses API can also bring tools in with items that the view knows only as context.
        brought = any(segment.voice == "system" and not segment.source.field for segment in conversation.segments)
        return conversation.toolbox.complete and not brought and "mcp_servers" not in self._passage.request.fields

    @property
    def model(self) -> str:
        return self._passage.model

    @property
    def session(self) -> str:
        return self._passage.session

    @property
    def key(self) -> str | None:
        return self._passage.caller.key

    @property
    def team(self) -> str | None:
        return self._passage.caller.team

    @property
    def spent(self) -> Spend:
        return spend_of(self._passage.visit.session)

    @property
    def attempt(self) -> int:
        return self._passage.retries

    @property
    def notes(self) -> Mapping[str, str]:
        pins = self._passage.visit.pins
        return {pin.key: pin.text for pin in pins if pin.policy == self._policy.name and pin.action == "note"}

    async def balance(self, limit: Limit) -> Balance:
        passage = self._passage
        claim = self._policy.claim(limit, passage.caller)

        def read(transaction: Transaction) -> Balance:
            return Books(transaction, passage.visit.read(transaction)[0], [claim]).standings[0].balance

        return await passage.engine.keeper.transact(read)

    async def ask(self, prompt: str, *, model: str | None = None, max_tokens: int = 1024) -> str:
        passage = self._passage
        if self._policy.shadow:
            raise AskError("a policy in shadow spends nothing")
        try:
            plan = await off_loop_if(True, lambda: plan_question(passage, prompt, model, max_tokens))
        except ProxyError as error:
            raise AskError(error.message) from None
        answer = (await extra_call(passage, plan)).text
        if not answer.strip():
            raise AskError("the model gave an empty answer")
        return answer


def _stopped(passage: Passage, policy: Installed, stop: Stop) -> Stopped | None:
    stopped = Stopped(stop.reason, str(stop.detail) or stop.reason.replace("_", " "), policy.name, stop.holds)
    if not policy.shadow:
        return stopped
    passage.events.append(shadow_stop(passage, stopped))
    return None


def _remarks_and_stop(passage: Passage, policy: Installed, found: Sequence[object]) -> Stopped | None:
    for remark in found:
        if isinstance(remark, Remark):
            passage.record(policy, remark.action)
    return next((_stopped(passage, policy, stop) for stop in found if isinstance(stop, Stop)), None)


async def before_call(passage: Passage) -> Stopped | None:
    if stop := passage.visit.session.operator_stop:
        return stop
    if passage.heavy:
        await off_loop_if(True, lambda: count_input(passage))  # So that a policy finds every count cached.
    stop = passage.visit.thread.stop
    holder = passage.engine.by_name.get(stop.policy) if stop and stop.holds else None
    if holder and not holder.shadow:
        # The store has only the first line of its detail, so the policy may word it again.
        return await _ask_before(passage, [holder]) or stop
    return await _ask_before(passage, passage.policies.before)


async def _ask_before(passage: Passage, policies: Sequence[Installed]) -> Stopped | None:
    for policy in policies:

        def use(result: object, policy: Installed = policy) -> Stopped | None:
            found = verdicts(result, _BEFORE)
            stop = _remarks_and_stop(passage, policy, found)
            if not stop and (edits := [edit for edit in found if not isinstance(edit, Stop | Remark)]):
                Editor(passage, policy).carry_out(edits)
            return stop

        stop: Stopped | None = await run_hook(passage, policy, "before_call", use, CallView(passage, policy))
        if stop:
            return stop
    return None


async def hold_for(passage: Passage, attempt: Attempt) -> Hold:
    """How much of a streamed reply may have to be withdrawn."""
    passage.watchers = []
    for policy in passage.policies.after:
        if await run_hook(passage, policy, "watches", bool, CallView(passage, policy)):
            passage.watchers.append(policy)
    if not passage.request.stream or not (attempt.lowered_by or any(not policy.shadow for policy in passage.watchers)):
        return Hold.NOTHING
    options = passage.request.options
    return Hold.ALL if options.format is not None or options.choices > 1 or passage.acts_in_text else Hold.ACTIONS


async def after_call(passage: Passage, attempt: Attempt) -> Stopped | Withdrawal | None:
    if not passage.watchers or not attempt.succeeded or attempt.received.reading.running:
        return None
    reply = passage.engine.viewer.reply(attempt.received.reading, acts_in_text=passage.acts_in_text)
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


def _keep_order(passage: Passage, attempt: Attempt, policy: Installed) -> None:
    ids = [action.id for action in attempt.received.reading.actions]
    swappable = len(set(ids)) == len(ids) and all(_PLAIN_ID.fullmatch(call_id) for call_id in ids)
    if swappable and ids != sorted(ids) and any(client.sorts_calls for client in passage.clients):
        passage.record(policy, "keep_order")
        if not policy.shadow:
            attempt.received.sort_ids()

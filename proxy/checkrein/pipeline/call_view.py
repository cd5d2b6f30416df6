"""The `Call` that a policy's hooks are given."""

from collections.abc import Mapping, Sequence

from checkrein.api.history import History, Tool
from checkrein.api.limits import Balance, Limit, Spend
from checkrein.api.policy import AskError
from checkrein.budget.ledger import BudgetSnapshot
from checkrein.errors import ProxyError
from checkrein.pipeline.extra import extra_call
from checkrein.pipeline.heavy import off_loop
from checkrein.pipeline.passage import Passage
from checkrein.pipeline.plan import plan_question
from checkrein.plugins.configured import ConfiguredPolicy
from checkrein.store.base import Transaction
from checkrein.store.money import to_usd
from checkrein.store.records import Session


def spend_of(session: Session) -> Spend:
    return Spend(session.spent.tokens, to_usd(session.spent.picos), session.spent.calls)


class CallView:
    def __init__(self, passage: Passage, policy: ConfiguredPolicy) -> None:
        self._passage = passage
        self._policy = policy

    @property
    def history(self) -> History:
        return self._passage.history

    @property
    def tools(self) -> Sequence[Tool]:
        return self._passage.conversation.toolset.tools

    @property
    def all_tools_known(self) -> bool:
        conversation = self._passage.conversation
        # The Responses API can also bring tools in with items that the view knows only as context.
        brought = any(segment.voice == "system" and not segment.source.field for segment in conversation.segments)
        return conversation.toolset.complete and not brought and "mcp_servers" not in self._passage.request.fields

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
            return BudgetSnapshot(transaction, passage.visit.read(transaction)[0], [claim]).standings[0].balance

        return await passage.runtime.reservations.transact(read)

    async def ask(self, prompt: str, *, model: str | None = None, max_tokens: int = 1024) -> str:
        passage = self._passage
        if self._policy.shadow:
            raise AskError("a policy in shadow spends nothing")
        try:
            plan = await off_loop(lambda: plan_question(passage, prompt, model, max_tokens))
        except ProxyError as error:
            raise AskError(error.message) from None
        answer = (await extra_call(passage, plan)).text
        if not answer.strip():
            raise AskError("the model gave an empty answer")
        return answer

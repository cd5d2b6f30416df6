"""The `Call` that a policy's hooks are given."""

from collections.abc import Mapping, Sequence

from checkrein.api.forecast import Forecast
from checkrein.api.history import History, Tool
from checkrein.api.limits import Balance, Limit, Spend
from checkrein.api.policy import AskError
from checkrein.budget.ledger import BudgetSnapshot
from checkrein.errors import ProxyError, StoreError
from checkrein.pipeline import call as calls
from checkrein.pipeline.call_spec import CallSpec
from checkrein.pipeline.context import RequestContext
from checkrein.pipeline.outlook import forecast_call, read_balances
from checkrein.pipeline.prepared import PreparedRequest
from checkrein.pipeline.specs import question_call
from checkrein.pipeline.workers import off_loop
from checkrein.plugins.configured import ConfiguredPolicy
from checkrein.plugins.deadlines import deadline_paused
from checkrein.store.base import Transaction
from checkrein.store.records import Stopped
from checkrein.wire.views import ParsedResponse


async def extra_call(context: RequestContext, spec: CallSpec) -> ParsedResponse:
    """A call whose reply is for the proxy itself. Raises `AskError` if it has no room or gets no reply."""
    try:
        result = await calls.run(context, spec)
    except ProxyError as error:
        if isinstance(error, StoreError) or error.code == "policy_failed":
            raise
        raise AskError(error.message) from None
    if isinstance(result, Stopped):
        raise AskError(result.detail)
    received = result.received
    if isinstance(received.broken, StoreError):
        raise received.broken
    if received.broken or received.stop:
        raise AskError(received.broken.message if received.broken else "the budget cut the reply")
    if not received.succeeded:
        raise AskError(f"the provider failed, with status {received.status}")
    return received.parsed


class CallView:
    """One policy's view of one request. See `checkrein.Call`."""

    def __init__(self, context: RequestContext, prepared: PreparedRequest, policy: ConfiguredPolicy) -> None:
        self._context = context
        self._prepared = prepared
        self._policy = policy

    @property
    def history(self) -> History:
        return self._prepared.history

    @property
    def tools(self) -> Sequence[Tool]:
        return self._prepared.request.conversation.toolset.tools

    @property
    def all_tools_known(self) -> bool:
        conversation, wire = self._prepared.request.conversation, self._prepared.request.wire
        # The Responses API can also bring tools in with items that the view knows only as context.
        brought = any(segment.voice == "system" and not segment.source.field for segment in conversation.segments)
        return conversation.toolset.complete and not brought and "mcp_servers" not in wire.parameters

    @property
    def model(self) -> str:
        return self._prepared.model

    @property
    def asked_for(self) -> str:
        return self._prepared.request.model

    @property
    def session(self) -> str:
        return self._context.outcome.session_id

    @property
    def key(self) -> str | None:
        return self._context.client.caller.key

    @property
    def team(self) -> str | None:
        return self._context.client.caller.team

    @property
    def spent(self) -> Spend:
        return self._context.outcome.spent

    @property
    def attempt(self) -> int:
        return self._prepared.retries

    @property
    def notes(self) -> Mapping[str, str]:
        pins = self._prepared.pins
        return {pin.key: pin.text for pin in pins if pin.policy == self._policy.name and pin.action == "note"}

    def unknown_placeholders(self, text: str) -> Sequence[str]:
        restorer = self._context.reply.restorer
        return restorer.unknown(text) if restorer else ()

    async def balance(self, limit: Limit) -> Balance:
        scoped, resolved = self._policy.scoped_limit(limit, self._context.client.caller), self._prepared.resolved

        def read(transaction: Transaction) -> Balance:
            return BudgetSnapshot(transaction, resolved.read(transaction)[0], [scoped]).states[0].balance

        return await self._context.runtime.reservations.transact(read)

    async def balances(self) -> Sequence[tuple[Limit, Balance]]:
        return await read_balances(self._context, self._prepared, self._policy)

    async def forecast(self, model: str | None = None) -> Forecast | None:
        return await forecast_call(self._context, self._prepared, model)

    async def ask(self, prompt: str, *, model: str | None = None, max_tokens: int = 1024) -> str:
        if self._policy.shadow:
            raise AskError("a policy in shadow spends nothing")
        with deadline_paused():
            spec = await off_loop(lambda: question_call(self._context, self._prepared, prompt, model, max_tokens))
            answer = (await extra_call(self._context, spec)).text
        if not answer.strip():
            raise AskError("the model gave an empty answer")
        return answer

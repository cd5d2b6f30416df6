"""Calls whose reply is for the proxy itself. They are budgeted and charged like any other."""

from checkrein.api.policy import AskError
from checkrein.errors import ProxyError, StoreError
from checkrein.pipeline.passage import Passage, Plan
from checkrein.pipeline.reserve import reserve
from checkrein.pipeline.send import upstream
from checkrein.pipeline.settle import settle
from checkrein.store.records import Stopped
from checkrein.wire.views import ParsedResponse


async def extra_call(passage: Passage, plan: Plan) -> ParsedResponse:
    """Raises `AskError` if the budget has no room for it, or the provider gives no reply."""
    try:
        attempt = await reserve(passage, plan)
        if isinstance(attempt, Stopped):
            raise AskError(attempt.detail)
        try:
            await upstream(passage, attempt, None)
        except ProxyError:
            await settle(passage, attempt)
            raise
        await settle(passage, attempt)
    except StoreError:
        raise
    except ProxyError as error:
        raise AskError(error.message) from None
    if not attempt.succeeded:
        raise AskError(f"the provider failed, with status {attempt.received.status}")
    return attempt.received.parsed

"""Calls whose reply is for the proxy itself. They are budgeted and charged like any other."""

from checkrein.errors import ProxyError, StoreError
from checkrein.policy import AskError
from checkrein.stages.passage import Passage, Plan
from checkrein.stages.reserve import reserve
from checkrein.stages.send import upstream
from checkrein.stages.settle import settle
from checkrein.store.records import Stopped
from checkrein.wire.views import Reading


async def extra_call(passage: Passage, plan: Plan) -> Reading:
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
    return attempt.received.reading

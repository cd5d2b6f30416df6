"""`finish`: runs for every outcome. Nothing stays reserved, and the client never gets a bare 500."""

import asyncio
import contextlib
import logging
import time
from types import TracebackType

from checkrein.api.limits import Spend
from checkrein.api.policy import Outcome
from checkrein.api.verdicts import Stop
from checkrein.budget.reservations import SETTLE_TIMEOUT
from checkrein.errors import ClientGone, ProxyError, StoreError
from checkrein.pipeline.call_view import spend_of
from checkrein.pipeline.hooks import run_hook
from checkrein.pipeline.passage import Passage
from checkrein.pipeline.settle import settle_later
from checkrein.telemetry.logs import is_verbose, log


class Ending:
    """Wraps the whole way of a request."""

    def __init__(self, passage: Passage, api: str | None = None) -> None:
        self._passage = passage
        self._api = api or passage.api.name

    async def __aenter__(self) -> None:
        return None

    async def __aexit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> bool:
        passage = self._passage
        gone = error is not None and (isinstance(error, ClientGone) or not isinstance(error, Exception))
        try:
            settling = [settle_later(passage, attempt, abandoned=gone) for attempt in list(passage.open)]
            if gone:
                if not passage.downstream.ended:
                    passage.result = "abandoned"
            elif isinstance(error, Exception):
                await _report(passage, error, settling)
        finally:
            self._finish()
        return isinstance(error, Exception)

    def _finish(self) -> None:
        passage, metrics = self._passage, self._passage.runtime.metrics
        passage.downstream.close()
        if passage.is_placed:
            passage.runtime.reservations.saw(passage.session)
        seconds = time.monotonic() - passage.began
        metrics.request(self._api, passage.model, passage.result)
        metrics.overhead.observe(max(seconds - passage.waited, 0))
        if is_verbose():
            log(
                logging.DEBUG,
                "request",
                session=passage.session,
                api=self._api,
                model=passage.model,
                outcome=passage.result,
                seconds=round(seconds, 4),
            )
        if passage.finishers and passage.runtime.is_live:
            passage.runtime.in_flight += 1
            passage.runtime.reservations.in_background(_tell_policies(passage))


async def _tell_policies(passage: Passage) -> None:
    stop = passage.stop
    outcome = Outcome(
        passage.session,
        passage.model,
        passage.caller.key,
        passage.caller.team,
        passage.result,
        spend_of(passage.visit.session) if passage.is_placed else Spend(),
        Stop(stop.reason, stop.detail, stop.holds) if stop else None,
        stop.policy if stop else None,
        passage.stop_is_new,
        tuple(passage.notices) if passage.announced else (),
    )
    try:
        for policy in passage.finishers:
            if not policy.shadow:
                await run_hook(passage, policy, "finish", bool, outcome)
    finally:
        passage.runtime.in_flight -= 1


async def _report(passage: Passage, error: Exception, settling: list[asyncio.Task[None]]) -> None:
    passage.error = error
    if not isinstance(error, ProxyError):
        log(logging.ERROR, "internal_error", session=passage.session, error=error)
        error = ProxyError(500, "internal_error", "checkrein has a fault of its own. Its log has the trace.")
    elif isinstance(error, StoreError):
        # Its cause is in the log. The store's address is not an agent's business.
        error = StoreError("The proxy's store is unavailable, so it can't keep its books. Try again.")
    elif error.status in (502, 504):
        log(logging.WARNING, error.code, session=passage.session, cause=error.message)
    passage.result = "refused" if error.status < 500 else "failed"
    passage.runtime.count_failure(error.message)
    if settling and not isinstance(error, StoreError):
        await asyncio.wait(settling, timeout=SETTLE_TIMEOUT)
    if not passage.downstream.ended:
        with contextlib.suppress(ClientGone):
            await passage.downstream.error(error)

"""The way of one request.

request → read → identify → rewrite → before_call → reserve → upstream → after_call → settle → reply
                                          └─ Stop ───────┴──────────────────┴─ Retry: back to reserve
every outcome → finish: journal, metrics, log, policies' last hook
"""

from checkrein.pipeline.arrive import identify, read
from checkrein.pipeline.downstream import ResponseWriter
from checkrein.pipeline.edit import rewrite
from checkrein.pipeline.finish import Ending
from checkrein.pipeline.judge import after_call, before_call, hold_for
from checkrein.pipeline.passage import Attempt, ClientRequest, Passage, Withdrawal
from checkrein.pipeline.plan import plan_call, plan_retry
from checkrein.pipeline.reserve import reserve
from checkrein.pipeline.send import upstream
from checkrein.pipeline.settle import accept, reply, settle
from checkrein.pipeline.stop import cut_short, end_run
from checkrein.runtime import Runtime
from checkrein.store.records import Stopped


async def handle(runtime: Runtime, client_request: ClientRequest, writer: ResponseWriter) -> Passage:
    passage = Passage.begin(runtime, client_request, writer)
    async with Ending(passage):
        await read(passage)
        await identify(passage)
        await rewrite(passage)
        stop = await before_call(passage) or await _call_model(passage)
        if stop:
            await end_run(passage, stop)
    return passage


async def _call_model(passage: Passage) -> Stopped | None:
    """Replies to the client, unless the run has to stop."""
    plan = await plan_call(passage)
    withdrawn: Attempt | None = None
    while True:
        attempt = await reserve(passage, plan)
        if isinstance(attempt, Stopped):
            return attempt
        await upstream(passage, attempt, await hold_for(passage, attempt))
        if attempt.was_cut:
            await settle(passage, attempt)
            return await cut_short(passage, attempt)
        verdict = await after_call(passage, attempt)
        await settle(passage, attempt, accepted=verdict is None)
        if isinstance(verdict, Stopped):
            return verdict
        if isinstance(verdict, Withdrawal):
            plan, withdrawn = plan_retry(passage, verdict), attempt
            continue
        if withdrawn and attempt.was_malformed:
            # The provider won't take a request with our note, so the agent gets the reply that there is.
            attempt = await accept(passage, withdrawn)
        await reply(passage, attempt)
        return None

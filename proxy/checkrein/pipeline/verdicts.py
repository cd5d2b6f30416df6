"""What the verdicts that several hooks share come to."""

import logging
from collections.abc import Sequence

from msgspec.structs import replace

from checkrein.api.verdicts import Refuse, Remark, Stop
from checkrein.errors import ProxyError
from checkrein.pipeline.context import RequestContext
from checkrein.plugins.configured import ConfiguredPolicy
from checkrein.store.events import StopEvent
from checkrein.store.records import Stopped
from checkrein.telemetry.logs import log


def storable_detail(context: RequestContext, detail: str) -> str:
    """After its first line, a detail may quote the conversation."""
    return detail if context.runtime.settings.journal.content else detail.partition("\n")[0]


def storable(context: RequestContext, stop: Stopped) -> Stopped:
    return replace(stop, detail=storable_detail(context, stop.detail))


def record_remarks(context: RequestContext, policy: ConfiguredPolicy, verdicts: Sequence[object]) -> None:
    for verdict in verdicts:
        if isinstance(verdict, Remark):
            context.record_action(policy, verdict.action)


def record_shadow_stop(context: RequestContext, stop: Stopped) -> None:
    context.runtime.metrics.action(stop.policy, "stop", True)
    session = context.outcome.session
    if session is None or stop.policy not in session.stopped_by:
        log(logging.INFO, "would_stop", session=context.outcome.session_id, policy=stop.policy, reason=stop.reason)
    detail = storable_detail(context, stop.detail)
    event = StopEvent(policy=stop.policy, reason=stop.reason, detail=detail, figures=stop.figures, shadow=True)
    context.pending.events.append(event)


def stop_of(context: RequestContext, policy: ConfiguredPolicy, stop: Stop) -> Stopped | None:
    """None if the policy is in shadow."""
    detail = str(stop.detail) or stop.reason.replace("_", " ")
    stopped = Stopped(reason=stop.reason, detail=detail, policy=policy.name, holds=stop.holds)
    if policy.shadow:
        record_shadow_stop(context, stopped)
        return None
    return stopped


def refusal_of(context: RequestContext, policy: ConfiguredPolicy, refuse: Refuse) -> ProxyError | None:
    """None if the policy is in shadow."""
    if policy.shadow:
        context.record_action(policy, "refuse")
        return None
    return ProxyError(403, refuse.code, str(refuse.message), policy=policy.name)

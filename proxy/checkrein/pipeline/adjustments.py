"""The verdict `Adjust`. It is pinned to the thread, so that the prompt cache breaks once at most."""

from msgspec.structs import replace

from checkrein.api.verdicts import Adjust
from checkrein.errors import ProxyError
from checkrein.pipeline.context import RequestContext
from checkrein.pipeline.prepared import PreparedRequest
from checkrein.pipeline.routing import describe_target
from checkrein.plugins.configured import ConfiguredPolicy
from checkrein.store.records import Adjustment
from checkrein.upstream.routing import choose
from checkrein.wire.options import CACHE, check_options


def stored_adjustments(context: RequestContext, prepared: PreparedRequest) -> PreparedRequest:
    """Those of the thread whose policy is still configured, and applies to this request."""
    policies = context.runtime.by_name
    kept = [
        adjustment
        for adjustment in prepared.resolved.thread.adjustments
        if adjustment.policy in prepared.policies.names and policies[adjustment.policy].shadow == adjustment.shadow
    ]
    return replace(prepared, adjustments=kept)


def adjust(
    context: RequestContext, prepared: PreparedRequest, policy: ConfiguredPolicy, verdict: Adjust
) -> PreparedRequest:
    """Adds the verdict to what this policy has adjusted in the thread before."""
    check_options(verdict.options)
    asked_for = prepared.request.model
    old = next(
        (each for each in prepared.adjustments if each.policy == policy.name), Adjustment(policy.name, asked_for)
    )
    model = verdict.model and context.runtime.settings.aliases.get(verdict.model, verdict.model)
    new = Adjustment(
        policy=policy.name,
        asked_for=asked_for if model else old.asked_for,
        model=model or old.model,
        options={**old.options, **verdict.options},
        without_tools=sorted({*old.without_tools, *verdict.without_tools}),
        shadow=policy.shadow,
    )
    if new == replace(old, shadow=policy.shadow):
        return prepared
    if model and model != prepared.model:
        context.record_action(policy, "change_model")
    elif model or verdict.without_tools or set(verdict.options) != {CACHE}:
        context.record_action(policy, "adjust")
    adjustments = [*(each for each in prepared.adjustments if each is not old), new]
    context.pending.thread_changes["adjustments"] = adjustments
    changes_prefix = new.without_tools != old.without_tools and not policy.shadow
    changed_by = (*prepared.past_changed_by, policy.name) if changes_prefix else prepared.past_changed_by
    return replace(prepared, adjustments=adjustments, past_changed_by=changed_by)


async def record_cache_marks(context: RequestContext, prepared: PreparedRequest) -> None:
    """Journals a policy's first request for cache marks in a thread, unless this call has no use for them."""
    known = {each.policy for each in prepared.resolved.thread.adjustments if each.options.get(CACHE)}
    asking = [each.policy for each in prepared.adjustments if each.options.get(CACHE) and each.policy not in known]
    wire = prepared.request.wire
    if not asking or wire.cache_marks:
        return
    try:
        route = choose(context.runtime.routes, wire.api.name, prepared.model)
    except ProxyError:
        return  # The executor reports it.
    target = await describe_target(context, route, prepared.model, wire.billing)
    for name in asking if target.info.needs_cache_marks else ():
        context.record_action(context.runtime.by_name[name], "cache_marks")

"""The second step: which session and thread a request belongs to."""

from msgspec.structs import replace

from checkrein.pipeline.context import RequestContext
from checkrein.pipeline.parse import ParsedRequest
from checkrein.sessions.resolver import ResolvedSession, SessionResolver
from checkrein.sessions.tags import read_tags


async def resolve_session(context: RequestContext, request: ParsedRequest) -> ResolvedSession:
    runtime = context.runtime
    tags = read_tags(context.client.headers, runtime.settings.sessions.tags)
    resolver = _resolver(context, request)
    if resolver.is_opening:
        resolved = resolver.opening(runtime.reservations.store.clock())
    else:
        resolved = await runtime.reservations.transact(resolver.resolve)
    return adopt_session(context, replace(resolved, tags=tags, holdouts=runtime.holdouts(resolved.session.id)))


async def reread_session(context: RequestContext, request: ParsedRequest, resolved: ResolvedSession) -> ResolvedSession:
    """For a request that has waited for an operator."""
    resolver = _resolver(context, request)
    again = await context.runtime.reservations.transact(lambda transaction: resolver.reread(transaction, resolved))
    return adopt_session(context, again)


def adopt_session(context: RequestContext, resolved: ResolvedSession) -> ResolvedSession:
    """From here on, the request's writes and its outcome belong to this session."""
    if resolved.holdouts:  # A session keeps its arm when the share is changed.
        known = resolved.session.holdouts
        resolved = replace(resolved, holdouts={name: known.get(name, out) for name, out in resolved.holdouts.items()})
    context.pending.resolved = resolved
    context.outcome.session = resolved.session
    context.name_session(resolved.session.id)
    return resolved


def _resolver(context: RequestContext, request: ParsedRequest) -> SessionResolver:
    return SessionResolver(
        caller=context.client.caller,
        stated=request.stated,
        fresh_id=context.outcome.session_id,
        retention=context.runtime.settings.sessions.retention,
        conversation=request.conversation,
        fingerprint=request.fingerprint,
        continuation=request.continuation,
    )

"""The second step: which session and thread a request belongs to."""

import functools
import logging
from collections.abc import Sequence

from msgspec.structs import replace

from checkrein.pipeline.context import RequestContext
from checkrein.pipeline.parse import ParsedRequest
from checkrein.pipeline.workers import off_loop_if
from checkrein.runtime import EarlyFiling
from checkrein.sessions.quotes import QuoteSearch
from checkrein.sessions.resolver import ResolvedSession, SessionResolver
from checkrein.sessions.tags import read_tags
from checkrein.sessions.untied import Client, client_of
from checkrein.store.base import Transaction
from checkrein.telemetry.logs import log

_UNTIED_ADVICE = (
    "This client's calls can't be tied together, so each of its calls is a session, and no session's budget can stop "
    "it. --daily-usd is the backstop. To tie them, use `checkrein run`, or put /s/<id>/ in its base URL."
)


async def resolve_session(context: RequestContext, request: ParsedRequest) -> ResolvedSession:
    runtime = context.runtime
    tags = read_tags(context.client.headers, runtime.settings.sessions.tags)
    resolver = _resolver(context, request)
    if resolver.is_opening:
        resolved = resolver.opening(runtime.reservations.store.clock())
    else:
        # Taken first, since a stream may be filed and closed just after the index was read.
        streams = _streams_before(context, request) if runtime.open_streams and not request.stated else ()
        if streams:
            resolved = await _resolve_with_streams(context, resolver, streams)
        else:
            resolved = await runtime.reservations.transact(resolver.resolve)
    if resolved.is_inferred:
        if not resolved.is_joined:
            resolved = await _find_by_quote(context, request, resolver) or resolved
        resolved = replace(resolved, untied=_note_inferred(context, request, resolved))
    if tags or runtime.held_out:
        resolved = replace(resolved, tags=tags, holdouts=runtime.holdouts(resolved.session.id))
    return adopt_session(context, resolved)


def _streams_before(context: RequestContext, request: ParsedRequest) -> Sequence[EarlyFiling]:
    """The open streams that answer all that comes before this request's last reply."""
    past = request.fingerprint.at(request.fingerprint.reply.start)
    return tuple(context.runtime.open_streams.get((context.client.caller.key, past), ()))


async def _resolve_with_streams(
    context: RequestContext, resolver: SessionResolver, streams: Sequence[EarlyFiling]
) -> ResolvedSession:
    if resolved := await context.runtime.reservations.transact(resolver.resolve_if_certain):
        return resolved
    # Strangers' streams may begin alike, so all that fit are filed, and the index chooses as among any replies.
    marks = resolver.fingerprint.marks(resolver.fingerprint.reply)
    filings = [filing for stream in streams if (filing := stream(marks))]

    def work(transaction: Transaction) -> ResolvedSession:
        for file_reply in filings:
            file_reply(transaction)
        return resolver.resolve(transaction)

    return await context.runtime.reservations.transact(work)


async def _find_by_quote(
    context: RequestContext, request: ParsedRequest, resolver: SessionResolver
) -> ResolvedSession | None:
    """Only now is its whole text read. Nothing has been stored of the session that it would have opened."""
    runtime, resolved = context.runtime, None
    search = await off_loop_if(
        request.is_large, QuoteSearch, request.fingerprint, request.conversation, runtime.quote_hints
    )
    if search.is_worthwhile:
        resolved = await runtime.reservations.transact(functools.partial(resolver.resolve_quoted, search))
    if not (resolved and resolved.is_joined):
        search.found_nothing()
    return resolved


def _note_inferred(context: RequestContext, request: ParsedRequest, resolved: ResolvedSession) -> bool:
    """Returns whether its client's calls have lately been a session each, and then warns once."""
    clients, client = context.runtime.untied_clients, client_name(request)
    untied = clients.note_request(client, is_joined=resolved.is_joined)
    if untied and clients.take_warning(client):
        fields = {"session": resolved.session.id, "key": client.key, "client": client.agent, "model": client.model}
        log(logging.WARNING, "calls_not_tied", error=None, **fields, advice=_UNTIED_ADVICE)
    return untied


def client_name(request: ParsedRequest) -> Client:
    return client_of(request.client.caller, request.client.headers, request.model, request.conversation)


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
        rewrites_digest=context.runtime.rewrites_digest,
    )

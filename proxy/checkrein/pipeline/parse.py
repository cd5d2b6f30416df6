"""The first step: from a request's bytes to its conversation."""

import functools

from msgspec import Struct
from msgspec.structs import replace

from checkrein.conversation.builder import Conversation, RemoteHistory, ToolSet
from checkrein.conversation.clients.columns import Client
from checkrein.conversation.clients.table import Traits
from checkrein.errors import bad_request
from checkrein.pipeline.context import ClientRequest, RequestContext
from checkrein.pipeline.masking import mask_for_journal, mask_request
from checkrein.pipeline.workers import off_loop_if
from checkrein.sessions.continuations import continued_key, from_stored, keeps_prompt, read_continuation
from checkrein.sessions.fingerprint import Fingerprint
from checkrein.sessions.ids import StatedId, stated_id
from checkrein.store.records import Continuation
from checkrein.wire.request import Request

_LARGE_BODY = 1 << 20
_MANY_NEW_BYTES = 48 << 10
_MANY_ITEMS = 2_000
_UNKNOWN_TOOLS = ToolSet((), frozenset(), False, 0)


class ParsedRequest(Struct, frozen=True, kw_only=True, dict=True):
    """A model call, read but not yet judged."""

    client: ClientRequest
    wire: Request
    model: str
    """The client's model, after `aliases`. `wire.model` is the name that it sent."""
    stated: StatedId | None
    conversation: Conversation
    fingerprint: Fingerprint
    continuation: Continuation | None
    """What the store knows of the history at the provider, if the request continues one."""
    as_sent: tuple[bytes, bytes, list[bytes]] | None
    """With `journal.content`: its fields, tools and items."""
    is_large: bool
    """Whether its parsing and counting would delay other requests, and so belong in a thread."""
    past_masked_by: tuple[str, ...] = ()
    """The policies that have just found a secret which also stands in messages that were sent before."""

    @functools.cached_property
    def clients(self) -> list[Client]:
        """The rows of the table of clients that match it."""
        conversation = self.conversation
        system = "\n".join(message.original for message in conversation.messages[:4] if message.kind == "system")
        task, tools = conversation.first_text("task"), conversation.toolset.names
        rows = conversation.table.matching(Traits(system, task, tools, self.wire.options.format, self.client.headers))
        if known := self.continuation and self.continuation.clients:
            return [row for row in conversation.table.rows if row.name in known or row in rows]
        return rows

    @property
    def acts_in_text(self) -> bool:
        return any(client.acts_in_text for client in self.clients)


def read_session_id(context: RequestContext) -> StatedId | None:
    client, runtime = context.client, context.runtime
    stated = stated_id(client.caller, runtime.settings.sessions.fixed, client.prefix, client.headers, runtime.table)
    if stated:
        context.name_session(stated.session)
    return stated


def require_session_id(context: RequestContext) -> None:
    """For a request that has none."""
    if context.runtime.settings.sessions.require_id:
        raise bad_request(
            "This proxy needs a session id. Put /s/<id>/ in the base URL, or send the header x-checkrein-session.",
            "session_id_required",
        )


async def parse(context: RequestContext) -> ParsedRequest:
    runtime, client = context.runtime, context.client
    reader, stated = runtime.conversation_reader, read_session_id(context)
    body, past_masked_by = await mask_request(context) if runtime.masking else (client.body, ())
    wire = await off_loop_if(len(body) > _LARGE_BODY, reader.request, client.api, body, client.endpoint)
    model = runtime.settings.aliases.get(wire.model, wire.model)
    context.outcome.model = model
    if runtime.has_listeners:
        context.outcome.listeners = runtime.policy_chain(client.caller, (wire.model, model)).finish
    as_sent = await mask_for_journal(context, wire) if runtime.settings.journal.content else None
    is_large = _is_large(context, wire)

    continued, continuation, remote = continued_key(client.caller, wire.options), None, None
    kept_tools = None
    if continued:
        continuation, kept_tools = await runtime.reservations.transact(
            lambda store: read_continuation(store, continued)
        )
        if continuation is None:
            remote = RemoteHistory()
        else:
            remote = from_stored(continuation.history) if continuation.history else None
            previous = continuation.previous if wire.options.previous else ""
            wire.continue_from(previous, [item.encode() for item in continuation.unsent])
        if remote and keeps_prompt(wire.options):
            remote = replace(remote, has_system=True)  # Whatever it has, or lacks, can't be changed now.
    if not (stated or continuation):
        require_session_id(context)

    conversation = await off_loop_if(is_large, reader.conversation, wire, remote, continued or "")
    if continued and keeps_prompt(wire.options) and not conversation.toolset.tokens:
        conversation.toolset = kept_tools or _UNKNOWN_TOOLS
    return ParsedRequest(
        client=client,
        wire=wire,
        model=model,
        stated=stated,
        conversation=conversation,
        fingerprint=Fingerprint(conversation),
        continuation=continuation,
        as_sent=as_sent,
        is_large=is_large,
        past_masked_by=past_masked_by,
    )


def _is_large(context: RequestContext, wire: Request) -> bool:
    # A PDF takes long to size however small it is.
    if len(wire.body) > _LARGE_BODY or len(wire.items) > _MANY_ITEMS or wire.ends_with_pdf:
        return True
    reader = context.runtime.conversation_reader
    return wire.new_bytes > _MANY_NEW_BYTES and reader.unseen_bytes(wire) > _MANY_NEW_BYTES

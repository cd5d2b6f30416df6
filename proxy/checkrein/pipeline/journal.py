"""The journal's events for a call. With `journal.content`, each distinct message is kept once, under its hash."""

import hashlib

from msgspec import convert

from checkrein.digests import digest
from checkrein.pipeline.call_spec import CallResult
from checkrein.pipeline.context import RequestContext
from checkrein.pipeline.prepared import PreparedRequest
from checkrein.store.events import CallEvent, KeptRequest, StoredReply, StoredToolCall, StoredUsage, UsageEvent
from checkrein.store.records import Charge
from checkrein.wire.views import ParsedResponse


def _name(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]


def request_event(context: RequestContext, prepared: PreparedRequest) -> tuple[CallEvent, tuple[int, str]]:
    """The event for the client's own request; and the number of its kept items, with their digest."""
    request = prepared.request
    event = CallEvent(call="", api=request.wire.api.name, model=prepared.model, messages=len(prepared.history.messages))
    if request.as_sent is None:
        return event, (0, "")
    fields, tools, items = request.as_sent
    names = list(map(_name, items))
    base, shared, known = prepared.resolved.thread.kept or ("", 0, "")
    if digest(*names[:shared]) != known:
        base, shared = "", 0
    context.pending.contents.update(zip(names[shared:], items[shared:], strict=True))
    context.pending.contents.update({_name(fields): fields, _name(tools): tools})
    # Only the headers by which a client is recognised: others may hold credentials.
    telling = {name for row in context.runtime.table.rows if row.when for name in row.when.header}
    event.request = KeptRequest(
        fields=_name(fields),
        tools=_name(tools),
        items=names[shared:],
        base=base,
        shared=shared,
        headers={name: request.client.headers[name] for name in sorted(telling) if name in request.client.headers},
        system_field=request.wire.has_system_field,
    )
    return event, (len(names), digest(*names))


def usage_event(context: RequestContext, call: str, result: CallResult, charge: Charge) -> UsageEvent:
    received = result.received
    if result.was_abandoned or context.outcome.client_left:
        ending = "abandoned"
    else:
        ending = "ok" if received.succeeded else "provider_error" if received.errored else "failed"
    keeps_reply = (
        received.status and context.runtime.settings.journal.content and result.size and result.size.fixed is None
    )
    return UsageEvent(
        call=call,
        model=result.target.model,
        charge=charge,
        result=ending,
        status=received.status or None,
        reply=_stored_reply(received.parsed) if keeps_reply else None,
        upstream=result.target.route.name,
    )


def _stored_reply(parsed: ParsedResponse) -> StoredReply:
    return StoredReply(
        id=parsed.id,
        text=parsed.text,
        tool_calls=tuple(StoredToolCall(call.id, call.name, call.arguments) for call in parsed.tool_calls),
        cut=parsed.cut,
        bill=convert(parsed.bill, tuple[StoredUsage, ...], from_attributes=True),
        running=parsed.running,
    )

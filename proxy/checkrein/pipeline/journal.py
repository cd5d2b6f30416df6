"""The journal's events for a call. With `journal.content`, each distinct message is kept once, under its hash."""

import re

from msgspec import convert

from checkrein.conversation.sizes import tool_name
from checkrein.digests import digest
from checkrein.pipeline.call_spec import CallResult, CallSpec, Purpose
from checkrein.pipeline.context import RequestContext
from checkrein.pipeline.pending import content_name
from checkrein.pipeline.prepared import PreparedRequest
from checkrein.pipeline.prompt_parts import describe_prompt
from checkrein.pipeline.relay import Received
from checkrein.pipeline.tariffs import cache_would_save, tariff_of
from checkrein.store.events import CallEvent, KeptRequest, StoredReply, StoredToolCall, StoredUsage, UsageEvent
from checkrein.store.records import Charge
from checkrein.wire.api import Api
from checkrein.wire.rawjson import as_name, as_object, as_text, loads_object
from checkrein.wire.views import ParsedResponse

_ERROR_CODE = re.compile(r"[A-Za-z][\w.]{0,63}", re.ASCII)
_LONGEST_ERROR = 500
_LONGEST_ERROR_BODY = 64 << 10


def request_event(context: RequestContext, prepared: PreparedRequest) -> tuple[CallEvent, tuple[int, str]]:
    """The event for the client's own request; and the number of its kept items, with their digest."""
    request = prepared.request
    event = CallEvent(call="", api=request.wire.api.name, model=prepared.model, messages=len(prepared.history.messages))
    event.prompt = describe_prompt(prepared)
    if request.as_sent is None:
        return event, (0, "")
    fields, tools, items = request.as_sent
    names = list(map(content_name, items))
    base, shared, known = prepared.resolved.thread.kept or ("", 0, "")
    if digest(*names[:shared]) != known:
        base, shared = "", 0
    context.pending.contents.update(zip(names[shared:], items[shared:], strict=True))
    context.pending.contents.update({content_name(fields): fields, content_name(tools): tools})
    # Only the headers by which a client is recognised: others may hold credentials.
    telling = {name for row in context.runtime.table.rows if row.when for name in row.when.header}
    event.request = KeptRequest(
        fields=content_name(fields),
        tools=content_name(tools),
        items=names[shared:],
        base=base,
        shared=shared,
        headers={name: request.client.headers[name] for name in sorted(telling) if name in request.client.headers},
        system_field=request.wire.has_system_field,
    )
    return event, (len(names), digest(*names))


def extra_event(context: RequestContext, prepared: PreparedRequest, purpose: Purpose) -> CallEvent:
    """The event for a call that the proxy makes itself."""
    event = CallEvent(call="", api=prepared.request.wire.api.name, model="", purpose=purpose.value)
    if purpose is not Purpose.ASK:
        event.prompt = describe_prompt(prepared)
        if prepared.last_message and context.runtime.settings.journal.content:
            event.note = context.pending.keep_text(prepared.last_message.text)
    return event


def usage_event(context: RequestContext, call: str, result: CallResult, charge: Charge, spec: CallSpec) -> UsageEvent:
    received, prompt = result.received, spec.event.prompt
    began = context.runtime.reservations.store.clock() - received.seconds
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
        cache_would_save=cache_would_save(context.client.api, prompt, result, charge, began) if prompt else 0,
        tariff=tariff_of(result, charge),
        called=_tools_called(received.parsed),
        error=_why_it_failed(context, received),
    )


def _tools_called(parsed: ParsedResponse) -> list[str]:
    names = set()
    for call in parsed.tool_calls:
        names.add(tool_name(call.name))
    for usage in parsed.bill:
        names.update(filter(usage.tool_uses.get, usage.tool_uses))
    return sorted(names)


def _why_it_failed(context: RequestContext, received: Received) -> str:
    if received.broken:
        said = f"{received.broken.code}: {received.broken.message}"
    elif received.errored:
        code, message = _provider_error(context.client.api, received)
        said = f"{code}: {message}" if message and context.runtime.settings.journal.content else code
    else:
        return ""
    return context.pending.hide_secrets(as_name(said))[:_LONGEST_ERROR]


def _provider_error(api: Api, received: Received) -> tuple[str, str]:
    """The error's code and its message. Every API puts them in an `error`, under one of a few names."""
    raw = api.event_data(received.buffered[-1]) if received.streamed and received.buffered else received.body
    body = loads_object(raw[:_LONGEST_ERROR_BODY].strip().removeprefix(b"[").removesuffix(b"]")) or {}
    error = as_object(as_object(body.get("response")).get("error") or body.get("error")) or body
    codes = (as_text(error.get(name)) for name in ("code", "status", "type"))
    default = "error_in_reply" if received.status < 300 else f"http_{received.status}"
    message = as_text(error.get("message")) or as_text(body.get("error")) or as_text(body.get("detail"))
    return next(filter(_ERROR_CODE.fullmatch, codes), default), message


def _stored_reply(parsed: ParsedResponse) -> StoredReply:
    return StoredReply(
        id=parsed.id,
        text=parsed.text,
        tool_calls=convert(parsed.tool_calls, tuple[StoredToolCall, ...], from_attributes=True),
        cut=parsed.cut,
        bill=convert(parsed.bill, tuple[StoredUsage, ...], from_attributes=True),
        running=parsed.running,
        unknown=convert(parsed.unknown, tuple[StoredToolCall, ...], from_attributes=True),
    )

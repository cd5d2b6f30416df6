"""Describes each kind of model call for the executor: the agent's own, a retry, a wrap-up, and a policy's question."""

import functools
import math
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Sequence

from msgspec.structs import replace

from checkrein.api.history import Reply, ToolCall
from checkrein.budget.estimates import CACHE_SECONDS, CallSize, EarlierCall
from checkrein.conversation.sizes import PER_MESSAGE
from checkrein.pipeline.accept import reply_records
from checkrein.pipeline.call_spec import CallResult, CallSpec, Purpose, StreamJudge
from checkrein.pipeline.context import RequestContext
from checkrein.pipeline.journal import extra_event, request_event
from checkrein.pipeline.payload import ModelPayload
from checkrein.pipeline.prepared import PreparedRequest
from checkrein.pipeline.relay import Buffering
from checkrein.plugins.configured import ConfiguredPolicy
from checkrein.store.records import Pin
from checkrein.tokens.count import count_tokens
from checkrein.wire.api import Fields
from checkrein.wire.draft import Draft
from checkrein.wire.media import Media
from checkrein.wire.sampling import with_default_resolution

NOTE_MARK = "[checkrein]"

_PER_REQUEST = 3
_QUOTED = 2_000
_LONG_CACHE_SECONDS = 3_600


def count_input(prepared: PreparedRequest) -> int:
    """tiktoken's count of the request's text as it will be forwarded."""
    conversation, wire = prepared.request.conversation, prepared.request.wire
    count = _PER_REQUEST + conversation.toolset.tokens + conversation.tokens
    if wire.options.format is not None and (schema := wire.output_schema):
        count += PER_MESSAGE + count_tokens(schema)
    if prepared.has_edits:
        added = [pin.text for _, pin in prepared.placed_pins() if pin.action in ("note", "message")]
        count += sum(PER_MESSAGE + count_tokens(text) for text in [*added, prepared.system] if text)
        count += sum(map(prepared.tokens_added, prepared.edited))
    return count


def agent_call(
    context: RequestContext,
    prepared: PreparedRequest,
    watchers: Sequence[ConfiguredPolicy],
    judge: StreamJudge | None,
    earlier: CallResult | None,
) -> CallSpec:
    """The client's request, with the edits. `watchers` will judge its reply, and `judge` its stream.

    `earlier` is a withdrawn call for the same request, which makes this one a retry.
    """
    request, thread, options = prepared.request, prepared.resolved.thread, prepared.request.wire.options
    purpose = Purpose.RETRY if earlier else Purpose.AGENT
    payload = model_payload(context, prepared, purpose, earlier)
    event, kept = (extra_event(context, prepared, purpose), (0, "")) if earlier else request_event(context, prepared)
    # Where text is itself an action, or must be whole to be valid, none of it may go out early.
    text_is_data = request.wire.stream and (options.format is not None or options.choices > 1 or request.acts_in_text)
    if watchers and not request.conversation.toolset.tools:
        # An agent that offers no tools can act only on text, whether or not the table of clients knows it.
        text_is_data |= any(policy.is_strict for policy in watchers)
    careful = Buffering.ALL if text_is_data else Buffering.TOOL_CALLS
    cache_seconds = _LONG_CACHE_SECONDS if payload.call_size.cache_marks == "long" else CACHE_SECONDS
    is_warm = context.runtime.reservations.store.clock() - thread.answered < cache_seconds
    return CallSpec(
        purpose=purpose,
        model=prepared.model,
        asked_for=(request.wire.model, request.model),
        clients_model=request.model,
        payload=payload,
        event=event,
        kept=kept,
        buffering=careful if watchers and any(not policy.shadow for policy in watchers) else Buffering.NOTHING,
        buffering_if_cut=careful,
        judge=judge,
        tokens_saved=prepared.tokens_saved,
        last_upstream=thread.upstream if is_warm or request.conversation.partial else "",
        can_fail_over=not request.conversation.partial,
        with_charge=functools.partial(reply_records, context, prepared, accept=not watchers),
    )


def with_retry_note(prepared: PreparedRequest, policy: str, reply: Reply, note: str) -> PreparedRequest:
    """The request again, with a message of the proxy's own at its end in place of any earlier one."""
    if calls := reply.calls + reply.unknown:
        lines = ["Your last reply was withdrawn, and none of its calls was run:", *map(_quote, calls)]
    else:
        lines = ["Your last reply was withdrawn:", reply.text[:_QUOTED]]
    prepared = replace(prepared, retries=prepared.retries + 1).with_savings([(policy, 0)])
    return _with_message(prepared, policy, "\n".join([*lines, note]))


def wrap_up_call(context: RequestContext, prepared: PreparedRequest, note: str, earlier: CallResult | None) -> CallSpec:
    """One last call, for the model's own final answer."""
    request, prepared = prepared.request, _with_message(prepared, "", note)
    payload = model_payload(context, prepared, Purpose.WRAP_UP, earlier)
    size = payload.call_size
    most = max(context.runtime.settings.stop.wrap_up_tokens, size.least_output)
    size = replace(size, output_limit=min(size.output_limit or most, most), wrap_up_tokens=0, can_repeat=False)
    return CallSpec(
        purpose=Purpose.WRAP_UP,
        model=prepared.model,
        asked_for=(request.wire.model, request.model),
        clients_model=request.model,
        payload=replace(payload, call_size=size),
        event=extra_event(context, prepared, Purpose.WRAP_UP),
        tokens_saved=prepared.tokens_saved,
        last_upstream=prepared.resolved.thread.upstream,
        can_fail_over=not request.conversation.partial,
    )


def question_call(
    context: RequestContext, prepared: PreparedRequest, prompt: str, asked_for: str | None, max_tokens: int
) -> CallSpec:
    """A policy's `ask`."""
    request = prepared.request
    model = context.runtime.settings.aliases.get(asked_for, asked_for) if asked_for else prepared.model
    counted = _PER_REQUEST + PER_MESSAGE + count_tokens(prompt)
    payload = ModelPayload(
        original=request.wire,
        fields=request.wire.api.question(model, prompt),
        purpose=Purpose.ASK,
        is_streamed=False,
        call_size=CallSize(counted=counted, is_plain=True, output_limit=max_tokens, least_output=max_tokens),
        clients_model="",
    )
    return CallSpec(
        purpose=Purpose.ASK,
        model=model,
        asked_for=(asked_for,) if asked_for else (request.wire.model, request.model),
        clients_model=request.model,
        payload=payload,
        event=extra_event(context, prepared, Purpose.ASK),
    )


def _quote(call: ToolCall) -> str:
    arguments = call.arguments if len(call.arguments) <= _QUOTED else f"{call.arguments[:_QUOTED]}… (cut)"
    return f"- {call.name}({arguments})"


def _with_message(prepared: PreparedRequest, policy: str, text: str) -> PreparedRequest:
    address = prepared.request.conversation.address(-1) if prepared.history.messages else ("", 0)
    return replace(prepared, last_message=Pin("message", policy, *address, text=f"{NOTE_MARK} {text}"))


def model_payload(
    context: RequestContext, prepared: PreparedRequest, purpose: Purpose, earlier: CallResult | None
) -> ModelPayload:
    request, thread = prepared.request, prepared.resolved.thread
    options: dict[str, object] = {}
    without_tools: list[str] = []
    for adjustment in prepared.adjustments:
        if not adjustment.shadow:
            options |= adjustment.options
            without_tools += adjustment.without_tools
    past_changed = prepared.past_changed_by or thread.past_changed
    return ModelPayload(
        original=request.wire,
        fields=_edited_fields(prepared) if prepared.has_edits else None,
        purpose=purpose,
        is_streamed=request.wire.stream,
        call_size=_size(context, prepared, earlier),
        clients_model=request.model,
        thread=thread,
        options=options,
        without_tools=without_tools,
        unbinds_reasoning=bool(past_changed) and any(part.source.signed for part in request.conversation.segments),
    )


def _edited_fields(prepared: PreparedRequest) -> Fields:
    conversation, messages, wire = prepared.request.conversation, prepared.history.messages, prepared.request.wire
    draft = Draft(wire)
    draft.system, draft.orders = prepared.system, list(prepared.orders)
    notes: dict[int, str] = {}
    for index, pin in prepared.placed_pins():
        if pin.action == "note":
            notes[index] = f"{notes.get(index, '')}\n\n{NOTE_MARK} {pin.text}"
        elif pin.action == "message" and not messages[index].removed:
            draft.after.setdefault(conversation.items[index], []).append(pin.text)
    if prepared.last_message:
        draft.after.setdefault(len(wire.items) - 1, []).append(prepared.last_message.text)
    items, segments = conversation.items, conversation.segments
    for index in sorted(prepared.edited | notes.keys()):
        item, part = items[index], segments[index].part
        if part in draft.texts.setdefault(item, {}):
            continue
        # A client may have joined several messages into this one text.
        joined = [at for at in range(bisect_left(items, item), bisect_right(items, item)) if segments[at].part == part]
        texts = [messages[at].text + notes.get(at, "") for at in joined if not messages[at].removed]
        draft.texts[item][part] = "\n".join(texts) if texts else None
    return draft.fields()


def _size(context: RequestContext, prepared: PreparedRequest, earlier: CallResult | None) -> CallSize:
    request, stop = prepared.request, context.runtime.settings.stop
    wire, conversation, options = request.wire, request.conversation, request.wire.options
    counted = count_input(prepared)
    if prepared.last_message:
        counted += PER_MESSAGE + count_tokens(prepared.last_message.text)
    media: tuple[Media, ...] = ()
    if conversation.media:
        media = tuple(file for index, file in conversation.media if not prepared.history.messages[index].removed)
        if options.media_detail:
            media = tuple(with_default_resolution(file, options.media_detail) for file in media)
    brings_more = wire.brings_more
    has_side_effects = options.conversation or options.continues_once or "mcp_servers" in wire.parameters
    return CallSize(
        counted=counted,
        media=media,
        remote=request.continuation.tokens if request.continuation and conversation.partial else 0,
        has_unseen_input=brings_more or (conversation.partial and request.continuation is None),
        is_plain=not (conversation.is_partly_hidden or brings_more),
        earlier=_earlier_call(prepared, earlier),
        cache_marks=wire.cache_marks,
        billing=wire.billing,
        output_limit=options.output_limit,
        has_own_limit=options.output_limit is not None,
        least_output=options.least_output,
        choices=options.choices,
        can_repeat=not (has_side_effects or wire.is_background or b'"server_url"' in wire.raw_tools),
        wrap_up_tokens=stop.wrap_up_tokens if stop.reply == "wrap_up" else 0,
    )


def _earlier_call(prepared: PreparedRequest, result: CallResult | None) -> EarlierCall | None:
    thread, wire = prepared.resolved.thread, prepared.request.wire
    bill = result.received.parsed.bill if result else ()
    if result and result.size and len(bill) == 1 and bill[0].all_input and not result.size.remote:
        return EarlierCall(
            model=result.target.model,
            upstream=result.target.route.name,
            reported=bill[0].all_input,
            counted=result.size.counted,
            files=len(result.size.media),
            cached=bill[0].cache_read + bill[0].cache_write,
            answered=math.inf,
            is_prefix=True,
        )
    if not thread.model:
        return None
    has_same_tools = thread.tools in (0, zlib.crc32(wire.raw_tools))
    return EarlierCall(
        model=thread.model,
        upstream=thread.upstream,
        reported=thread.reported_input,
        counted=thread.counted_input,
        files=thread.files,
        cached=thread.cached_input,
        answered=thread.answered,
        is_prefix=prepared.resolved.extends and has_same_tools and not prepared.past_changed_by,
    )

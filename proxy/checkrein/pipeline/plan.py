"""Turns the edited history into a request for the provider."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence

from msgspec.structs import replace

from checkrein.api.history import ToolCall
from checkrein.budget.ledger import CostEstimate, ScopedLimit
from checkrein.budget.prices.registry import ModelInfo
from checkrein.conversation.builder import PER_MESSAGE, framed_tokens
from checkrein.errors import bad_request
from checkrein.pipeline.demands import as_last_word, demand_for, estimate_call, lengthened
from checkrein.pipeline.heavy import off_loop_if
from checkrein.pipeline.passage import Passage, Plan, Withdrawal
from checkrein.pipeline.pins import NOTE_MARK, placed_pins
from checkrein.store.records import Pin
from checkrein.tokens.count import count_tokens
from checkrein.upstream.routing import choose

_PER_REQUEST = 3
_QUOTED = 2_000


def check_price(model: str, model_info: ModelInfo, claims: Sequence[ScopedLimit]) -> None:
    if model_info.price is None and (
        claim := next((c for c in claims if c.limit.unit == "usd" and not c.shadow), None)
    ):
        if not model:
            raise bad_request(
                f"The policy {claim.policy} limits cost, so a request must name its `model`.", "model_has_no_price"
            )
        raise bad_request(
            f'The policy {claim.policy} limits cost, but the model "{model}" has no price.'
            " Give it one under `prices` in the configuration; 0 is a price.",
            "model_has_no_price",
        )


def _fill_draft(passage: Passage) -> None:
    conversation, draft, messages = passage.conversation, passage.draft, passage.history.messages
    draft.texts, draft.after = {}, {}
    notes: dict[int, str] = {}
    for index, pin in placed_pins(passage):
        if pin.action == "note":
            notes[index] = f"{notes.get(index, '')}\n\n{NOTE_MARK} {pin.text}"
        elif pin.action == "message" and not messages[index].removed:
            draft.after.setdefault(conversation.items[index], []).append(pin.text)
    items, segments = conversation.items, conversation.segments
    for index in sorted(passage.edited | notes.keys()):
        item, part = items[index], segments[index].part
        if part in draft.texts.setdefault(item, {}):
            continue
        # A client may have joined several messages into this one text.
        joined = [at for at in range(bisect_left(items, item), bisect_right(items, item)) if segments[at].part == part]
        texts = [messages[at].text + notes.get(at, "") for at in joined if not messages[at].removed]
        draft.texts[item][part] = "\n".join(texts) if texts else None


def count_input(passage: Passage) -> int:
    """tiktoken's count of the request as it will be forwarded."""
    conversation = passage.conversation
    count = _PER_REQUEST + conversation.toolset.tokens + conversation.tokens()
    for index in passage.edited:
        message, segment = passage.history.messages[index], conversation.segments[index]
        count += (0 if message.removed else framed_tokens(segment, message.text)) - framed_tokens(segment, segment.text)
    added = [pin.text for _, pin in placed_pins(passage) if pin.action in ("note", "message")]
    schema = "" if passage.request.options.format is None else passage.request.output_schema
    for text in filter(None, [*added, passage.draft.system, schema]):
        count += PER_MESSAGE + count_tokens(text)
    return count


def _plan(passage: Passage) -> Plan:
    thread, claims = passage.visit.thread, passage.policies.claims
    model_info = passage.runtime.model_registry.model_info(passage.model, passage.request.options.tier)
    check_price(passage.model, model_info, claims)
    _fill_draft(passage)
    fields, counted = passage.draft.fields(), count_input(passage)
    estimate = estimate_call(passage, model_info, counted)
    plan = Plan(passage.model, passage.route, model_info, fields, estimate, claims, counted)
    if (passage.past_changed or thread.past_changed) and any(s.source.signed for s in passage.conversation.segments):
        plan.headers = passage.api.unbind_reasoning(fields)
    return plan


async def plan_call(passage: Passage) -> Plan:
    plan = passage.plan = await off_loop_if(passage.heavy, lambda: _plan(passage))
    return plan


def _with_message(passage: Passage, policy: str, text: str, purpose: str) -> Plan:
    """The client's request again, with one message of the proxy's own at its end."""
    assert passage.plan is not None
    plan, draft, text = passage.plan, passage.draft, f"{NOTE_MARK} {text}"
    last, before = len(passage.request.items) - 1, draft.after
    draft.after = {**before, last: [*before.get(last, ()), text]}
    fields = draft.fields()
    draft.after = before
    if plan.headers:
        passage.api.unbind_reasoning(fields)
    extra = PER_MESSAGE + count_tokens(text)
    # Once the model has answered it, the message is part of the past: a cache and a signature depend on it.
    note = Pin("message", policy, *passage.conversation.address(-1), text) if passage.history.messages else None
    return replace(
        plan,
        fields=fields,
        estimate=lambda passage: lengthened(passage, plan.estimate(passage), extra),
        counted=plan.counted + extra,
        purpose=purpose,
        note=note,
    )


def _quote(call: ToolCall) -> str:
    arguments = call.arguments if len(call.arguments) <= _QUOTED else f"{call.arguments[:_QUOTED]}… (cut)"
    return f"- {call.name}({arguments})"


def plan_retry(passage: Passage, withdrawal: Withdrawal) -> Plan:
    passage.retries += 1
    if calls := withdrawal.reply.calls:
        lines = ["Your last reply was withdrawn, and none of its calls was run:", *map(_quote, calls)]
    else:
        lines = ["Your last reply was withdrawn:", withdrawal.reply.text[:_QUOTED]]
    return _with_message(passage, withdrawal.policy, "\n".join([*lines, withdrawal.note]), "retry")


async def plan_wrap_up(passage: Passage, note: str) -> Plan:
    if passage.plan is None:
        await plan_call(passage)
    plan = _with_message(passage, "", note, "wrap_up")
    unbounded = plan.estimate
    plan.estimate = lambda passage: as_last_word(passage, unbounded(passage))
    # Time can't be held back, so the last call may begin after it has run out.
    plan.claims = [claim for claim in plan.claims if claim.limit.unit != "duration"]
    plan.limit_output = True
    return plan


def plan_question(passage: Passage, prompt: str, asked_for: str | None, max_tokens: int) -> Plan:
    runtime = passage.runtime
    model = runtime.settings.aliases.get(asked_for, asked_for) if asked_for else passage.model
    claims = passage.policies.claims
    if asked_for:
        claims = [
            *claims,
            *(claim for claim in runtime.policy_chain(passage.caller, asked_for).claims if claim not in claims),
        ]
    model_info = runtime.model_registry.model_info(model)
    check_price(model, model_info, claims)
    output = min(max_tokens, model_info.max_output or max_tokens)
    counted = _PER_REQUEST + PER_MESSAGE + count_tokens(prompt)
    fields = passage.api.question(model, prompt)
    route = choose(runtime.routes, passage.api.name, model)

    def estimate(_: Passage) -> CostEstimate:
        return replace(demand_for(model_info, runtime.calibration.whole(model, counted), output), least_output=output)

    return Plan(model, route, model_info, fields, estimate, claims, counted, "ask", limit_output=True)

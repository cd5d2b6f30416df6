"""What a call cost: what its provider reported, or else a cautious estimate that is marked as one."""

import math

from msgspec.structs import replace

from checkrein.budget.prices.model_info import ModelInfo
from checkrein.budget.prices.providers import Provider
from checkrein.pipeline.call_spec import CallResult
from checkrein.pipeline.relay import Received
from checkrein.runtime import Runtime
from checkrein.store.records import Charge, Lease
from checkrein.tokens.count import count_tokens
from checkrein.wire.usage import BillingOptions, Usage
from checkrein.wire.views import ParsedResponse

HIDDEN_TOKENS_PER_SECOND = 200
"""What a model is taken to write while the proxy sees nothing of it. Few reasoning models are faster."""

GATEWAY_TIMEOUT_SECONDS = 10.0
"""A gateway's error that takes this long means that it gave up on a model that was at work, and will bill."""

_GATEWAY_ERRORS = (502, 504, 524)


def visible_output(parsed: ParsedResponse) -> list[str]:
    return [parsed.text, parsed.other_output, *(call.name + call.arguments for call in parsed.tool_calls)]


def charge_for(runtime: Runtime, result: CallResult) -> Charge:
    received, target, size, reservation = result.received, result.target, result.size, result.reservation
    assert size is not None and reservation is not None
    parsed, began = received.parsed, runtime.reservations.store.clock() - received.seconds

    def price(*bill: Usage) -> Charge:
        return runtime.model_registry.charge(target.model, target.route.provider, size.billing, bill, began)

    if received.status in _GATEWAY_ERRORS and received.seconds >= GATEWAY_TIMEOUT_SECONDS:
        received = replace(received, finished=False, errored=False)
    elif not received.was_sent or (received.status and not 200 <= received.status < 300):
        return Charge()
    if parsed.bill and received.usage_is_final:
        return price(*parsed.bill)
    if received.errored and not parsed.bill and not any(visible_output(parsed)):
        return Charge()
    if size.fixed is not None:
        charge = price(*size.fixed_likely) if size.fixed else Charge()
        return replace(charge, estimated=int(size.fixed_likely != size.fixed or charge.tokens > 0))

    estimate = reservation.estimate
    visible = runtime.calibration.scale(target.model, sum(map(count_tokens, visible_output(parsed))))
    most = estimate.most_output(reservation.output)
    hidden = _hidden_output(received, target.info) * estimate.choices
    # Only a backend that ignores the output limit writes more than was reserved, and that was seen.
    output = min(visible + hidden, most if reservation.lowered_by and received.finished else max(most, visible))
    if parsed.bill and parsed.bill[-1].all_input:
        *others, own = parsed.bill
        charge = price(*others, replace(own, output=max(output, own.output), stated_usd=None))
        charge.picos += 0 if own.tool_uses else estimate.fees
    else:
        charge = replace(estimate.input, output=output, picos=estimate.input.picos + output * estimate.output_rate)
        if not received.finished:
            charge.add(Charge(input=estimate.unreported, picos=estimate.unreported * estimate.input_rate))
        charge.provisional = price(Usage(charge.input, output=output)).provisional
    return replace(charge, estimated=1)


def charge_for_time(runtime: Runtime, lease: Lease, provider: Provider, billing: BillingOptions) -> Charge:
    """For a background response that ended with no usage: its input, and what it could have written since it began."""
    reserved, seconds = lease.if_lost, max(runtime.reservations.store.clock() - lease.began, 0)
    usage = Usage(input=reserved.all_input, output=min(math.floor(seconds * HIDDEN_TOKENS_PER_SECOND), reserved.output))
    return replace(runtime.model_registry.charge(lease.model, provider, billing, [usage], lease.began), estimated=1)


def _hidden_output(received: Received, info: ModelInfo) -> int:
    """The output that the model could have written without the proxy seeing it."""
    if received.finished and (info.is_free or received.parsed.other_output or not info.supports("reasoning")):
        seconds = 0.0  # Most servers that end a reply with no usage are local ones, which show their reasoning.
    elif not received.streamed:
        seconds = received.seconds if info.reasons or not received.asked_for_stream else 0
    elif not info.reasons:
        seconds = 0
    else:
        # Until the answer begins, all that shows of reasoning may be a summary.
        seconds = received.silent_seconds if received.parsed.text or received.parsed.tool_calls else received.seconds
    return math.floor(seconds * HIDDEN_TOKENS_PER_SECOND)

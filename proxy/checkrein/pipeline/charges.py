"""What a call cost: what its provider reported, or else a cautious estimate that is marked as one."""

import math

from msgspec.structs import replace

from checkrein.pipeline.call_spec import CallResult
from checkrein.pipeline.relay import Received
from checkrein.runtime import Runtime
from checkrein.store.records import Charge
from checkrein.tokens.count import count_tokens
from checkrein.wire.usage import Usage
from checkrein.wire.views import ParsedResponse

HIDDEN_TOKENS_PER_SECOND = 200
"""What a model is taken to write while the proxy sees nothing of it. Few reasoning models are faster."""


def visible_output(parsed: ParsedResponse) -> list[str]:
    return [parsed.text, parsed.other_output, *(call.name + call.arguments for call in parsed.tool_calls)]


def charge_for(runtime: Runtime, result: CallResult) -> Charge:
    received, target, size, reservation = result.received, result.target, result.size, result.reservation
    assert size is not None and reservation is not None
    parsed, began = received.parsed, runtime.reservations.store.clock() - received.seconds

    def price(*bill: Usage) -> Charge:
        return runtime.model_registry.charge(target.model, target.route.provider, size.billing, bill, began)

    if not received.was_sent or (received.status and not 200 <= received.status < 300):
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
    most = reservation.output * estimate.choices
    hidden = _hidden_output(received, reasons=target.info.reasons) * estimate.choices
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


def _hidden_output(received: Received, *, reasons: bool) -> int:
    """The output that the model could have written without the proxy seeing it."""
    if received.finished:
        seconds = 0.0  # A server that ends its reply with no usage is a local one, which shows its reasoning.
    elif not received.streamed:
        seconds = received.seconds if reasons or not received.asked_for_stream else 0
    elif not reasons:
        seconds = 0
    else:
        # Until the answer begins, all that shows of reasoning may be a summary.
        seconds = received.silent_seconds if received.parsed.text or received.parsed.tool_calls else received.seconds
    return math.floor(seconds * HIDDEN_TOKENS_PER_SECOND)

"""What an attempt cost."""

from collections.abc import Sequence

from checkrein.pipeline.passage import Attempt
from checkrein.runtime import Runtime
from checkrein.store.records import Charge
from checkrein.tokens.count import count_tokens
from checkrein.wire.usage import Usage


def price_bill(runtime: Runtime, model: str, bill: Sequence[Usage], tier: str = "") -> Charge:
    charge = Charge(calls=1)
    for usage in bill:
        charge.input += usage.input
        charge.cache_read += usage.cache_read
        charge.cache_write += usage.cache_write
        charge.output += usage.output
        own = runtime.model_registry.model_info(usage.model, tier).price if usage.model else None
        if price := own or runtime.model_registry.model_info(model, tier).price:
            charge.picos += price.cost(usage)
        else:
            charge.unpriced = 1
    return charge


def charge_for(runtime: Runtime, attempt: Attempt, tier: str = "") -> Charge:
    plan, reception = attempt.plan, attempt.reception
    if not attempt.billable or (reception and not 200 <= reception.status < 300):
        return Charge()
    if reception is None:
        return attempt.demand.input
    parsed = reception.parsed
    tier = parsed.tier or tier
    if parsed.bill and reception.usage_is_final:
        return price_bill(runtime, plan.model, parsed.bill, tier)
    seen = [parsed.text, parsed.other_output, *(action.name + action.arguments for action in parsed.tool_calls)]
    if reception.errored and not parsed.bill and not any(seen):
        return Charge()
    output = runtime.calibration.scale(plan.model, sum(map(count_tokens, seen)))
    if attempt.lowered_by:
        output = min(output, attempt.output * attempt.demand.choices)
    guess = attempt.demand.input
    known = parsed.bill[0] if parsed.bill and parsed.bill[0].all_input else Usage(guess.input, guess.cache_read)
    usage = Usage(known.input, known.cache_read, known.cache_write, max(output, known.output), known.long_cache_write)
    charge = price_bill(runtime, plan.model, [usage], tier)
    charge.estimated = 1
    return charge

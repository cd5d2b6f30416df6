"""What an attempt cost."""

from collections.abc import Sequence

from checkrein.counting.tokens import count_tokens
from checkrein.engine import Engine
from checkrein.stages.passage import Attempt
from checkrein.store.records import Charge
from checkrein.wire.views import Usage


def price_bill(engine: Engine, model: str, bill: Sequence[Usage], tier: str = "") -> Charge:
    charge = Charge(calls=1)
    for usage in bill:
        charge.input += usage.input
        charge.cache_read += usage.cache_read
        charge.cache_write += usage.cache_write
        charge.output += usage.output
        own = engine.catalogue.facts(usage.model, tier).price if usage.model else None
        if price := own or engine.catalogue.facts(model, tier).price:
            charge.picos += price.cost(usage)
        else:
            charge.unpriced = 1
    return charge


def charge_for(engine: Engine, attempt: Attempt, tier: str = "") -> Charge:
    plan, reception = attempt.plan, attempt.reception
    if not attempt.billable or (reception and not 200 <= reception.status < 300):
        return Charge()
    if reception is None:
        return attempt.demand.input
    reading = reception.reading
    tier = reading.tier or tier
    if reading.bill and reception.usage_is_final:
        return price_bill(engine, plan.model, reading.bill, tier)
    seen = [reading.text, reading.other_output, *(action.name + action.arguments for action in reading.actions)]
    if reception.errored and not reading.bill and not any(seen):
        return Charge()
    output = engine.estimator.scale(plan.model, sum(map(count_tokens, seen)))
    if attempt.lowered_by:
        output = min(output, attempt.output * attempt.demand.choices)
    guess = attempt.demand.input
    known = reading.bill[0] if reading.bill and reading.bill[0].all_input else Usage(guess.input, guess.cache_read)
    usage = Usage(known.input, known.cache_read, known.cache_write, max(output, known.output), known.long_cache_write)
    charge = price_bill(engine, plan.model, [usage], tier)
    charge.estimated = 1
    return charge

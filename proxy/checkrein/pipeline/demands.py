"""Estimates the most that a call can cost."""

from collections.abc import Callable

from msgspec.structs import replace

from checkrein.budget.calibration import DEFAULT_OUTPUT
from checkrein.budget.ledger import CostEstimate
from checkrein.budget.prices.registry import ModelInfo
from checkrein.pipeline.passage import Passage
from checkrein.store.records import Amount, Charge

_CACHE_SECONDS = 300
_WRAP_UP_NOTE_TOKENS = 120


def demand_for(model_info: ModelInfo, tokens: int, output: int, *, cached: int = 0, writes: str = "") -> CostEstimate:
    """`writes` says that what isn't read from the provider's cache may be written to it: `short` or `long`."""
    if model_info.price is None:
        return CostEstimate(Charge(input=tokens, calls=1, estimated=1, unpriced=1), output)
    rates = model_info.price.rates(tokens)
    rate = max(rates.input, {"": 0, "short": rates.cache_write, "long": rates.long_cache_write}[writes])
    picos = cached * rates.cache_read + (tokens - cached) * rate
    charge = Charge(input=tokens - cached, cache_read=cached, picos=picos, calls=1, estimated=1)
    return CostEstimate(charge, output, output_rate=rates.output, input_rate=rate)


def estimate_call(passage: Passage, model_info: ModelInfo, counted: int) -> Callable[[Passage], CostEstimate]:
    """For the client's own call. What reads the whole request is done here, so that the estimate itself is quick."""
    runtime, thread, options = passage.runtime, passage.visit.thread, passage.request.options
    output = options.output_limit or model_info.max_output or DEFAULT_OUTPUT
    may_be_cached = thread.model == passage.model and passage.visit.extends and not passage.past_changed
    writes = ""
    if model_info.price and model_info.price.charges_for_writes and passage.policies.needs_price:
        writes = passage.request.cache_marks or ("short" if thread.cached_input else "")

    def estimate(passage: Passage) -> CostEstimate:
        tokens = _input(passage, counted)
        is_warm = may_be_cached and runtime.reservations.store.clock() - thread.answered < _CACHE_SECONDS
        cached = min(thread.cached_input, tokens) if is_warm else 0
        demand = demand_for(model_info, tokens, output, cached=cached, writes=writes)
        spare = _room_to_wrap_up(passage, demand, counted) if runtime.settings.stop.reply == "wrap_up" else None
        return replace(demand, least_output=options.least_output, choices=options.choices, spare=spare)

    return estimate


def _input(passage: Passage, counted: int) -> int:
    calibration, thread, model = passage.runtime.calibration, passage.visit.thread, passage.model
    if passage.conversation.partial:
        return calibration.whole(model, counted) + (passage.continuation.tokens if passage.continuation else 0)
    if not thread.reported_input or thread.model != model:
        return calibration.whole(model, counted)
    if counted < thread.counted_input:
        return -(-thread.reported_input * counted // thread.counted_input)
    return thread.reported_input + calibration.scale(model, counted - thread.counted_input)


def _room_to_wrap_up(passage: Passage, demand: CostEstimate, counted: int) -> Amount:
    """The last call reads all of this one again, and a result that may be as large as the latest."""
    output, before = passage.runtime.settings.stop.wrap_up_tokens, passage.visit.thread.counted_input
    growth = passage.runtime.calibration.scale(passage.model, max(counted - before, 0) if before else 0)
    tokens = demand.input.all_input + growth + _WRAP_UP_NOTE_TOKENS
    return Amount(tokens + output, tokens * demand.input_rate + output * demand.output_rate, 1)


def lengthened(passage: Passage, demand: CostEstimate, counted: int) -> CostEstimate:
    """The client's own call again, with that many tokens more."""
    charge, tokens = demand.input, passage.runtime.calibration.scale(passage.model, counted)
    if passage.reported_input is not None:
        tokens += passage.reported_input - charge.all_input
    picos = max(charge.picos + tokens * demand.input_rate, 0)
    return replace(demand, input=replace(charge, input=max(charge.input + tokens, 0), picos=picos))


def as_last_word(passage: Passage, demand: CostEstimate) -> CostEstimate:
    most = max(passage.runtime.settings.stop.wrap_up_tokens, demand.least_output)
    return replace(demand, output=min(demand.output, most), spare=None)

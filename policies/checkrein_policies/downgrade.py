"""Moves a thread to a cheaper model when its budget runs low.

A move loses the prompt cache, so its first call can cost more than staying. With 100,000 cached tokens:

    Sonnet 4.5, staying   $0.030 a call
    Haiku 4.5, moving     $0.125 for the first call, then $0.010 a call

That pays from the sixth call on. So the two are compared over the calls that the budget would still allow.
"""

import math
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Annotated

from pydantic import Field, StringConstraints

from checkrein import Adjust, Balance, Call, Forecast, Limit, Policy, Remark

# A shared budget may have room for thousands of calls, which one thread is unlikely to make.
_MOST_CALLS_AHEAD = 50

Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class Downgrade(Policy):
    """Move a thread to a cheaper model when most of a budget is used, so that the run can finish."""

    at: float = Field(default=0.8, ge=0, le=1)
    """The share of any limit on money or tokens at which to move. A call that would pass the limit moves sooner."""
    to: dict[Name, Name] = Field(min_length=1)
    """Globs for the client's model, after aliases, each with the model to move to. The first that fits decides."""

    async def before_call(self, call: Call) -> Adjust | Remark | None:
        cheaper = next((model for glob, model in self.to.items() if fnmatchcase(call.asked_for, glob)), None)
        if cheaper is None or cheaper == call.asked_for:
            return None
        if call.model != call.asked_for:
            return await _back_if_outgrown(call, cheaper)
        balances = [(limit, balance) for limit, balance in await call.balances() if limit.unit in ("usd", "tokens")]
        if not balances or (staying := await call.forecast()) is None:
            return None
        calls_left = _calls_left(balances, staying)
        if calls_left >= 1 and all(balance.used < self.at * balance.limit for _, balance in balances):
            return None
        moving = await call.forecast(cheaper)
        if moving is None or (moving.usd is None and any(limit.unit == "usd" for limit, _ in balances)):
            return Remark("model_unavailable")
        if moving.fits is False:
            return Remark("model_too_small")
        calls = max(math.floor(calls_left), 1)
        if (after := _cost(moving, calls)) is not None and (now := _cost(staying, calls)) is not None and after >= now:
            return Remark("move_would_cost_more")
        return Adjust(model=cheaper)


async def _back_if_outgrown(call: Call, cheaper: str) -> Adjust | None:
    """The provider would refuse every further call of a thread that has outgrown the cheaper model."""
    moved = await call.forecast(cheaper)
    if moved is None or moved.model != call.model or moved.fits is not False:
        return None
    own = await call.forecast(call.asked_for)
    return Adjust(model=call.asked_for) if own and own.fits is not False else None


def _calls_left(balances: Sequence[tuple[Limit, Balance]], staying: Forecast) -> float:
    """How many more calls like this one the tightest limit allows. Below 1, not even this one."""
    counts: list[float] = [_MOST_CALLS_AHEAD]
    for limit, balance in balances:
        first, later = (staying.usd, staying.settled_usd) if limit.unit == "usd" else (staying.tokens, staying.tokens)
        if first and later:
            counts.append(1 + (balance.left - first) / later)
    return min(counts)


def _cost(forecast: Forecast, calls: int) -> float | None:
    if forecast.usd is None or forecast.settled_usd is None:
        return None
    return forecast.usd + (calls - 1) * forecast.settled_usd

from collections.abc import Awaitable
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from checkrein import Balance, Call, Duration, Limit, Note, Policy, Scope, Window, format_duration


class Budget(Policy):
    """Hold a session, a caller, a team or everyone to limits on tokens, cost, calls and time."""

    tokens: int | None = Field(default=None, ge=0)
    """All input, cached or not, plus all output."""
    usd: float | None = Field(default=None, ge=0, le=1e9)
    """Cost. A model with no price is refused."""
    calls: int | None = Field(default=None, ge=0)
    """Calls to providers, extra ones included."""
    duration: Duration | None = None
    """Time since the session's first call."""
    scope: Scope = "session"
    """Whose spend counts together."""
    window: Window | None = None
    """A calendar window in UTC (`1h`, `1d`, `1w`, `1mo`) after which shared spend starts again. Default: never."""
    enforce: Literal["hard", "soft"] = "hard"
    """`hard` reserves the most that a call can cost. `soft` lets any call start while something is left."""
    max_wait: Duration = 60
    """How long a call waits while only other calls' reservations block it."""
    notify_at: list[Annotated[float, Field(gt=0, lt=1)]] = []
    """Shares of a limit, such as 0.8, at which the model is told once how much is left."""

    @model_validator(mode="after")
    def _limits_something(self) -> Self:
        if self.scope == "session" and self.window:
            raise ValueError("`window` is for shared spend. Add `scope: key`, `team` or `global`")
        if self.scope != "session" and self.duration is not None:
            raise ValueError("`duration` is for a session. Put it in a budget of its own, without `scope`")
        if not self.limits():
            raise ValueError("it limits nothing. Give `tokens`, `usd`, `calls` or `duration`")
        return self

    def limits(self) -> list[Limit]:
        return [
            Limit(unit, amount, self.scope, self.window, self.enforce == "hard", self.max_wait)
            for unit in ("tokens", "usd", "calls", "duration")
            if (amount := getattr(self, unit)) is not None
        ]

    def before_call(self, call: Call) -> Awaitable[Note | None] | None:
        return self._notify(call) if self.notify_at else None

    async def _notify(self, call: Call) -> Note | None:
        balances = [(limit, await call.balance(limit)) for limit in self.limits()]
        share = max(balance.used / balance.limit if balance.limit else 1 for _, balance in balances)
        reached = max((mark for mark in self.notify_at if mark <= share), default=None)
        if reached is None or share >= 1:
            return None
        left = " and ".join(_left(limit, balance) for limit, balance in balances)
        advice = "Finish the task, or give your best answer, before it runs out."
        # With the limits in the key, the model is told again after a grant.
        key = " ".join(str(figure) for figure in (reached, *(balance.limit for _, balance in balances)))
        return Note(f"{share:.0%} of this run's budget is used. Left: {left}. {advice}", key)


def _left(limit: Limit, balance: Balance) -> str:
    if limit.unit == "usd":
        return f"${balance.left:,.{2 if balance.left >= 1 else 4}f}"
    return format_duration(balance.left) if limit.unit == "duration" else f"{balance.left:,.0f} {limit.unit}"

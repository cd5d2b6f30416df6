from typing import Self

from pydantic import Field, model_validator

import checkrein
from checkrein import Duration, Policy, Scope


class Rate(Policy):
    """Make calls wait for their turn, so that no period has more than so many calls, tokens or dollars."""

    calls: int | None = Field(default=None, gt=0)
    """Calls to providers, extra ones included."""
    tokens: int | None = Field(default=None, gt=0)
    """All input plus all output."""
    usd: float | None = Field(default=None, gt=0, le=1e9)
    """Cost. A model with no price is refused."""
    per: Duration = Field(default=60, gt=0)
    """The period. It slides: the rate holds in any stretch of this length."""
    scope: Scope = "session"
    """Whose calls count together."""
    max_wait: Duration = 300
    """How long a call waits for its turn, before it gets a 429 with `Retry-After`."""

    @model_validator(mode="after")
    def _limits_something(self) -> Self:
        if not self.rates():
            raise ValueError("it limits nothing. Give `calls`, `tokens` or `usd`")
        return self

    def rates(self) -> list[checkrein.Rate]:
        return [
            checkrein.Rate(unit, amount, per=self.per, scope=self.scope, max_wait=self.max_wait)
            for unit in ("calls", "tokens", "usd")
            if (amount := getattr(self, unit)) is not None
        ]

"""Limits that a policy declares, and the spend that counts against them."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

from checkrein.api.windows import check_window

Scope = Literal["session", "key", "team", "global"]
Unit = Literal["tokens", "usd", "calls", "duration"]


@dataclass(frozen=True)
class Limit:
    """A ceiling on spend. The pipeline reserves against it before each call, and settles afterwards."""

    unit: Unit
    amount: float
    """Tokens, dollars, calls or seconds."""
    scope: Scope = "session"
    window: str | None = None
    """A calendar window in UTC, such as `1h`, `1d` or `1mo`, for a scope wider than the session."""
    hard: bool = True
    max_wait: float = 60.0
    """How many seconds a call waits while only other calls' reservations block it."""

    def __post_init__(self) -> None:
        if self.unit not in get_args(Unit) or self.scope not in get_args(Scope) or not 0 <= self.amount < math.inf:
            raise ValueError(f"{self} is not a limit that can be kept")
        if self.window if self.scope == "session" else self.unit == "duration":
            raise ValueError("only a shared limit can have a window, and only a session's a duration")
        if self.window:
            object.__setattr__(self, "window", check_window(self.window))


@dataclass(frozen=True)
class Rate:
    """A ceiling on spend in any period of `per` seconds. A call that would pass it waits, and no run is ended."""

    unit: Literal["tokens", "usd", "calls"]
    amount: float
    per: float = 60.0
    scope: Scope = "session"
    max_wait: float = 60.0
    """How many seconds a call waits for its turn, before it gets a 429."""

    def __post_init__(self) -> None:
        is_known = self.unit in ("tokens", "usd", "calls") and self.scope in get_args(Scope)
        if not (is_known and 0 < self.amount < math.inf and 0 < self.per < math.inf):
            raise ValueError(f"{self} is not a rate that can be kept")


@dataclass(frozen=True)
class Balance:
    """Where a limit stands, in its own unit. `limit` includes what operators have granted."""

    used: float
    limit: float

    @property
    def left(self) -> float:
        return max(self.limit - self.used, 0)


@dataclass(frozen=True)
class Spend:
    """What a session has used."""

    tokens: int = 0
    usd: float = 0.0
    calls: int = 0

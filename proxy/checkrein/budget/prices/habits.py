"""What a model's replies have shown that no request says, and that changes what its next call may cost."""

from typing import ClassVar

from checkrein.store.base import Record, Transaction
from checkrein.store.records import DAY

_KEPT = 90 * DAY


class ModelHabits(Record):
    """For one model at one upstream. The store shares it with replicas and later processes."""

    kind: ClassVar[str] = "model_habits"

    served_model: str = ""
    """The model that its latest reply named, as a deployment's does."""
    tier: str = ""
    """The account's default. So is `region`."""
    region: str = ""
    tool_uses: int = 0
    """The most times that the provider has run its own tools in one call, less one for each call since."""
    ignores_limit: bool = False
    reasoning: int = 0
    """The most reasoning tokens in one reply, rounded up to a power of two so that it seldom changes."""


def habits_key(upstream: str, model: str) -> str:
    return f"{upstream}:{model}"


def save_habits(transaction: Transaction, key: str, habits: ModelHabits) -> None:
    transaction.put(key, habits, transaction.now + _KEPT)

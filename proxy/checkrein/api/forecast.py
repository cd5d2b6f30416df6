"""What a call would come to on a model, for a policy that chooses between models."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Forecast:
    """The likely size and cost of a call, with as much output as the session's calls have had on average."""

    model: str
    """After aliases."""
    tokens: int
    """Input and output."""
    fits: bool | None
    """Whether the model's context has room for it. None if the size of that context is not known."""
    usd: float | None
    """With the prompt cache as it is now: a model that the thread has not used has none. None if it has no price."""
    settled_usd: float | None
    """What a call like it costs once the thread has been on that model for a turn, and has its cache."""

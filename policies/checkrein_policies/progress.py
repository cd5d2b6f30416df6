"""What `loops` and `errors` share: how far back they look, and how long they let an agent wait."""

from collections.abc import Iterable
from itertools import groupby

from checkrein import Step

HORIZON = 512
"""The fewest steps that a guard looks back over."""

_WAIT_FACTOR = 20
# Where the history lives at the provider, only the latest 128 steps are known.
_MOST_WAITS = 120


def by_turn(steps: Iterable[Step]) -> list[list[Step]]:
    """Parallel calls belong together: the model saw none of their results before it made them all."""
    return [list(turn) for _, turn in groupby(steps, lambda step: step.turn)]


def waiting_limit(limit: int) -> int:
    """The number of steps that stands in for `limit` while the agent is waiting for something."""
    return max(limit, min(_WAIT_FACTOR * limit, _MOST_WAITS))

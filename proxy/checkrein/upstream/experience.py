"""What this process has learnt about its upstreams by calling them."""

import functools
import math
import time
from dataclasses import dataclass

_FIRST_REST_SECONDS = 10.0
_LONGEST_REST_SECONDS = 300.0


@dataclass
class Quirks:
    """What one model's backend doesn't take of the things that the proxy adds to a request."""

    refuses_usage_option: bool = False
    refuses_cache_marks: bool = False
    wants_other_limit_name: bool = False
    refused_limit: float = math.inf
    """The smallest output limit that it has refused. 0 if it refuses the field itself."""
    ignores_limit: bool = False

    @property
    def obeys_limit(self) -> bool:
        return self.refused_limit > 0 and not self.ignores_limit


class UpstreamExperience:
    """The quirks of each upstream's models, and which upstreams have been failing."""

    def __init__(self) -> None:
        self.quirks = functools.lru_cache(1_024)(self._new_quirks)
        self.passed_over: set[tuple[str, str | None]] = set()
        """The fallbacks, by upstream and model, that the log has been told can't be used."""
        self._resting: dict[str, tuple[float, float]] = {}
        """For each failing upstream: until when it is left alone, and for how long that was."""

    @staticmethod
    def _new_quirks(upstream: str, model: str) -> Quirks:
        return Quirks()

    def is_resting(self, upstream: str) -> bool:
        return upstream in self._resting and time.monotonic() < self._resting[upstream][0]

    def note_failure(self, upstream: str) -> None:
        """Each failure after a rest doubles the next one."""
        if not self.is_resting(upstream):
            before = self._resting.get(upstream)
            seconds = min(2 * before[1], _LONGEST_REST_SECONDS) if before else _FIRST_REST_SECONDS
            self._resting[upstream] = time.monotonic() + seconds, seconds

    def note_success(self, upstream: str) -> bool:
        """Returns whether it had been failing."""
        return self._resting.pop(upstream, None) is not None


def with_leeway(output_limit: int) -> float:
    """The most output that a backend reports if it heeds this limit. Providers count a little past it."""
    return 1.1 * output_limit + 64

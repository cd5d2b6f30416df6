"""Turns tiktoken's count into an estimate of what a provider will bill, by how far it has been off for that model."""

import functools
import math
from dataclasses import dataclass

DEFAULT_OUTPUT = 8_192
"""The output reserved for a call when neither the client nor the price map gives a limit."""

# Below this, a chat template's fixed tokens outweigh the difference between tokenizers.
_SHORT = 200
# One odd call must not make every new session of its model look too large to begin.
_MOST_OVERHEAD = 400
_MEMORY = 0.8
_CLAUDE = 1.2


@dataclass
class _Drift:
    ratio: float
    overhead: int = 0
    reported: float = 0
    counted: float = 0


class Calibration:
    def __init__(self) -> None:
        self._drift = functools.lru_cache(1_024)(lambda model: _Drift(_CLAUDE if "claude" in model else 1.0))

    def scale(self, model: str, counted: int) -> int:
        return math.ceil(counted * self._drift(model).ratio)

    def whole(self, model: str, counted: int) -> int:
        """The input of a request that follows no earlier one."""
        drift = self._drift(model)
        return math.ceil(counted * drift.ratio) + drift.overhead

    def learn(self, model: str, counted: int, reported: int) -> None:
        drift = self._drift(model)
        if counted < _SHORT:
            drift.overhead = min(max(reported - math.ceil(counted * drift.ratio), 0), _MOST_OVERHEAD)
            return
        drift.reported = drift.reported * _MEMORY + max(reported - drift.overhead, min(reported, counted))
        drift.counted = drift.counted * _MEMORY + counted
        drift.ratio = min(max(drift.reported / drift.counted, 0.5), 3.0)

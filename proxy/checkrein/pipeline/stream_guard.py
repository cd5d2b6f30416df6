"""Watches a stream that may have to be cut: because it outruns its reservation, or because a policy says so."""

import functools
import math

from checkrein.budget import leases
from checkrein.budget.ledger import LimitExceeded
from checkrein.budget.wording import budget_stop
from checkrein.pipeline.call_spec import CallSpec, Reservation, Target
from checkrein.pipeline.charges import visible_output
from checkrein.pipeline.context import RequestContext
from checkrein.pipeline.relay import Buffering
from checkrein.store.records import Stopped
from checkrein.tokens.count import count_tokens
from checkrein.wire.views import ParsedResponse

_JUDGED_EVERY_BYTES = 16 << 10
_LEAST_BYTES_PER_TOKEN = 2
_LEAST_EXTENSION = 1_024


class StreamGuard:
    """The relay calls `check` when the stream has `due` bytes. Counting tokens for each event would cost too much."""

    def __init__(
        self, context: RequestContext, spec: CallSpec, target: Target, reservation: Reservation | None
    ) -> None:
        self._context = context
        self._judge = spec.judge
        self._holds_tool_calls = spec.buffering >= Buffering.TOOL_CALLS
        self._target = target
        self._reservation = reservation
        is_bounded = any(scoped.bounds_output for scoped in target.limits)
        self._reserved = reservation.output * reservation.estimate.choices if reservation and is_bounded else math.inf
        self._judged = 0
        self._counted: dict[int, tuple[int, int]] = {}
        """For each text of the reply: how many characters have been counted, and their tokens."""
        self.has_outrun = False
        """Whether the stream has passed its first reservation, so that it may be cut at any moment."""
        self.ran_out = False
        self.due = self._next_check(0, 0)

    def _allowed(self) -> float:
        """With some slack, so that a provider that heeds the limit gets to end the reply, and report its usage."""
        return self._reserved * 1.02 + 8

    def _next_check(self, size: int, tokens: int) -> float:
        by_budget = size + max(self._allowed() - tokens, 1) * _LEAST_BYTES_PER_TOKEN
        return min(by_budget, self._judged + _JUDGED_EVERY_BYTES) if self._judge else by_budget

    async def check(self, so_far: ParsedResponse, size: int) -> Stopped | None:
        if self._judge and size >= self._judged + _JUDGED_EVERY_BYTES:
            self._judged = size
            # A cut must not leave the client with half of a tool call.
            if (self._holds_tool_calls or not so_far.tool_calls) and (stop := await self._judge(so_far)):
                return stop
        # Most of a stream is framing, so the size of its text alone usually shows that there is room.
        text_bytes = sum(len(text) if text.isascii() else 4 * len(text) for text in visible_output(so_far))
        most = self._context.runtime.calibration.at_least(self._target.model, text_bytes // _LEAST_BYTES_PER_TOKEN)
        tokens = self._count(so_far) if most > self._allowed() / 2 else most
        if tokens > self._allowed() and (stop := await self._extend(tokens)):
            return stop
        self.due = self._next_check(size, tokens)
        return None

    def _count(self, so_far: ParsedResponse) -> int:
        total = 0
        for place, text in enumerate(visible_output(so_far)):
            counted, tokens = self._counted.get(place, (0, 0))
            # Up to the last space only, since a word that is counted in two parts comes out too long.
            end = max(text.rfind(" ", counted), counted) if len(text) - counted < 256 else len(text)
            if end > counted:
                tokens += count_tokens(text[counted:end])
                self._counted[place] = end, tokens
            total += tokens
        return self._context.runtime.calibration.at_least(self._target.model, total)

    async def _extend(self, tokens: int) -> Stopped | None:
        reservation = self._reservation
        assert reservation is not None
        self.has_outrun = True
        wanted = tokens - int(self._reserved) + max(tokens // 2, _LEAST_EXTENSION)
        extend = functools.partial(
            leases.extend,
            call=reservation.call,
            limits=self._target.limits,
            wanted=wanted,
            rate=reservation.estimate.output_rate,
        )
        granted, tightest = await self._context.runtime.reservations.transact(extend)
        self._reserved += granted
        if tightest is None or tokens <= self._reserved:
            return None
        self.ran_out = True
        return budget_stop(LimitExceeded(tightest))

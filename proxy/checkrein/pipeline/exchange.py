"""Sends one reserved call to its provider, and takes in the response."""

import asyncio
import dataclasses
import time

from msgspec.structs import replace

from checkrein.budget.estimates import CallSize
from checkrein.errors import ClientGone, ProxyError
from checkrein.pipeline.call_spec import CallResult, CallSpec, Outbound, Purpose, Reservation, Target
from checkrein.pipeline.context import RequestContext
from checkrein.pipeline.masking import hide_in_reply, mask_outgoing
from checkrein.pipeline.relay import Buffering, Received, Relay, RelaySettings
from checkrein.pipeline.stream_guard import StreamGuard
from checkrein.telemetry.traces import CallSpan
from checkrein.upstream.experience import Quirks, with_leeway
from checkrein.upstream.interface import Headers
from checkrein.wire.refusals import Refusal, finds_limit_too_large

_LEAST_ROOM = 2_048
_PROXYS_OWN = (Purpose.WRAP_UP, Purpose.ASK)
# All that an upstream gets of the client's headers if the client's own request doesn't go there.
_HARMLESS_HEADERS = frozenset(["content-type", "accept", "user-agent", "anthropic-version", "anthropic-beta"])
_LONG_CONTEXT_BETA = "context-1m"
_LONG_CONTEXT = 1_000_000


def _without_beta(headers: Headers, prefix: str) -> Headers:
    kept = []
    for name, value in headers:
        if name.lower() != "anthropic-beta":
            kept.append((name, value))
        elif betas := [beta for beta in map(str.strip, value.split(",")) if not beta.startswith(prefix)]:
            kept.append((name, ",".join(betas)))
    return kept


def _with_long_writes(received: Received) -> Received:
    """For a request with a one-hour mark. A gateway's usage may omit the lifetimes, and an hour costs more."""
    bill = tuple(
        part if part.has_lifetimes else replace(part, long_cache_write=part.cache_write)
        for part in received.parsed.bill
    )
    return replace(received, parsed=replace(received.parsed, bill=bill))


class Exchange:
    """One call's traffic with its provider. `result` can be asked for however `send` ended."""

    def __init__(
        self,
        context: RequestContext,
        spec: CallSpec,
        target: Target,
        size: CallSize | None,
        reservation: Reservation | None,
        *,
        may_fail_over: bool,
    ) -> None:
        self._context = context
        self._spec = spec
        self._target = target
        self._size = size
        self._reservation = reservation
        self._may_fail_over = may_fail_over
        self._guard = StreamGuard(context, spec, target, reservation) if spec.payload.is_streamed else None
        self._relay: Relay | None = None
        self._failure: ProxyError | None = None
        self._was_abandoned = False
        self._limit: int | None = None
        self._began = time.monotonic()
        self.span: CallSpan | None = None
        if context.span:
            api = "other" if spec.purpose is Purpose.OTHER_ROUTE else context.client.api.name
            route, session = target.route, context.outcome.session_id
            self.span = context.span.call(
                api, route.provider.name, target.model, route.name, spec.purpose.value, session
            )

    async def send(self) -> None:
        """A provider that refuses something that the proxy added bills nothing, and is asked again without it."""
        outcome, target = self._context.outcome, self._target
        is_billed = self._reservation is not None and not target.info.is_free
        outcome.awaits_paid_reply = is_billed and not self._spec.payload.is_streamed
        quirks = target.quirks
        tried: set[str] = set()
        try:
            while True:
                outbound = await self._send_once(quirks)
                mended = self._without_refused(quirks, outbound, tried) if outbound.additions else None
                if mended is None:
                    break
                quirks = mended
            if quirks is not target.quirks and self._relay and self._relay.received().succeeded:
                vars(target.quirks).update(vars(quirks))
        except ProxyError as error:
            self._failure = error
        except (asyncio.CancelledError, ClientGone):
            self._was_abandoned = True
            raise
        finally:
            outcome.awaits_paid_reply = False
            outcome.waited += time.monotonic() - self._began

    async def _send_once(self, quirks: Quirks) -> Outbound:
        spec, context = self._spec, self._context
        target = self._target if quirks is self._target.quirks else replace(self._target, quirks=quirks)
        self._limit = self._output_limit(quirks)
        outbound = spec.payload.build(target, self._limit)
        request = replace(outbound.request, headers=self._headers(outbound.request.headers))
        if context.runtime.masking:
            request = await mask_outgoing(context, spec, request)
        self._relay = None
        response = await target.route.upstream.send(request)
        if self._reservation and 300 <= response.status < 400:
            response.close()
            raise _redirected(target.route.name, response.status)
        settings = RelaySettings(
            reply=context.reply,
            buffering=self._buffering(),
            hides_usage="usage_option" in outbound.additions,
            guard=self._guard,
            began=self._began,
        )
        self._relay = spec.payload.relay(response, settings)
        await self._relay.take()
        return outbound

    def _headers(self, additions: Headers) -> Headers:
        headers = self._context.client.forwarded
        if not self._target.is_clients_own:
            headers = [header for header in headers if header[0].lower() in _HARMLESS_HEADERS]
        elif self._context.outcome.calls > 1:  # It stands for the client's own request, and this is another.
            headers = [header for header in headers if header[0].lower() != "idempotency-key"]
        target = self._target
        if target.model != (self._spec.clients_model or "") and (target.info.max_input or 0) < _LONG_CONTEXT:
            headers = _without_beta(headers, _LONG_CONTEXT_BETA)  # A model with a smaller context refuses it.
        for name, addition in additions:
            present = [part.strip() for key, value in headers if key.lower() == name for part in value.split(",")]
            merged = ",".join(dict.fromkeys([*present, addition]))
            headers = [*(header for header in headers if header[0].lower() != name), (name, merged)]
        return headers

    def _buffering(self) -> Buffering:
        wanted, reservation = self._spec.buffering, self._reservation
        if wanted is Buffering.FOR_PROXY:
            return wanted
        if reservation and reservation.is_share:
            return Buffering.ALL
        if reservation and reservation.lowered_by:
            return max(wanted, self._spec.buffering_if_cut)
        return max(wanted, Buffering.OPENING) if self._may_fail_over else wanted

    def _output_limit(self, quirks: Quirks) -> int | None:
        """None leaves the request's own. A provider refuses a limit above the model's maximum, or past its context."""
        reservation, size, info = self._reservation, self._size, self._target.info
        if reservation is None or size is None or not (reservation.lowered_by or self._spec.purpose in _PROXYS_OWN):
            return None
        limit = min(reservation.output, info.max_output or reservation.output)
        if info.max_input and (size.output_limit is None or self._spec.purpose is Purpose.WRAP_UP):
            limit = min(limit, max(info.max_input - reservation.estimate.input.all_input * 102 // 100, _LEAST_ROOM))
        return limit if limit < quirks.refused_limit or size.has_own_limit else None

    def _without_refused(self, quirks: Quirks, outbound: Outbound, tried: set[str]) -> Quirks | None:
        """The quirks to try next, if the provider's error is about something that the proxy added."""
        received = self._relay.received() if self._relay else None
        if received is None or not received.is_bad_request:
            return None
        refused, added = self._context.client.api.refuses(received.body), outbound.additions
        if refused == "usage_option" and refused in added:
            return dataclasses.replace(quirks, refuses_usage_option=True)
        if refused == "cache_mark" and refused in added:
            return dataclasses.replace(quirks, refuses_cache_marks=True)
        mended = self._without_refused_limit(quirks, received.body, refused, tried) if "limit" in added else None
        if mended is None and "cache_mark" in added:
            # A mark also turns a text into a list of parts, so its refusal need not name it. This costs nothing to try,
            # and is remembered only if it helps.
            return dataclasses.replace(quirks, refuses_cache_marks=True)
        return mended

    def _without_refused_limit(
        self, quirks: Quirks, error: bytes, refused: Refusal | None, tried: set[str]
    ) -> Quirks | None:
        if self._limit is None:
            return None
        if refused == "limit_name" and refused not in tried:
            tried.add(refused)
            return dataclasses.replace(quirks, wants_other_limit_name=not quirks.wants_other_limit_name)
        name = self._target.quirks.wants_other_limit_name
        if refused == "limit_field":
            return dataclasses.replace(quirks, refused_limit=0, wants_other_limit_name=name)
        if refused == "limit_name" or finds_limit_too_large(error, self._limit):
            # It is above a maximum that no list has, such as a gateway's own, so the model can't reach it anyway.
            return dataclasses.replace(quirks, refused_limit=self._limit, wants_other_limit_name=name)
        return None

    def result(self) -> CallResult:
        seconds, reservation, metrics = time.monotonic() - self._began, self._reservation, self._context.runtime.metrics
        received = replace(
            self._relay.received() if self._relay else Received(),
            seconds=seconds,
            asked_for_stream=self._spec.payload.is_streamed,
        )
        if failure := self._failure:
            received = replace(
                received, broken=failure, was_sent=failure.code in ("upstream_broke", "upstream_timeout")
            )
        elif self._was_abandoned and self._relay is None:
            received = replace(received, was_sent=True)
        if self._size and self._size.cache_marks == "long":
            received = _with_long_writes(received)
        if self._context.reply.restorer:
            received = hide_in_reply(self._context, received)
        if received.status:
            metrics.upstream_duration.observe(seconds)
        if received.first_output is not None:
            metrics.first_token.observe(received.first_output - self._began)
        if reservation and self._limit and received.output > with_leeway(self._limit * reservation.estimate.choices):
            self._target.quirks.ignores_limit = True
        return CallResult(
            target=self._target,
            size=self._size,
            reservation=reservation,
            received=received,
            was_cut=self._was_cut(received),
            was_abandoned=self._was_abandoned,
        )

    def _was_cut(self, received: Received) -> bool:
        reservation = self._reservation
        if reservation is None or reservation.lowered_by is None or not received.succeeded:
            return False
        if received.stop:
            return self._guard is not None and self._guard.ran_out
        # Some servers call a reply complete that the limit cut. One that is far longer was not held to the limit.
        reserved = reservation.output
        is_at_limit = self._limit is not None and reserved <= received.output <= with_leeway(reserved)
        return received.parsed.cut or (self._context.client.api.hides_cuts and is_at_limit)


def _redirected(upstream: str, status: int) -> ProxyError:
    """A client would follow the redirect, and so call the provider past every policy and budget."""
    message = f"{upstream} answered with a redirect ({status}). Set its `url` to the provider's final one."
    return ProxyError(502, "upstream_redirected", message)

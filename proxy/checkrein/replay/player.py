"""Plays a recording, and reports what the policies would have saved and stopped."""

import dataclasses
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from checkrein.admin.operations import Grant, Operations
from checkrein.budget.prices.providers import Provider
from checkrein.config.load import Configuration
from checkrein.errors import ProxyError
from checkrein.pipeline.context import RequestOutcome
from checkrein.replay.meter import Meter, size_of
from checkrein.replay.offline import Offline
from checkrein.replay.recordings import Answered, BadRecording, Exchange, Recording
from checkrein.store.events import ResumeEvent, StopEvent
from checkrein.store.money import to_usd
from checkrein.upstream.interface import RecordedResponse, UpstreamRequest, UpstreamResponse
from checkrein.wire import APIS
from checkrein.wire.request import Request
from checkrein.wire.usage import BillingOptions, Usage
from checkrein.wire.views import ParsedResponse

_SESSION = "replay"
_THREADS = 16


@dataclass
class Figures:
    """`before` is the run as it was recorded. `after` has the edits, and ends at the stop."""

    calls_before: int = 0
    calls_after: int = 0
    tokens_before: int = 0
    tokens_after: int = 0
    cost_before: float = 0
    cost_after: float = 0
    usd_before: float = 0
    usd_after: float = 0
    saved_by_stop: int = 0
    saved: Counter[str] = field(default_factory=Counter)
    """Input tokens, by policy."""

    def add(self, other: "Figures") -> None:
        for name in Figures.__dataclass_fields__:
            if name == "saved":
                self.saved.update(other.saved)
            else:
                setattr(self, name, getattr(self, name) + getattr(other, name))


@dataclass
class Played(Figures):
    """What one recorded run came to in a replay."""

    id: str = ""
    model: str = ""
    priced: bool = True
    stop_reason: str | None = None
    stop_policy: str | None = None
    stop_detail: str | None = None
    stop_call: int | None = None
    """The number of the request that met the first stop, from 1."""
    decisions: list[dict[str, object]] = field(default_factory=list)
    """The edits and stops, as the journal has them."""


class _RecordedModel:
    def __init__(self) -> None:
        self.needs_marks: Callable[[str], bool] = lambda model: False
        """Whether a model's requests count as uncached unless they have cache marks."""
        self.answers: list[Answered] = []
        self.meter = Meter()
        self.recorded: Request | None = None
        """The request as the agent sent it, which needn't be read again if no policy changes it."""

    async def send(self, outgoing: UpstreamRequest) -> UpstreamResponse:
        answered = next((answer for answer in self.answers if answer.purpose == outgoing.purpose), None)
        recorded = self.recorded
        request = (
            recorded if recorded and recorded.body is outgoing.body else Request(APIS[outgoing.api], outgoing.body)
        )
        if answered is None:
            # Nobody asked the model this. A refusal leaves a withdrawn reply standing, and lets a mask stand in.
            return RecordedResponse(ParsedResponse(), 400)
        is_cached = self.is_cached(request, outgoing.model)
        read = self.meter.add(request, answered.parsed, outgoing.model, is_cached=is_cached)
        self.answers.remove(answered)
        used_cache = any(part.cache_read or part.cache_write for part in answered.parsed.bill)
        gained_marks = request.cache_marks and not (used_cache or (recorded and recorded.cache_marks))
        if gained_marks or answered.model not in ("", outgoing.model):
            answered = _billed_anew(answered, read if is_cached and (used_cache or gained_marks) else None)
        return RecordedResponse(_fitted(answered, outgoing, request.options.output_limit), answered.status)

    def is_cached(self, request: Request, model: str) -> bool:
        return bool(request.cache_marks) or not self.needs_marks(model)

    async def close(self) -> None:
        pass


def _billed_anew(answered: Answered, read_share: float | None) -> Answered:
    """For a call that now goes to another model, or has cache marks. None stands for no cache."""
    bill = []
    for part in answered.parsed.bill:
        read = round(part.all_input * (read_share or 0))
        written = 0 if read_share is None else part.all_input - read
        plain = part.all_input - read - written
        bill.append(
            Usage(input=plain, cache_read=read, cache_write=written, output=part.output, tool_uses=part.tool_uses)
        )
    return dataclasses.replace(answered, parsed=replace(answered.parsed, bill=tuple(bill)))


def _fitted(answered: Answered, outgoing: UpstreamRequest, limit: int | None) -> ParsedResponse:
    """The recorded reply, with its bill scaled to the request that the policies make now, and cut at its limit."""
    parsed = answered.parsed
    scale = outgoing.counted_input / answered.counted_input if answered.counted_input else 1
    kinds = ("input", "cache_read", "cache_write")
    bill = [
        replace(
            part,
            **{kind: round(getattr(part, kind) * scale) for kind in kinds},
            stated_usd=part.stated_usd if scale == 1 else None,
        )
        for part in parsed.bill
    ]
    cut = limit is not None and (bill[0].output if len(bill) == 1 else size_of(parsed)) > limit
    if cut and limit and len(bill) == 1:
        bill = [replace(bill[0], output=limit)]
    return replace(parsed, bill=tuple(bill), cut=parsed.cut or cut)


class Player:
    """Puts recorded runs through the pipeline, with the recording as the model."""

    def __init__(self, configuration: Configuration) -> None:
        settings = configuration.settings
        # Each run is a session by itself, and nothing of it needs keeping.
        changes = {"sessions": type(settings.sessions)(), "journal": type(settings.journal)()}
        self._model = _RecordedModel()
        self._offline = Offline(Configuration(settings.model_copy(update=changes), configuration.policies), self._model)
        self._offline.runtime.is_live = False
        self._offline.runtime.answer_to_pauses = "approved"  # What was recorded did happen.

    async def play(self, recording: Recording) -> Played:
        runtime, played = self._offline.runtime, Played(id=recording.id, model=recording.model)
        self._offline.start_afresh()
        operations, session = Operations(runtime.reservations.store), recording.caller.own(_SESSION)
        before, after = (Meter(_THREADS if recording.is_export else 1) for _ in range(2))
        self._model.meter = after
        # Only an export shows the marks that the agent set. A list of messages is taken to have been cached.
        self._model.needs_marks = self._needs_marks if recording.is_export else lambda model: False
        number, over, begun = 0, False, False
        for happening in recording.happenings:
            if isinstance(happening, Exchange):
                number += 1
                tokens = before.tokens
                if answer := next((answer for answer in happening.answers if not answer.purpose), None):
                    request = self._model.recorded = runtime.conversation_reader.request(happening.api, happening.body)
                    model = runtime.settings.aliases.get(request.model, request.model)
                    before.add(request, answer.parsed, model, is_cached=self._model.is_cached(request, model))
                calls = after.calls
                if not over:
                    begun = True
                    outcome = await self._request(recording, happening, played, number)
                    # What an agent did after a reply that it now doesn't get can't have happened.
                    was_answered = answer is not None and answer.status == 200
                    over = not happening.met_stop if outcome.stop else was_answered and outcome.result == "refused"
                if after.calls == calls:
                    played.saved_by_stop += before.tokens - tokens
            elif begun and isinstance(happening, StopEvent):
                await operations.stop(session)
            elif begun and isinstance(happening, ResumeEvent):
                await operations.resume(session, Grant(**happening.granted))  # type: ignore[arg-type]
        if begun:
            events = (await operations.export(session))["events"]
            played.decisions = [_decision(event) for event in events if event["type"] in ("edit", "stop", "refusal")]
        self._total(played, before, after)
        return played

    async def _request(self, recording: Recording, exchange: Exchange, played: Played, number: int) -> RequestOutcome:
        self._model.answers = list(exchange.answers)
        if (moment := exchange.time) is not None:
            self._offline.runtime.reservations.store.clock = lambda: moment
        exchanged = await self._offline.request(
            exchange.api, exchange.body, _SESSION, recording.caller, exchange.headers
        )
        outcome = exchanged.outcome
        if outcome.result == "refused" and isinstance(outcome.error, ProxyError) and outcome.error.policy:
            return outcome
        if outcome.error:
            raise BadRecording(f"request {number}: {str(outcome.error).rstrip('.')}")
        played.saved.update({policy: tokens for policy, tokens in outcome.tokens_saved.items() if tokens})
        if outcome.stop and played.stop_reason is None:
            played.stop_reason, played.stop_policy = outcome.stop.reason, outcome.stop.policy
            played.stop_detail, played.stop_call = outcome.stop.detail, number
        return outcome

    def _total(self, played: Played, before: Meter, after: Meter) -> None:
        played.calls_before, played.calls_after = before.calls, after.calls
        played.tokens_before, played.tokens_after = before.tokens, after.tokens
        own = self._offline.runtime.settings.aliases.get(played.model, played.model)
        rates = {model: self._input_rate(model) for model in (own, *before.costs, *after.costs)}
        played.priced = None not in rates.values()

        def cost(meter: Meter) -> float:
            """In tokens at the price of the run's own model. Where prices can't be compared, all count alike."""
            unit = rates[own] if played.priced else None
            return sum(cost * ((rates[model] or 0) / unit if unit else 1) for model, cost in meter.costs.items())

        def usd(meter: Meter) -> float:
            return to_usd(round(sum(cost * (rates[model] or 0) for model, cost in meter.costs.items())))

        played.cost_before, played.cost_after = round(cost(before), 2), round(cost(after), 2)
        if played.priced:
            played.usd_before, played.usd_after = usd(before), usd(after)

    def _input_rate(self, model: str) -> int | None:
        quote = self._offline.runtime.model_registry.quote(model, Provider(), BillingOptions(), 0)
        return quote.rates.input if quote else None

    def _needs_marks(self, model: str) -> bool:
        return self._offline.runtime.model_registry.info(model, Provider()).needs_cache_marks


def _decision(event: dict[str, object]) -> dict[str, object]:
    return {name: value for name, value in event.items() if name not in ("number", "time")}

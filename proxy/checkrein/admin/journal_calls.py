"""Reads a session's journal back as calls, each with its charge."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from checkrein.store.base import Store, decode
from checkrein.store.events import AnyEvent, CallEvent, EditEvent, Prompt, Tariff, UsageEvent
from checkrein.store.records import Charge

_PAGE = 1_000
# For a call with no prices of its own or of its model's. Most models' are in about this proportion.
_USUAL_TARIFF = Tariff(input=10, cache_read=1, cache_write=12, output=50)


class SettledCall(Struct, kw_only=True):
    """A call that has been charged."""

    number: int
    """Its place among the session's settled calls, from 1."""
    start: CallEvent | None
    usage: UsageEvent
    """A late bill is merged into the lost call's, which it corrects."""
    tariff: Tariff = _USUAL_TARIFF
    edits: Sequence[EditEvent] = ()
    """Those made in its thread since the call before it began."""

    @property
    def prompt(self) -> Prompt | None:
        return self.start.prompt if self.start else None

    @property
    def charge(self) -> Charge:
        return self.usage.charge

    @property
    def fees(self) -> int:
        return min(sum(self.tariff.fees.values()), self.charge.picos)

    def costs(self) -> list[int]:
        """Picodollars for plain input, cache reads, cache writes and output. With `fees`, they make up the charge."""
        charge, tariff = self.charge, self.tariff
        tokens = (charge.input, charge.cache_read, charge.cache_write, charge.output)
        rates = (tariff.input, tariff.cache_read, tariff.cache_write, tariff.output)
        listed = [count * rate for count, rate in zip(tokens, rates, strict=True)]
        return share_out(charge.picos - self.fees, listed if any(listed) else tokens)


def share_out(total: int, weights: Sequence[int]) -> list[int]:
    """Whole shares that add up to the total. If nothing has any weight, the last gets all."""
    whole, shares, so_far, given = sum(weights), [], 0, 0
    if not whole:
        return [*[0] * (len(weights) - 1), total]
    for weight in weights:
        so_far += weight
        shares.append(total * so_far // whole - given)
        given += shares[-1]
    return shares


async def read_journal(store: Store, session: str) -> list[AnyEvent]:
    events: list[AnyEvent] = []
    while page := await store.events(session, events[-1].number if events else 0, _PAGE):
        events += [decode(AnyEvent, raw) for raw in page]  # type: ignore[arg-type]
    return events


def settled_calls(events: Sequence[AnyEvent]) -> list[SettledCall]:
    """In the order in which they were settled."""
    calls: list[SettledCall] = []
    by_id: dict[str, SettledCall] = {}
    starts: dict[str, tuple[CallEvent, list[EditEvent]]] = {}
    edits: dict[int, list[EditEvent]] = {}
    for event in events:
        if isinstance(event, EditEvent):
            edits.setdefault(event.thread, []).append(event)
        elif isinstance(event, CallEvent):
            starts[event.call] = event, edits.pop(event.thread, []) if event.prompt else []
        elif isinstance(event, UsageEvent):
            if event.result == "late" and (lost := by_id.get(event.call)):
                charge = replace(event.charge)
                charge.add(lost.charge)
                lost.usage = replace(event, charge=charge)
            else:
                start, its_edits = starts.get(event.call, (None, []))
                by_id[event.call] = SettledCall(number=len(calls) + 1, start=start, usage=event, edits=its_edits)
                calls.append(by_id[event.call])
    of_model = {call.usage.model: call.usage.tariff for call in calls if call.usage.tariff}
    for call in calls:
        call.tariff = call.usage.tariff or replace(of_model.get(call.usage.model, _USUAL_TARIFF), cache="", fees={})
    return calls

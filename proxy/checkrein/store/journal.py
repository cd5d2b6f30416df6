"""The journal: each session's events, written in the same transaction as its totals."""

from collections.abc import Iterable, Sequence

from msgspec import Struct

from checkrein.store.base import Transaction, encode
from checkrein.store.records import Charge, Session
from checkrein.wire.views import Reading


class Event(Struct, tag_field="type", omit_defaults=True, kw_only=True):
    number: int = 0
    time: float = 0
    thread: int = 0


class KeptRequest(Struct, omit_defaults=True):
    """A request as digests of contents: the first `shared` items of the call `base`, then `items`."""

    fields: str
    tools: str
    items: list[str]
    base: str = ""
    shared: int = 0
    headers: dict[str, str] = {}
    system_field: bool = False
    """Whether the first item stands for a top-level system prompt."""


class CallEvent(Event, tag="call"):
    """A request arrived, or the proxy made an extra call."""

    call: str
    api: str
    model: str
    messages: int = 0
    purpose: str = ""
    """For an extra call: `retry`, `wrap_up` or `ask`. For a route that is not a model call: `other`."""
    estimated_input: int = 0
    counted_input: int = 0
    """By tiktoken alone."""
    output_limit: int | None = None
    """Set where a budget lowered it."""
    request: KeptRequest | None = None


class EditEvent(Event, tag="edit"):
    policy: str
    action: str
    message: int | None = None
    count: int = 1
    tokens_saved: int = 0
    shadow: bool = False


class UsageEvent(Event, tag="usage"):
    """A call was settled. A session's totals are the sum of these."""

    call: str
    model: str
    charge: Charge
    result: str
    """`ok`, `provider_error`, `failed`, `abandoned`, or `lost` with its process; `late` corrects a lost one."""
    status: int | None = None
    reply: Reading | None = None
    """With `journal.content`."""


class StopEvent(Event, tag="stop"):
    policy: str
    reason: str
    detail: str
    figures: dict[str, int | float] = {}
    form: str = ""
    """`message`, `wrap_up` or `error`; empty where no request met it."""
    shadow: bool = False


class ResumeEvent(Event, tag="resume"):
    granted: dict[str, int | float] = {}


class ConfigurationEvent(Event, tag="configuration"):
    """The policies that edit this thread have changed, and with them, once, what it sent before."""

    policies: list[str]


AnyEvent = CallEvent | EditEvent | UsageEvent | StopEvent | ResumeEvent | ConfigurationEvent


def save_session(transaction: Transaction, session: Session, events: Sequence[Event] = (), thread: int = 0) -> None:
    for event in events:
        session.events += 1
        event.number, event.time, event.thread = session.events, transaction.now, thread
        transaction.writes.events.append((session.id, session.events, encode(event)))
        if isinstance(event, EditEvent) and event.policy not in session.edited_by:
            session.edited_by.append(event.policy)
        elif isinstance(event, StopEvent) and event.policy not in session.stopped_by:
            session.stopped_by.append(event.policy)
    session.updated = transaction.now
    # A call in flight must find its session when it settles, however short the retention.
    keep = max(session.retention, 2 * 86_400) if session.held.calls else session.retention
    transaction.put(session.id, session, transaction.now + keep, rank=session.created)


def rebuild_totals(events: Iterable[Event]) -> Charge:
    total = Charge()
    for event in events:
        if isinstance(event, UsageEvent):
            total.add(event.charge)
    return total

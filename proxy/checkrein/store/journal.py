"""The journal: each session's events, written in the same transaction as its totals."""

from collections.abc import Iterable, Sequence

from checkrein.store.base import Transaction, encode
from checkrein.store.events import EditEvent, Event, StopEvent, UsageEvent
from checkrein.store.records import Charge, Session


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

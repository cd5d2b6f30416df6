"""What a request has gathered for the store, which goes in with whichever transaction comes next."""

from collections.abc import Callable
from typing import Generic

from msgspec.structs import replace

from checkrein.pipeline.passage import Passage
from checkrein.store.base import T, Transaction
from checkrein.store.events import CallEvent, Event
from checkrein.store.journal import save_session
from checkrein.store.records import Session, Thread

Work = Callable[[Transaction, Session, Thread, list[Event]], T]
"""Changes the session and the thread, and adds to the events."""


def call_event(passage: Passage, call: str, purpose: str = "") -> CallEvent:
    event = CallEvent(call, passage.api.name, passage.model, purpose=purpose)
    if not purpose:
        event.messages = len(passage.history.messages)
        event.request = passage.kept[0] if passage.kept else None
    return event


class Pending(Generic[T]):
    """Takes what is pending now. Called, it is the transaction that stores that together with `work`."""

    def __init__(self, passage: Passage, work: Work[T]) -> None:
        visit = passage.visit
        self._passage, self._work = passage, work
        self._events, self._contents = passage.events, passage.contents
        self._pins = list(visit.pins) if passage.pins_changed else None
        passage.events, passage.contents, passage.pins_changed = [], {}, False
        self._is_first, visit.is_new = visit.is_new, False
        self._moves_head = bool(visit.left_head) and not passage.announced

    def __call__(self, transaction: Transaction) -> T:
        visit, events = self._passage.visit, self._events.copy()
        session, thread = visit.unsaved() if self._is_first else visit.read(transaction)
        result = self._apply(transaction, session, thread, events)
        save_session(transaction, session, events, thread.number)
        return result

    def with_charge(self, transaction: Transaction, session: Session) -> list[Event]:
        """The same, for a transaction that has read the session and will save it."""
        events = self._events.copy()
        self._apply(transaction, session, self._passage.visit.read_thread(transaction), events)
        return events

    def _apply(self, transaction: Transaction, session: Session, thread: Thread, events: list[Event]) -> T:
        passage = self._passage
        visit, as_read = passage.visit, replace(thread)
        if self._moves_head and thread.head == visit.thread.head:
            visit.move_head(session)
        if self._pins is not None:
            visit.save_pins(transaction, thread, self._pins)
        if self._contents:
            transaction.writes.contents += [(session.id, name, content) for name, content in self._contents.items()]
        result = self._work(transaction, session, thread, events)
        thread.past_changed |= passage.past_changed
        if thread.number:
            thread.configuration = passage.runtime.editing
            for event in events:
                if passage.kept and isinstance(event, CallEvent) and event.request:
                    thread.kept = (event.call, *passage.kept[1:])
            if thread != as_read:
                visit.save_thread(transaction, thread)
        visit.session = session
        return result

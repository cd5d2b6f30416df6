"""What a request has gathered for the store, which goes in with whichever transaction comes next."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from checkrein.stages.passage import Passage
from checkrein.store.base import T, Transaction
from checkrein.store.journal import CallEvent, Event, save_session
from checkrein.store.records import Session, Thread

Work = Callable[[Transaction, Session, Thread, list[Event]], T]
"""Changes the session and the thread, and adds to the events."""


def call_event(passage: Passage, call: str, purpose: str = "") -> CallEvent:
    event = CallEvent(call, passage.api.name, passage.model, purpose=purpose)
    if not purpose:
        event.messages = len(passage.history.messages)
        event.request = passage.kept[0] if passage.kept else None
    return event


def with_pending(passage: Passage, work: Work[T]) -> Callable[[Transaction], T]:
    """Takes what is pending now, and returns the transaction that stores it together with `work`."""
    visit, editing = passage.visit, passage.engine.editing
    gathered: Sequence[Event] = passage.events
    contents, pins = passage.contents, list(visit.pins) if passage.pins_changed else None
    passage.events, passage.contents, passage.pins_changed = [], {}, False

    is_first, visit.is_new = visit.is_new, False
    moves_head = bool(visit.left_head) and not passage.announced

    def run(transaction: Transaction) -> T:
        session, thread = visit.unsaved() if is_first else visit.read(transaction)
        as_read = replace(thread)
        if moves_head and thread.head == visit.thread.head:
            visit.move_head(session)
        events = list(gathered)
        if pins is not None:
            visit.save_pins(transaction, thread, pins)
        transaction.writes.contents += [(session.id, name, content) for name, content in contents.items()]
        result = work(transaction, session, thread, events)
        thread.past_changed |= passage.past_changed
        if thread.number:
            thread.configuration = editing
            for event in events:
                if isinstance(event, CallEvent) and event.request and passage.kept:
                    thread.kept = (event.call, *passage.kept[1:])
            if thread != as_read:
                visit.save_thread(transaction, thread)
        save_session(transaction, session, events, thread.number)
        visit.session = session
        return result

    return run

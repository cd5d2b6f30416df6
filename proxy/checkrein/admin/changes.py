"""What the proxy changed: the texts that `journal.content` keeps, and whether the model saw each.

An edit is journaled when it is made. Whether its text reached the model shows only later: another policy may edit it
again, or the request may be stopped or fail. So that is worked out here, from the events that follow.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from checkrein.admin.journal_calls import read_journal
from checkrein.admin.reports import Report, event_report
from checkrein.store.base import Store
from checkrein.store.events import AnyEvent, CallEvent, EditEvent, UsageEvent, content_names

_SHOWN_CHARACTERS = 100_000
_INTERNAL_FIELDS = ("prompt", "tariff")

_Text = tuple[int, int, str]
"""One kept text: its event's number, its place among that event's texts, and `before`, `after` or `note`."""


async def event_reports(store: Store, session: str, events: Sequence[AnyEvent]) -> list[Report]:
    """Some of a session's events, as the admin API gives them."""
    names = content_names(events)
    contents = await store.contents(session, sorted(names)) if names else {}
    has_texts = any(getattr(event, "texts", None) or getattr(event, "note", None) for event in events)
    seen = set(_seen_texts(await read_journal(store, session))) if has_texts else set()
    reports = []
    for event in events:
        report = {name: value for name, value in event_report(event, contents).items() if name not in _INTERNAL_FIELDS}
        if isinstance(event, CallEvent):
            report["note"] = _text_report(contents, event.note, seen=(event.number, 0, "note") in seen)
        elif isinstance(event, EditEvent):
            report["texts"] = [
                {
                    "message": text.message,
                    "before": _text_report(contents, text.before, seen=(event.number, place, "before") in seen),
                    "after": _text_report(contents, text.after, seen=(event.number, place, "after") in seen),
                }
                for place, text in enumerate(event.texts)
            ]
        reports.append(report)
    return reports


def _text_report(contents: Mapping[str, bytes], name: str, *, seen: bool) -> Report | None:
    if name not in contents:
        return None
    text = contents[name].decode()
    return {"text": text[:_SHOWN_CHARACTERS], "seen": seen, "cut": max(len(text) - _SHOWN_CHARACTERS, 0)}


def _seen_texts(events: Sequence[AnyEvent]) -> Iterator[_Text]:
    """A call that is in flight counts as having reached the model. One that ended with no tokens does not."""
    usages = (event for event in events if isinstance(event, UsageEvent))
    unread = {usage.call for usage in usages if usage.result not in ("ok", "late") and not usage.charge.tokens}
    unsent: defaultdict[int, list[EditEvent]] = defaultdict(list)
    sent_messages: dict[int, int] = {}
    messages: dict[int, int] = {}
    for event in events:
        thread = event.thread
        if isinstance(event, EditEvent) and event.texts:
            for place, text in enumerate(event.texts):
                if text.is_past and text.message < sent_messages.get(thread, text.message + 1):
                    made = (each for edit in unsent[thread] if not edit.shadow for each in edit.texts)
                    if not any((each.message, each.after) == (text.message, text.before) for each in made):
                        yield event.number, place, "before"
            unsent[thread].append(event)
        elif isinstance(event, CallEvent) and event.purpose not in ("ask", "other"):
            messages[thread] = event.messages or messages.get(thread, 0)
            sent_messages.setdefault(thread, 0)
            if event.upstream and event.call not in unread:  # A request that was stopped has no upstream.
                sent_messages[thread] = messages[thread]
                yield event.number, 0, "note"
                yield from _final_texts(unsent.pop(thread, []))


def _final_texts(edits: Sequence[EditEvent]) -> Iterator[_Text]:
    """Of the texts of these edits, those that were in the request when the last had been made."""
    real = [text for edit in edits if not edit.shadow for text in edit.texts]
    removed = {text.message for text in real if not text.after}
    replaced = {(text.message, text.before) for text in real}
    last = {text.message: text.after for text in real if text.before}
    for edit in edits:
        for place, text in enumerate(edit.texts):
            for side, name in (("before", text.before), ("after", "" if edit.shadow else text.after)):
                is_final = (text.message, name) not in replaced or last.get(text.message) == name
                if name and is_final and text.message not in removed:
                    yield edit.number, place, side

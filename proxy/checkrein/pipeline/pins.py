"""Pins: edits that are stored with the address of their message, and made again on every later turn."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from checkrein.api.history import History, Message
from checkrein.api.policy import Notice
from checkrein.api.verdicts import Edit, Note, Remove, Reorder, Replace
from checkrein.pipeline.passage import Passage
from checkrein.plugins.configured import ConfiguredPolicy
from checkrein.store.records import Pin
from checkrein.tokens.count import count_tokens

NOTE_MARK = "[checkrein]"

# A thread whose history lives at the provider can't tell which of its pins still have a message.
_MOST_BLIND_PINS = 64


def change_messages(passage: Passage, changed: Mapping[int, Message]) -> None:
    history = passage.history
    passage.edited.update(changed)
    messages = list(history.messages)
    for index, message in changed.items():
        messages[index] = message
    steps = [
        replace(step, result=changed[step.result.index]) if step.result and step.result.index in changed else step
        for step in history.steps
    ]
    passage.history = History(tuple(messages), tuple(steps), history.attended)


def placed_pins(passage: Passage) -> list[tuple[int, Pin]]:
    """The pins that are in force, each with the index of its message."""
    if not passage.visit.pins:
        return []
    places = passage.conversation.places()
    found = ((places.get((pin.digest, pin.occurrence)), pin) for pin in passage.visit.pins if not pin.shadow)
    return [(index, pin) for index, pin in found if index is not None]


def apply_pins(passage: Passage) -> None:
    """Drops the pins whose message or policy is gone, and applies the others."""
    visit, policies = passage.visit, passage.runtime.by_name
    # The pin of a wrap-up's note belongs to no policy.
    kept = [
        pin
        for pin in visit.pins
        if not pin.policy or (pin.policy in policies and policies[pin.policy].shadow == pin.shadow)
    ]
    passage.past_changed |= len(kept) < len(visit.pins)
    if passage.conversation.partial:
        kept = kept[-_MOST_BLIND_PINS:]
    else:
        present = passage.conversation.places()
        kept = [pin for pin in kept if (pin.digest, pin.occurrence) in present]
    passage.pins_changed = len(kept) < len(visit.pins)
    visit.pins = kept
    _apply(passage, placed_pins(passage))


def _edited(message: Message, pin: Pin) -> Message:
    if pin.action == "remove":
        return replace(message, text="", removed=True)
    return replace(message, text=pin.text, replaced=True) if pin.action == "replace" else message


def _apply(passage: Passage, pins: Sequence[tuple[int, Pin]]) -> None:
    changed: dict[int, Message] = {}
    for index, pin in pins:
        before = changed.get(index) or passage.history.messages[index]
        after = _edited(before, pin)
        if after is not before:
            changed[index] = after
            passage.changed_by(pin.policy, before.tokens - after.tokens)
        elif pin.policy:
            passage.changed_by(pin.policy, -count_tokens(pin.text))
    if changed:
        change_messages(passage, changed)


class Editor:
    """Carries out the edits that one policy returned from `before_call`."""

    def __init__(self, passage: Passage, policy: ConfiguredPolicy) -> None:
        self._passage = passage
        self._policy = policy
        self._own = {
            (pin.action, pin.key or (pin.digest, pin.occurrence)): pin
            for pin in passage.visit.pins
            if pin.policy == policy.name
        }
        self._new: list[tuple[int, Pin]] = []

    def carry_out(self, edits: Sequence[Edit]) -> None:
        for edit in edits:
            if isinstance(edit, Note):
                self._note(edit)
            elif isinstance(edit, Replace):
                self._replace(edit)
            elif isinstance(edit, Remove):
                self._remove(edit)
            else:
                self._reorder(edit)
        if not self._policy.shadow:
            _apply(self._passage, self._new)

    def _current(self, message: Message) -> Message:
        messages = self._passage.history.messages
        if not 0 <= message.index < len(messages) or messages[message.index].digest != message.digest:
            raise ValueError("an edit names a message that is not in this call's history")
        return messages[message.index]

    def _is_editable(self, message: Message) -> bool:
        return bool(self._passage.conversation.segments[message.index].source.field) and not message.removed

    def _pin(self, message: Message, pin: Pin) -> None:
        passage, shadow = self._passage, self._policy.shadow
        pin.occurrence, pin.shadow = passage.conversation.address(message.index)[1], shadow
        slot = (pin.action, pin.key or (pin.digest, pin.occurrence))
        saved = -count_tokens(pin.text) if pin.action == "note" else message.tokens - _edited(message, pin).tokens
        pin.text = "" if shadow else pin.text
        old = self._own.get(slot)
        if old == pin:
            return
        if old is not None:
            passage.visit.pins.remove(old)
            if old.action == "note" and not shadow:
                passage.changed_by(old.policy, count_tokens(old.text))
        self._own[slot] = pin
        self._new.append((message.index, pin))
        passage.visit.pins.append(pin)
        passage.pins_changed = True
        passage.past_changed |= not shadow and message.index < passage.fingerprint.reply.stop
        passage.record(self._policy, pin.action, message.index, saved)

    def _note(self, note: Note) -> None:
        passage, key = self._passage, note.key or note.text
        if note.at is not None:
            target: Message | None = self._current(note.at)
        elif ("note", key) in self._own or (passage.visit.repeat and not passage.visit.thread.stop):
            return  # On a repeat, the note would change what was sent. It can wait for the next turn.
        else:
            fresh = reversed(passage.history.messages[passage.fingerprint.reply.stop :])
            target = next(
                (message for message in fresh if message.kind != "system" and self._is_editable(message)), None
            )
        if target is not None and self._is_editable(target):
            self._pin(target, Pin("note", self._policy.name, target.digest, 0, note.text, key))
            if note.at is None and not self._policy.shadow:
                passage.notices.append(Notice(self._policy.name, note.text))

    def _replace(self, edit: Replace) -> None:
        message = self._current(edit.message)
        if edit.text != message.text and self._is_editable(message):
            self._pin(message, Pin("replace", self._policy.name, message.digest, 0, edit.text))

    def _remove(self, edit: Remove) -> None:
        passage = self._passage
        turns = {step.turn for step in edit.steps}
        if passage.conversation.partial:
            return  # The calls are at the provider, which would miss their results.
        for message in passage.history.messages:
            if (
                message.turn in turns
                and message.kind in ("assistant", "tool_result", "machine")
                and not message.removed
            ):
                self._pin(message, Pin("remove", self._policy.name, message.digest, 0))

    def _reorder(self, edit: Reorder) -> None:
        passage, conversation = self._passage, self._passage.conversation
        results = [message for message in map(self._current, edit.results) if not message.removed]
        if any(message.kind != "tool_result" or message.turn != results[0].turn for message in results):
            raise ValueError("Reorder takes the tool results of one turn")
        order = [(conversation.items[result.index], conversation.segments[result.index].part) for result in results]
        if order == sorted(order) or len(set(order)) < len(order):
            return
        if max(result.index for result in results) >= passage.visit.seen:
            passage.record(self._policy, "reorder", min(result.index for result in results))
        if not self._policy.shadow:
            passage.draft.orders.append(order)
            passage.changed_by(self._policy.name)

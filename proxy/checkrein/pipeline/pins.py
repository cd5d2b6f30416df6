"""Pins: edits that are stored with the address of their message, and made again on every later turn."""

from collections.abc import Sequence

from msgspec.structs import replace

from checkrein.api.history import Message
from checkrein.api.policy import Notice
from checkrein.api.verdicts import Edit, Note, Remove, Reorder, Replace
from checkrein.pipeline.context import RequestContext
from checkrein.pipeline.prepared import PreparedRequest
from checkrein.plugins.configured import ConfiguredPolicy
from checkrein.store.records import Pin, PinAction
from checkrein.tokens.count import count_tokens
from checkrein.wire.draft import Place

# A thread whose history lives at the provider can't tell which of its pins still have a message.
_MOST_BLIND_PINS = 64


def apply_stored_pins(context: RequestContext, prepared: PreparedRequest) -> PreparedRequest:
    """Drops the pins whose message or policy is gone, and applies the others."""
    stored, policies, conversation = prepared.resolved.pins, context.runtime.by_name, prepared.request.conversation
    # The pin of a wrap-up's note belongs to no policy.
    kept = [
        pin
        for pin in stored
        if not pin.policy or (pin.policy in policies and policies[pin.policy].shadow == pin.shadow)
    ]
    if len(kept) < len(stored):
        prepared = replace(prepared, past_changed_by=(*prepared.past_changed_by, "configuration"))
    if conversation.partial:
        kept = kept[-_MOST_BLIND_PINS:]
    else:
        present = conversation.places()
        kept = [pin for pin in kept if (pin.digest, pin.occurrence) in present]
    if len(kept) < len(stored):
        context.pending.pins = kept
    prepared = replace(prepared, pins=kept)
    return _apply(prepared, prepared.placed_pins())


def _edited(message: Message, pin: Pin) -> Message:
    if pin.action == "remove":
        return replace(message, text="", removed=True)
    return replace(message, text=pin.text, replaced=True) if pin.action == "replace" else message


def _apply(prepared: PreparedRequest, pins: Sequence[tuple[int, Pin]]) -> PreparedRequest:
    changed: dict[int, Message] = {}
    savings = []
    for index, pin in pins:
        before = changed.get(index) or prepared.history.messages[index]
        after = _edited(before, pin)
        if after is not before:
            changed[index] = after
            savings.append((pin.policy, before.tokens - after.tokens))
        elif pin.policy:
            savings.append((pin.policy, -count_tokens(pin.text)))
    return prepared.with_messages(changed).with_savings(savings)


class PinEditor:
    """Carries out the edits that one policy returned from `before_call`."""

    def __init__(self, context: RequestContext, prepared: PreparedRequest, policy: ConfiguredPolicy) -> None:
        self._context = context
        self._prepared = prepared
        self._policy = policy
        self._conversation = prepared.request.conversation
        self._first_new = prepared.request.fingerprint.reply.stop
        self._pins = list(prepared.pins)
        self._own = {_slot(pin): pin for pin in prepared.pins if pin.policy == policy.name}
        self._added: list[tuple[int, Pin]] = []
        self._savings: list[tuple[str, int]] = []
        self._notices: list[Notice] = []
        self._orders: list[Sequence[Place]] = []

    def apply(self, edits: Sequence[Edit]) -> PreparedRequest:
        for edit in edits:
            if isinstance(edit, Note):
                self._note(edit)
            elif isinstance(edit, Replace):
                self._replace(edit)
            elif isinstance(edit, Remove):
                self._remove(edit)
            else:
                self._reorder(edit)
        prepared = self._prepared
        if self._added:
            self._context.pending.pins = self._pins
            prepared = replace(prepared, pins=self._pins)
        if self._policy.shadow:
            return prepared
        if any(index < self._first_new for index, _ in self._added):
            prepared = replace(prepared, past_changed_by=(*prepared.past_changed_by, self._policy.name))
        prepared = replace(
            prepared, notices=(*prepared.notices, *self._notices), orders=(*prepared.orders, *self._orders)
        )
        return _apply(prepared.with_savings(self._savings), self._added)

    def _current(self, message: Message) -> Message:
        messages = self._prepared.history.messages
        if not 0 <= message.index < len(messages) or messages[message.index].digest != message.digest:
            raise ValueError("an edit names a message that is not in this call's history")
        return messages[message.index]

    def _is_editable(self, message: Message) -> bool:
        return bool(self._conversation.segments[message.index].source.field) and not message.removed

    def _pin(self, message: Message, action: PinAction, text: str = "", key: str = "") -> None:
        policy = self._policy
        digest, occurrence = self._conversation.address(message.index)
        pin = Pin(action, policy.name, digest, occurrence, text=text, key=key, shadow=policy.shadow)
        saved = -count_tokens(text) if action == "note" else message.tokens - _edited(message, pin).tokens
        if policy.shadow:
            pin.text = ""
        old = self._own.get(_slot(pin))
        if old == pin:
            return
        if old is not None:
            self._pins.remove(old)
            if old.action == "note":
                self._savings.append((old.policy, count_tokens(old.text)))
        self._own[_slot(pin)] = pin
        self._added.append((message.index, pin))
        self._pins.append(pin)
        before, after = None if action == "note" else message.text, None if action == "remove" else text
        self._context.record_action(policy, action, message.index, saved, before=before, after=after)

    def _note(self, note: Note) -> None:
        resolved, key = self._prepared.resolved, note.key or note.text
        if note.at is not None:
            target: Message | None = self._current(note.at)
        elif ("note", key) in self._own or (resolved.repeat and not resolved.thread.stop):
            return  # On a repeat, the note would change what was sent. It can wait for the next turn.
        else:
            new = reversed(self._prepared.history.messages[self._first_new :])
            target = next((message for message in new if message.kind != "system" and self._is_editable(message)), None)
        if target is not None and self._is_editable(target):
            self._pin(target, "note", note.text, key)
            if note.at is None:
                self._notices.append(Notice(self._policy.name, note.text))

    def _replace(self, edit: Replace) -> None:
        message = self._current(edit.message)
        if edit.text != message.text and self._is_editable(message):
            self._pin(message, "replace", edit.text)

    def _remove(self, edit: Remove) -> None:
        if self._conversation.partial:
            return  # The calls are at the provider, which would miss their results.
        turns = {step.turn for step in edit.steps}
        for message in self._prepared.history.messages:
            is_a_persons = message.kind not in ("assistant", "tool_result", "machine")
            if message.turn in turns and not is_a_persons and not message.removed:
                self._pin(message, "remove")

    def _reorder(self, edit: Reorder) -> None:
        conversation = self._conversation
        results = [message for message in map(self._current, edit.results) if not message.removed]
        if any(message.kind != "tool_result" or message.turn != results[0].turn for message in results):
            raise ValueError("Reorder takes the tool results of one turn")
        order = [(conversation.items[result.index], conversation.segments[result.index].part) for result in results]
        if order == sorted(order) or len(set(order)) < len(order):
            return
        if max(result.index for result in results) >= self._prepared.resolved.seen:
            self._context.record_action(self._policy, "reorder", min(result.index for result in results))
        self._orders.append(order)
        self._savings.append((self._policy.name, 0))


def _slot(pin: Pin) -> tuple[str, str | tuple[str, int]]:
    """A policy has at most one pin in each slot."""
    return pin.action, pin.key or (pin.digest, pin.occurrence)

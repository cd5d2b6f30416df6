"""Puts secrets back in a reply, as the last step before the client.

A stream may split a placeholder anywhere. So an event whose text ends in what may be the start of one is held, with
those behind it, until the next fragment of the same text decides. If it is one, its start moves into that fragment:

    from the provider   "key=MASK"   "ED_SECRET_01"   "23456789abcdef;"
    to the client       "key="       ""               "the-real-key;"

No event is added or dropped, and one that doesn't change keeps its bytes. Any string under a `delta` counts as a
fragment, so this holds for kinds of event that are not known yet.

Reasoning keeps its placeholders, since a signature may cover it. A placeholder that can't be restored fails the
request, unless it is in prose that the agent won't act on.
"""

import re
from collections.abc import Hashable, Iterator
from typing import Any

from msgspec import Struct

from checkrein.errors import ProxyError
from checkrein.masking.vault import DIGITS, LOST, PLACEHOLDER, PREFIX, Vault, json_escaped
from checkrein.wire import sse
from checkrein.wire.nesting import check_depth
from checkrein.wire.rawjson import Json, as_objects, as_text, dumps, loads_exact

_STARTS = "|".join(PREFIX[:length] for length in range(1, len(PREFIX)))
_UNFINISHED = re.compile(rf"(?:{_STARTS}|{PREFIX}[0-9a-f]{{0,{DIGITS - 1}}})\Z")
_OF_NOTE = re.compile(rf'{PREFIX}|(?:{_STARTS})"'.encode())
_LONGEST = len(PREFIX) + DIGITS

_PROSE = frozenset(["text", "content", "refusal", "transcript", "message", "cited_text", "title"])
_PROSE_DELTAS = ("text.delta", "refusal.delta", "transcript.delta")
_JSON_TEXT = ("arguments", "partial_json")
_ARGUMENTS = frozenset(["input", "args", "arguments", "action", "operation"])
_REASONING = ("thinking", "redacted_thinking", "reasoning", "response.reasoning", "thought")
_NOT_FRAGMENTS = frozenset(["id", "type", "role", "name", "signature", "stop_reason", "stop_sequence"])
_PLACES = ("index", "output_index", "content_index", "command_index", "jsonPath")
_ENDINGS = (".done", "stop")


class _Slot(Struct, frozen=True, kw_only=True):
    """Where a string is in a reply, and what kind of string it is."""

    holder: Any
    key: str | int
    is_json: bool
    is_prose: bool
    stream: tuple[Hashable, ...] | None
    """Equal for the fragments of one text, and None for a whole one. It begins with its block, item or choice."""


def _slots(
    node: Any, name: str = "", places: tuple[str, ...] = (), *, in_delta: bool = False, in_call: bool = False
) -> Iterator[_Slot]:
    kind = ""
    if isinstance(node, dict) and not in_call:
        kind = as_text(node.get("type"))
        if kind.startswith(_REASONING) or node.get("thought") is True:
            return
        named = [str(node[key]) for key in _PLACES if key in node]
        places = (*places, *(named or (["0"] if name in ("choices", "candidates") else ())))
    for key, value in list(node.items() if isinstance(node, dict) else enumerate(node)):
        own = key if isinstance(key, str) else name
        if not in_call and own.startswith(_REASONING):
            continue
        if isinstance(value, dict | list):
            is_delta = in_delta or own in ("delta", "content_block")
            opens_call = own in _ARGUMENTS and isinstance(value, dict)
            yield from _slots(value, own, places, in_delta=is_delta, in_call=in_call or opens_call)
        elif isinstance(value, str) and in_call:
            yield _Slot(holder=node, key=key, is_json=False, is_prose=False, stream=None)
        elif isinstance(value, str):
            is_part = own == "stringValue" or (own == "text" and name in ("parts", "choices"))
            is_fragment = is_part or own == "delta" or (in_delta and own not in _NOT_FRAGMENTS)
            yield _Slot(
                holder=node,
                key=key,
                is_json=own in _JSON_TEXT or (own == "delta" and "arguments" in kind),
                is_prose=own in _PROSE or (own == "delta" and kind.endswith(_PROSE_DELTAS)),
                stream=(places[:1], places, own, kind if own == "delta" else "") if is_fragment else None,
            )


def _ended(event: Json) -> list[tuple[str, ...]]:
    """The blocks, items or choices that this event ends."""
    if as_text(event.get("type")).endswith(_ENDINGS):
        return [tuple(str(event[key]) for key in _PLACES if key in event)[:1]]
    choices = as_objects(event.get("choices") or event.get("candidates"))
    return [(str(each.get("index", 0)),) for each in choices if each.get("finish_reason") or each.get("finishReason")]


def _parsed(raw: bytes) -> Any:
    try:
        check_depth(raw, 0)
        value = loads_exact(raw.removeprefix(b"\xef\xbb\xbf"))
    except (ValueError, ProxyError):
        return None
    return value if isinstance(value, dict | list) else None


class _Event:
    def __init__(self, raw: bytes) -> None:
        self.raw = raw
        self.data = _parsed(sse.event_data(raw))
        self.has_changed = False

    def encode(self) -> bytes:
        if not self.has_changed:
            return self.raw
        lines = self.raw.removeprefix(b"\xef\xbb\xbf").splitlines()
        others = [line for line in lines if line and not line.startswith(b"data:")]
        return b"\n".join([*others, b"data: " + dumps(self.data), b"", b""])


class _Tail(Struct, frozen=True):
    """The end of a fragment, which may be the start of a placeholder."""

    text: str
    slot: _Slot
    event: _Event


class Restorer:
    """Restores one reply, whole or streamed, from its caller's vault."""

    def __init__(self, vault: Vault, policy: str) -> None:
        self.vault = vault
        self.literals: set[str] = set()
        """Text in the request that only looks like a placeholder, and may come back as it is."""
        self.text_is_action = True
        self.text_is_json = False
        self.is_proxys_own = False
        """Whether the reply is a stop's, whose quote of the conversation may cut a placeholder short."""
        self._policy = policy
        self._has_given_up = False
        self._splitter = sse.Splitter()
        self._held: list[_Event] = []
        self._tails: dict[tuple[Hashable, ...], _Tail] = {}

    def unknown(self, text: str) -> list[str]:
        found = dict.fromkeys(PLACEHOLDER.findall(text))
        return [each for each in found if self.vault.value(each) is None and each not in self.literals]

    def whole(self, body: bytes, *, is_error: bool) -> bytes:
        if self._has_given_up or PREFIX.encode() not in body:
            return body
        if is_error:
            return self._text(body.decode(errors="replace"), is_json=True, may_lose=True).encode(errors="replace")
        if (value := _parsed(body)) is not None:
            return self._document(value)
        lines = body.split(b"\n")
        values = [_parsed(line) for line in lines]
        if all(value is not None or not line.strip() for line, value in zip(lines, values, strict=True)):
            return b"\n".join(b"" if value is None else self._document(value) for value in values)
        return self._text(body.decode(errors="surrogateescape")).encode(errors="surrogateescape")

    def _document(self, value: Any) -> bytes:
        for slot in _slots(value):
            slot.holder[slot.key] = self._in_slot(slot, slot.holder[slot.key])
        self._rename(value)
        return dumps(value)

    def _rename(self, node: Any) -> bool:
        """Restores the names of members. Returns whether any changed."""
        if not isinstance(node, dict):
            return isinstance(node, list) and sum(map(self._rename, node)) > 0
        has_changed = any(PREFIX in key for key in node)
        if has_changed:
            renamed = {self._text(key): member for key, member in node.items()}
            node.clear()
            node.update(renamed)
        return sum(map(self._rename, node.values())) > 0 or has_changed

    def feed(self, chunk: bytes) -> bytes:
        """Takes the next bytes of a stream, and returns those that can go out."""
        passing = []
        for raw in self._splitter.feed(chunk):
            if (self._held or _OF_NOTE.search(raw)) and not _is_keep_alive(raw):
                self._take(_Event(raw))
                passing += self._release()
            else:
                passing.append(raw)
        return b"".join(passing)

    def end(self, chunk: bytes) -> bytes:
        if self._has_given_up:
            return chunk
        passing = self.feed(chunk)
        if rest := self._splitter.rest:
            self._splitter = sse.Splitter()
            self._take(_Event(rest))
        for stream in list(self._tails):
            self._settle(stream)
        return b"".join([passing, *self._release()])

    def give_up(self) -> None:
        """For a reply that ends in the proxy's own error, which may name a placeholder."""
        self._splitter, self._held, self._tails = sse.Splitter(), [], {}
        self._has_given_up = True

    def _take(self, event: _Event) -> None:
        self._held.append(event)
        if event.data is None:
            if PREFIX.encode() in event.raw:
                event.raw = self.whole(event.raw, is_error=True)
            return
        for slot in _slots(event.data):
            text = given = slot.holder[slot.key]
            if slot.stream is None:
                restored = self._in_slot(slot, text)
            else:
                text = self._carried(slot.stream, text) + text
                unfinished = _UNFINISHED.search(text, max(len(text) - _LONGEST, 0))
                tail = unfinished[0] if unfinished else ""
                restored = self._in_slot(slot, text[: len(text) - len(tail)]) + tail
                if tail:
                    self._tails[slot.stream] = _Tail(tail, slot, event)
            if restored != given:
                slot.holder[slot.key], event.has_changed = restored, True
        if PREFIX.encode() in event.raw:
            event.has_changed |= self._rename(event.data)
        ended = _ended(event.data) if isinstance(event.data, dict) else []
        for stream in [stream for stream in self._tails if stream[0] in ended]:
            self._settle(stream)

    def _carried(self, stream: tuple[Hashable, ...], fragment: str) -> str:
        """Takes the tail out of the text's last fragment, if this one goes on with it."""
        tail = self._tails.get(stream)
        if tail is None or not fragment:
            return ""
        joined = tail.text + fragment[:_LONGEST]
        if not (joined.startswith(PREFIX) or PREFIX.startswith(joined)):
            del self._tails[stream]
            return ""
        self._replace(self._tails.pop(stream), "")
        return tail.text

    def _settle(self, stream: tuple[Hashable, ...]) -> None:
        """Its text has ended with the tail."""
        tail = self._tails.pop(stream)
        if (restored := self._in_slot(tail.slot, tail.text)) != tail.text:
            self._replace(tail, restored)

    @staticmethod
    def _replace(tail: _Tail, text: str) -> None:
        holder, key = tail.slot.holder, tail.slot.key
        holder[key] = holder[key].removesuffix(tail.text) + text
        tail.event.has_changed = True

    def _release(self) -> list[bytes]:
        count = min((self._held.index(tail.event) for tail in self._tails.values()), default=len(self._held))
        released, self._held = self._held[:count], self._held[count:]
        return [event.encode() for event in released]

    def _in_slot(self, slot: _Slot, text: str) -> str:
        if PREFIX not in text:
            return text
        is_json = slot.is_json or (slot.is_prose and self.text_is_json)
        return self._text(text, is_json=is_json, may_lose=slot.is_prose and not self.text_is_action)

    def _text(self, text: str, *, is_json: bool = False, may_lose: bool = False) -> str:
        def restored(found: re.Match[str]) -> str:
            if (value := self.vault.value(found[0])) is not None:
                return json_escaped(value) if is_json else value
            if found[0] in self.literals:
                return found[0]
            if may_lose or self.is_proxys_own:
                return LOST
            message = (
                f"The model's reply has {found[0]}, which stands for no secret that this caller has sent. The reply is"
                " withheld, since the agent might write that over a real secret. Have the agent read the secret again."
            )
            raise ProxyError(502, "placeholder_not_restored", message, policy=self._policy)

        return PLACEHOLDER.sub(restored, text)


def _is_keep_alive(event: bytes) -> bool:
    return event == sse.KEEP_ALIVE or event.startswith(b"event: ping\n") or not event.strip()

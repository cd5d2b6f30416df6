"""A streamed reply of the Chat Completions API."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from checkrein.wire import sse
from checkrein.wire.api import EventKind, StreamReader
from checkrein.wire.chat.reply import KNOWN_TYPES, arguments_of, other_call, other_fields, reasoning_of
from checkrein.wire.content import read_content
from checkrein.wire.openai_usage import merge_usage, openai_bill
from checkrein.wire.rawjson import (
    Json,
    as_name,
    as_object,
    as_objects,
    as_text,
    loads_object,
)
from checkrein.wire.unknown_output import merge_delta
from checkrein.wire.views import ParsedResponse, RawToolCall


def events_of(body: Json, *, usage: bool) -> list[Json]:
    head = {"id": body["id"], "object": "chat.completion.chunk", "created": body["created"], "model": body["model"]}
    choice = body["choices"][0]
    delta = {"role": "assistant", "content": choice["message"]["content"]}
    if calls := choice["message"].get("tool_calls"):
        delta["tool_calls"] = [{"index": index, **call} for index, call in enumerate(calls)]
    events = [
        {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]},
        {**head, "choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]},
    ]
    return [*events, {**head, "choices": [], "usage": body["usage"]}] if usage else events


def continuation(sent: Sequence[Json], fresh: Sequence[Json]) -> list[Json]:
    known = next((event["id"] for event in sent if event.get("id")), None)
    gap = "\n\n" if any(_delta(choice).get("content") for event in sent for choice in _choices(event)) else ""
    for event in fresh:
        if known:
            event["id"] = known
        for delta in map(_delta, _choices(event)):
            delta.pop("role", None)  # The official client would join two roles into one word.
            if as_text(delta.get("content")):
                delta["content"], gap = gap + delta["content"].removeprefix(gap), ""
    return list(fresh)


def _choices(event: Json) -> list[Json]:
    return as_objects(event.get("choices"))


def _delta(choice: Json) -> Json:
    return as_object(choice.get("delta"))


class _Call:
    def __init__(self, kind: str) -> None:
        self.id = ""
        self.name = ""
        self.arguments: list[str] = []
        self.named_again = False
        """Whether its name has come again since its last arguments, which may have been the next call's opening."""
        self.kind = kind
        self.other_fields: Json = {}
        """With `kind`: what stands for the name and the arguments in a call of an unknown type."""

    def is_whole(self) -> bool:
        if not "".join(self.arguments[-3:]).rstrip().endswith("}"):
            return False
        return loads_object("".join(self.arguments).encode(errors="replace")) is not None

    def differs_in_type(self, unknown_type: str) -> bool:
        """Whether a delta must open another call. `unknown_type` is its type, or empty if it names a function."""
        if unknown_type:
            return unknown_type != self.kind and bool(self.name or self.other_fields)
        return bool(self.other_fields) and self.kind not in KNOWN_TYPES

    def parsed(self) -> RawToolCall:
        if self.name or self.arguments:
            return RawToolCall(self.id, self.name, "".join(self.arguments))
        return other_call(self.id, self.kind, self.other_fields)


def _unknown_type(delta: Json) -> str:
    kind = as_text(delta.get("type"))
    return "" if kind in KNOWN_TYPES else kind


class _Calls:
    """Puts tool calls together from their deltas."""

    def __init__(self) -> None:
        self._calls: list[_Call] = []
        self._by_index: dict[int, _Call] = {}

    def take(self, delta: Json) -> None:
        """Servers leave `index` out, give every call index 0, or repeat the id and name, whole or empty."""
        function = as_object(delta.get("function") or delta.get("custom"))
        call_id, name = as_text(delta.get("id")), as_text(function.get("name"))
        arguments = arguments_of(function.get("arguments", function.get("input")))
        unknown_type = "" if name or arguments else _unknown_type(delta)
        index = delta.get("index")
        call = self._by_index.get(index) if isinstance(index, int) else self._calls[-1] if self._calls else None
        if call and call_id and call.id and call_id != call.id:
            known = next((known for known in self._calls if known.id == call_id), None)
            call = known or (None if name or unknown_type else call)
        elif (unknown_type or name) and call and call.differs_in_type(unknown_type):
            call = None
        elif call and call.name and (name or call.named_again):
            if (arguments.startswith("{") or name not in ("", call.name)) and call.is_whole():
                name, call = name or call.name, None
            else:
                call.named_again = not arguments
        if call is None:
            call = _Call(as_text(delta.get("type")))
            self._calls.append(call)
        if isinstance(index, int):
            self._by_index[index] = call
        call.id = call.id or call_id
        call.name = call.name if name == call.name else call.name + name
        if arguments:
            call.arguments.append(arguments)
        elif not call.name:
            call.kind = call.kind or as_text(delta.get("type"))
            merge_delta(call.other_fields, other_fields(delta))

    def parsed(self) -> tuple[RawToolCall, ...]:
        return tuple(call.parsed() for call in self._calls)


class _TextDelta(Struct, forbid_unknown_fields=True):
    content: str
    role: str | None = None


class _TextChoice(Struct):
    delta: _TextDelta
    index: Literal[0] = 0
    finish_reason: None = None


class _TextChunk(Struct):
    """A chunk that holds anything else of note fails to decode as this."""

    choices: tuple[_TextChoice]
    usage: None = None
    x_groq: None = None
    error: None = None


_texts_in = sse.plain_events(_TextChunk)


class Reader(StreamReader):
    """Puts a reply together from the events of a Chat Completions stream."""

    def __init__(self) -> None:
        self._first: Json = {}
        self._served: Json = {}
        """The model and the service tier, as the latest chunk to name them has them."""
        self._text: list[str] = []
        self._other: list[str] = []
        self._reasoning: list[str] = []
        self._calls = _Calls()
        self._legacy_calls: _Calls | None = None
        """Those in `function_call`, whose deltas have no index to keep them apart from the others."""
        self._usage: Json = {}
        self._cut = False
        self._ended: dict[str, bool] = {}
        """By the index of each choice."""

    def take_text(self, chunk: bytes) -> bool:
        for text in (texts := _texts_in(chunk)):
            self._text.append(text.choices[0].delta.content)
        return bool(texts)

    def take(self, data: Json) -> EventKind:
        if not self._first and data.get("id"):
            self._first = data
        for name in ("model", "service_tier"):
            if data.get(name):
                self._served[name] = data[name]
        usage = data.get("usage") or as_object(data.get("x_groq")).get("usage")
        if usage:
            merge_usage(self._usage, usage)
        choices = data.get("choices")
        part = EventKind.USAGE if usage else EventKind.OPENING
        if choices and isinstance(choices, list):
            part = EventKind.OPENING
            for choice in choices:
                if isinstance(choice, dict):
                    found = self._take_choice(choice)
                    if part is EventKind.OPENING or found.value > part.value:
                        part = found
        if usage:
            # Some servers report a running count in every chunk.
            self.usage_is_final = self.finished or not choices
        return EventKind.ERROR if data.get("error") else part

    def _take_choice(self, choice: Json) -> EventKind:
        part = EventKind.OPENING
        delta = _delta(choice)
        main = not choice.get("index")
        if content := delta.get("content"):
            (self._text if main else self._other).append(
                content if isinstance(content, str) else read_content(content)[0]
            )
            part = EventKind.TEXT
        if len(delta) > 1 or not content:
            if reasoning := reasoning_of(delta):
                self._other.append(reasoning)
                if main:
                    self._reasoning.append(reasoning)
                part = EventKind.TEXT
            if audio := as_object(delta.get("audio")):
                self._other.append(as_text(audio.get("transcript")))
                part = EventKind.TEXT
            if delta.get("reasoning_details") or delta.get("thinking_blocks"):
                part = EventKind.ACTION
            for call in as_objects(delta.get("tool_calls")):
                part = EventKind.ACTION
                self._take_call(self._calls, call, is_main=main)
            if legacy := delta.get("function_call"):
                part = EventKind.ACTION
                self._legacy_calls = self._legacy_calls or _Calls()
                self._take_call(self._legacy_calls, {"function": legacy}, is_main=main)
        if reason := choice.get("finish_reason"):
            self._ended["0" if main else str(choice["index"])] = True
            self.finished = "0" in self._ended and all(self._ended.values())
            self._cut |= reason == "length"
            return EventKind.CLOSING
        if not main and not self._ended.setdefault(str(choice["index"]), False):
            self.finished = False
        return part

    def _take_call(self, calls: _Calls, delta: Json, *, is_main: bool) -> None:
        if is_main:
            calls.take(delta)
        else:
            self._other.append(arguments_of(as_object(delta.get("function")).get("arguments")))

    def parsed(self) -> ParsedResponse:
        calls = self._calls.parsed()
        if self._legacy_calls:  # A server may give one call in both forms.
            known = {("", ""), *((call.name, call.arguments) for call in calls)}
            calls += tuple(call for call in self._legacy_calls.parsed() if (call.name, call.arguments) not in known)
        return ParsedResponse(
            id=as_name(self._first.get("id")),
            text="".join(self._text),
            tool_calls=calls,
            other_output="".join(self._other),
            reasoning="".join(self._reasoning),
            cut=self._cut,
            bill=openai_bill(self._usage, self._served),
        )

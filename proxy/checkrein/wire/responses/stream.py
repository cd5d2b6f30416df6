"""A streamed reply of the Responses API."""

from collections.abc import Callable, Sequence
from typing import Literal

from msgspec import Struct

from checkrein.wire import sse
from checkrein.wire.api import EventKind, StreamReader
from checkrein.wire.content import read_content
from checkrein.wire.rawjson import Json, as_count, as_object, as_objects, as_text
from checkrein.wire.responses.reply import action_of, answered_in, message_item, read, unknown_of
from checkrein.wire.responses.usage import bill_of
from checkrein.wire.views import ParsedResponse, RawToolCall

_OPENING = ("response.created", "response.in_progress", "response.queued")
_ENDING = ("response.completed", "response.incomplete")


def events_of(body: Json, *, usage: bool) -> list[Json]:
    begun = {**{key: body[key] for key in body if key != "usage"}, "status": "in_progress", "output": []}
    events: list[Json] = [{"type": kind, "response": dict(begun)} for kind in _OPENING[:2]]
    for index, item in enumerate(body["output"]):
        events += _item_events(index, item)
    events.append({"type": "response.completed", "response": body})
    return [{**event, "sequence_number": number} for number, event in enumerate(events)]


def continuation(sent: Sequence[Json], fresh: Sequence[Json]) -> list[Json]:
    first = Reader()
    for event in sent:
        first.take(event)
    known = first.parsed().id
    standing, events = _close_items(first, sent)
    taken = [item.get("id") for item in standing]

    def renamed(holder: Json, key: str) -> Json:
        # Some servers give every reply's message the same id, and the official client refuses one twice.
        return {**holder, key: f"{holder[key]}_{len(taken)}"} if key in holder and holder[key] in taken else holder

    for event in fresh:
        if event.get("type") in _OPENING:
            continue
        if isinstance(event.get("output_index"), int):
            event["output_index"] += len(standing)
        if item := as_object(event.get("item")):
            event["item"] = renamed(item, "id")
        if response := as_object(event.get("response")):
            output = [*standing, *(renamed(item, "id") for item in as_objects(response.get("output")))]
            event["response"] = {**response, "id": known or response.get("id"), "output": output}
        events.append(renamed(event, "item_id"))
    start = max((as_count(event.get("sequence_number")) or 0 for event in sent), default=0) + 1
    return [{**event, "sequence_number": number} for number, event in enumerate(events, start)]


def _close_items(reader: "Reader", sent: Sequence[Json]) -> tuple[list[Json], list[Json]]:
    """The items that a client has got of a withdrawn reply, and the events that they still lack."""
    ended = {(as_text(event.get("type")), as_count(event.get("output_index"))) for event in sent}
    standing, events = [], []
    for index, (item, text) in enumerate(reader.items()):
        is_open = ("response.output_item.done", index) not in ended
        if is_open and item.get("type") != "message":  # Reasoning, which the proxy cut.
            item = {**item, "status": "incomplete"}
            events.append({"type": "response.output_item.done", "output_index": index, "item": item})
        elif is_open:
            item = {**item, **message_item(as_text(item.get("id")), text)}
            events += [event for event in _item_events(index, item)[-3:] if (event["type"], index) not in ended]
        standing.append(item)
    return standing, events


def _item_events(index: int, item: Json) -> list[Json]:
    at = {"item_id": item["id"], "output_index": index}
    empty: Json
    if item["type"] == "message":
        part = item["content"][0]
        at["content_index"] = 0
        empty = {"content": []}
        middle = [
            {"type": "response.content_part.added", **at, "part": {**part, "text": ""}},
            {"type": "response.output_text.delta", **at, "delta": part["text"], "logprobs": []},
            {"type": "response.output_text.done", **at, "text": part["text"], "logprobs": []},
            {"type": "response.content_part.done", **at, "part": part},
        ]
    else:
        empty = {"arguments": ""}
        whole = {"name": item["name"], "arguments": item["arguments"]}
        middle = [
            {"type": "response.function_call_arguments.delta", **at, "delta": item["arguments"]},
            {"type": "response.function_call_arguments.done", **at, **whole},
        ]
    return [
        {"type": "response.output_item.added", "output_index": index, "item": item | empty | {"status": "in_progress"}},
        *middle,
        {"type": "response.output_item.done", "output_index": index, "item": item},
    ]


class _TextEvent(Struct):
    type: Literal["response.output_text.delta"]
    output_index: int
    delta: str


_texts_in = sse.plain_events(_TextEvent, "response.output_text.delta")


def _differ(item: Json, other: Json) -> bool:
    return any(item.get(name) != other.get(name) for name in ("type", "id", "call_id"))


class Reader(StreamReader):
    """Puts a reply together from the events of a Responses stream."""

    def __init__(self) -> None:
        self._response: Json = {}
        self._items: dict[int | None, Json] = {}
        self._deltas: dict[int | None, list[str]] = {}
        self._done: set[int | None] = set()
        self._replaced: list[Json] = []
        """Items whose index a later one took, as on a server that numbers none."""

    def take_text(self, chunk: bytes) -> bool:
        texts = _texts_in(chunk)
        if not texts or any(text.output_index not in self._deltas for text in texts):
            return False
        for text in texts:
            self._deltas[text.output_index].append(text.delta)
        return True

    def take(self, data: Json) -> EventKind:
        kind = data.get("type")
        index = as_count(data.get("output_index"))
        if kind == "response.output_text.delta":
            self._items.setdefault(index, {"type": "message"})
            self._deltas.setdefault(index, []).append(as_text(data.get("delta")))
            return EventKind.TEXT
        if response := as_object(data.get("response")):
            self._response = response
            if kind in _OPENING:
                return EventKind.OPENING
            self.usage_is_final = bool(response.get("usage"))
            self.finished = kind in _ENDING
        if kind in ("error", "response.failed") or data.get("error"):
            return EventKind.ERROR
        if self.finished:
            return EventKind.LAST
        if item := as_object(data.get("item")):
            self._take_item(index, item, kind)
        if index not in self._items:
            return EventKind.FILLER
        self._deltas.setdefault(index, []).append(as_text(data.get("delta")))
        if self._items[index].get("type") != "message":
            return EventKind.ACTION
        if item.get("status") == "incomplete":
            return EventKind.CLOSING
        return EventKind.OPENING if as_text(kind).endswith(".added") else EventKind.TEXT

    def _take_item(self, index: int | None, item: Json, event: object) -> None:
        earlier = self._items.get(index)
        if earlier and (index in self._done or (event == "response.output_item.added" and _differ(earlier, item))):
            self._replaced.append(earlier)
        self._items[index] = item
        self._done.discard(index)
        if event == "response.output_item.done":
            self._done.add(index)

    def items(self) -> list[tuple[Json, str]]:
        """Each item of the output, with its text."""
        return [
            (item, read_content(item.get("content"))[0] or "".join(self._deltas.get(index, ())))
            for index, item in self._items.items()
        ]

    def parsed(self) -> ParsedResponse:
        parsed = read(self._response)
        parsed.running = parsed.running and self._response.get("background") is True
        if not self._response.get("output"):
            # The stream broke off, or its server doesn't repeat the output at the end.
            parsed.bill = bill_of(self._response, list(self._items.values()))
            parsed.text = "\n".join(text for item, text in self.items() if item.get("type") == "message")
            for index, item in self._items.items():
                streamed = "".join(self._deltas.get(index, ()))
                if action := action_of(item):
                    parsed.tool_calls += (RawToolCall(action.id, action.name, action.arguments or streamed),)
                elif item.get("type") != "message":
                    if unknown := unknown_of(item):
                        parsed.unknown += (RawToolCall(unknown.id, unknown.name, unknown.arguments or streamed),)
                    parsed.other_output += streamed
                    parsed.reasoning += streamed if item.get("type") == "reasoning" else ""
        elif streamed_items := [item for item in self._items.values() if item.get("type") != "message"]:
            parsed.tool_calls += self._left_out(streamed_items, action_of, parsed.tool_calls)
            parsed.unknown += self._left_out(streamed_items, unknown_of, parsed.unknown)
        if self._replaced:
            parsed.tool_calls = self._left_out(self._replaced, action_of, parsed.tool_calls) + parsed.tool_calls
            parsed.unknown = self._left_out(self._replaced, unknown_of, parsed.unknown) + parsed.unknown
        if not self._response.get("output") and (answered := answered_in([*self._replaced, *self._items.values()])):
            parsed.tool_calls = tuple(call for call in parsed.tool_calls if call.id not in answered)
            parsed.unknown = tuple(call for call in parsed.unknown if call.id not in answered)
        return parsed

    def _left_out(
        self, streamed: list[Json], call_of: Callable[[Json], RawToolCall | None], final: Sequence[RawToolCall]
    ) -> tuple[RawToolCall, ...]:
        """The calls that were streamed and are not in the final output. Some clients act on the events alone."""
        ids = {as_text(item.get("call_id") or item.get("id")) for item in as_objects(self._response.get("output"))}
        ids.discard("")
        calls = [call_of(item) for item in streamed if as_text(item.get("call_id") or item.get("id")) not in ids]
        in_final = {(call.name, call.arguments) for call in final}  # The same call may be there under another id.
        return tuple(call for call in calls if call and (call.name, call.arguments) not in in_final)

"""A streamed reply of the Messages API."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from checkrein.wire import sse
from checkrein.wire.api import EventKind, StreamReader
from checkrein.wire.messages.reply import action_of, is_unknown
from checkrein.wire.messages.usage import bill_of
from checkrein.wire.openai_usage import merge_usage
from checkrein.wire.rawjson import (
    Json,
    as_count,
    as_name,
    as_object,
    as_objects,
    as_text,
    dumps_text,
    loads,
)
from checkrein.wire.unknown_output import as_call, merge_delta
from checkrein.wire.views import ParsedResponse, RawToolCall

_THINKING = ("thinking", "redacted_thinking")


def events_of(body: Json, *, usage: bool) -> list[Json]:
    events: list[Json] = [{"type": "message_start", "message": {**body, "content": [], "stop_reason": None}}]
    for index, block in enumerate(body["content"]):
        if block["type"] == "text":
            empty, delta = {**block, "text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            empty = {**block, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": dumps_text(block["input"])}
        events += [
            {"type": "content_block_start", "index": index, "content_block": empty},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        ]
    ending = {"stop_reason": body["stop_reason"], "stop_sequence": None}
    return [*events, {"type": "message_delta", "delta": ending, "usage": body["usage"]}, {"type": "message_stop"}]


def continuation(sent: Sequence[Json], fresh: Sequence[Json]) -> list[Json]:
    # A block that closes as `incomplete` is left out of the client's content, and the next one takes its index.
    next_place, still_open = 0, []
    for event in sent:
        if event.get("type") == "content_block_start":
            next_place += 1
            still_open.append(event.get("index"))
        elif event.get("type") == "content_block_stop" and event.get("index") in still_open:
            next_place -= event.get("incomplete") is True
            still_open.remove(event.get("index"))
    events: list[Json] = [{"type": "content_block_stop", "index": at} for at in still_open]
    usage: Json = {}
    places: dict[int | None, int] = {}
    for event in fresh:
        kind, index = event.get("type"), as_count(event.get("index"))
        if kind == "message_start":
            merge_usage(usage, as_object(event.get("message")).get("usage"))
            continue
        # A thinking block's signature is bound to all that comes before it, so it can't follow the earlier text.
        if kind == "content_block_start" and as_object(event.get("content_block")).get("type") not in _THINKING:
            places[index] = next_place
            next_place += 1
        if index in places:
            event["index"] = places[index]
            if event.get("incomplete") is True:
                next_place = places.pop(index)
        elif index is not None:
            continue
        if kind == "message_delta":
            merge_usage(usage, event.get("usage"))
            event["usage"] = usage
        events.append(event)
    return events


class _Block:
    def __init__(self, start: Json) -> None:
        self.start = start
        self.kind = as_text(start.get("type"))
        self.deltas = [as_text(start.get("text") or start.get("thinking"))]
        self.unknown_deltas: list[Json] | None = [] if is_unknown(self.kind) else None
        """Of a block of an unknown kind: its deltas whole, since any of their fields may hold what the client runs."""

    def unknown_call(self) -> RawToolCall:
        """The block as a call, with what its deltas add to each field."""
        whole: Json = {}
        for piece in (self.start, *(self.unknown_deltas or ())):
            merge_delta(whole, piece)
        if streamed := as_text(whole.pop("partial_json", "")):
            try:
                whole["input"] = loads(streamed.encode(errors="replace"))
                whole.pop("arguments", None)
            except ValueError:
                whole["arguments"] = streamed  # It broke off, and a rule must see that it can't be read.
        return as_call(self.kind, whole)


class _TextDelta(Struct):
    type: Literal["text_delta"]
    text: str


class _TextEvent(Struct):
    type: Literal["content_block_delta"]
    index: int
    delta: _TextDelta


_texts_in = sse.plain_events(_TextEvent, "content_block_delta")


class Reader(StreamReader):
    """Puts a reply together from the events of a Messages stream."""

    def __init__(self) -> None:
        self._id = ""
        self._model = ""
        self._blocks: list[_Block] = []
        self._by_index: dict[int | None, _Block] = {}
        self._usage: Json = {}
        self._cut = False

    def take_text(self, chunk: bytes) -> bool:
        texts = _texts_in(chunk)
        block = self._by_index.get(texts[0].index) if texts else None
        if block is None or block.kind != "text" or any(text.index != texts[0].index for text in texts):
            return False
        block.deltas += [text.delta.text for text in texts]
        return True

    def take(self, data: Json) -> EventKind:
        kind = data.get("type")
        if kind in ("content_block_delta", "content_block_stop"):
            block = self._by_index.get(as_count(data.get("index")))
            if block is None:
                return EventKind.FILLER
            if delta := as_object(data.get("delta")):
                block.deltas.append(as_text(delta.get("text") or delta.get("partial_json") or delta.get("thinking")))
                if block.unknown_deltas is not None:
                    block.unknown_deltas.append(delta)
            return EventKind.TEXT if block.kind == "text" else EventKind.ACTION
        if kind == "content_block_start":
            block = self._by_index[as_count(data.get("index"))] = _Block(as_object(data.get("content_block")))
            self._blocks.append(block)
            return EventKind.OPENING if block.kind == "text" else EventKind.ACTION
        if kind == "message_start":
            message = as_object(data.get("message"))
            self._id = as_name(message.get("id"))
            self._model = as_name(message.get("model"))
            merge_usage(self._usage, message.get("usage"))
            # A call that the model's own code makes comes whole, in the opening event.
            self._blocks += map(_Block, as_objects(message.get("content")))
            self.usage_is_final = bool(message.get("stop_reason"))
            return EventKind.ACTION if self._blocks else EventKind.OPENING
        if kind == "message_delta":
            merge_usage(self._usage, data.get("usage"))
            self.usage_is_final |= as_object(data.get("usage")).get("output_tokens") is not None
            reason = as_object(data.get("delta")).get("stop_reason")
            self.finished |= bool(reason)
            self._cut |= reason == "max_tokens"
            return EventKind.CLOSING
        if kind == "message_stop":
            self.finished = True
            return EventKind.LAST
        return EventKind.ERROR if kind == "error" else EventKind.FILLER

    def parsed(self) -> ParsedResponse:
        texts, tool_calls, other, unknown = [], [], [], []
        for block in self._blocks:
            content = "".join(block.deltas)
            if block.kind == "text":
                texts.append(content)
            elif block.kind == "tool_use":
                action = action_of(block.start)
                tool_calls.append(RawToolCall(action.id, action.name, content or action.arguments))
            else:
                other.append(content)
                if block.unknown_deltas is not None:
                    unknown.append(block.unknown_call())
        return ParsedResponse(
            id=self._id,
            text="\n".join(texts),
            tool_calls=tuple(tool_calls),
            other_output="".join(other),
            reasoning="".join(delta for block in self._blocks if block.kind == "thinking" for delta in block.deltas),
            cut=self._cut,
            bill=bill_of(self._usage, self._model),
            unknown=tuple(unknown),
        )

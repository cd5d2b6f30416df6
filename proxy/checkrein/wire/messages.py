"""Anthropic's Messages API."""

import secrets
from collections.abc import Mapping, Sequence

from checkrein.errors import ProxyError
from checkrein.wire import sse
from checkrein.wire.api import Api, Fields, Part, StreamReader
from checkrein.wire.content import read_content
from checkrein.wire.openai_usage import merge_usage
from checkrein.wire.rawjson import (
    Json,
    as_count,
    as_name,
    as_object,
    as_objects,
    as_text,
    dumps,
    dumps_text,
    loads,
    loads_exact,
)
from checkrein.wire.views import Action, Offered, Options, Piece, Reading, Usage, Written

_LEAST_THINKING = 1_024
_THINKING = ("thinking", "redacted_thinking")
_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    504: "timeout_error",
}


def _action(block: Json) -> Action:
    return Action(as_text(block.get("id")), as_text(block.get("name")), dumps_text(block.get("input", {})))


def _thinking_budget(fields: Fields) -> int:
    thinking = as_object(fields.value("thinking"))
    return as_count(thinking.get("budget_tokens")) or 0 if thinking.get("type") == "enabled" else 0


def _usage(usage: Json) -> Usage:
    return Usage(
        input=as_count(usage.get("input_tokens")) or 0,
        cache_read=as_count(usage.get("cache_read_input_tokens")) or 0,
        cache_write=as_count(usage.get("cache_creation_input_tokens")) or 0,
        output=as_count(usage.get("output_tokens")) or 0,
        long_cache_write=as_count(as_object(usage.get("cache_creation")).get("ephemeral_1h_input_tokens")) or 0,
        model=as_name(usage.get("model")),
    )


def _bill(usage: Json) -> tuple[Usage, ...]:
    # Where there are iterations, the top level leaves some of them out.
    bill = tuple(map(_usage, as_objects(usage.get("iterations")) or [usage]))
    return bill if any(part.all_input or part.output for part in bill) else ()


class Messages(Api):
    name = "messages"
    path = "/messages"
    history_field = "messages"
    system_field = "system"

    def pieces(self, item: Json) -> list[Piece]:
        content, role = item.get("content"), item.get("role")
        blocks = [as_object(block) for block in content] if isinstance(content, list) else []
        kinds = [block.get("type") for block in blocks]
        if role == "assistant":
            text, tokens, _ = read_content([b for b in blocks if b.get("type") != "tool_use"] if blocks else content)
            actions = tuple(_action(block) for block in blocks if block.get("type") == "tool_use")
            signed = "thinking" in kinds or "redacted_thinking" in kinds
            return [Piece("assistant", text, actions, opaque_tokens=tokens, signed=signed)]
        pieces = []
        for place, block in enumerate(blocks):
            if kinds[place] == "tool_result":
                text, tokens, opaque = read_content(block.get("content"))
                answers, error = as_text(block.get("tool_use_id")), block.get("is_error") is True
                pieces.append(Piece("tool", text, (), answers, error, tokens, opaque, block=place))
        if len(pieces) < len(blocks) or not pieces:
            text, tokens, opaque = read_content(
                [block for block in blocks if block.get("type") != "tool_result"] if blocks else content
            )
            pieces.append(
                Piece("system" if role == "system" else "user", text, opaque_tokens=tokens, opaque_digest=opaque)
            )
        return pieces

    def tools(self, tools: list[Json]) -> tuple[list[Offered], bool]:
        offered = [
            Offered(tool["name"], tool["input_schema"] if isinstance(tool.get("input_schema"), dict) else None)
            for tool in tools
            if as_text(tool.get("name"))
        ]
        return offered, len(offered) == len(tools)

    def options(self, fields: Fields) -> Options:
        choice = as_object(fields.value("tool_choice"))
        forced = "*" if choice.get("type") == "any" else as_text(choice.get("name")) or None
        structured = as_object(fields.value("output_config")).get("format") or fields.value("output_format")
        return Options(
            output_limit=fields.count("max_tokens"),
            least_output=_LEAST_THINKING + 1 if _thinking_budget(fields) else 1,
            forced_tool=forced,
            tools_off=choice.get("type") == "none",
            format="" if structured else None,
        )

    def limit_output(self, fields: Fields, limit: int, *, modern: bool) -> None:
        fields["max_tokens"] = dumps(limit)
        if _thinking_budget(fields) >= limit:
            # The API wants the limit above the thinking budget; half of it is left for the answer where possible.
            budget = max(limit // 2, _LEAST_THINKING)
            fields["thinking"] = dumps({**loads_exact(fields["thinking"]), "budget_tokens": budget})

    def unbind_reasoning(self, fields: Fields) -> Mapping[str, str]:
        thinking = as_object(loads_exact(fields.get("thinking", b"null"))) or {"type": "adaptive"}
        if thinking.get("type") == "disabled":
            return {}
        thinking["block_binding"] = {
            **as_object(thinking.get("block_binding")),
            "prefix_mismatch_behavior": "drop_block",
        }
        fields["thinking"] = dumps(thinking)
        return {"anthropic-beta": "thinking-binding-controls-2026-08-01"}

    def read(self, body: Json) -> Reading:
        blocks = as_objects(body.get("content"))
        return Reading(
            id=as_name(body.get("id")),
            text="\n".join(as_text(block.get("text")) for block in blocks if block.get("type") == "text"),
            actions=tuple(_action(block) for block in blocks if block.get("type") == "tool_use"),
            other_output="".join(as_text(block.get("thinking")) for block in blocks),
            cut=body.get("stop_reason") == "max_tokens",
            bill=_bill(as_object(body.get("usage"))),
        )

    def bill(self, usage: Json) -> tuple[Usage, ...]:
        return _bill(usage)

    def reader(self) -> StreamReader:
        return _Reader()

    def write(self, written: Written) -> Json:
        content: list[Json] = [{"type": "text", "text": written.text}] if written.text else []
        if action := written.action:
            arguments = loads(action.arguments.encode())
            content.append({"type": "tool_use", "id": f"toolu_{action.id}", "name": action.name, "input": arguments})
        return {
            "id": f"msg_{secrets.token_hex(12)}",
            "type": "message",
            "role": "assistant",
            "model": written.model,
            "content": content,
            "stop_reason": "tool_use" if action else "end_turn",
            "stop_sequence": None,
            "usage": {
                "input_tokens": written.input_tokens,
                "cache_creation_input_tokens": 0,
                "cache_read_input_tokens": 0,
                "output_tokens": written.output_tokens,
            },
        }

    def events(self, body: Json, *, usage: bool) -> list[Json]:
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

    def continuation(self, sent: Sequence[Json], fresh: Sequence[Json]) -> list[Json]:
        started = [event.get("index") for event in sent if event.get("type") == "content_block_start"]
        stopped = [event.get("index") for event in sent if event.get("type") == "content_block_stop"]
        events: list[Json] = [{"type": "content_block_stop", "index": at} for at in started if at not in stopped]
        usage: Json = {}
        places: dict[int | None, int] = {}
        for event in fresh:
            kind, index = event.get("type"), as_count(event.get("index"))
            if kind == "message_start":
                merge_usage(usage, as_object(event.get("message")).get("usage"))
                continue
            # A thinking block's signature is bound to all that comes before it, so it can't follow the earlier text.
            if kind == "content_block_start" and as_object(event.get("content_block")).get("type") not in _THINKING:
                places[index] = len(started) + len(places)
            if index in places:
                event["index"] = places[index]
            elif index is not None:
                continue
            if kind == "message_delta":
                merge_usage(usage, event.get("usage"))
                event["usage"] = usage
            events.append(event)
        return events

    def error(self, error: ProxyError) -> Json:
        kind = _ERROR_TYPES.get(error.status, "api_error" if error.status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": error.message, "code": error.code}}

    def error_event(self, error: ProxyError) -> bytes:
        return sse.named_event(self.error(error))


class _Block:
    def __init__(self, start: Json) -> None:
        self.start = start
        self.kind = start.get("type")
        self.deltas = [as_text(start.get("text") or start.get("thinking"))]


class _Reader(StreamReader):
    def __init__(self) -> None:
        self._id = ""
        self._blocks: list[_Block] = []
        self._by_index: dict[int | None, _Block] = {}
        self._usage: Json = {}
        self._cut = False

    def take(self, data: Json) -> Part:
        kind = data.get("type")
        if kind in ("content_block_delta", "content_block_stop"):
            block = self._by_index.get(as_count(data.get("index")))
            if block is None:
                return Part.FILLER
            if delta := as_object(data.get("delta")):
                block.deltas.append(as_text(delta.get("text") or delta.get("partial_json") or delta.get("thinking")))
            return Part.TEXT if block.kind == "text" else Part.ACTION
        if kind == "content_block_start":
            block = self._by_index[as_count(data.get("index"))] = _Block(as_object(data.get("content_block")))
            self._blocks.append(block)
            return Part.OPENING if block.kind == "text" else Part.ACTION
        if kind == "message_start":
            message = as_object(data.get("message"))
            self._id = as_name(message.get("id"))
            merge_usage(self._usage, message.get("usage"))
            # A call that the model's own code makes comes whole, in the opening event.
            self._blocks += map(_Block, as_objects(message.get("content")))
            self.usage_is_final = bool(message.get("stop_reason"))
            return Part.ACTION if self._blocks else Part.OPENING
        if kind == "message_delta":
            merge_usage(self._usage, data.get("usage"))
            self.usage_is_final |= as_object(data.get("usage")).get("output_tokens") is not None
            reason = as_object(data.get("delta")).get("stop_reason")
            self.finished |= bool(reason)
            self._cut |= reason == "max_tokens"
            return Part.CLOSING
        if kind == "message_stop":
            self.finished = True
            return Part.LAST
        return Part.ERROR if kind == "error" else Part.FILLER

    def reading(self) -> Reading:
        texts, actions, other = [], [], []
        for block in self._blocks:
            content = "".join(block.deltas)
            if block.kind == "text":
                texts.append(content)
            elif block.kind == "tool_use":
                action = _action(block.start)
                actions.append(Action(action.id, action.name, content or action.arguments))
            else:
                other.append(content)
        return Reading(self._id, "\n".join(texts), tuple(actions), "".join(other), self._cut, _bill(self._usage))

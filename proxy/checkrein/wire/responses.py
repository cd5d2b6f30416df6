"""OpenAI's Responses API."""

import secrets
import time
from collections.abc import Sequence

from checkrein.errors import ProxyError
from checkrein.wire import sse
from checkrein.wire.api import Api, Fields, Part, StreamReader
from checkrein.wire.content import opaque_tokens, read_content
from checkrein.wire.openai_usage import openai_bill
from checkrein.wire.rawjson import Json, as_count, as_name, as_object, as_objects, as_text, dumps, dumps_text, members
from checkrein.wire.views import Action, Offered, Options, Piece, Reading, Usage, Written

_LEAST_OUTPUT = 16
# Calls that the client runs, and the field that holds their arguments. The provider runs every other kind itself.
_CALLS = {
    "function_call": "arguments",
    "custom_tool_call": "input",
    "local_shell_call": "action",
    "shell_call": "action",
    "computer_call": "action",
    "apply_patch_call": "operation",
}
_OPENING = ("response.created", "response.in_progress", "response.queued")
_ENDING = ("response.completed", "response.incomplete")


def _action(item: Json) -> Action | None:
    kind = as_text(item.get("type"))
    if kind not in _CALLS:
        return None
    arguments = item.get(_CALLS[kind], "")
    return Action(
        as_text(item.get("call_id") or item.get("id")),
        as_text(item.get("name")) or kind.removesuffix("_call"),
        arguments if isinstance(arguments, str) else dumps_text(arguments),
    )


def _thoughts(item: Json) -> list[Json]:
    return as_objects(item.get("content")) or as_objects(item.get("summary"))


def _read(body: Json) -> Reading:
    output = as_objects(body.get("output"))
    texts = [read_content(item.get("content"))[0] for item in output if item.get("type") == "message"]
    # A hosted shell's call comes with its result, and leaves the client nothing to run.
    answered = {as_text(item.get("call_id")) for item in output if as_text(item.get("type")).endswith("_call_output")}
    thoughts = [part for item in output if item.get("type") == "reasoning" for part in _thoughts(item)]
    return Reading(
        id=as_name(body.get("id")),
        text="\n".join(texts),
        actions=tuple(action for item in output if (action := _action(item)) and action.id not in answered),
        other_output="".join(as_text(part.get("text")) for part in thoughts),
        cut=as_object(body.get("incomplete_details")).get("reason") == "max_output_tokens",
        bill=openai_bill(as_object(body.get("usage"))),
        tier=as_name(body.get("service_tier")),
        running=body.get("status") in ("queued", "in_progress"),
    )


class Responses(Api):
    name = "responses"
    path = "/responses"
    history_field = "input"
    system_field = "instructions"
    text_part = "input_text"
    reply_part = "output_text"
    hides_cuts = True

    def items(self, fields: Fields) -> list[bytes]:
        raw = fields.get("input", b"null")
        if raw.startswith(b'"'):
            return [b'{"role":"user","content":%b}' % raw]
        return [] if raw == b"null" else super().items(fields)

    def put_items(self, fields: Fields, items: Sequence[bytes]) -> None:
        if fields.get("input", b"").startswith(b'"') and len(items) == 1:
            fields["input"] = members(items[0])["content"]
        elif items or fields.get("input", b"null") != b"null":
            super().put_items(fields, items)

    def pieces(self, item: Json) -> list[Piece]:
        kind, role = as_text(item.get("type")), item.get("role")
        if action := _action(item):
            return [Piece("assistant", actions=(action,), field="")]
        if kind.removesuffix("_output") in _CALLS:
            answers, output = as_text(item.get("call_id") or item.get("id")), item.get("output")
            if kind == "shell_call_output":
                return [Piece("tool", dumps_text(output), answers=answers, field="")]
            text, tokens, opaque = read_content(output)
            field = "" if kind == "computer_call_output" else "output"
            return [Piece("tool", text, (), answers, item.get("status") == "failed", tokens, opaque, field=field)]
        if kind in ("message", "") and role is not None:
            text, tokens, opaque = read_content(item.get("content"))
            if role == "assistant":
                return [Piece("assistant", text, opaque_tokens=tokens)]
            speaker = "user" if role == "user" else "system"
            return [Piece(speaker, text, opaque_tokens=tokens, opaque_digest=opaque)]  # type: ignore[arg-type]
        # What the provider did during the model's turn goes with that turn; the rest is context.
        of_turn = kind == "reasoning" or kind.endswith(("_call", "_output"))
        return [Piece("assistant" if of_turn else "system", opaque_tokens=opaque_tokens(item), field="")]

    def tools(self, tools: list[Json]) -> tuple[list[Offered], bool]:
        offered, complete = [], True
        for tool in tools:
            if tool.get("type") in ("function", "custom") and as_text(tool.get("name")):
                schema = tool.get("parameters")
                offered.append(Offered(tool["name"], schema if isinstance(schema, dict) else None))
            else:
                complete = False
        return offered, complete

    def options(self, fields: Fields) -> Options:
        choice = fields.value("tool_choice")
        forced = None
        if choice == "required" or as_object(choice).get("mode") == "required":
            forced = "*"
        elif isinstance(choice, dict) and choice.get("type") != "allowed_tools":
            forced = as_text(choice.get("name") or choice.get("type")) or None
        wanted = as_object(as_object(fields.value("text")).get("format"))
        conversation = fields.value("conversation")
        return Options(
            output_limit=fields.count("max_output_tokens"),
            least_output=_LEAST_OUTPUT,
            forced_tool=forced,
            tools_off=choice == "none",
            format=as_text(wanted.get("name")) if wanted.get("type") not in (None, "text") else None,
            previous=as_name(fields.value("previous_response_id")),
            conversation=as_name(conversation) or as_name(as_object(conversation).get("id")),
            stored=fields.value("store") is not False,
            tier=as_name(fields.value("service_tier")),
        )

    def limit_output(self, fields: Fields, limit: int, *, modern: bool) -> None:
        fields["max_output_tokens"] = dumps(max(limit, _LEAST_OUTPUT))

    def question(self, model: str, prompt: str) -> Fields:
        return Fields(super().question(model, prompt), store=b"false")

    def read(self, body: Json) -> Reading:
        return _read(body)

    def bill(self, usage: Json) -> tuple[Usage, ...]:
        return openai_bill(usage)

    def reader(self) -> StreamReader:
        return _Reader()

    def write(self, written: Written) -> Json:
        output: list[Json] = []
        if written.text:
            output.append(_message(f"msg_{secrets.token_hex(12)}", written.text))
        if action := written.action:
            call = {"call_id": f"call_{action.id}", "name": action.name, "arguments": action.arguments}
            output.append({"id": f"fc_{action.id}", "type": "function_call", "status": "completed", **call})
        return {
            "id": f"resp_{secrets.token_hex(24)}",
            "object": "response",
            "created_at": int(time.time()),
            "status": "completed",
            "model": written.model,
            "output": output,
            "error": None,
            "incomplete_details": None,
            "instructions": None,
            "metadata": {},
            "parallel_tool_calls": True,
            "temperature": None,
            "top_p": None,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                "input_tokens": written.input_tokens,
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens": written.output_tokens,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": written.input_tokens + written.output_tokens,
            },
        }

    def events(self, body: Json, *, usage: bool) -> list[Json]:
        begun = {**{key: body[key] for key in body if key != "usage"}, "status": "in_progress", "output": []}
        events: list[Json] = [{"type": kind, "response": dict(begun)} for kind in _OPENING[:2]]
        for index, item in enumerate(body["output"]):
            events += _item_events(index, item)
        events.append({"type": "response.completed", "response": body})
        return [{**event, "sequence_number": number} for number, event in enumerate(events)]

    def continuation(self, sent: Sequence[Json], fresh: Sequence[Json]) -> list[Json]:
        first = _Reader()
        for event in sent:
            first.take(event)
        known = first.reading().id
        standing, events = _close_messages(first, sent)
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

    def output_items(self, body: Json) -> list[bytes]:
        # The provider would look the ids up, and has never seen them.
        return [
            dumps({"role": "assistant", "content": item["content"][0]["text"]})
            if item["type"] == "message"
            else dumps({key: item[key] for key in ("type", "call_id", "name", "arguments")})
            for item in body["output"]
        ]

    def error_event(self, error: ProxyError) -> bytes:
        # The API's own event is flat, but the official client raises only on a nested `error`.
        flat = {"type": "error", "code": error.code, "message": error.message, "param": None, "sequence_number": 0}
        return sse.named_event({**flat, **self.error(error)})


def _message(item_id: str, text: str) -> Json:
    part = {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
    return {"id": item_id, "type": "message", "role": "assistant", "status": "completed", "content": [part]}


def _close_messages(reader: "_Reader", sent: Sequence[Json]) -> tuple[list[Json], list[Json]]:
    """The messages that a client has got of a withdrawn reply, and the events that they still lack."""
    ended = {(as_text(event.get("type")), as_count(event.get("output_index"))) for event in sent}
    standing, events = [], []
    for index, (item, text) in enumerate(reader.messages()):
        if ("response.output_item.done", index) not in ended:
            item = {**item, **_message(as_text(item.get("id")), text)}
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


class _Reader(StreamReader):
    def __init__(self) -> None:
        self._response: Json = {}
        self._items: dict[int | None, Json] = {}
        self._deltas: dict[int | None, list[str]] = {}

    def take(self, data: Json) -> Part:
        kind = data.get("type")
        index = as_count(data.get("output_index"))
        if kind == "response.output_text.delta":
            self._items.setdefault(index, {"type": "message"})
            self._deltas.setdefault(index, []).append(as_text(data.get("delta")))
            return Part.TEXT
        if response := as_object(data.get("response")):
            self._response = response
            if kind in _OPENING:
                return Part.OPENING
            self.usage_is_final = bool(response.get("usage"))
            self.finished = kind in _ENDING
        if kind in ("error", "response.failed") or data.get("error"):
            return Part.ERROR
        if self.finished:
            return Part.LAST
        if item := as_object(data.get("item")):
            self._items[index] = item
        if index not in self._items:
            return Part.FILLER
        self._deltas.setdefault(index, []).append(as_text(data.get("delta")))
        if self._items[index].get("type") != "message":
            return Part.ACTION
        if item.get("status") == "incomplete":
            return Part.CLOSING
        return Part.OPENING if as_text(kind).endswith(".added") else Part.TEXT

    def messages(self) -> list[tuple[Json, str]]:
        return [
            (item, read_content(item.get("content"))[0] or "".join(self._deltas.get(index, ())))
            for index, item in self._items.items()
            if item.get("type") == "message"
        ]

    def reading(self) -> Reading:
        reading = _read(self._response)
        reading.running = reading.running and self._response.get("background") is True
        if not self._response.get("output"):
            # The stream broke off, or its server doesn't repeat the output at the end.
            reading.text = "\n".join(text for _, text in self.messages())
            for index, item in self._items.items():
                streamed = "".join(self._deltas.get(index, ()))
                if action := _action(item):
                    reading.actions += (Action(action.id, action.name, action.arguments or streamed),)
                elif item.get("type") != "message":
                    reading.other_output += streamed
        return reading

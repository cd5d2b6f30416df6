"""OpenAI's Chat Completions API."""

import re
import secrets
import time
from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct
from msgspec.json import Decoder

from checkrein.errors import ProxyError
from checkrein.wire.api import Api, Fields, Part, StreamReader
from checkrein.wire.content import read_content
from checkrein.wire.openai_usage import merge_usage, openai_bill
from checkrein.wire.rawjson import (
    Json,
    as_name,
    as_object,
    as_objects,
    as_text,
    dumps,
    dumps_text,
    loads_exact,
    loads_object,
)
from checkrein.wire.views import Action, Offered, Options, Piece, Reading, Usage, Written

_LIMITS = ("max_completion_tokens", "max_tokens")
_UNKNOWN = re.compile(rb"(?i)un(known|recognized|supported)[ _](param|field|arg|request)|not permitted")


def _arguments(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else dumps_text(value)


def _actions(message: Json) -> tuple[Action, ...]:
    calls = as_objects(message.get("tool_calls"))
    if legacy := as_object(message.get("function_call")):
        calls = [*calls, {"function": legacy}]
    actions = []
    for call in calls:
        function = as_object(call.get("function") or call.get("custom"))
        arguments = _arguments(function.get("arguments", function.get("input")))
        actions.append(Action(as_text(call.get("id")), as_text(function.get("name")), arguments))
    return tuple(actions)


def _reasoning(message: Json) -> str:
    return as_text(message.get("reasoning_content") or message.get("reasoning") or message.get("refusal"))


class Chat(Api):
    name = "chat"
    path = "/chat/completions"
    history_field = "messages"

    def pieces(self, item: Json) -> list[Piece]:
        text, tokens, opaque = read_content(item.get("content"))
        role = item.get("role")
        if role == "assistant":
            return [Piece("assistant", text, _actions(item), opaque_tokens=tokens)]
        if role in ("tool", "function"):
            answers = as_text(item.get("tool_call_id"))
            return [Piece("tool", text, answers=answers, opaque_tokens=tokens, opaque_digest=opaque)]
        if role in ("system", "developer"):
            return [Piece("system", text, opaque_tokens=tokens)]
        return [Piece("user", text, opaque_tokens=tokens, opaque_digest=opaque)]

    def tools(self, tools: list[Json]) -> tuple[list[Offered], bool]:
        offered = []
        for tool in tools:
            function = as_object(tool.get("function") or tool.get("custom")) or tool
            if name := as_text(function.get("name")):
                schema = function.get("parameters")
                offered.append(Offered(name, schema if isinstance(schema, dict) else None))
        return offered, len(offered) == len(tools)

    def options(self, fields: Fields) -> Options:
        choice = fields.value("tool_choice") or fields.value("function_call")
        forced = None
        if choice in ("required", "any") or as_object(as_object(choice).get("allowed_tools")).get("mode") == "required":
            forced = "*"
        elif isinstance(choice, dict):
            forced = as_text(as_object(choice.get("function") or choice.get("custom") or choice).get("name")) or None
        wanted = as_object(fields.value("response_format"))
        structured = wanted.get("type") not in (None, "text")
        limits = [limit for name in _LIMITS if (limit := fields.count(name))]
        return Options(
            output_limit=max(limits, default=None),
            choices=fields.count("n") or 1,
            forced_tool=forced,
            tools_off=choice == "none",
            format=as_text(as_object(wanted.get("json_schema")).get("name")) if structured else None,
            tier=as_name(fields.value("service_tier")),
        )

    def limit_output(self, fields: Fields, limit: int, *, modern: bool) -> None:
        # OpenAI's reasoning models refuse max_tokens, and many other servers know nothing else.
        given = [name for name in _LIMITS if fields.value(name) is not None]
        for name in given or [_LIMITS[0] if modern else _LIMITS[1]]:
            fields[name] = dumps(min(limit, fields.count(name) or limit))

    def refuses(self, error: bytes) -> Literal["usage_option", "limit_name"] | None:
        if b"stream_options" in error or b"include_usage" in error:
            return "usage_option"
        # A complaint about the limit's size is no reason to try a name that the server may silently ignore.
        is_unknown = b"max_tokens" in error and _UNKNOWN.search(error)
        return "limit_name" if is_unknown or b"max_completion_tokens" in error else None

    def ask_for_usage(self, fields: Fields) -> bool:
        options = as_object(loads_exact(fields.get("stream_options", b"null")))
        if options.get("include_usage") is True:
            return False
        fields["stream_options"] = dumps({**options, "include_usage": True})
        return True

    def read(self, body: Json) -> Reading:
        first, *others = as_objects(body.get("choices")) or [{}]
        message = as_object(first.get("message"))
        rest = "".join(dumps_text(choice.get("message")) for choice in others)
        return Reading(
            id=as_name(body.get("id")),
            text=read_content(message.get("content"))[0],
            actions=_actions(message),
            other_output=_reasoning(message) + rest,
            cut=any(choice.get("finish_reason") == "length" for choice in (first, *others)),
            bill=self.bill(as_object(body.get("usage") or as_object(body.get("x_groq")).get("usage"))),
            tier=as_name(body.get("service_tier")),
        )

    def bill(self, usage: Json) -> tuple[Usage, ...]:
        return openai_bill(usage)

    def reader(self) -> StreamReader:
        return _Reader()

    def write(self, written: Written) -> Json:
        message: Json = {"role": "assistant", "content": written.text or None, "refusal": None}
        if action := written.action:
            function = {"name": action.name, "arguments": action.arguments}
            message["tool_calls"] = [{"id": f"call_{action.id}", "type": "function", "function": function}]
        reason = "tool_calls" if action else "stop"
        return {
            "id": f"chatcmpl-{secrets.token_hex(12)}",
            "object": "chat.completion",
            "created": int(time.time()),
            "model": written.model,
            "choices": [{"index": 0, "message": message, "logprobs": None, "finish_reason": reason}],
            "usage": {
                "prompt_tokens": written.input_tokens,
                "completion_tokens": written.output_tokens,
                "total_tokens": written.input_tokens + written.output_tokens,
            },
        }

    def events(self, body: Json, *, usage: bool) -> list[Json]:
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

    def continuation(self, sent: Sequence[Json], fresh: Sequence[Json]) -> list[Json]:
        known = next((event["id"] for event in sent if event.get("id")), None)
        gap = "\n\n" if any(_delta(choice).get("content") for event in sent for choice in _choices(event)) else ""
        for event in fresh:
            if known:
                event["id"] = known
            for delta in map(_delta, _choices(event)):
                delta.pop("role", None)  # The official client would join two roles into one word.
                if as_text(delta.get("content")):
                    delta["content"], gap = gap + delta["content"], ""
        return list(fresh)

    def encode(self, events: Sequence[Json]) -> bytes:
        return b"".join(b"data: %b\n\n" % dumps(event) for event in events) + b"data: [DONE]\n\n"

    def error_event(self, error: ProxyError) -> bytes:
        return b"data: %b\n\n" % dumps(self.error(error))


def _choices(event: Json) -> list[Json]:
    return as_objects(event.get("choices"))


def _delta(choice: Json) -> Json:
    return as_object(choice.get("delta"))


class _Call:
    def __init__(self) -> None:
        self.id = ""
        self.name = ""
        self.arguments: list[str] = []
        self.named_again = False
        """Whether its name has come again since its last arguments, which may have been the next call's opening."""

    def is_whole(self) -> bool:
        if not "".join(self.arguments[-3:]).rstrip().endswith("}"):
            return False
        return loads_object("".join(self.arguments).encode(errors="replace")) is not None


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


_read_text = Decoder(_TextChunk).decode


class _Reader(StreamReader):
    def __init__(self) -> None:
        self._first: Json = {}
        self._text: list[str] = []
        self._other: list[str] = []
        self._calls: list[_Call] = []
        self._by_index: dict[int, _Call] = {}
        self._usage: Json = {}
        self._cut = False
        self._ended: dict[str, bool] = {}
        """By the index of each choice."""

    def take_text(self, chunk: bytes) -> bool:
        if not chunk.startswith(b"data: ") or chunk.find(b"\n") != len(chunk) - 2 or chunk[-1] != 10 or 13 in chunk:
            return False
        try:
            self._text.append(_read_text(chunk[6:]).choices[0].delta.content)
        except (ValueError, RecursionError):
            return False
        return True

    def take(self, data: Json) -> Part:
        if not self._first and data.get("id"):
            self._first = data
        usage = data.get("usage") or as_object(data.get("x_groq")).get("usage")
        if usage:
            merge_usage(self._usage, usage)
        choices = data.get("choices")
        part = Part.USAGE if usage else Part.OPENING
        if choices and isinstance(choices, list):
            part = Part.OPENING
            for choice in choices:
                if isinstance(choice, dict):
                    found = self._take_choice(choice)
                    if part is Part.OPENING or found.value > part.value:
                        part = found
        if usage:
            # Some servers report a running count in every chunk.
            self.usage_is_final = self.finished or not choices
        return Part.ERROR if data.get("error") else part

    def _take_choice(self, choice: Json) -> Part:
        part = Part.OPENING
        delta = _delta(choice)
        main = not choice.get("index")
        if content := delta.get("content"):
            (self._text if main else self._other).append(
                content if isinstance(content, str) else read_content(content)[0]
            )
            part = Part.TEXT
        if len(delta) > 1 or not content:
            if reasoning := _reasoning(delta):
                self._other.append(reasoning)
                part = Part.TEXT
            if delta.get("reasoning_details") or delta.get("thinking_blocks"):
                part = Part.ACTION
            legacy = [{"function": delta["function_call"]}] if delta.get("function_call") else []
            for call in as_objects(delta.get("tool_calls")) or legacy:
                part = Part.ACTION
                if main:
                    self._take_call(call)
                else:
                    self._other.append(_arguments(as_object(call.get("function")).get("arguments")))
        if reason := choice.get("finish_reason"):
            self._ended["0" if main else str(choice["index"])] = True
            self.finished = "0" in self._ended and all(self._ended.values())
            self._cut |= reason == "length"
            return Part.CLOSING
        if not main and not self._ended.setdefault(str(choice["index"]), False):
            self.finished = False
        return part

    def _take_call(self, delta: Json) -> None:
        """Servers leave `index` out, give every call index 0, or repeat the id and name, whole or empty."""
        function = as_object(delta.get("function") or delta.get("custom"))
        call_id, name = as_text(delta.get("id")), as_text(function.get("name"))
        arguments = _arguments(function.get("arguments", function.get("input")))
        index = delta.get("index")
        call = self._by_index.get(index) if isinstance(index, int) else self._calls[-1] if self._calls else None
        if call and call_id and call.id and call_id != call.id:
            known = next((known for known in self._calls if known.id == call_id), None)
            call = known or (None if name else call)
        elif call and call.name and (name or call.named_again):
            if (arguments.startswith("{") or name not in ("", call.name)) and call.is_whole():
                name, call = name or call.name, None
            else:
                call.named_again = not arguments
        if call is None:
            call = _Call()
            self._calls.append(call)
        if isinstance(index, int):
            self._by_index[index] = call
        call.id = call.id or call_id
        call.name = call.name if name == call.name else call.name + name
        if arguments:
            call.arguments.append(arguments)

    def reading(self) -> Reading:
        return Reading(
            id=as_name(self._first.get("id")),
            text="".join(self._text),
            actions=tuple(Action(call.id, call.name, "".join(call.arguments)) for call in self._calls),
            other_output="".join(self._other),
            cut=self._cut,
            bill=openai_bill(self._usage),
            tier=as_name(self._first.get("service_tier")),
        )

"""A request of the Chat Completions API: how it is read and changed."""

import re
from collections.abc import Sequence
from typing import Literal

from checkrein.errors import ProxyError
from checkrein.wire.api import Api, Fields
from checkrein.wire.chat import reply, stream
from checkrein.wire.content import read_content
from checkrein.wire.opaque import measure
from checkrein.wire.openai_usage import openai_bill
from checkrein.wire.rawjson import (
    Json,
    as_name,
    as_object,
    as_text,
    dumps,
    loads_exact,
)
from checkrein.wire.views import MessagePart, Options, ToolDefinition

_LIMITS = ("max_completion_tokens", "max_tokens")
_UNKNOWN = re.compile(rb"(?i)un(known|recognized|supported)[ _](param|field|arg|request)|not permitted")


class Chat(Api):
    name = "chat"
    path = "/chat/completions"
    history_field = "messages"

    read = staticmethod(reply.read)
    write = staticmethod(reply.write)
    bill = staticmethod(openai_bill)
    reader = stream.Reader
    events = staticmethod(stream.events_of)
    continuation = staticmethod(stream.continuation)

    def parts(self, item: Json) -> list[MessagePart]:
        content, role = read_content(item.get("content")), item.get("role")
        if role == "assistant":
            # The sound and the images that a model made are beside its content.
            if item.get("audio") or item.get("images"):
                sound = [{"type": "audio", "audio": item["audio"]}] if item.get("audio") else []
                content = content._replace(media=content.media + measure([sound, item.get("images")])[1])
            return [content.as_part("assistant", tool_calls=reply.actions_of(item))]
        if role in ("tool", "function"):
            return [content.as_part("tool", answers=as_text(item.get("tool_call_id")))]
        return [content.as_part("system" if role in ("system", "developer") else "user")]

    def tools(self, tools: list[Json]) -> tuple[list[ToolDefinition], bool]:
        offered = []
        for tool in tools:
            function = as_object(tool.get("function") or tool.get("custom")) or tool
            if name := as_text(function.get("name")):
                schema = function.get("parameters")
                offered.append(ToolDefinition(name, schema if isinstance(schema, dict) else None))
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

    def encode(self, events: Sequence[Json]) -> bytes:
        return b"".join(b"data: %b\n\n" % dumps(event) for event in events) + b"data: [DONE]\n\n"

    def error_event(self, error: ProxyError) -> bytes:
        return b"data: %b\n\n" % dumps(self.error(error))

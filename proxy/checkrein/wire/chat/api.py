"""A request of the Chat Completions API: how it is read and changed."""

import re
from collections.abc import Collection, Sequence

from checkrein.errors import ProxyError
from checkrein.wire.api import Api, Fields
from checkrein.wire.cache_marks import TOOL_MESSAGE, has_marks, mark_item, mark_turns, role_of
from checkrein.wire.chat import reply, stream
from checkrein.wire.content import read_content
from checkrein.wire.field_edits import SAMPLING_FIELDS, drop_fields, drop_openai_choice, drop_tools
from checkrein.wire.opaque import measure
from checkrein.wire.openai_usage import openai_bill
from checkrein.wire.rawjson import (
    Json,
    as_object,
    as_objects,
    as_text,
    dumps,
    loads_exact,
)
from checkrein.wire.refusals import Refusal, refused_addition
from checkrein.wire.views import MessagePart, Options, Setting, ToolDefinition

_LIMITS = ("max_completion_tokens", "max_tokens")
_MARKABLE = ("text", "image_url")
_SETTINGS: dict[Setting, Sequence[str]] = {
    **SAMPLING_FIELDS,
    "reasoning_effort": ["reasoning_effort", "reasoning.effort", "output_config.effort"],
    "thinking": ["thinking", "reasoning", "reasoning_effort"],
    "verbosity": ["verbosity"],
    "speed": ["speed"],
}
_SIGNED = re.compile(rb'"(reasoning_details|thinking_blocks|(thought_)?signatures?|redacted_thinking)"')


def _without_signatures(item: Json) -> Json:
    """Gateways carry signed reasoning in fields of their own: OpenRouter's, LiteLLM's and Google's are known."""
    for name in ("reasoning_details", "thinking_blocks", "provider_specific_fields", "extra_content"):
        item.pop(name, None)
    if isinstance(content := item.get("content"), list):
        kept = [part for part in content if as_object(part).get("type") not in ("thinking", "redacted_thinking")]
        item["content"] = kept or ""
    for call in as_objects(item.get("tool_calls")):
        call.pop("provider_specific_fields", None)
        google = as_object(as_object(call.get("extra_content")).get("google"))
        if "thought_signature" in google:  # Gemini refuses a call that has none.
            google["thought_signature"] = "skip_thought_signature_validator"
    return item


class Chat(Api):
    """OpenAI's Chat Completions, which most other servers speak too."""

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
        )

    def limit_output(self, fields: Fields, limit: int, *, modern: bool) -> None:
        # OpenAI's reasoning models refuse max_tokens, and many other servers know nothing else.
        given = [name for name in _LIMITS if fields.value(name) is not None]
        for name in given or [_LIMITS[0] if modern else _LIMITS[1]]:
            fields[name] = dumps(min(limit, fields.count(name) or limit))

    def rename_output_limit(self, fields: Fields, *, modern: bool) -> None:
        wanted, other = _LIMITS if modern else reversed(_LIMITS)
        if fields.value(other) is not None:
            fields.setdefault(wanted, fields.pop(other))

    def refuses(self, error: bytes) -> Refusal | None:
        refusal = refused_addition(error, _LIMITS)
        return "limit_name" if refusal == "limit_field" else refusal

    def add_cache_marks(self, fields: Fields, ttl: str, provider: str = "") -> bool:
        if has_marks(fields):
            return False
        # OpenRouter wants a tool's mark on a part. LiteLLM wants it on the message, and would pass one on a part to a
        # place where Anthropic may refuse it. Both have names like `anthropic/claude-…`, so the name can't tell.
        markable = _MARKABLE if provider == "openrouter" else (*_MARKABLE, TOOL_MESSAGE)
        items = self.items(fields)
        first_turn = next((i for i, raw in enumerate(items) if role_of(raw) not in ("system", "developer")), len(items))
        marked = [mark_item(items, first_turn - 1, ttl, markable), mark_turns(items, ttl, markable)]
        if any(marked):
            self.put_items(fields, items)
        return any(marked)

    def without_tools(self, fields: Fields, names: Collection[str]) -> None:
        for tools, choice in (("tools", "tool_choice"), ("functions", "function_call")):
            if drop_tools(fields, names, tools):
                drop_openai_choice(fields, names, choice)

    def without_signed_reasoning(self, fields: Fields, before_item: int) -> None:
        items = self.items(fields)
        signed = [i for i, raw in enumerate(items[:before_item]) if _SIGNED.search(raw) and role_of(raw) == "assistant"]
        for index in signed:
            items[index] = dumps(_without_signatures(loads_exact(items[index])))
        if signed:
            self.put_items(fields, items)

    def drop_settings(self, fields: Fields, names: Collection[Setting]) -> None:
        drop_fields(fields, names, _SETTINGS)
        if "adaptive_thinking" in names and as_object(fields.value("thinking")).get("type") == "adaptive":
            del fields["thinking"]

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

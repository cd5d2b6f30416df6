"""A request of the Messages API: how it is read and changed."""

from collections.abc import Mapping

from checkrein.errors import ProxyError
from checkrein.wire import sse
from checkrein.wire.api import Api, Fields
from checkrein.wire.content import read_content
from checkrein.wire.messages import reply, stream
from checkrein.wire.rawjson import (
    Json,
    as_count,
    as_object,
    as_text,
    dumps,
    loads_exact,
)
from checkrein.wire.views import MessagePart, Options, ToolDefinition

_LEAST_THINKING = 1_024


def _thinking_budget(fields: Fields) -> int:
    thinking = as_object(fields.value("thinking"))
    return as_count(thinking.get("budget_tokens")) or 0 if thinking.get("type") == "enabled" else 0


class Messages(Api):
    name = "messages"
    path = "/messages"
    history_field = "messages"
    system_field = "system"

    read = staticmethod(reply.read)
    write = staticmethod(reply.write)
    bill = staticmethod(reply.bill_of)
    reader = stream.Reader
    events = staticmethod(stream.events_of)
    continuation = staticmethod(stream.continuation)

    def credential(self, key: str, path: str) -> tuple[str, str]:
        return "x-api-key", key

    def parts(self, item: Json) -> list[MessagePart]:
        content, role = item.get("content"), item.get("role")
        blocks = [as_object(block) for block in content] if isinstance(content, list) else []
        kinds = [block.get("type") for block in blocks]
        if role == "assistant":
            said = read_content([b for b in blocks if b.get("type") != "tool_use"] if blocks else content)
            tool_calls = tuple(reply.action_of(block) for block in blocks if block.get("type") == "tool_use")
            signed = "thinking" in kinds or "redacted_thinking" in kinds
            return [said.as_part("assistant", tool_calls=tool_calls, signed=signed)]
        parts = []
        for place, block in enumerate(blocks):
            if kinds[place] == "tool_result":
                answers, error = as_text(block.get("tool_use_id")), block.get("is_error") is True
                result = read_content(block.get("content"))
                parts.append(result.as_part("tool", answers=answers, error=error, block=place))
        if len(parts) < len(blocks) or not parts:
            said = read_content([b for b in blocks if b.get("type") != "tool_result"] if blocks else content)
            parts.append(said.as_part("system" if role == "system" else "user"))
        return parts

    def tools(self, tools: list[Json]) -> tuple[list[ToolDefinition], bool]:
        offered = [
            ToolDefinition(tool["name"], tool["input_schema"] if isinstance(tool.get("input_schema"), dict) else None)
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

    def error(self, error: ProxyError) -> Json:
        kind = reply.error_type(error.status)
        return {"type": "error", "error": {"type": kind, "message": error.message, "code": error.code}}

    def error_event(self, error: ProxyError) -> bytes:
        return sse.named_event(self.error(error))

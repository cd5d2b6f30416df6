"""A request of the Messages API: how it is read and changed."""

from collections.abc import Collection, Mapping, Sequence

from checkrein.errors import ProxyError
from checkrein.wire import sse
from checkrein.wire.api import MAX_MESSAGES, Api, Fields
from checkrein.wire.cache_marks import cache_mark, has_marks, mark_turns, marked_content
from checkrein.wire.content import read_content
from checkrein.wire.field_edits import SAMPLING_FIELDS, drop_fields, drop_tools
from checkrein.wire.messages import reply, stream
from checkrein.wire.rawjson import (
    Json,
    as_count,
    as_name,
    as_object,
    as_objects,
    as_text,
    dumps,
    loads,
    loads_exact,
)
from checkrein.wire.refusals import Refusal, refused_addition
from checkrein.wire.views import MessagePart, Options, Setting, ToolDefinition

_LEAST_THINKING = 1_024
_THINKING_BLOCKS = ("thinking", "redacted_thinking")
_MARKABLE = ("text", "image", "document", "search_result", "tool_use", "tool_result")
_SETTINGS: dict[Setting, Sequence[str]] = {
    **SAMPLING_FIELDS,
    "reasoning_effort": ["output_config.effort"],
    "speed": ["speed"],
}


def _thinking_budget(fields: Fields) -> int:
    thinking = as_object(fields.value("thinking"))
    return as_count(thinking.get("budget_tokens")) or 0 if thinking.get("type") == "enabled" else 0


def _drop_thinking(fields: Fields) -> None:
    """Also drops the context edit that clears old thinking, which is refused where thinking is off."""
    fields.pop("thinking", None)
    management = as_object(loads_exact(fields.get("context_management", b"null")))
    edits = as_objects(management.get("edits"))
    kept = [edit for edit in edits if not as_text(edit.get("type")).startswith("clear_thinking")]
    if edits and not kept:
        del fields["context_management"]
    elif kept != edits:
        fields["context_management"] = dumps({**management, "edits": kept})


def _starts_turn(raw: bytes) -> bool:
    """A turn runs from a user's message through all the tool calls that follow it."""
    item = as_object(loads(raw))
    return item.get("role") == "user" and all(b.get("type") != "tool_result" for b in as_objects(item.get("content")))


def _mark_instructions(fields: Fields, ttl: str) -> bool:
    """The tools come before the system prompt, so one mark covers both."""
    if system := marked_content(loads_exact(fields.get("system", b"null")), ttl, ("text",)):
        fields["system"] = dumps(system)
        return True
    tools = loads_exact(fields.get("tools", b"null"))
    loaded = [tool for tool in as_objects(tools) if not tool.get("defer_loading")]
    if loaded:
        loaded[-1]["cache_control"] = cache_mark(ttl)
        fields["tools"] = dumps(tools)
    return bool(loaded)


class Messages(Api):
    """Anthropic's Messages."""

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
        thread = as_object(fields.value("thread"))
        return Options(
            output_limit=fields.count("max_tokens"),
            least_output=_LEAST_THINKING + 1 if _thinking_budget(fields) else 1,
            forced_tool=forced,
            tools_off=choice.get("type") == "none",
            format="" if structured else None,
            previous=as_name(thread.get("previous_message_id")),
            stored=bool(thread),
            continues_once=bool(thread),
        )

    def limit_output(self, fields: Fields, limit: int, *, modern: bool) -> None:
        fields["max_tokens"] = dumps(limit)
        if _thinking_budget(fields) >= limit:
            # The API wants the limit above the thinking budget; half of it is left for the answer where possible.
            budget = max(limit // 2, _LEAST_THINKING)
            fields["thinking"] = dumps({**loads_exact(fields["thinking"]), "budget_tokens": budget})

    def refuses(self, error: bytes) -> Refusal | None:
        return refused_addition(error, ("max_tokens", "max_output_tokens", "max_completion_tokens"))

    def continue_from(self, fields: Fields, previous: str) -> None:
        # With no `previous`, the provider never got the thread's first request, which alone had the system prompt and
        # the tools. A new thread would lack them. The client's id stays, so the provider answers `thread_not_found`,
        # on which a client sends the whole conversation again.
        if previous:
            thread = as_object(loads_exact(fields.get("thread", b"null")))
            fields["thread"] = dumps({**thread, "type": "continue", "previous_message_id": previous})

    def output_items(self, body: Json) -> list[bytes]:
        return [dumps({"role": "assistant", "content": body["content"]})] if body["content"] else []

    def add_cache_marks(self, fields: Fields, ttl: str, provider: str = "") -> bool:
        if has_marks(fields):
            return False
        items = self.items(fields)
        if marked := mark_turns(items, ttl, _MARKABLE):
            self.put_items(fields, items)
        return _mark_instructions(fields, ttl) or marked

    def without_tools(self, fields: Fields, names: Collection[str]) -> None:
        if drop_tools(fields, names):
            choice = as_object(loads_exact(fields.get("tool_choice", b"null")))
            if as_text(choice.pop("name", None)) in names:
                fields["tool_choice"] = dumps({**choice, "type": "auto"})

    def without_signed_reasoning(self, fields: Fields, before_item: int) -> None:
        items, last_changed = self.items(fields), None
        for index, raw in enumerate(items[:before_item]):
            item = as_object(loads_exact(raw)) if b'thinking"' in raw else {}
            blocks = as_objects(item.get("content"))
            kept = [block for block in blocks if block.get("type") not in _THINKING_BLOCKS]
            if len(kept) < len(blocks):
                items[index] = dumps({**item, "content": kept}) if kept else b""
                last_changed = index
        if last_changed is None:
            return
        self.put_items(fields, list(filter(None, items)))
        # With a thinking budget, the turn in progress must begin with a thinking block.
        if _thinking_budget(fields) and not any(map(_starts_turn, filter(None, items[last_changed:]))):
            _drop_thinking(fields)

    def drop_settings(self, fields: Fields, names: Collection[Setting]) -> None:
        drop_fields(fields, names, _SETTINGS)
        is_adaptive = as_object(fields.value("thinking")).get("type") not in (None, "enabled", "disabled")
        if "thinking" in names or ("adaptive_thinking" in names and is_adaptive):
            _drop_thinking(fields)

    def unbind_reasoning(self, fields: Fields) -> Mapping[str, str]:
        thinking = as_object(loads_exact(fields.get("thinking", b"null")))
        if thinking.get("type") not in ("enabled", "adaptive"):
            # Only those two take `block_binding`, and to add one would switch thinking on, or be refused. So the proxy
            # drops the blocks itself. It can't tell which are still valid, so all go, on every turn alike.
            self.without_signed_reasoning(fields, MAX_MESSAGES)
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

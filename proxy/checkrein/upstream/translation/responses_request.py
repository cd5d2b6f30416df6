"""A request of the Responses API as a chat request."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from checkrein.errors import bad_request
from checkrein.upstream.translation.allowed import Json, kind_of, list_of, refuse
from checkrein.upstream.translation.history import UNSIGNED_REASONING

SIGNED, REDACTED = "thinking:", "redacted_thinking:"
"""How `encrypted_content` begins when it carries a provider's signature to the client and back."""


@dataclass(frozen=True)
class OfferedTool:
    """Chat knows only plain functions, so a call has to be given back its namespace and its kind."""

    name: str
    namespace: str | None
    custom: bool
    function: Json


def offered_tools(request: Json) -> dict[str, OfferedTool]:
    """By the name that the model sees."""
    tools = list(list_of(request.get("tools"), "tools"))
    for item in _items(request):
        match item:
            case {"type": "additional_tools", "tools": list(more)}:
                tools += more
    return {tool.function["name"]: tool for tool in _flatten(tools, None)}


def responses_as_chat(request: Json, tools: dict[str, OfferedTool]) -> Json:
    for name in ("previous_response_id", "conversation"):
        if request.get(name):
            raise bad_request(
                f"A `litellm:` upstream keeps no history, so it can't follow `{name}`. "
                "Send the whole conversation in `input`, or use a `url:` upstream.",
                "history_not_kept",
            )
    for name in ("prompt", "background"):
        if request.get(name):
            refuse(f"`{name}`")
    messages = [{"role": "system", "content": request["instructions"]}] if request.get("instructions") else []
    for item in _items(request):
        _add(messages, item)
    chat = {
        "messages": [message for message in messages if message.get("content") is not None or "tool_calls" in message],
        "tools": [{"function": tool.function} for tool in tools.values()],
        "max_completion_tokens": request.get("max_output_tokens"),
    } | {name: request.get(name) for name in ("temperature", "top_p", "parallel_tool_calls", "tool_choice")}
    match request.get("tool_choice"):
        case {"type": "function" | "custom", "name": name, **choice}:
            chat["tool_choice"] = {"function": {"name": _flat_name(name, choice.get("namespace"))}}
    match request.get("reasoning"):
        case {"effort": effort}:
            chat["reasoning_effort"] = effort
    match request.get("text"):
        case {"format": {"type": "json_schema"} as schema}:
            chat["response_format"] = {"type": "json_schema", "json_schema": schema}
        case {"format": other}:
            chat["response_format"] = other
    match request.get("text"):
        case {"verbosity": verbosity}:
            chat["verbosity"] = verbosity
    return chat


def _items(request: Json) -> list[object]:
    items = request.get("input")
    return [{"role": "user", "content": items}] if isinstance(items, str) else list_of(items, "input")


def _add(messages: list[Json], item: Any) -> None:
    match item:
        case {"type": "additional_tools"}:
            pass
        case {"type": "function_call", "arguments": arguments}:
            _add_call(messages, item, arguments)
        case {"type": "custom_tool_call", "input": text}:
            _add_call(messages, item, json.dumps({"input": text}, ensure_ascii=False))
        case {"type": "function_call_output" | "custom_tool_call_output", "call_id": call_id, "output": output}:
            messages.append({"role": "tool", "tool_call_id": call_id, "content": _content(output)})
        case {"type": "reasoning"}:
            if thought := _thought(item):
                _turn(messages).setdefault("thinking_blocks", []).append(thought)
            elif text := _unsigned_reasoning(item):
                turn = _turn(messages)
                turn[UNSIGNED_REASONING] = turn.get(UNSIGNED_REASONING, "") + text
        case {"role": "assistant", "content": content}:
            parts = [{"type": "text", "text": content}] if isinstance(content, str) else _parts(content)
            _turn(messages).setdefault("content", []).extend(parts)
        case {"role": role, "content": content}:
            messages.append({"role": "system" if role == "developer" else role, "content": _content(content)})
        case _:
            refuse(f"an input item {kind_of(item)}")


def _turn(messages: list[Json]) -> Json:
    """The items of one reply are one chat message."""
    if not messages or messages[-1]["role"] != "assistant":
        messages.append({"role": "assistant"})
    return messages[-1]


def _add_call(messages: list[Json], item: Json, arguments: object) -> None:
    function = {"name": _flat_name(item.get("name"), item.get("namespace")), "arguments": arguments}
    _turn(messages).setdefault("tool_calls", []).append({"id": item.get("call_id"), "function": function})


def _thought(item: Json) -> Json | None:
    match item:
        case {"encrypted_content": str(sealed)} if sealed.startswith(REDACTED):
            return {"type": "redacted_thinking", "data": sealed.removeprefix(REDACTED)}
        case {"encrypted_content": str(sealed), "summary": [{"text": text}]} if sealed.startswith(SIGNED):
            return {"type": "thinking", "thinking": text, "signature": sealed.removeprefix(SIGNED)}
    return None


def _unsigned_reasoning(item: Json) -> str:
    """Reasoning that another provider sealed is left out: its summary is not what this model thought."""
    if item.get("encrypted_content"):
        return ""
    parts = list_of(item.get("content"), "content") or list_of(item.get("summary"), "summary")
    return "".join(str(part.get("text") or "") for part in parts if isinstance(part, dict))


def _content(content: object) -> str | list[Json]:
    return content if isinstance(content, str) else _parts(content)


def _parts(content: object) -> list[Json]:
    return [_part(part) for part in list_of(content, "content")]


def _part(part: Any) -> Json:
    match part:
        case {"type": "input_text" | "output_text" | "text", "text": text} | {"type": "refusal", "refusal": text}:
            return {"type": "text", "text": text}
        case {"type": "input_image"}:
            return {
                "type": "image_url",
                "image_url": {"url": part.get("image_url") or "", "detail": part.get("detail")},
            }
        case {"type": "input_file"}:
            return {"type": "file", "file": part}
    if not isinstance(part, dict) or part.get("type") != "input_audio":
        refuse(f"a content part {kind_of(part)}")
    return part


def _flatten(tools: list[Any], namespace: str | None) -> Iterator[OfferedTool]:
    for tool in tools:
        match tool:
            case {"type": "namespace", "name": str(name), "tools": list(inner)} if namespace is None:
                yield from _flatten(inner, name)
            case {"type": "function", "name": str(name)}:
                yield OfferedTool(name, namespace, False, {**tool, "name": _flat_name(name, namespace)})
            case {"type": "custom", "name": str(name)}:
                text = {"type": "string", "description": _grammar(tool.get("format"))}
                schema = {"type": "object", "properties": {"input": text}, "required": ["input"]}
                function = {"name": _flat_name(name, namespace), "description": tool.get("description")}
                yield OfferedTool(name, namespace, True, function | {"parameters": schema})
            case _:
                refuse(f"a tool {kind_of(tool)}")


def _grammar(form: object) -> str:
    match form:
        case {"syntax": syntax, "definition": definition}:
            return f"Text that follows this {syntax} grammar:\n{definition}"
    return "The tool's input, as plain text."


def _flat_name(name: object, namespace: object) -> object:
    return f"{namespace}__{name}" if namespace else name

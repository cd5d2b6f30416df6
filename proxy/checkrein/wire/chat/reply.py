"""A whole reply of the Chat Completions API."""

import secrets
import time
from typing import Any

from checkrein.wire.content import read_content
from checkrein.wire.openai_usage import openai_bill
from checkrein.wire.rawjson import (
    Json,
    as_name,
    as_object,
    as_objects,
    as_text,
    dumps_text,
)
from checkrein.wire.unknown_output import as_call
from checkrein.wire.views import ParsedResponse, RawToolCall, SyntheticResponse

KNOWN_TYPES = ("", "function", "custom")
"""Of an entry in `tool_calls`."""

_ENVELOPE = ("index", "id", "type", "function", "custom", "extra_content", "provider_specific_fields")


def arguments_of(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else dumps_text(value)


def other_fields(call: Json) -> Json:
    """What an entry of `tool_calls` has beside the fields of a function's or a custom tool's call."""
    return {key: value for key, value in call.items() if key not in _ENVELOPE and value is not None}


def other_call(call_id: str, kind: str, fields: Json) -> RawToolCall:
    """A call of an unknown type. Like the known ones, it is likely to be in a field that is named after its type."""
    if not fields and kind in KNOWN_TYPES:
        return RawToolCall(call_id, "", "")
    call = as_call(kind, as_object(fields.get(kind)) or fields)
    return RawToolCall(call_id, call.name, call.arguments)


def actions_of(message: Json) -> tuple[RawToolCall, ...]:
    if not (message.get("tool_calls") or message.get("function_call")):
        return ()
    calls = as_objects(message.get("tool_calls"))
    if legacy := as_object(message.get("function_call")):
        calls = [*calls, {"function": legacy}]
    tool_calls = []
    for call in calls:
        function = as_object(call.get("function") or call.get("custom"))
        arguments = arguments_of(function.get("arguments", function.get("input")))
        call_id, name = as_text(call.get("id")), as_text(function.get("name"))
        if name or arguments:
            tool_calls.append(RawToolCall(call_id, name, arguments))
        else:
            tool_calls.append(other_call(call_id, as_text(call.get("type")), other_fields(call)))
    return tuple(tool_calls)


def reasoning_of(message: Json) -> str:
    return as_text(message.get("reasoning_content") or message.get("reasoning") or message.get("refusal"))


def read(body: Json) -> ParsedResponse:
    first, *others = as_objects(body.get("choices")) or [{}]
    message = as_object(first.get("message"))
    other_output, cut = reasoning_of(message), first.get("finish_reason") == "length"
    for choice in others:
        other_output += dumps_text(choice.get("message"))
        cut |= choice.get("finish_reason") == "length"
    return ParsedResponse(
        id=as_name(body.get("id")),
        text=read_content(message.get("content"))[0],
        tool_calls=actions_of(message),
        other_output=other_output,
        cut=cut,
        bill=openai_bill(as_object(body.get("usage") or as_object(body.get("x_groq")).get("usage")), body),
    )


def write(written: SyntheticResponse) -> Json:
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

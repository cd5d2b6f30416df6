"""A whole reply of the Messages API."""

import secrets

from checkrein.wire.messages.usage import bill_of as bill_of
from checkrein.wire.rawjson import (
    Json,
    as_name,
    as_object,
    as_objects,
    as_text,
    dumps_text,
    loads,
)
from checkrein.wire.unknown_output import as_call
from checkrein.wire.views import ParsedResponse, RawToolCall, SyntheticResponse

# A tool call, and the blocks that ask nothing of the client, beside the results of the provider's own tools.
_KNOWN_BLOCKS = frozenset(
    {
        "tool_use",
        "text",
        "thinking",
        "redacted_thinking",
        "compaction",
        "fallback",
        "container_upload",
        "server_tool_use",
        "mcp_tool_use",
        "mcp_tool_listing",
    }
)
_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}


def error_type(status: int) -> str:
    return _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")


def action_of(block: Json) -> RawToolCall:
    return RawToolCall(as_text(block.get("id")), as_text(block.get("name")), dumps_text(block.get("input", {})))


def is_unknown(kind: str) -> bool:
    """Whether a block of this type is neither a `tool_use` nor known to be harmless."""
    return kind not in _KNOWN_BLOCKS and not kind.endswith("tool_result")


def read(body: Json) -> ParsedResponse:
    blocks = as_objects(body.get("content"))
    return ParsedResponse(
        id=as_name(body.get("id")),
        text="\n".join(as_text(block.get("text")) for block in blocks if block.get("type") == "text"),
        tool_calls=tuple(action_of(block) for block in blocks if block.get("type") == "tool_use"),
        other_output="".join(as_text(block.get("thinking")) for block in blocks),
        cut=body.get("stop_reason") == "max_tokens",
        bill=bill_of(as_object(body.get("usage")), as_name(body.get("model"))),
        unknown=tuple(as_call(kind, block) for block in blocks if is_unknown(kind := as_text(block.get("type")))),
    )


def write(written: SyntheticResponse) -> Json:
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

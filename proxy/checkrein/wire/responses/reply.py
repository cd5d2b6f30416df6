"""A whole reply of the Responses API."""

import secrets
import time

from checkrein.wire.content import read_content
from checkrein.wire.rawjson import Json, as_name, as_object, as_objects, as_text, dumps_text
from checkrein.wire.responses.usage import bill_of
from checkrein.wire.unknown_output import as_call
from checkrein.wire.views import ParsedResponse, RawToolCall, SyntheticResponse

# The usual calls that the client runs, and the field that holds their arguments. See `_other_action` for the rest.
CALLS = {
    "function_call": "arguments",
    "custom_tool_call": "input",
    "local_shell_call": "action",
    "shell_call": "action",
    "computer_call": "action",
    "apply_patch_call": "operation",
}
# The items that ask nothing of the client, beside the results of calls.
_HARMLESS = frozenset(
    {
        "message",
        "agent_message",
        "reasoning",
        "reasoning_deadline",
        "compaction",
        "compaction_summary",
        "configuration_update",
        "current_time_reminder",
        "additional_tools",
        "mcp_approval_response",
        # Records of the tools that the provider runs.
        "clock_call",
        "code_interpreter_call",
        "file_search_call",
        "image_generation_call",
        "mcp_call",
        "mcp_list_tools",
        "program",
        "program_output",
        "tool_search_output",
        "web_search_call",
    }
)


def action_of(item: Json) -> RawToolCall | None:
    kind = as_text(item.get("type"))
    if kind not in CALLS:
        return None if kind in ("message", "") else _other_action(kind, item)
    arguments = item.get("actions") or item.get(CALLS[kind], "")
    return RawToolCall(
        as_text(item.get("call_id") or item.get("id")),
        as_text(item.get("name")) or kind.removesuffix("_call"),
        arguments if isinstance(arguments, str) else dumps_text(arguments),
    )


def _other_action(kind: str, item: Json) -> RawToolCall | None:
    """A call of any other kind is the client's to run if it has a `call_id`, unless the provider is known to run it.

    A request to approve an MCP call counts as that call, since many clients approve without asking anyone.
    """
    is_call = kind == "mcp_approval_request" or (kind.endswith("_call") and _is_for_client(kind, item))
    return as_call(kind, item) if is_call else None


def unknown_of(item: Json) -> RawToolCall | None:
    """The item as a call, if it is neither one of `action_of`'s nor known to be harmless."""
    kind = as_text(item.get("type")) or ("message" if "role" in item else "")
    if kind in _HARMLESS or kind in CALLS or kind.endswith("_call_output") or item.get("execution") == "server":
        return None
    return None if _other_action(kind, item) else as_call(kind, item)


def other_answer(kind: str, item: Json) -> str:
    """The id of the call that this item answers, if that is one of `_other_action`'s."""
    if kind == "mcp_approval_response":
        return as_text(item.get("approval_request_id"))
    is_result = kind.endswith("_call_output") or kind == "tool_search_output"
    return as_text(item["call_id"]) if is_result and _is_for_client(kind, item) else ""


def _is_for_client(kind: str, item: Json) -> bool:
    """The provider runs its clock tool itself, though those items have a `call_id` too."""
    return bool(item.get("call_id")) and item.get("execution") != "server" and not kind.startswith("clock_call")


def _thoughts(item: Json) -> list[Json]:
    return as_objects(item.get("content")) or as_objects(item.get("summary"))


def answered_in(output: list[Json]) -> set[str]:
    """The ids of the calls that come with their result, as a hosted shell's do, and leave the client nothing to run."""
    answered = {as_text(item.get("call_id")) for item in output if as_text(item.get("type")).endswith("_call_output")}
    answered.discard("")
    return answered


def read(body: Json) -> ParsedResponse:
    output = as_objects(body.get("output"))
    texts = [read_content(item.get("content"))[0] for item in output if item.get("type") == "message"]
    answered = answered_in(output)
    thoughts = [part for item in output if item.get("type") == "reasoning" for part in _thoughts(item)]
    return ParsedResponse(
        id=as_name(body.get("id")),
        text="\n".join(texts),
        tool_calls=tuple(action for item in output if (action := action_of(item)) and action.id not in answered),
        other_output="".join(as_text(part.get("text")) for part in thoughts),
        cut=as_object(body.get("incomplete_details")).get("reason") == "max_output_tokens",
        bill=bill_of(body, output),
        running=body.get("status") in ("queued", "in_progress"),
        unknown=tuple(call for item in output if (call := unknown_of(item)) and call.id not in answered),
    )


def write(written: SyntheticResponse) -> Json:
    output: list[Json] = []
    if written.text:
        output.append(message_item(f"msg_{secrets.token_hex(12)}", written.text))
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


def message_item(item_id: str, text: str) -> Json:
    part = {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
    return {"id": item_id, "type": "message", "role": "assistant", "status": "completed", "content": [part]}

"""Removals from a request's fields that the APIs share. A field that loses nothing keeps its bytes."""

from collections.abc import Collection, Mapping, Sequence

from checkrein.wire.rawjson import Json, as_object, as_objects, as_text, dumps, loads_exact
from checkrein.wire.views import Setting

SAMPLING_FIELDS: dict[Setting, Sequence[str]] = {"temperature": ["temperature"], "top_p": ["top_p"], "top_k": ["top_k"]}


def drop_fields(fields: dict[str, bytes], names: Collection[Setting], places: Mapping[Setting, Sequence[str]]) -> None:
    """`places` says where an API keeps each setting: in a `field`, or in a `field.member`."""
    for place in (place for name in names for place in places.get(name, ())):
        field, _, member = place.partition(".")
        if not member:
            fields.pop(field, None)
        elif member in (value := as_object(loads_exact(fields.get(field, b"null")))):
            del value[member]
            if value:
                fields[field] = dumps(value)
            else:
                del fields[field]


def tool_name(tool: Json) -> str:
    """The name in a definition or a choice of tool. A provider's own tool may have only its type."""
    return as_text(as_object(tool.get("function") or tool.get("custom") or tool).get("name") or tool.get("type"))


def drop_tools(fields: dict[str, bytes], names: Collection[str], field: str = "tools") -> bool:
    """Returns whether any went. With the last tool go the fields that are valid only beside tools."""
    before = loads_exact(fields.get(field, b"null"))
    kept = _other_tools(as_objects(before), names)
    if kept == as_objects(before):
        return False
    if kept:
        fields[field] = dumps(kept)
    else:
        for name in (field, *(("tool_choice", "parallel_tool_calls") if field == "tools" else ("function_call",))):
            fields.pop(name, None)
    return True


def _other_tools(tools: list[Json], names: Collection[str]) -> list[Json]:
    kept: list[Json] = []
    for tool in tools:
        if tool_name(tool) in names:
            if kept and tool.get("cache_control") and not kept[-1].get("defer_loading"):
                kept[-1] = {**kept[-1], "cache_control": tool["cache_control"]}
        elif tool.get("type") != "namespace":
            kept.append(tool)
        elif inner := _other_tools(as_objects(tool.get("tools")), names):
            kept.append({**tool, "tools": inner})
    return kept


def drop_openai_choice(fields: dict[str, bytes], names: Collection[str], field: str = "tool_choice") -> None:
    """Takes the tools out of a choice in either of OpenAI's APIs. A forced tool that is gone leaves a free choice."""
    choice = as_object(loads_exact(fields.get(field, b"null")))
    if choice.get("type") == "allowed_tools":
        allowed = as_object(choice.get("allowed_tools")) or choice
        allowed["tools"] = _other_tools(as_objects(allowed.get("tools")), names)
        fields[field] = dumps(choice if allowed["tools"] else "none")
    elif choice and tool_name(choice) in names:
        del fields[field]

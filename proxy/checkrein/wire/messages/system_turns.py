"""Rewrites a request's `system` messages for a model that takes none, such as Haiku 4.5.

Claude Code sends them to newer models. Their text keeps its place, as the user's words, and the API joins neighbouring
user messages. The tools that they add or remove are added to `tools`, or removed from it.
"""

from checkrein.wire.api import Api, Fields
from checkrein.wire.field_edits import tool_name
from checkrein.wire.rawjson import Json, as_object, as_objects, as_text, dumps, loads_exact

_TOOL_CHANGES = ("tool_addition", "tool_removal")


def without_system_turns(api: Api, fields: Fields) -> None:
    before = api.items(fields)
    after: list[bytes] = []
    changes: list[Json] = []
    for raw in before:
        item = as_object(loads_exact(raw)) if b'"system"' in raw else {}
        if item.get("role") != "system":
            after.append(raw)
            continue
        content = item.get("content")
        if isinstance(content, list):
            changes += [block for block in as_objects(content) if block.get("type") in _TOOL_CHANGES]
            content = [block for block in as_objects(content) if block.get("type") not in _TOOL_CHANGES]
        if content:
            after.append(dumps({"role": "user", "content": content}))
    if after != before:
        api.put_items(fields, after)
    if changes:
        _change_tools(api, fields, changes)


def _change_tools(api: Api, fields: Fields, changes: list[Json]) -> None:
    tools = {tool_name(tool): tool for tool in as_objects(loads_exact(fields.get("tools", b"null")))}
    removed: set[str] = set()
    for change in changes:
        named = as_object(change.get("tool"))
        definition = as_object(named.get("definition"))
        name = tool_name(definition) if definition else as_text(named.get("name"))
        if change["type"] == "tool_removal":
            removed.add(name)
        elif tool := definition or tools.get(name):
            tools[name] = {key: value for key, value in tool.items() if key != "defer_loading"}
            removed.discard(name)
    if tools:
        fields["tools"] = dumps(list(tools.values()))
    api.without_tools(fields, removed)

"""Sets a request's settings by names that are the same for every API, for `Adjust` and a change of model."""

from collections.abc import Mapping
from typing import get_args

from checkrein.wire.api import Api, Fields
from checkrein.wire.rawjson import as_count, as_object, as_text, dumps, loads_exact
from checkrein.wire.views import Setting

CACHE = "cache"
"""The option that asks for cache marks. Where they go depends on the model, so they are added when a call is sent."""

_RESERVED = frozenset(["model", "stream", "messages", "input", "contents"])
# Where an API keeps a setting, if not at the top level under its common name.
_PATHS = {
    ("responses", "reasoning_effort"): ("reasoning", "effort"),
    ("responses", "verbosity"): ("text", "verbosity"),
    ("messages", "reasoning_effort"): ("output_config", "effort"),
    ("gemini", "reasoning_effort"): ("generationConfig", "thinkingConfig", "thinkingLevel"),
    ("gemini", "temperature"): ("generationConfig", "temperature"),
    ("gemini", "top_p"): ("generationConfig", "topP"),
    ("gemini", "top_k"): ("generationConfig", "topK"),
}


def check_options(options: Mapping[str, object]) -> None:
    """Raises `ValueError` or `TypeError`."""
    dumps(dict(options))
    if reserved := _RESERVED.intersection(options):
        raise ValueError(f"`{min(reserved)}` is not an option that Adjust can set")
    if options.get(CACHE) not in (None, "5m", "1h"):
        raise ValueError("the option `cache` is 5m, 1h or None")
    if "max_tokens" in options and not as_count(options["max_tokens"]):
        raise ValueError("the option `max_tokens` is a whole number above 0")


def set_options(api: Api, fields: Fields, options: Mapping[str, object], *, modern: bool) -> None:
    """None removes a setting. A name that is not a common one is a top-level field of the request."""
    for name, value in options.items():
        if name == "max_tokens":
            limit = as_count(value) or 1
            api.limit_output(fields, min(limit, api.options(fields).output_limit or limit), modern=modern)
        elif value is None and name in get_args(Setting):
            api.drop_settings(fields, [setting for setting in get_args(Setting) if setting == name])
        elif value is None:
            fields.pop(name, None)
        elif name != CACHE:
            top, *inner = _PATHS.get((api.name, name), (name,))
            if top == "generationConfig" and "generation_config" in fields:
                top = "generation_config"
            fields[top] = dumps(_with(loads_exact(fields.get(top, b"null")), inner, value))


def reasoning_effort(api: Api, fields: Fields) -> str:
    """The level that the request asks for, or an empty string."""
    top, *inner = _PATHS.get((api.name, "reasoning_effort"), ("reasoning_effort",))
    value = fields.value(top)
    for name in inner:
        value = as_object(value).get(name)
    return as_text(value)


def free_tool_choice(api: Api, fields: Fields) -> None:
    """Leaves it to the model whether it calls a tool, where the request would force it to."""
    choice = fields.value("tool_choice")
    if api.name == "messages" and as_object(choice).get("type") in ("any", "tool"):
        kept = {key: value for key, value in as_object(choice).items() if key != "name"}
        fields["tool_choice"] = dumps({**kept, "type": "auto"})
    elif choice == "required" or as_object(choice).get("type") in ("function", "custom"):
        del fields["tool_choice"]


def _with(holder: object, path: list[str], value: object) -> object:
    if not path:
        return value
    members = as_object(holder)
    return {**members, path[0]: _with(members.get(path[0]), path[1:], value)}

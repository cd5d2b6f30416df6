"""Describes settings from their declarations, for `checkrein policies` and the reference in the docs."""

import json
import types
import typing
from dataclasses import dataclass

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from checkrein.api.durations import format_duration

_NAMES: dict[object, str] = {str: "text", int: "whole number", float: "number", bool: "true or false", dict: "map"}


@dataclass(frozen=True)
class Setting:
    """One setting, described for people."""

    name: str
    kind: str
    default: str
    meaning: str
    annotation: object


def settings_of(model: type[BaseModel]) -> list[Setting]:
    found = []
    for name, field in model.model_fields.items():
        kind = "duration" if _is_duration(field) else _kind(field.annotation)
        meaning = " ".join((field.description or "").split())
        found.append(Setting(field.alias or name, kind, _default(field, kind), meaning, field.annotation))
    return found


def _is_duration(field: FieldInfo) -> bool:
    return "parse_duration" in repr((field.metadata, field.annotation))


def _kind(annotation: object) -> str:
    origin, inner = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return _kind(inner[0])
    if origin is typing.Literal:
        return " | ".join(map(str, inner))
    if origin in (typing.Union, types.UnionType):
        return " or ".join(dict.fromkeys(_kind(choice) for choice in inner if choice is not type(None)))
    if origin in (list, tuple, set, frozenset):
        return f"list of {_kind(inner[0])}" if inner else "list"
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return "map"
    return _NAMES.get(origin or annotation) or str(getattr(annotation, "__name__", "value"))


def _default(field: FieldInfo, kind: str) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    nested = isinstance(value, BaseModel) or (isinstance(value, list) and any(isinstance(v, BaseModel) for v in value))
    if nested or value in (None, "", [], (), {}):
        return "optional"
    shown = (
        format_duration(value)
        if kind == "duration"
        else value
        if isinstance(value, str)
        else json.dumps(value, default=str)
    )
    return f"default {shown}"

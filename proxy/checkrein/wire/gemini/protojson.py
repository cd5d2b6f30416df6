"""Gemini's JSON is a rendering of protocol buffers, so one request has many spellings.

A key may be in camelCase or in snake_case, a list of one may be given as its element, and a number may be in quotes.
"""

import functools
import re
from collections.abc import Mapping
from typing import Any

from checkrein.errors import bad_request
from checkrein.wire.api import Fields
from checkrein.wire.rawjson import Json, as_object, as_objects, dumps


@functools.cache
def _snake_case(name: str) -> str:
    return re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), name)


def spellings(*names: str) -> frozenset[str]:
    """These camelCase names, in both of their spellings."""
    return frozenset({*names, *map(_snake_case, names)})


def key_in(holder: Mapping[str, object], name: str) -> str:
    """The spelling of a camelCase name that this object uses."""
    other = _snake_case(name)
    return other if other in holder and holder.get(name) is None else name


def get(holder: Json, name: str) -> Any:
    return holder.get(key_in(holder, name))


def only_key(holder: Mapping[str, object], name: str) -> str:
    """Like `key_in`, for a setting that a guard reads. If it were given twice, the provider might read the other."""
    other = _snake_case(name)
    if other != name and other in holder and name in holder:
        raise bad_request(f"The request has both `{name}` and `{other}`. Give only one of them.")
    return other if other in holder else name


def setting(holder: Json, name: str) -> Any:
    return holder.get(only_key(holder, name))


def section(fields: Fields, name: str) -> Json:
    """An object at the top level of a request."""
    return as_object(fields.value(only_key(fields, name)))


def count(holder: Json, name: str) -> int | None:
    value = setting(holder, name)
    if isinstance(value, str) and re.fullmatch("[0-9]{1,18}", value):
        value = int(value)
    return Fields({name: dumps(value)}).count(name)


def repeated(value: Any) -> list[Json]:
    return [value] if isinstance(value, dict) else as_objects(value)

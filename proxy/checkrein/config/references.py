"""Fills in a configuration's `${NAME}` and `${file:…}`."""

import os
import re
from pathlib import Path
from typing import Any

from checkrein.errors import SetupError

_REFERENCE = re.compile(r"\$\$\{|\$\{(?:file:(?P<file>[^}]+)|(?P<name>[A-Za-z_]\w*)(?::-(?P<default>[^}]*))?)\}")
_SECRET_PLACE = re.compile(r"admin\.token|keys\[\d+\]\.key|upstreams\[\d+\]\.(api_key|litellm\..*)")


def expand(value: Any, path: Path, *, with_secrets: bool, place: str = "") -> Any:
    """`path` is the configuration's. Without secrets, the references to keys and tokens stay as they are."""

    def inner(member: Any, place: str) -> Any:
        return expand(member, path, with_secrets=with_secrets, place=place)

    if isinstance(value, dict):
        return {key: inner(member, f"{place}.{key}".lstrip(".")) for key, member in value.items()}
    if isinstance(value, list):
        return [inner(member, f"{place}[{index}]") for index, member in enumerate(value)]
    if isinstance(value, str) and (with_secrets or not _SECRET_PLACE.fullmatch(place)):
        return _REFERENCE.sub(lambda found: _look_up(found, path, place), value)
    return value


def _look_up(found: re.Match[str], path: Path, place: str) -> str:
    if found["file"]:
        try:
            return (path.parent / found["file"]).read_text(encoding="utf-8-sig").strip()
        except (OSError, UnicodeDecodeError) as error:
            cause = error.strerror if isinstance(error, OSError) else "not text"
            raise SetupError(f"{path}: {place}: can't read {found['file']}: {cause}.") from None
    if not found["name"]:
        return "${"
    value = os.environ.get(found["name"])
    if not value and found["default"] is not None:
        return found["default"]
    if value is None:
        raise SetupError(f"{path}: {place}: the variable {found['name']} is not set. Export it first.")
    return value

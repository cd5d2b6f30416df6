"""The little that the proxy reads of the routes that are not model calls."""

from collections.abc import Mapping
from typing import Any

from checkrein.wire.api import Api
from checkrein.wire.rawjson import as_count, as_object, as_text, dumps, join_members, loads_object, members
from checkrein.wire.usage import Usage


class OtherRequest:
    def __init__(self, body: bytes, aliases: Mapping[str, str]) -> None:
        self._values = (loads_object(body) if body.lstrip()[:1] == b"{" else None) or {}
        self.asked_for = as_text(self._values.get("model"))[:500].encode(errors="replace").decode()
        self.model = aliases.get(self.asked_for, self.asked_for) or None
        self.body = join_members({**members(body), "model": dumps(self.model)}) if self.asked_for in aliases else body
        self.output_limit = as_count(self._values.get("max_tokens")) or 16

    def inputs(self) -> tuple[list[str], int]:
        """The texts of its input, and how many tokens it gives as numbers."""
        texts, tokens = [], 0
        left: list[Any] = [self._values.get(name) for name in ("input", "prompt", "instructions")]
        while left:
            value = left.pop()
            if isinstance(value, str):
                texts.append(value)
            elif isinstance(value, list | dict):
                left += value.values() if isinstance(value, dict) else value
            elif value is not None:
                tokens += 1
        return texts, tokens


def reported_usage(api: Api, raw: bytes) -> tuple[Usage, ...]:
    body = (loads_object(raw) if b'"usage"' in raw else None) or {}
    body = as_object(body.get("response")) or body
    return () if body.get("status") in ("queued", "in_progress") else api.bill(as_object(body.get("usage")))

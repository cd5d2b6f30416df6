"""A request, cut into its fields and items, which stay in the bytes that they came in."""

import re
from collections.abc import Sequence
from typing import Any

from checkrein.cache import Cache
from checkrein.errors import ProxyError, bad_request
from checkrein.wire.api import MAX_MESSAGES, Api, Fields
from checkrein.wire.cache_marks import has_marks
from checkrein.wire.endpoint import Endpoint
from checkrein.wire.items import ItemsInBody
from checkrein.wire.nesting import check_depth
from checkrein.wire.prefixes import (
    BILLED_IN_HISTORY,
    CACHE_MARK,
    LIFETIME,
    PDF_OPENINGS,
    STAND_IN,
    Prefix,
    T,
    markers_in,
)
from checkrein.wire.rawjson import as_name, as_objects, dumps, join_members, loads, members
from checkrein.wire.usage import BillingOptions
from checkrein.wire.views import MessagePart, Options, ToolDefinition

_DECISIVE = frozenset(
    [
        "model",
        "stream",
        "n",
        "max_tokens",
        "max_completion_tokens",
        "max_output_tokens",
        "thinking",
        "service_tier",
        "tool_choice",
        "function_call",
        "response_format",
        "text",
        "output_config",
        "output_format",
        "previous_response_id",
        "conversation",
        "store",
        "thread",
    ]
)

# The settings of tools that the provider runs, where they may hold a credential.
_SECRET_IN_TOOLS = (
    *("authorization", "headers", "server_url", "retrieval"),
    *("mcpServers", "mcp_servers", "googleMaps", "google_maps", "parallelAiSearch", "parallel_ai_search"),
)
_LONGEST_MODEL = 500
_MOVING_MARKS = 4
_LONG_TTL = re.compile(rb'"ttl"\s*:\s*"\d+h"')

_asked: Cache[tuple[object, ...], tuple[str, bool, Options]] = Cache(8 << 20)
_billing: Cache[tuple[object, ...], BillingOptions] = Cache(8 << 20)


def _read_asked(api: Api, fields: Fields) -> tuple[str, bool, Options]:
    """The model, whether to stream, and the other options. They seldom change during a run."""
    for raw in fields.values():
        check_depth(raw, 1)
    model, stream = fields.value("model"), fields.value("stream")
    if not isinstance(model, str | None) or len(model or "") > _LONGEST_MODEL:
        raise bad_request(f"`model` must be a string of at most {_LONGEST_MODEL} characters.")
    if not isinstance(stream, bool | None):
        raise bad_request("`stream` must be true or false.")
    return as_name(model), bool(stream), api.options(fields)


def _without(fields: Fields, name: str) -> Fields:
    others = Fields(fields)
    others.pop(name, None)
    return others


def _check_utf8(body: bytes, start: int) -> None:
    if not (rest := body[start:]).isascii():
        try:
            rest.decode()
        except UnicodeDecodeError as error:
            raise bad_request(f"The body is not UTF-8, at byte {start + error.start}.", "invalid_json") from None


class Request:
    """A client's model call. `items` are its wire messages; a top-level system prompt is wrapped as the first.

    Where the URL names the model, that is the one that the provider calls, whatever the body says.
    """

    def __init__(
        self, api: Api, body: bytes, prefix: Prefix[Any] | None = None, endpoint: Endpoint | None = None
    ) -> None:
        self.api = api
        self.endpoint = endpoint or Endpoint()
        self.body = self._as_sent = body
        _check_utf8(body, prefix.end if prefix else 0)
        self.prefix = prefix
        """What the body begins with, if that has been read before."""
        self._history: memoryview | None = None
        """Where the history lies in the body, for as long as `_fields` has a stand-in for it."""
        fields, new = self._read_after(prefix) if prefix else (Fields(members(body)), [])
        self._fields = fields
        self.parameters = _without(fields, api.history_field)
        """The fields beside the history, such as the model and the tools."""
        self._markers = markers_in(body, self.prefix)
        self._tool_field = "functions" if fields.get("tools", b"null") in (b"null", b"[]") else "tools"
        self.raw_tools = fields.get(self._tool_field, b"[]")
        # The history and the tools are checked when they are first read, and known from then on.
        others = _without(self.parameters, self._tool_field)
        key = (api.name, *others.items())
        if (asked := _asked.get(key)) is None:
            _asked.put(key, asked := _read_asked(api, others), sum(map(len, others.values())))
        model, stream, self.options = asked
        self.model = self.endpoint.model or model
        self.stream = stream if self.endpoint.stream is None else self.endpoint.stream
        if len(self.model) > _LONGEST_MODEL:
            raise bad_request(f"The model's name in the path must have at most {_LONGEST_MODEL} characters.")
        system_key = api.system_key(fields)
        self.has_system_field = fields.get(system_key, b"null") != b"null" and bool(system_key)
        system = [b'{"role":"system","content":%b}' % fields[system_key]] if self.has_system_field else []
        self.items: Sequence[bytes]
        if self.prefix:
            self.items = ItemsInBody(system, body, self.prefix.spans, new)
        else:
            self.items = system + api.items(fields)

    def _read_after(self, prefix: Prefix[Any]) -> tuple[Fields, list[bytes]]:
        """Parses the body without the items that are known. Returns its fields, and the items after those."""
        api, body, end = self.api, self.body, prefix.end
        try:
            fields = Fields(members(body[: prefix.start + 1] + STAND_IN + body[end:]))
            first, *new = api.items(fields) or [b""]
        except ProxyError:
            first = b""  # Reading the whole body finds the fault too, and says where it really is.
        if first != STAND_IN or len(prefix.spans) + len(new) > MAX_MESSAGES:
            self.prefix = None
            return Fields(members(body)), []
        self._history = memoryview(body)[prefix.start : end + len(fields[api.history_field]) - len(STAND_IN) - 1]
        return fields, new

    @property
    def fields(self) -> Fields:
        """The top level with the history. The first use copies that out of the body, which `parameters` avoids."""
        if self._history is not None:
            self._fields[self.api.history_field], self._history = bytes(self._history), None
        return self._fields

    def body_with(self, fields: Fields) -> bytes:
        """The body with these fields in place of its own. If they lack a history, it keeps the one that it has."""
        name = self.api.history_field
        if fields == (self.fields if name in fields else self.parameters):
            return self.body
        if name in fields or name not in self._fields:
            return join_members(fields)
        history = self._history or self._fields[name]
        in_order = {key: fields.get(key, history) for key in self._fields if key in fields or key == name}
        return join_members(in_order | fields)

    @property
    def history_length(self) -> int:
        """The number of its items, without a top-level system prompt."""
        return len(self.items) - self.has_system_field

    @property
    def new_bytes(self) -> int:
        """How much of the body follows what has been read before."""
        return len(self.body) - (self.prefix.end if self.prefix else 0)

    @property
    def ends_with_pdf(self) -> bool:
        """Whether its last messages may have one, by how a PDF begins in base64."""
        return not self._markers.isdisjoint(PDF_OPENINGS) and b"JVBER" in b"".join(self.items[-2:])

    @property
    def settled_items(self) -> int:
        """How many items the next request will probably repeat byte for byte. Clients move their last cache marks."""
        if CACHE_MARK not in self._markers:
            return len(self.items)
        known = len(self.prefix.spans) + self.has_system_field if self.prefix else 1 + self.has_system_field
        last = range(max(len(self.items) - _MOVING_MARKS, known), len(self.items))
        return next((index for index in last if CACHE_MARK in self.items[index]), len(self.items))

    def as_prefix(self, count: int, parsed: T) -> Prefix[T] | None:
        """The body up to the end of the first `count` items."""
        body, array = self.body, self._fields.get(self.api.history_field, b"")
        if count <= self.has_system_field or not array.startswith(b"[") or body is not self._as_sent:
            return None
        start = self.prefix.start if self.prefix else body.find(array)
        if start < 0:
            return None
        spans = list(self.prefix.spans) if self.prefix else []
        at = self.prefix.end if self.prefix else start + 1
        for item in self.items[len(spans) + self.has_system_field : count]:
            while body[at] in b", \t\r\n":
                at += 1
            if not body.startswith(item, at):
                return None
            spans.append(slice(at, at := at + len(item)))
        return Prefix(body, start, spans, parsed, self.prefix, self._markers)

    @property
    def output_schema(self) -> str:
        """The schema of a structured output, which the model reads too."""
        return self.api.output_schema(self.parameters)

    @property
    def cache_marks(self) -> str:
        """For how long it asks the provider to cache it: `short`, `long`, or not at all."""
        if CACHE_MARK not in self._markers or not has_marks(self.fields):
            return ""
        return "long" if LIFETIME in self._markers and _LONG_TTL.search(self.body) else "short"

    @property
    def billing(self) -> BillingOptions:
        """The settings that change its price."""
        if not self._markers.isdisjoint(BILLED_IN_HISTORY):
            return self.api.billing_options(self.fields)
        key = (self.api.name, *self.parameters.items())
        if (billing := _billing.get(key)) is None:
            billing = self.api.billing_options(self.parameters)
            _billing.put(key, billing, sum(map(len, self.parameters.values())))
        return billing

    @property
    def is_background(self) -> bool:
        return self.parameters.get("background") == b"true"

    @property
    def brings_more(self) -> bool:
        """Whether the provider adds input of its own that is not in the request."""
        names = ("mcp_servers", "web_search_options", "prompt")
        return not self.parameters.keys().isdisjoint(names) or self.api.has_stored_prompt(self.parameters)

    def tools(self) -> tuple[list[ToolDefinition], bool]:
        check_depth(self.raw_tools, 1)
        given = self.parameters.value(self._tool_field)
        offered, complete = self.api.tools([given] if isinstance(given, dict) else as_objects(given))
        return offered, complete and not self.api.has_stored_prompt(self.parameters)

    def parts(self, raw: bytes) -> list[MessagePart]:
        check_depth(raw, 0 if self.has_system_field and raw is self.items[0] else 2)
        try:
            item = loads(raw)
        except ValueError as error:
            raise bad_request(f"A message is not valid JSON: {error}.", "invalid_json") from None
        if not isinstance(item, dict):
            raise bad_request(f"Each entry of `{self.api.history_field}` must be an object.")
        return self.api.parts(item)

    def for_the_journal(self) -> tuple[bytes, bytes]:
        """The fields that decisions depend on, and the tools. Others, and an MCP tool's, may hold credentials."""
        kept = _DECISIVE | self.api.journaled_fields
        fields = {name: raw for name, raw in self.parameters.items() if name in kept}
        if self.endpoint.model:
            fields["model"] = dumps(self.model)
        tools = self.raw_tools
        if any(b'"%b"' % name.encode() in tools for name in _SECRET_IN_TOOLS):
            check_depth(tools, 1)
            listed = as_objects(loads(tools))
            tools = dumps([{key: tool[key] for key in tool if key not in _SECRET_IN_TOOLS} for tool in listed])
        return join_members(fields), tools

    def continue_from(self, previous: str, unsent: Sequence[bytes]) -> None:
        """Puts the provider's id in place of the client's, and adds the items that the provider never got."""
        if previous == self.options.previous and not unsent:
            return
        self.api.continue_from(self.fields, previous)
        start = int(self.has_system_field)
        self.items = [*self.items[:start], *unsent, *self.items[start:]]
        self.api.put_items(self.fields, self.items[start:])
        self.body, self.parameters = join_members(self.fields), _without(self.fields, self.api.history_field)
        self._markers = markers_in(self.body, None)

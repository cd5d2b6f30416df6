"""What each API's module provides."""

import enum
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from checkrein.errors import ProxyError, bad_request
from checkrein.wire import sse
from checkrein.wire.billing import read_billing_options
from checkrein.wire.endpoint import Endpoint
from checkrein.wire.nesting import is_longer
from checkrein.wire.rawjson import Json, as_count, dumps, elements, join_elements, loads
from checkrein.wire.usage import BillingOptions, Usage
from checkrein.wire.views import MessagePart, Options, ParsedResponse, SyntheticResponse, ToolDefinition

MAX_MESSAGES = 100_000

# Some clients say "no limit" with the largest integer that they have.
_NO_LIMIT = 2**31 - 1


class Fields(dict[str, bytes]):
    """The top level of a request, each value still in the bytes that it came in."""

    def value(self, name: str) -> Any:
        raw = self.get(name)
        if raw is None:
            return None
        try:
            return loads(raw)
        except ValueError as error:
            raise bad_request(f"`{name}` is not valid JSON: {error}.", "invalid_json") from None

    def count(self, name: str) -> int | None:
        """A limit that can't be read can't be reserved, so it is refused rather than passed on."""
        value = self.value(name) if name in self else None
        if value is None or value == -1:  # Local servers take -1 for "no limit".
            return None
        if isinstance(value, int) and value > _NO_LIMIT:
            return _NO_LIMIT
        if (count := as_count(value)) is None:
            raise bad_request(f"`{name}` must be a whole number that is not negative.")
        return count


class EventKind(enum.Enum):
    """What an event of a stream carries, which decides whether it may have to be held back."""

    OPENING = enum.auto()
    TEXT = enum.auto()
    FILLER = enum.auto()
    ACTION = enum.auto()
    """A tool call, or anything else that can't be left standing without what follows it."""
    CLOSING = enum.auto()
    USAGE = enum.auto()
    """Usage alone, which a client gets only if it asked."""
    LAST = enum.auto()
    ERROR = enum.auto()


class StreamReader(ABC):
    """Follows the events of one streamed reply."""

    finished = False
    """Whether the model has ended its reply, so that the stream may end here."""
    usage_is_final = False

    @abstractmethod
    def take_text(self, chunk: bytes) -> bool:
        """A short cut for nearly all of a stream: takes a chunk if it is whole events that only add text."""

    @abstractmethod
    def take(self, data: Json) -> EventKind: ...

    @abstractmethod
    def parsed(self) -> ParsedResponse: ...


class Api(ABC):
    name: str
    path: str
    history_field: str
    system_field = ""
    """The top-level field that holds the system prompt, if there is one."""
    text_part = "text"
    reply_part = "text"
    hides_cuts = False
    """Whether servers have been seen to call a reply complete that the output limit cut."""

    keep_alive = sse.KEEP_ALIVE
    """What keeps a stream open without adding to it."""

    # Addresses

    def address(self, endpoint: Endpoint, fields: Fields, model: str, *, stream: bool) -> Endpoint:
        """Names the model in the request, wherever this API has it. Returns where to send that request."""
        if model and fields.value("model") != model:
            fields["model"] = dumps(model)
        return endpoint if endpoint.path else Endpoint(self.path, endpoint.query)

    def upstream_path(self, base_path: str, path: str) -> str:
        """Joins the path of an upstream's `url` and that of a request."""
        return base_path.rstrip("/") + path

    def credential(self, key: str, path: str) -> tuple[str, str]:
        """The header that carries a provider's key on this path."""
        return "Authorization", f"Bearer {key}"

    # Requests

    def billing_options(self, fields: Fields) -> BillingOptions:
        return read_billing_options(fields)

    def items(self, fields: Fields) -> list[bytes]:
        if self.history_field not in fields:
            raise bad_request(f"`{self.history_field}` is missing.")
        if is_longer(fields[self.history_field], MAX_MESSAGES):
            raise bad_request(f"The request has more than {MAX_MESSAGES:,} messages.", "too_many_messages")
        return elements(fields[self.history_field], self.history_field)

    def put_items(self, fields: Fields, items: Sequence[bytes]) -> None:
        fields[self.history_field] = join_elements(items)

    def user_item(self, text: str) -> bytes:
        return dumps({"role": "user", "content": text})

    @abstractmethod
    def parts(self, item: Json) -> list[MessagePart]: ...

    @abstractmethod
    def tools(self, tools: list[Json]) -> tuple[list[ToolDefinition], bool]:
        """The tools on offer, and whether those are all that the model may call."""

    @abstractmethod
    def options(self, fields: Fields) -> Options: ...

    @abstractmethod
    def limit_output(self, fields: Fields, limit: int, *, modern: bool) -> None:
        """`modern` says that the model is known to take the newer of two names for the limit."""

    def refuses(self, error: bytes) -> Literal["usage_option", "limit_name"] | None:
        """Which of the things that the proxy adds to a request a provider's error is about."""
        return None

    def ask_for_usage(self, fields: Fields) -> bool:
        """Makes a stream report its usage. Returns whether the client had not asked for that itself."""
        return False

    def unbind_reasoning(self, fields: Fields) -> Mapping[str, str]:
        """Lets signed reasoning survive a changed past. Returns what to add to the request's headers."""
        return {}

    def question(self, model: str, prompt: str) -> Fields:
        """A request of the proxy's own."""
        fields = Fields(model=dumps(model))
        self.put_items(fields, [self.user_item(prompt)])
        return fields

    # Replies

    @abstractmethod
    def read(self, body: Json) -> ParsedResponse: ...

    @abstractmethod
    def bill(self, usage: Json) -> tuple[Usage, ...]: ...

    @abstractmethod
    def reader(self) -> StreamReader: ...

    def sse_converter(self, content_type: str) -> Callable[[bytes], bytes] | None:
        """For a stream that is not SSE: a function that takes each chunk, and returns the events that it completes."""
        return None

    @abstractmethod
    def write(self, written: SyntheticResponse) -> Json: ...

    @abstractmethod
    def events(self, body: Json, *, usage: bool) -> list[Json]:
        """The stream for a reply that `write` made."""

    @abstractmethod
    def continuation(self, sent: Sequence[Json], fresh: Sequence[Json]) -> list[Json]:
        """Turns a whole fresh stream into the rest of one whose beginning the client has already."""

    def output_items(self, body: Json) -> list[bytes]:
        """A reply that `write` made, as items of a later request. Only an API with server-side history needs them."""
        return []

    def encode(self, events: Sequence[Json]) -> bytes:
        return b"".join(map(sse.named_event, events))

    def error(self, error: ProxyError) -> Json:
        kind = "server_error" if error.status >= 500 else "invalid_request_error"
        return {"error": {"message": error.message, "type": kind, "param": None, "code": error.code}}

    @abstractmethod
    def error_event(self, error: ProxyError) -> bytes: ...

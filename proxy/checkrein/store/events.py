"""The events of a session's journal."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct, field

from checkrein.store.records import Charge


class Event(Struct, tag_field="type", omit_defaults=True, kw_only=True):
    """One entry of a session's journal."""

    number: int = 0
    time: float = 0
    thread: int = 0


class KeptRequest(Struct, omit_defaults=True):
    """A request as digests of contents: the first `shared` items of the call `base`, then `items`."""

    fields: str
    tools: str
    items: list[str]
    base: str = ""
    shared: int = 0
    headers: dict[str, str] = {}
    system_field: bool = False
    """Whether the first item stands for a top-level system prompt."""


class Prompt(Struct, omit_defaults=True, kw_only=True):
    """What a call's input was made of, in tiktoken's tokens and after the policies' edits. It holds no text."""

    tools: int = 0
    system: int = 0
    earlier: dict[str, int] = {}
    """The messages before the model's last reply, as `system`, `user`, `assistant` and each tool's results."""
    new: dict[str, int] = {}
    """That reply, and what follows it."""
    is_remote: bool = False
    """Whether the provider holds the earlier messages."""
    offered: list[str] = []
    """The names of its tools, unless the thread's last answered call had the same."""
    tools_checksum: int = 0
    system_checksum: str = ""
    head: str = ""
    """A hash of its messages as the client sent them."""
    follows: str = ""
    """The `head` that a request with only the `earlier` messages has."""
    extends: bool = False
    """Whether the client sent all of the thread's last request again, unchanged."""
    changed_by: list[str] = []
    """The policies that changed, for this call, what had been sent before; or `configuration`."""


class CallEvent(Event, tag="call"):
    """A request arrived, or the proxy made an extra call."""

    call: str
    api: str
    model: str
    messages: int = 0
    purpose: str = ""
    """For an extra call: `retry`, `wrap_up` or `ask`. For a route that is not a model call: `other`."""
    estimated_input: int = 0
    counted_input: int = 0
    """By tiktoken alone."""
    output_limit: int | None = None
    """Set where a budget lowered it."""
    request: KeptRequest | None = None
    reserved_tokens: int = 0
    upstream: str = ""
    """Empty if the request was stopped before any call."""
    asked_for: str = ""
    """Set where a policy or a fallback called another model than the client's."""
    prompt: Prompt | None = None
    note: str = ""
    """With `journal.content`: the digest of the message that the proxy put at its end."""


class EditedText(Struct, omit_defaults=True):
    """The digests of a message's text before and after an edit. A note has no `before`, and a removal no `after`."""

    message: int
    before: str = ""
    after: str = ""
    is_past: bool = False
    """Whether the message came with an earlier request."""


class EditEvent(Event, tag="edit"):
    """A policy acted, or would have in shadow."""

    policy: str
    action: str
    message: int | None = None
    count: int = 1
    tokens_saved: int = 0
    shadow: bool = False
    texts: list[EditedText] = []
    """With `journal.content`."""


class StoredUsage(Struct, omit_defaults=True):
    """One part of a reply's bill, as the journal keeps it."""

    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    long_cache_write: int = 0
    has_lifetimes: bool = False
    model: str = ""
    audio_input: int = 0
    image_input: int = 0
    video_input: int = 0
    audio_cache_read: int = 0
    audio_output: int = 0
    image_output: int = 0
    reasoning: int = 0
    tool_uses: dict[str, int] = {}
    tier: str = ""
    speed: str = ""
    region: str = ""
    served_model: str = ""
    stated_usd: float | None = None


class StoredToolCall(Struct):
    """A call in a reply, as the journal keeps it."""

    id: str
    name: str
    arguments: str


class StoredReply(Struct):
    """A provider's reply, as `journal.content` keeps it."""

    id: str = ""
    text: str = ""
    tool_calls: tuple[StoredToolCall, ...] = field(default=(), name="actions")
    other_output: str = ""
    cut: bool = False
    bill: tuple[StoredUsage, ...] = ()
    running: bool = False
    unknown: tuple[StoredToolCall, ...] = ()


class Tariff(Struct, array_like=True, frozen=True):
    """A model's list prices in picodollars per token. They only share a charge out among its parts."""

    input: int
    cache_read: int
    cache_write: int
    output: int
    cache: Literal["", "automatic", "short", "long"] = ""
    """How the prompt was to be cached: not at all, unasked, or by marks for five minutes or an hour."""
    fees: dict[str, int] = {}
    """Picodollars for each tool that the provider ran."""


class UsageEvent(Event, tag="usage"):
    """A call was settled. A session's totals are the sum of these."""

    call: str
    model: str
    charge: Charge
    result: str
    """`ok`, `provider_error`, `failed`, `abandoned`, or `lost` with its process; `late` corrects a lost one."""
    status: int | None = None
    reply: StoredReply | None = None
    """With `journal.content`."""
    upstream: str = ""
    cache_would_save: int = 0
    """Picodollars that cache marks would have saved, where the request had none. A first call's write costs more."""
    tariff: Tariff | None = None
    called: list[str] = []
    """The names of the tools that the reply called."""
    error: str = ""
    """Why it failed. A provider's own words may quote the request, so they are kept only with `journal.content`."""


class RefusalEvent(Event, tag="refusal"):
    """A request ended in an error of the proxy's own."""

    code: str
    status: int
    message: str
    policy: str = ""
    model: str = ""


class StopEvent(Event, tag="stop"):
    """A run was stopped, or would have been in shadow."""

    policy: str
    reason: str
    detail: str
    figures: dict[str, int | float] = {}
    form: str = ""
    """`message`, `wrap_up` or `error`; empty where no request met it."""
    shadow: bool = False
    repeated: bool = False
    """Whether an earlier request had met the same stop, as when a client tries again."""


class PauseEvent(Event, tag="pause"):
    """A request began to wait for a person, or its wait ended."""

    policy: str
    reason: str
    detail: str
    result: str = ""
    """Empty when it begins; then `approved`, `denied`, `timed_out` or `shutdown`."""
    shadow: bool = False


class ResumeEvent(Event, tag="resume"):
    """An operator let the session go on."""

    granted: dict[str, int | float] = {}


class ConfigurationEvent(Event, tag="configuration"):
    """The policies that edit this thread have changed, and with them, once, what it sent before."""

    policies: list[str]


AnyEvent = CallEvent | EditEvent | UsageEvent | RefusalEvent | PauseEvent | StopEvent | ResumeEvent | ConfigurationEvent


def content_names(events: Iterable[Event]) -> set[str]:
    """The digests of all the contents that these events refer to."""
    names: set[str] = set()
    for event in events:
        if isinstance(event, CallEvent):
            names.add(event.note)
            if request := event.request:
                names.update((request.fields, request.tools, *request.items))
        elif isinstance(event, EditEvent):
            names.update(name for text in event.texts for name in (text.before, text.after))
    return names - {""}

"""What the stages know about one request."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from urllib.parse import quote

from msgspec import Struct, field

from checkrein.api.history import History, Reply
from checkrein.api.policy import Notice
from checkrein.budget.ledger import CostEstimate, ScopedLimit
from checkrein.budget.prices.registry import ModelInfo
from checkrein.conversation.builder import Conversation
from checkrein.conversation.clients.columns import Client
from checkrein.conversation.clients.table import Traits
from checkrein.pipeline.downstream import Downstream, ResponseWriter
from checkrein.pipeline.reception import ResponseRelay
from checkrein.plugins.configured import ConfiguredPolicy, PolicyChain
from checkrein.runtime import Runtime
from checkrein.sessions.fingerprint import Fingerprint
from checkrein.sessions.ids import HEADER, Caller, StatedId, new_id
from checkrein.sessions.resolver import ResolvedSession
from checkrein.store.events import EditEvent, Event, KeptRequest
from checkrein.store.records import Continuation, Pin, Stopped
from checkrein.upstream.interface import Headers
from checkrein.upstream.routing import Route
from checkrein.wire.api import Api, Fields
from checkrein.wire.draft import Draft
from checkrein.wire.request import Request

_ANYONE = Caller()
_LATER: Any = None
_HEADER_SAFE = "".join(map(chr, range(0x20, 0x7F)))


def header_value(text: str) -> str:
    return text if text.isascii() and text.isprintable() else quote(text, _HEADER_SAFE, errors="replace")


class ClientRequest(Struct, frozen=True):
    api: Api
    body: bytes
    caller: Caller = _ANYONE
    headers: Mapping[str, str] = {}
    forwarded: Headers = ()
    """The headers that are meant for the provider."""
    prefix: str | None = None
    """The session id in the path."""
    query: str = ""


class Plan(Struct):
    """A call to a provider that the pipeline means to make."""

    model: str
    route: Route
    model_info: ModelInfo
    fields: Fields
    estimate: Callable[["Passage"], CostEstimate]
    """Asked at the moment of reserving: while a call waits, others show how its model counts, and a cache goes cold.

    It must not hold the passage itself, or that cycle would keep the request's body until the collector runs.
    """
    claims: list[ScopedLimit]
    counted: int = 0
    """tiktoken's count of its input."""
    purpose: str = ""
    """Empty for the client's own call; else `retry`, `wrap_up` or `ask`."""
    note: Pin | None = None
    """A message of the proxy's own at its end, to be pinned if the client gets the reply."""
    headers: Mapping[str, str] = {}
    limit_output: bool = False
    """Whether the demand's output is the proxy's own choice, and so must be written into the request."""


class Withdrawal(Struct, frozen=True):
    """A reply that a policy wants the model to give again."""

    policy: str
    note: str
    reply: Reply


class Attempt(Struct, eq=False):
    """A plan with its reservation, from then until it is settled."""

    id: str
    plan: Plan
    demand: CostEstimate = _LATER
    """The estimate that it was reserved at."""
    output: int = 0
    lowered_by: ScopedLimit | None = None
    billable: bool = False
    """Whether the provider may be working on it."""
    reception: ResponseRelay | None = None

    @property
    def succeeded(self) -> bool:
        return self.reception is not None and not self.reception.errored and self.reception.broken is None

    @property
    def was_cut(self) -> bool:
        """Whether the limit that a budget lowered ended the reply."""
        return self.lowered_by is not None and self.succeeded and self.received.parsed.cut

    @property
    def was_malformed(self) -> bool:
        return self.received.status in (400, 422)

    @property
    def received(self) -> ResponseRelay:
        assert self.reception is not None
        return self.reception


class Passage(Struct, eq=False):
    runtime: Runtime
    client_request: ClientRequest
    api: Api
    caller: Caller
    downstream: Downstream
    id: str = field(default_factory=new_id)
    began: float = field(default_factory=time.monotonic)

    # Set by `read` and `identify`.
    request: Request = _LATER
    policies: PolicyChain = _LATER
    visit: ResolvedSession = _LATER
    route: Route = _LATER
    conversation: Conversation = _LATER
    fingerprint: Fingerprint = _LATER
    history: History = _LATER
    draft: Draft = _LATER
    session: str = ""
    model: str = ""
    finishers: Sequence[ConfiguredPolicy] = ()
    heavy: bool = False
    """Whether its parsing and counting would hold up other requests, and so belong in a thread."""
    stated: StatedId | None = None
    as_sent: tuple[bytes, bytes, list[bytes]] | None = None
    """With `journal.content`: the request's fields, tools and items."""
    is_placed: bool = False
    continuation: Continuation | None = None

    waited: float = 0
    """Seconds that were not the proxy's doing: spent on providers, or waiting for budget."""
    plan: Plan | None = None
    reported_input: int | None = None
    """What the provider made of the client's own call."""
    calls: int = 0
    retries: int = 0
    open: list[Attempt] = []

    # To go into the store with the next transaction.
    events: list[Event] = []
    contents: dict[str, bytes] = {}
    kept: tuple[KeptRequest, int, str] | None = None
    pins_changed: bool = False
    past_changed: bool = False
    announced: bool = False
    """Whether the journal has the request's own `call` event."""

    saved: dict[str, int] = {}
    """The policies that changed the request, and the tokens that each saved."""
    edited: set[int] = set()
    """The messages that are not as the agent sent them."""
    notices: list[Notice] = []
    watchers: list[ConfiguredPolicy] = []
    cut_text: str = ""
    result: str = "failed"
    error: Exception | None = None
    stop: Stopped | None = None
    stop_is_new: bool = False
    _clients: list[Client] | None = None

    @classmethod
    def begin(cls, runtime: Runtime, client_request: ClientRequest, writer: ResponseWriter) -> "Passage":
        passage = cls(
            runtime, client_request, client_request.api, client_request.caller, Downstream(client_request.api, writer)
        )
        passage.name_session(client_request.caller.own(passage.id))
        return passage

    def apply(self, policies: PolicyChain) -> None:
        self.policies, self.finishers = policies, policies.finishers

    def place(self, visit: ResolvedSession) -> None:
        self.visit, self.is_placed = visit, True
        if visit.session.id != self.session:
            self.name_session(visit.session.id)

    def name_session(self, session: str) -> None:
        self.session = session
        self.downstream.headers[HEADER] = header_value(session)

    @property
    def clients(self) -> list[Client]:
        """The rows of the table that match this request."""
        if self._clients is not None:
            return self._clients
        conversation = self.conversation
        system = "\n".join(message.original for message in conversation.messages[:4] if message.kind == "system")
        traits = Traits(
            system,
            conversation.first_text("task"),
            conversation.toolset.names,
            self.request.options.format,
            self.client_request.headers,
        )
        self._clients = self.runtime.table.matching(traits)
        return self._clients

    @property
    def acts_in_text(self) -> bool:
        return any(client.acts_in_text for client in self.clients)

    def next_call(self) -> str:
        self.calls += 1
        return f"{self.id}.{self.calls}"

    def record(self, policy: ConfiguredPolicy, action: str, message: int | None = None, saved: int = 0) -> None:
        """Counts something that a policy did for the first time, and journals it."""
        self.runtime.metrics.action(policy.name, action, policy.shadow)
        last = self.events[-1] if self.events else None
        if isinstance(last, EditEvent) and (last.policy, last.action) == (policy.name, action):
            last.count += 1
            last.tokens_saved += saved
        else:
            self.events.append(EditEvent(policy.name, action, message, 1, saved, policy.shadow))

    def changed_by(self, policy: str, saved: int = 0) -> None:
        self.saved[policy] = self.saved.get(policy, 0) + saved

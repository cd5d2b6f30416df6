"""What the stages know about one request."""

import functools
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from urllib.parse import quote

from msgspec import Struct

from checkrein.clients.columns import Client
from checkrein.clients.table import Traits
from checkrein.counting.prices import ModelFacts
from checkrein.engine import Engine
from checkrein.history import History, Reply
from checkrein.installed import Installed, Lineup
from checkrein.policy import Notice
from checkrein.sessions.fingerprint import Fingerprint
from checkrein.sessions.ids import HEADER, Caller, Stated, new_id
from checkrein.sessions.visit import Visit
from checkrein.stages.downstream import Downstream, Outlet
from checkrein.stages.reception import Reception
from checkrein.store.journal import EditEvent, Event, KeptRequest
from checkrein.store.ledger import Claim, Demand
from checkrein.store.records import Continuation, Pin, Stopped
from checkrein.upstream.interface import Headers
from checkrein.upstream.routing import Route
from checkrein.view.conversation import Conversation
from checkrein.wire.api import Api, Fields
from checkrein.wire.draft import Draft
from checkrein.wire.request import Request

_ANYONE = Caller()
_HEADER_SAFE = "".join(map(chr, range(0x20, 0x7F)))


def header_value(text: str) -> str:
    return text if text.isascii() and text.isprintable() else quote(text, _HEADER_SAFE, errors="replace")


class Inbound(Struct, frozen=True):
    api: Api
    body: bytes
    caller: Caller = _ANYONE
    headers: Mapping[str, str] = {}
    forwarded: Headers = ()
    """The headers that are meant for the provider."""
    prefix: str | None = None
    """The session id in the path."""
    query: str = ""


@dataclass
class Plan:
    """A call to a provider that the pipeline means to make."""

    model: str
    route: Route
    facts: ModelFacts
    fields: Fields
    demand: Demand
    claims: list[Claim]
    counted: int = 0
    """tiktoken's count of its input."""
    purpose: str = ""
    """Empty for the client's own call; else `retry`, `wrap_up` or `ask`."""
    note: Pin | None = None
    """A message of the proxy's own at its end, to be pinned if the client gets the reply."""
    headers: Mapping[str, str] = field(default_factory=dict)
    limit_output: bool = False
    """Whether the demand's output is the proxy's own choice, and so must be written into the request."""


@dataclass(frozen=True)
class Withdrawal:
    """A reply that a policy wants the model to give again."""

    policy: str
    note: str
    reply: Reply


@dataclass(eq=False)
class Attempt:
    """A plan with its reservation, from then until it is settled."""

    id: str
    plan: Plan
    output: int = 0
    lowered_by: Claim | None = None
    billable: bool = False
    """Whether the provider may be working on it."""
    reception: Reception | None = None

    @property
    def succeeded(self) -> bool:
        return self.reception is not None and not self.reception.errored and self.reception.broken is None

    @property
    def was_cut(self) -> bool:
        """Whether the limit that a budget lowered ended the reply."""
        return self.lowered_by is not None and self.succeeded and self.received.reading.cut

    @property
    def was_malformed(self) -> bool:
        return self.received.status in (400, 422)

    @property
    def received(self) -> Reception:
        assert self.reception is not None
        return self.reception


class Passage:
    # Set by `read` and `identify`.
    request: Request
    policies: Lineup
    visit: Visit
    route: Route
    conversation: Conversation
    fingerprint: Fingerprint
    history: History
    draft: Draft

    def __init__(self, engine: Engine, inbound: Inbound, outlet: Outlet) -> None:
        self.engine = engine
        self.inbound = inbound
        self.api = inbound.api
        self.caller = inbound.caller
        self.downstream = Downstream(inbound.api, outlet)
        self.id = new_id()
        self.began = time.monotonic()
        self.waited = 0.0
        """Seconds that were not the proxy's doing: spent on providers, or waiting for budget."""
        self.model = ""
        self.finishers: Sequence[Installed] = ()
        self.heavy = False
        """Whether its parsing and counting would hold up other requests, and so belong in a thread."""
        self.stated: Stated | None = None
        self.as_sent: tuple[bytes, bytes, list[bytes]] | None = None
        """With `journal.content`: the request's fields, tools and items."""
        self.is_placed = False
        self.continuation: Continuation | None = None
        self.plan: Plan | None = None
        self.reported_input: int | None = None
        """What the provider made of the client's own call."""
        self.calls = 0
        self.retries = 0
        self.open: list[Attempt] = []

        # To go into the store with the next transaction.
        self.events: list[Event] = []
        self.contents: dict[str, bytes] = {}
        self.kept: tuple[KeptRequest, int, str] | None = None
        self.pins_changed = False
        self.past_changed = False
        self.announced = False
        """Whether the journal has the request's own `call` event."""

        self.saved: dict[str, int] = {}
        """The policies that changed the request, and the tokens that each saved."""
        self.edited: set[int] = set()
        """The messages that are not as the agent sent them."""
        self.notices: list[Notice] = []
        self.watchers: list[Installed] = []
        self.cut_text = ""
        self.result = "failed"
        self.error: Exception | None = None
        self.stop: Stopped | None = None
        self.stop_is_new = False
        self.name_session(self.caller.own(self.id))

    def apply(self, policies: Lineup) -> None:
        self.policies, self.finishers = policies, policies.finishers

    def place(self, visit: Visit) -> None:
        self.visit, self.is_placed = visit, True
        self.name_session(visit.session.id)

    def name_session(self, session: str) -> None:
        self.session = session
        self.downstream.headers[HEADER] = header_value(session)

    @functools.cached_property
    def clients(self) -> list[Client]:
        """The rows of the table that match this request."""
        conversation = self.conversation
        system = "\n".join(message.original for message in conversation.messages[:4] if message.kind == "system")
        traits = Traits(
            system,
            conversation.first_text("task"),
            conversation.toolbox.names,
            self.request.options.format,
            self.inbound.headers,
        )
        return self.engine.table.matching(traits)

    @property
    def acts_in_text(self) -> bool:
        return any(client.acts_in_text for client in self.clients)

    def next_call(self) -> str:
        self.calls += 1
        return f"{self.id}.{self.calls}"

    def record(self, policy: Installed, action: str, message: int | None = None, saved: int = 0) -> None:
        """Counts something that a policy did for the first time, and journals it."""
        self.engine.metrics.action(policy.name, action, policy.shadow)
        last = self.events[-1] if self.events else None
        if isinstance(last, EditEvent) and (last.policy, last.action) == (policy.name, action):
            last.count += 1
            last.tokens_saved += saved
        else:
            self.events.append(EditEvent(policy.name, action, message, 1, saved, policy.shadow))

    def changed_by(self, policy: str, saved: int = 0) -> None:
        self.saved[policy] = self.saved.get(policy, 0) + saved

"""The real pipeline with no network: the memory store, and whatever stands in for the model."""

from collections.abc import Mapping

from msgspec import Struct

from checkrein.budget.calibration import Calibration
from checkrein.budget.reservations import Reservations
from checkrein.config.load import Configuration
from checkrein.config.settings import UpstreamSettings
from checkrein.pipeline.client_reply import CollectingWriter
from checkrein.pipeline.context import ClientRequest, RequestContext, RequestOutcome
from checkrein.pipeline.handle import handle
from checkrein.pipeline.prepared import PreparedRequest
from checkrein.runtime import Runtime
from checkrein.sessions.ids import Caller
from checkrein.store.memory import MemoryStore
from checkrein.telemetry.metrics import Metrics
from checkrein.upstream.interface import Upstream
from checkrein.upstream.routing import Route
from checkrein.wire.api import Api
from checkrein.wire.endpoint import Endpoint

_LEASE = 3_600


class Exchanged(Struct, frozen=True):
    """What came of one offline request."""

    outcome: RequestOutcome
    prepared: PreparedRequest | None
    reply: CollectingWriter


class Offline:
    """A proxy in this process."""

    def __init__(self, configuration: Configuration, model: Upstream) -> None:
        metrics = Metrics(with_callers=configuration.settings.requires_keys)
        route = Route("offline", UpstreamSettings(url="http://offline.invalid"), model)
        self.runtime = Runtime(configuration, [route], Reservations(MemoryStore(), metrics, _LEASE), metrics)

    def start_afresh(self) -> None:
        """Forgets all sessions, and what they have taught the estimates."""
        self.runtime.reservations = Reservations(MemoryStore(), self.runtime.metrics, _LEASE)
        self.runtime.calibration = Calibration()

    async def request(
        self,
        api: Api,
        body: bytes,
        session: str,
        caller: Caller | None = None,
        headers: Mapping[str, str] | None = None,
        endpoint: Endpoint | None = None,
    ) -> Exchanged:
        writer = CollectingWriter()
        client = ClientRequest(
            api=api,
            body=body,
            caller=caller or Caller(),
            headers=headers or {},
            prefix=session,
            endpoint=endpoint or Endpoint(),
        )
        context = RequestContext.begin(self.runtime, client, writer)
        prepared = await handle(context)
        return Exchanged(context.outcome, prepared, writer)

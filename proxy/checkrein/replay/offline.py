"""The real pipeline with no network: the memory store, and whatever stands in for the model."""

from collections.abc import Mapping

from checkrein.budget.calibration import Calibration
from checkrein.budget.reservations import Reservations
from checkrein.config.load import Configuration
from checkrein.config.settings import UpstreamSettings
from checkrein.pipeline.handle import handle
from checkrein.pipeline.passage import ClientRequest, Passage
from checkrein.runtime import Runtime
from checkrein.sessions.ids import Caller
from checkrein.store.memory import MemoryStore
from checkrein.telemetry.metrics import Metrics
from checkrein.upstream.interface import Headers, ShortCut, Upstream
from checkrein.upstream.routing import Route
from checkrein.wire.api import Api

_LEASE = 3_600


class CollectingWriter:
    """An outlet that keeps the reply."""

    def __init__(self) -> None:
        self.status = 0
        self.headers: dict[str, str] = {}
        self.body = b""

    async def whole(self, status: int, headers: Headers, body: bytes) -> None:
        await self.start(status, headers)
        self.body = body

    async def start(self, status: int, headers: Headers) -> None:
        self.status, self.headers = status, dict(headers)

    async def write(self, chunk: bytes) -> None:
        self.body += chunk

    def write_at_once(self, chunk: bytes, is_wanted: ShortCut) -> bool:
        return False

    async def end(self, chunk: bytes) -> None:
        self.body += chunk


class Offline:
    def __init__(self, configuration: Configuration, model: Upstream) -> None:
        metrics = Metrics(with_callers=bool(configuration.settings.keys))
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
    ) -> tuple[Passage, CollectingWriter]:
        writer = CollectingWriter()
        client_request = ClientRequest(api, body, caller or Caller(), headers or {}, (), session)
        return await handle(self.runtime, client_request, writer), writer

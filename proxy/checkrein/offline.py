"""The real pipeline with no network: the memory store, and whatever stands in for the model."""

from collections.abc import Mapping

from checkrein import pipeline
from checkrein.bookkeeper import Bookkeeper
from checkrein.config.load import Configuration
from checkrein.config.settings import UpstreamSettings
from checkrein.counting.estimates import Estimator
from checkrein.engine import Engine
from checkrein.metrics import Metrics
from checkrein.sessions.ids import Caller
from checkrein.stages.passage import Inbound, Passage
from checkrein.store.memory import MemoryStore
from checkrein.upstream.interface import Headers, ShortCut, Upstream
from checkrein.upstream.routing import Route
from checkrein.wire.api import Api

_LEASE = 3_600


class Collected:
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
        self.engine = Engine(configuration, [route], Bookkeeper(MemoryStore(), metrics, _LEASE), metrics)

    def start_afresh(self) -> None:
        """Forgets all sessions, and what they have taught the estimates."""
        self.engine.keeper = Bookkeeper(MemoryStore(), self.engine.metrics, _LEASE)
        self.engine.estimator = Estimator()

    async def request(
        self,
        api: Api,
        body: bytes,
        session: str,
        caller: Caller | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> tuple[Passage, Collected]:
        outlet = Collected()
        inbound = Inbound(api, body, caller or Caller(), headers or {}, (), session)
        return await pipeline.handle(self.engine, inbound, outlet), outlet

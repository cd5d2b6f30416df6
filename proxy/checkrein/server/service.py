"""A running proxy: its listeners and store, and how it starts, reloads and shuts down."""

import asyncio
import dataclasses
import errno
import logging
import socket
import time
from collections.abc import Awaitable, Callable

from aiohttp import web

from checkrein.admin.operations import Operations
from checkrein.budget.calibration import Calibration
from checkrein.budget.prices.price_map import load_price_map
from checkrein.budget.reservations import Reservations
from checkrein.config.load import Configuration
from checkrein.config.settings import KeySettings, split_address
from checkrein.config.state import state_folder, stored_admin_token
from checkrein.errors import ProxyError, SetupError
from checkrein.runtime import Runtime
from checkrein.server.admission import RoomForBodies
from checkrein.server.operator_routes import ROOTS, OperatorRoutes, error_response
from checkrein.server.provider_routes import ProviderRoutes
from checkrein.sessions.ids import Caller
from checkrein.store import open_store
from checkrein.store.base import Store
from checkrein.telemetry.logs import log
from checkrein.telemetry.metrics import Metrics
from checkrein.telemetry.traces import start_tracing
from checkrein.tokens.count import find_vocabulary, load_vocabulary
from checkrein.upstream.routing import connect

_WARM_UP_SECONDS = 0.25
_BACKLOG = 2_048

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


class Service:
    """One proxy, from `start` to `close`. Its store and listeners outlive a reload; its `Runtime` does not."""

    # Set by `start`.
    reservations: Reservations
    runtime: Runtime
    operations: Operations
    url: str
    admin_url: str
    _providers: ProviderRoutes
    _operators: OperatorRoutes

    def __init__(self, configuration: Configuration) -> None:
        self.configuration = configuration
        self.metrics = Metrics(with_callers=configuration.settings.requires_keys)
        self.metrics.in_flight.set_function(lambda: self._in_flight)
        self.requests = 0
        self.known_callers: set[Caller] = set()
        """Every caller that `keys` has listed since the start."""
        self._calibration = Calibration()
        self._room_for_bodies = RoomForBodies(configuration.settings.large_requests_mb << 20)
        self.metrics.large_requests_waiting.set_function(lambda: self._room_for_bodies.waiting)
        self._tracer = start_tracing()
        self._in_flight = 0
        self.draining = False
        self.hurry = False
        """Set to stop waiting for calls in flight."""
        self._runners: list[web.ServerRunner] = []

    async def start(self, shared_store: Store | None = None) -> None:
        """Opens the configuration's store, unless it is given one that another service has opened."""
        settings = self.configuration.settings
        listeners = [_bind(settings.listen, "--listen")]
        if settings.admin.listen:
            listeners.append(_bind(settings.admin.listen, "admin.listen"))
        store = shared_store or await open_store(self.configuration.store_url)
        store.on_run = self.metrics.store_run
        store.queue.count_requests = lambda: self._in_flight
        self.reservations = Reservations(store, self.metrics, settings.lease)
        try:
            await self._install(self.configuration)
        except SetupError:
            if not shared_store:
                await store.close()
            raise
        find_vocabulary()
        load_price_map(state_folder())
        self.reservations.start()
        self.url = await self._listen(listeners[0], self._serve_main)
        self.admin_url = await self._listen(listeners[1], self._serve_operator) if settings.admin.listen else self.url
        # A quarter of the start, and an agent that waits for the proxy can start meanwhile. An earlier call loads it.
        asyncio.get_running_loop().call_later(_WARM_UP_SECONDS, load_vocabulary)

    async def _install(self, configuration: Configuration) -> None:
        settings = configuration.settings
        token = settings.admin.token or stored_admin_token()
        secrets = {token, *(key.key for key in settings.keys)}
        # In a thread, since importing LiteLLM on a reload would hold up every call for seconds.
        routes = await asyncio.to_thread(connect, settings, secrets)
        runtime = self.runtime = Runtime(
            configuration, routes, self.reservations, self.metrics, self._calibration, self._tracer
        )
        self.configuration, self.reservations.lease = configuration, settings.lease
        self._room_for_bodies.capacity = settings.large_requests_mb << 20
        self.known_callers |= {Caller(key.name, key.team) for key in settings.keys}
        self.operations = Operations(self.reservations.store, configuration)
        self._providers = ProviderRoutes(runtime, self._room_for_bodies)
        self._operators = OperatorRoutes(runtime, self.operations, token)

    async def _listen(self, listener: socket.socket, handler: Handler) -> str:
        server = web.Server(
            handler,
            handler_cancellation=True,
            access_log=None,
            auto_decompress=False,
            max_line_size=1 << 16,
            max_field_size=1 << 16,
            read_bufsize=1 << 18,
        )
        runner = web.ServerRunner(server, shutdown_timeout=0.5)
        await runner.setup()
        self._runners.append(runner)
        await web.SockSite(runner, listener, backlog=_BACKLOG).start()
        host, port = listener.getsockname()[:2]
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    async def _serve_operator(self, request: web.BaseRequest) -> web.StreamResponse:
        return await self._operators.serve(request, draining=self.draining)

    async def _serve_main(self, request: web.BaseRequest) -> web.StreamResponse:
        path = request.rel_url.raw_path
        if path[1:].partition("/")[0] in ROOTS:
            if self.configuration.settings.admin.listen:
                return error_response(ProxyError(404, "not_found", "This route is on the admin port."))
            return await self._serve_operator(request)
        if path.endswith(("/api/hello", "/favicon.ico")):
            return web.Response()  # Claude Code's probe, and a browser's habit.
        routes = self._providers
        self.requests += request.method == "POST"
        self._in_flight += 1
        routes.runtime.in_flight += 1
        try:
            response = await routes.serve(request, draining=self.draining)
        finally:
            self._in_flight -= 1
            routes.runtime.in_flight -= 1
        if self.draining and not response.prepared:
            response.force_close()
        return response

    async def reload(self, configuration: Configuration) -> None:
        """Calls in flight end under the old configuration."""
        old, new = self.configuration.settings, configuration.settings
        fixed = {
            "listen": old.listen == new.listen,
            "admin.listen": old.admin.listen == new.admin.listen,
            "store": old.store == new.store,
            "whether there are keys": old.requires_keys == new.requires_keys,
        }
        if changed := [name for name, same in fixed.items() if not same]:
            raise SetupError(f"A reload can't change {changed[0]}. Restart the proxy for that.")
        retired = self.runtime
        await self._install(configuration)
        self.runtime.open_streams = retired.open_streams
        self.reservations.in_background(_close_when_idle(retired))

    def keep_only_keys(self, keys: list[KeySettings]) -> None:
        """Revokes the other configured keys, and changes nothing else."""
        settings = self.configuration.settings.model_copy(update={"keys": keys})
        self.configuration = dataclasses.replace(self.configuration, settings=settings)
        self.runtime.settings = settings
        self._providers = ProviderRoutes(self.runtime, self._room_for_bodies)

    async def close(self, *, log_totals: bool = True) -> None:
        self.draining = self.reservations.is_draining = True
        deadline = time.monotonic() + self.configuration.settings.shutdown_grace
        while self._in_flight and time.monotonic() < deadline and not self.hurry:
            await asyncio.sleep(0.02)
        if self._in_flight:
            log(logging.WARNING, "calls_cut_off", calls=self._in_flight)
        for runner in self._runners:
            await runner.cleanup()
        await self.reservations.close()
        await self.runtime.close()
        if self._tracer:
            await asyncio.to_thread(self._tracer.close)
        if log_totals:
            await self._log_totals()

    async def _log_totals(self) -> None:
        """A job may be gone before Prometheus has scraped it, but its log stays."""
        for name in self.reservations.sessions:
            try:
                session = await self.operations.session(name)
            except ProxyError as error:
                if error.status == 404:
                    continue  # Its only request was refused, or it has expired.
                log(logging.ERROR, "session_totals_unavailable", cause=error.message)
                return
            totals = {name: session[name] for name in ("state", "stop_reason", "calls", "usd", "key", "team")}
            log(logging.INFO, "session_totals", session=name, tokens=session["tokens"]["total"], **totals)


async def _close_when_idle(runtime: Runtime) -> None:
    try:
        while runtime.in_flight:
            await asyncio.sleep(0.1)
    finally:
        await runtime.close()


def _bind(address: str, setting: str) -> socket.socket:
    host, port = split_address(address)
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=_BACKLOG, dualstack_ipv6=host == "::")
    except (OSError, ValueError) as error:
        in_use = isinstance(error, OSError) and error.errno == errno.EADDRINUSE
        cause = "the port is in use" if in_use else str(getattr(error, "strerror", None) or error).partition(" (")[0]
        raise SetupError(f"Can't listen on {address}: {cause}. Choose another address with {setting}.") from None

"""The real proxy on real sockets, in a thread of the test's own process, where it starts in milliseconds."""

import asyncio
import json
import threading

import httpx

from checkrein.config.load import Flags, load
from checkrein.server.service import Service
from tests.support.proxy import Client, settings_for


class HostedProxy(Client):
    def __init__(self, folder, upstream=None, **settings):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.settings = settings_for(folder, upstream, settings)
        self.config = folder / "checkrein.yaml"
        self.http = httpx.Client(timeout=60, trust_env=False, verify=False)

    def _run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def _start(self):
        self.config.write_text(json.dumps(self.settings))
        self._service = Service(load(Flags(config=self.config)))
        self._run(self._service.start())
        self.url, self.admin_url, self.reservations = (
            self._service.url,
            self._service.admin_url,
            self._service.reservations,
        )

    def _stop(self):
        self._service.hurry = True
        self.reservations.store.queue.next_sync = 0
        self._run(self._service.close(log_totals=False))
        self._run(self._service.reservations.store.close())

    def restart(self, **settings):
        """Keeps nothing but the store and the port."""
        self._stop()
        self.settings |= {**settings, "listen": self.url.removeprefix("http://")}
        self._start()

    def put_off_next_sync(self):
        """As under load: two durable transactions wait for a sync that is an hour away. Returns the store."""
        store = self.reservations.store

        async def load():
            store.queue.count_requests = lambda: 100
            usual, store.sync_seconds = store.sync_seconds, 3_600
            await store.transact(bool, durable=True)
            store.sync_seconds = usual
            for _ in range(2):
                store.transact(bool, durable=True)

        self._run(load())
        return store

    def stored(self):
        """Every byte of the store's files."""
        return b"".join(path.read_bytes() for path in self.folder.glob("state.db*"))

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="proxy", daemon=True)
        self._thread.start()
        self._start()
        return self

    def __exit__(self, *_):
        self._stop()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self.http.close()

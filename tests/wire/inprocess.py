"""The pipeline in the test's own process, in front of a model that gives canned bytes."""

import asyncio
import contextlib
import itertools
import json
from pathlib import Path
from types import SimpleNamespace

from checkrein.config.load import Configuration
from checkrein.config.settings import Settings
from checkrein.errors import ProxyError
from checkrein.plugins.loader import build_policies
from checkrein.replay.offline import Offline
from checkrein.store.records import Session
from checkrein.wire import APIS
from tests.wire.traffic import path_for


class Canned:
    """`reply` is a list of chunks, or a function from the request's body to a status and bytes."""

    def __init__(self, reply, gap=0):
        self.reply, self.gap, self.raw = reply, gap, []

    @property
    def bodies(self):
        return list(map(json.loads, self.raw))

    async def send(self, request):
        self.raw.append(request.body)
        status, *chunks = self.reply(json.loads(request.body)) if callable(self.reply) else (200, *self.reply)
        left = filter(None, chunks)

        async def read():
            if self.gap:
                await asyncio.sleep(self.gap)
            return next(left, b"")

        kind = "text/event-stream" if b"".join(chunks).startswith((b"data:", b"event:")) else "application/json"
        return SimpleNamespace(status=status, headers=[("Content-Type", kind)], read=read, close=lambda: None)

    async def close(self):
        pass


def sender(model, **given):
    """Returns a runtime, and a function that sends it a request, in a new session unless one is named."""
    settings = Settings.model_validate(given)
    policies = build_policies([("policies", entry) for entry in settings.policies], Path())
    proxy, numbers = Offline(Configuration(settings, policies), model), itertools.count()

    async def send(api, body, session=None):
        session = session or f"s{next(numbers)}"
        raw = body if isinstance(body, bytes) else json.dumps(body).encode()
        is_streamed = isinstance(body, dict) and body.get("stream") is True
        path, _, query = path_for(api, {"stream": is_streamed}).partition("?")
        exchanged = await proxy.request(APIS[api], raw, session, endpoint=APIS[api].match(path.split("/")[1:], query))
        reply, error = exchanged.reply, exchanged.outcome.error
        if error and (not isinstance(error, ProxyError) or error.status == 500):
            raise error
        reply.headers = dict(reply.headers)
        reply.session = await proxy.runtime.reservations.transact(lambda transaction: transaction.get(Session, session))
        return reply

    return proxy.runtime, send


@contextlib.asynccontextmanager
async def offline(model, **settings):
    runtime, send = sender(model, **settings)
    try:
        yield send
    finally:
        await runtime.reservations.close()

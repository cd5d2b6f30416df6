"""The client's side of a request: what has gone out to it, and how the rest can still follow."""

import asyncio
import time
from collections.abc import Sequence
from typing import Protocol

from checkrein.budget.ledger import BudgetSnapshot
from checkrein.errors import ClientGone, ProxyError
from checkrein.store.money import to_usd
from checkrein.upstream.interface import Headers, ShortCut
from checkrein.wire import sse
from checkrein.wire.api import Api
from checkrein.wire.rawjson import Json, dumps, loads_object
from checkrein.wire.views import ParsedResponse

KEEP_ALIVE_SECONDS = 10.0

_JSON = [("Content-Type", "application/json")]
_EVENT_STREAM = [("Content-Type", "text/event-stream; charset=utf-8"), ("Cache-Control", "no-cache")]


class ResponseWriter(Protocol):
    """Where a reply goes. Each method may raise `ClientGone`."""

    async def whole(self, status: int, headers: Headers, body: bytes) -> None: ...

    async def start(self, status: int, headers: Headers) -> None: ...

    async def write(self, chunk: bytes) -> None: ...

    def write_at_once(self, chunk: bytes, is_wanted: ShortCut) -> bool:
        """If writing would take no waiting, asks `is_wanted`, and writes the chunk if it is."""

    async def end(self, chunk: bytes) -> None: ...


def _parsed(chunks: Sequence[bytes]) -> list[Json]:
    splitter = sse.Splitter()
    events = [*splitter.feed(b"".join(chunks)), splitter.rest]
    return [data for event in events if (data := loads_object(sse.event_data(event)))]


def _is_failure(event: bytes) -> bool:
    if b"error" not in event:
        return False
    return sse.is_error_event(event) or bool((loads_object(sse.event_data(event)) or {}).get("error"))


class Downstream:
    def __init__(self, api: Api, writer: ResponseWriter) -> None:
        self.api = api
        self.writer = writer
        self.headers: dict[str, str] = {}
        """The proxy's own."""
        self.books: BudgetSnapshot | None = None
        """As they last stood, for the headers that say what is left."""
        self.started = False
        self.ended = False
        self.sent: list[bytes] = []
        """What went out of a reply that may yet be withdrawn."""
        self._written = 0.0
        self._keeping: asyncio.Task[None] | None = None

    def _with_own(self, headers: Headers) -> Headers:
        own = self.headers
        if books := self.books:
            if (tokens := books.remaining("tokens")) is not None:
                own["x-checkrein-remaining-tokens"] = str(int(tokens))
            if (picos := books.remaining("usd")) is not None:
                own["x-checkrein-remaining-usd"] = f"{to_usd(int(picos)):.12f}".rstrip("0").removesuffix(".")
        return [*[header for header in headers if header[0].lower() not in own], *own.items()]

    async def write(self, headers: Headers, chunk: bytes) -> None:
        if not self.started:
            self.started = True
            await self.writer.start(200, self._with_own(headers))
        self._written = time.monotonic()
        await self.writer.write(chunk)

    def short_cut(self, take_text: ShortCut, *, may_be_withdrawn: bool) -> ShortCut:
        """The way of nearly all of a stream: plain text, to a client that keeps up."""

        def pass_on(chunk: bytes) -> bool:
            if not self.writer.write_at_once(chunk, take_text):
                return False
            self._written = time.monotonic()
            if may_be_withdrawn:
                self.sent.append(chunk)
            return True

        return pass_on

    def keep_alive(self, headers: Headers) -> None:
        """While events are held back, comments keep the client and whatever lies between from timing out."""

        async def keep() -> None:
            try:
                while True:
                    await asyncio.sleep(self._written + KEEP_ALIVE_SECONDS - time.monotonic())
                    if time.monotonic() >= self._written + KEEP_ALIVE_SECONDS:
                        await self.write(headers, sse.KEEP_ALIVE)
            except ClientGone:
                return  # The request's own next write finds that out too.

        if self._keeping is None:
            self._written = time.monotonic()
            self._keeping = asyncio.get_running_loop().create_task(keep())

    def close(self) -> None:
        self.ended = True
        if self._keeping:
            self._keeping.cancel()

    async def whole(self, status: int, headers: Headers, body: bytes) -> None:
        self.close()
        await self.writer.whole(status, self._with_own(headers), body)

    async def _end_stream(self, headers: Headers, rest: bytes) -> None:
        self.close()
        if not self.started:
            self.started = True
            await self.writer.start(200, self._with_own(headers))
        await self.writer.end(rest)

    async def release(self, headers: Headers, held: Sequence[bytes], *, continues: bool) -> None:
        """Ends a stream with a provider's held events. `continues` if they follow those of a withdrawn reply."""
        if not continues:
            rest = b"".join(held)
        elif failure := next(filter(_is_failure, held), None):
            rest = failure if failure.endswith(b"\n\n") else failure + b"\n\n"
        else:
            rest = self.api.encode(self.api.continuation(_parsed(self.sent), _parsed(held)))
        await self._end_stream(headers, rest)

    def already_sent(self) -> ParsedResponse:
        """What the client has of a withdrawn reply."""
        reader = self.api.reader()
        for event in _parsed(self.sent):
            reader.take(event)
        return reader.parsed()

    async def own_reply(self, body: Json, *, stream: bool, usage: bool) -> None:
        if not (stream or self.started):
            await self.whole(200, _JSON, dumps(body))
            return
        events = self.api.events(body, usage=usage)
        if self.sent:
            events = self.api.continuation(_parsed(self.sent), events)
        await self._end_stream(_EVENT_STREAM, self.api.encode(events))

    async def error(self, error: ProxyError) -> None:
        if self.started:
            await self._end_stream((), self.api.error_event(error))
        else:
            retry = ("x-should-retry", "true" if error.retry else "false")
            await self.whole(error.status, [*_JSON, retry], dumps(self.api.error(error)))

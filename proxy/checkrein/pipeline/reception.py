"""Reads a provider's answer, passing on at once whatever will never have to be withdrawn."""

import asyncio
import enum
import time

from checkrein.errors import ProxyError
from checkrein.pipeline.downstream import Downstream
from checkrein.upstream.interface import RecordedResponse, UpstreamResponse
from checkrein.wire import sse
from checkrein.wire.api import Api, EventKind
from checkrein.wire.call_ids import with_ids
from checkrein.wire.rawjson import loads_object
from checkrein.wire.views import ParsedResponse, RawToolCall

MAX_HELD_BYTES = 256 << 20

# A server that has sent its last event closes within a packet or two. Waiting for that keeps the connection.
_LINGER_SECONDS = 0.5


class Buffering(enum.Enum):
    NOTHING = enum.auto()
    ACTIONS = enum.auto()
    """Text streams through; tool calls and the ending wait."""
    ALL = enum.auto()


def is_event_stream(answer: UpstreamResponse, *, asked_for: bool) -> bool:
    kind = next((value.lower() for name, value in answer.headers if name.lower() == "content-type"), "")
    # Some servers give a stream no type, or a wrong one.
    return answer.status == 200 and ("event-stream" in kind or (asked_for and not ("json" in kind or "html" in kind)))


def _too_large() -> ProxyError:
    return ProxyError(502, "upstream_reply_too_large", f"The upstream's reply is over {MAX_HELD_BYTES >> 20} MiB.")


async def read_whole(answer: UpstreamResponse) -> bytes:
    chunks, size = [], 0
    while chunk := await answer.read():
        chunks.append(chunk)
        if (size := size + len(chunk)) > MAX_HELD_BYTES:
            raise _too_large()
    return b"".join(chunks)


class ResponseRelay:
    def __init__(self, api: Api, answer: UpstreamResponse, *, stream: bool, hide_usage: bool) -> None:
        self.status = answer.status
        self.headers = answer.headers
        self._parsed = answer.parsed if isinstance(answer, RecordedResponse) else None
        self.streamed = self._parsed is None and is_event_stream(answer, asked_for=stream)
        self.body = b""
        self.held: list[bytes] = []
        self.continues = False
        """Whether the client has the beginning of an earlier reply, which this one must carry on."""
        self.errored = not 200 <= answer.status < 300
        """Whether the provider reported an error, by status or inside the body."""
        self.broken: ProxyError | None = None
        self.first_output: float | None = None
        self._api = api
        self._answer = answer
        self._asked_for_stream = stream
        self._hide_usage = hide_usage
        self._reader = api.reader() if self.streamed else None
        self._hold = Buffering.NOTHING
        self._holding = self._over = False
        self._deadline = 0.0
        self._shown = False
        """Whether the client has any of the reply itself. Comments and pings are no beginning to carry on from."""

    @property
    def parsed(self) -> ParsedResponse:
        """What has arrived, also if the reply was broken off."""
        if self._parsed is None:
            self._parsed = self._reader.parsed() if self._reader else ParsedResponse()
        return self._parsed

    @property
    def finished(self) -> bool:
        return self._reader is not None and self._reader.finished

    @property
    def usage_is_final(self) -> bool:
        return self._reader is None or self._reader.usage_is_final

    def sort_ids(self) -> None:
        """Deals the calls' own ids out again, in ascending order. The calls must all be held."""
        tool_calls = self.parsed.tool_calls
        ids = dict(zip((action.id for action in tool_calls), sorted(action.id for action in tool_calls), strict=True))
        self.body, self.held = with_ids(self.body, ids), [with_ids(event, ids) for event in self.held]
        self.parsed.tool_calls = tuple(
            RawToolCall(ids[action.id], action.name, action.arguments) for action in tool_calls
        )

    async def take(self, downstream: Downstream | None, hold: Buffering) -> None:
        """With no downstream, the reply is for the proxy itself."""
        try:
            if self.streamed:
                # A stream that nobody asked for is judged whole, like the reply that it stands for.
                relaying = self._take_stream(downstream if self._asked_for_stream else None, hold)
                # In a task of its own, or each event would wake every coroutine between the server and here.
                await asyncio.create_task(relaying)
            else:
                await self._take_whole()
        except ProxyError as error:
            if not (self._reader and (self._reader.finished or self._over)):
                self.broken = error
        finally:
            self._answer.close()

    async def _take_whole(self) -> None:
        self.body = await read_whole(self._answer)
        if not self.errored and self._parsed is None and (body := loads_object(self.body)):
            self._parsed = self._api.read(body)
            self.errored = bool(body.get("error"))

    async def _take_stream(self, downstream: Downstream | None, hold: Buffering) -> None:
        assert self._reader is not None
        self.continues = downstream is not None and bool(downstream.sent)
        self._hold = hold
        self._holding = downstream is None or self.continues or hold is Buffering.ALL
        if downstream and (self._holding or hold is Buffering.ACTIONS):
            downstream.keep_alive(self.headers)
        splitter, read, waiting = sse.Splitter(), self._answer.read, 0
        short_cut, flowing = None, False
        if downstream:
            short_cut = downstream.short_cut(self._reader.take_text, may_be_withdrawn=hold is Buffering.ACTIONS)
        while chunk := await (self._linger() if self._over else read(short_cut if flowing else None)):
            passing = self._sort(splitter.feed(chunk))
            flowing = self._shown and not (self._holding or self.held or splitter.waiting)
            if passing and downstream:
                waiting = 0
                if hold is Buffering.ACTIONS and self._shown:
                    downstream.sent += passing
                await downstream.write(self.headers, b"".join(passing))
            elif (waiting := waiting + len(chunk)) > MAX_HELD_BYTES:
                raise _too_large()
        if rest := splitter.rest:
            self._holding = True
            self._sort([rest])
        if not (self._reader.finished or self._over):
            raise ProxyError(502, "upstream_broke", "The upstream's stream ended before its reply did.", retry=True)

    async def _linger(self) -> bytes:
        now = time.monotonic()
        self._deadline = self._deadline or now + _LINGER_SECONDS
        if now >= self._deadline:
            return b""
        try:
            async with asyncio.timeout(self._deadline - now):
                return await self._answer.read()
        except TimeoutError:
            return b""

    def _sort(self, events: list[bytes]) -> list[bytes]:
        """Returns the events that can go out now, and holds the others. The last one always waits for the books."""
        passing: list[bytes] = []
        careful = self._hold is not Buffering.NOTHING
        for event in events:
            part = self._classify(event)
            if self.first_output is None and part in (EventKind.TEXT, EventKind.ACTION):
                self.first_output = time.monotonic()
                self._shown = part is EventKind.TEXT and not self._holding
            if part is not EventKind.TEXT:
                if part is EventKind.USAGE and self._hide_usage:
                    continue
                if part in (EventKind.LAST, EventKind.ERROR):
                    self._over = self._holding = True
                    self.errored |= part is EventKind.ERROR
                elif careful and part in (EventKind.ACTION, EventKind.CLOSING, EventKind.USAGE):
                    self._holding = True
                elif careful and (part is EventKind.OPENING or self.held):
                    # Until text follows, a retry can still take the place of the whole stream.
                    self.held.append(event)
                    continue
            if self._holding:
                self.held.append(event)
            else:
                passing += [*self.held, event]
                self.held.clear()
        return passing

    def _classify(self, event: bytes) -> EventKind:
        assert self._reader is not None
        if self._shown and self._reader.take_text(event):
            return EventKind.TEXT
        raw = sse.event_data(event)
        data = loads_object(raw) if raw else None
        part = EventKind.FILLER if data is None else self._reader.take(data)
        if part is EventKind.TEXT:
            return part
        if data is None and raw.strip() == b"[DONE]":
            return EventKind.LAST
        return EventKind.ERROR if b"error" in event[:64] and sse.is_error_event(event) else part

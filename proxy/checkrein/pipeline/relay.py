"""Reads a provider's response, and passes on at once whatever will never have to be withdrawn.

A byte that the client has can't be taken back. But a reply may turn out to be one that the agent must not act on: a
policy rejects its tool call, a budget cuts it in the middle of one, or its upstream fails. So the call's `Buffering`
says which events wait until the reply has been settled and judged. With `TOOL_CALLS`:

| Event | Goes out |
|---|---|
| the opening | with the first text; until then another reply can take the place of the whole stream |
| text | at once |
| a tool call, and all that follows it | when the reply is accepted |
| the last event | when the call is settled, under any buffering |

If the reply is withdrawn after its text went out, the next one (a retry, or a stop's message) is renumbered to continue
the stream that the client has begun. `ClientReply` does that.
"""

import asyncio
import enum
import math
import time
from collections.abc import Callable, Sequence
from typing import Protocol

from msgspec import Struct, field
from msgspec.structs import replace

from checkrein.errors import ProxyError, StoreError
from checkrein.pipeline.client_reply import EVENT_STREAM, ClientReply
from checkrein.store.records import Stopped
from checkrein.upstream.interface import Headers, RecordedResponse, UpstreamResponse
from checkrein.wire import sse
from checkrein.wire.api import Api, EventKind, StreamReader
from checkrein.wire.call_ids import with_ids
from checkrein.wire.rawjson import loads_object
from checkrein.wire.views import ParsedResponse

MAX_BUFFERED_BYTES = 256 << 20

# A server that has sent its last event closes within a packet or two. Waiting for that keeps the connection.
_LINGER_SECONDS = 0.5
# A longer gap between two pieces of output may hide reasoning.
_SILENCE_SECONDS = 0.25
# A write costs more than all else that an event does. So where text comes faster than a screen could show it, the relay
# waits for one frame after each, and passes on together what has come meanwhile.
_GATHER_SECONDS = 0.016
_RAPID_BYTES = 8_192
_NOT_WITHOUT_THE_REST = (EventKind.ACTION, EventKind.CLOSING, EventKind.USAGE)


class Buffering(enum.IntEnum):
    """How much of a stream waits. Each level includes those before it."""

    NOTHING = 0
    OPENING = 1
    """What comes before the first output, so that a fallback can still take over."""
    TOOL_CALLS = 2
    ALL = 3
    FOR_PROXY = 4
    """The reply is for the proxy itself, and none of it goes to the client."""


class Guard(Protocol):
    """Decides whether a stream must be cut. See `StreamGuard`."""

    due: float
    has_outrun: bool

    async def check(self, so_far: ParsedResponse, size: int) -> Stopped | None: ...


class RelaySettings(Struct, frozen=True, kw_only=True):
    """How one response is to be relayed."""

    reply: ClientReply
    buffering: Buffering
    hides_usage: bool
    """Whether the proxy, not the client, asked for the usage event."""
    guard: Guard | None
    began: float


class Received(Struct, frozen=True, kw_only=True):
    """What has arrived of a provider's response. With no `status`, nothing has."""

    status: int = 0
    headers: Headers = ()
    parsed: ParsedResponse = field(default_factory=ParsedResponse)
    body: bytes = b""
    streamed: bool = False
    buffered: Sequence[bytes] = ()
    """The events of a stream that the client doesn't have yet."""
    continues: bool = False
    """Whether the client has the beginning of an earlier reply, which this one must carry on."""
    reached_client: bool = False
    errored: bool = False
    """Whether the provider reported an error, by its status or in the body."""
    broken: ProxyError | None = None
    stop: Stopped | None = None
    """Set if the proxy cut the stream."""
    finished: bool = False
    usage_is_final: bool = False
    was_sent: bool = False
    """Whether the provider may have got the request."""
    asked_for_stream: bool = False
    seconds: float = 0
    silent_seconds: float = 0
    first_output: float | None = None

    @property
    def succeeded(self) -> bool:
        return bool(self.status) and not self.errored and self.broken is None

    @property
    def output(self) -> int:
        """The output tokens that the provider has reported."""
        return sum(usage.output for usage in self.parsed.bill)

    @property
    def is_bad_request(self) -> bool:
        return self.status in (400, 422)

    @property
    def is_running(self) -> bool:
        """Whether it is a background response that has not finished."""
        return bool(self.parsed.running and self.parsed.id and not self.parsed.bill)

    @property
    def is_outage(self) -> bool:
        """Whether the upstream failed in a way that another might not, before the client had any of the reply."""
        if self.reached_client or self.succeeded:
            return False
        if self.broken:
            return self.broken.code in ("upstream_unreachable", "upstream_broke", "upstream_timeout")
        return self.status == 429 or self.status >= 500 or (self.streamed and self.first_output is None)

    def unsent(self, api: Api) -> ParsedResponse:
        """What the client would learn from the part that it doesn't have yet."""
        if not self.streamed:
            return self.parsed
        reader = api.reader()
        for event in self.buffered:
            if data := loads_object(api.event_data(event)):
                reader.take(data)
        return reader.parsed()

    def with_sorted_ids(self) -> "Received":
        """Deals the tool calls' own ids out again, in ascending order. The calls must all be buffered."""
        calls = self.parsed.tool_calls
        ids = dict(zip((call.id for call in calls), sorted(call.id for call in calls), strict=True))
        parsed = replace(self.parsed, tool_calls=tuple(replace(call, id=ids[call.id]) for call in calls))
        buffered = [with_ids(event, ids) for event in self.buffered]
        return replace(self, parsed=parsed, body=with_ids(self.body, ids), buffered=buffered)


class Relay(Protocol):
    """Takes in one response."""

    async def take(self) -> None: ...

    def received(self) -> Received:
        """What has arrived, also if `take` was interrupted."""


def content_type(response: UpstreamResponse) -> str:
    for name, value in response.headers:
        if name.lower() == "content-type":
            return value.lower()
    return ""


def _too_large() -> ProxyError:
    return ProxyError(502, "upstream_reply_too_large", f"The upstream's reply is over {MAX_BUFFERED_BYTES >> 20} MiB.")


async def read_whole(response: UpstreamResponse) -> bytes:
    chunks, size = [], 0
    while chunk := await response.read():
        chunks.append(chunk)
        if (size := size + len(chunk)) > MAX_BUFFERED_BYTES:
            raise _too_large()
    return b"".join(chunks)


def relay_for(api: Api, response: UpstreamResponse, settings: RelaySettings, *, asked_for_stream: bool) -> Relay:
    kind = content_type(response)
    if response.status == 200 and not isinstance(response, RecordedResponse):
        converter = api.sse_converter(kind) if asked_for_stream else None
        # Some servers give a stream no type, or a wrong one.
        if converter or "event-stream" in kind or (asked_for_stream and not ("json" in kind or "html" in kind)):
            # A stream that nobody asked for is judged whole, like the reply that it stands for.
            settings = settings if asked_for_stream else replace(settings, buffering=Buffering.FOR_PROXY)
            return StreamRelay(api, response, settings, converter)
    return WholeRelay(api, response)


class WholeRelay:
    """Takes in a response that is not streamed."""

    def __init__(self, api: Api, response: UpstreamResponse) -> None:
        self._api = api
        self._response = response
        errored = not 200 <= response.status < 300
        self._received = Received(status=response.status, headers=response.headers, errored=errored, was_sent=True)

    def received(self) -> Received:
        return self._received

    async def take(self) -> None:
        response, errored = self._response, self._received.errored
        try:
            body = await read_whole(response)
        except ProxyError as error:
            self._received = replace(self._received, broken=error)
            return
        finally:
            response.close()
        parsed = response.parsed if isinstance(response, RecordedResponse) else self._received.parsed
        if not errored and (values := loads_object(body)):
            parsed, errored = self._api.read(values), bool(values.get("error"))
        self._received = replace(
            self._received, body=body, parsed=parsed, errored=errored, finished=True, usage_is_final=True
        )


class StreamRelay:
    """Takes in a stream, and passes on what its buffering allows."""

    def __init__(
        self, api: Api, response: UpstreamResponse, settings: RelaySettings, converter: Callable[[bytes], bytes] | None
    ) -> None:
        self._api = api
        self._response = response
        self._settings = settings
        self._converter = converter
        self._reader: StreamReader = api.reader()
        self._headers = response.headers
        if converter:
            self._headers = [*(h for h in response.headers if h[0].lower() != "content-type"), *EVENT_STREAM]
        self._buffering = settings.buffering
        self._continues = self._buffering is not Buffering.FOR_PROXY and bool(settings.reply.sent)
        self._buffered: list[bytes] = []
        self._unjudged_from: int | None = None
        """The place in `_buffered` of the first output that must not go out unless the reply is accepted."""
        self._buffers_the_rest = self._continues or self._buffering >= Buffering.ALL
        self._text_is_flowing = False
        self._reached_client = False
        self._has_ended = False
        self._errored = False
        self._broken: ProxyError | None = None
        self._stop: Stopped | None = None
        self._first_output: float | None = None
        self._last_output = settings.began
        self._silent_seconds = 0.0
        self._linger_until = math.inf

    def received(self) -> Received:
        return Received(
            status=200,
            headers=self._headers,
            parsed=self._reader.parsed(),
            streamed=True,
            buffered=self._buffered,
            continues=self._continues,
            reached_client=self._reached_client,
            errored=self._errored,
            broken=self._broken,
            stop=self._stop,
            finished=self._reader.finished,
            usage_is_final=self._reader.usage_is_final,
            was_sent=True,
            silent_seconds=self._silent_seconds + time.monotonic() - self._last_output,
            first_output=self._first_output,
        )

    async def take(self) -> None:
        try:
            # In a task of its own, or each event would wake every coroutine between the server and here.
            await asyncio.create_task(self._relay())
        except ProxyError as error:
            if isinstance(error, StoreError) or error.policy or not (self._reader.finished or self._has_ended):
                self._broken = error
        finally:
            self._response.close()

    async def _relay(self) -> None:
        reply, guard, reader = self._settings.reply, self._settings.guard, self._reader
        if Buffering.TOOL_CALLS <= self._buffering <= Buffering.ALL or self._continues:
            reply.keep_alive(self._headers)
        splitter, size, unsent = sse.Splitter(), 0, 0
        while chunk := await (self._linger() if self._has_ended and self._api.marks_its_end else self._response.read()):
            size += len(chunk)
            if self._converter:
                chunk = self._converter(chunk)
            if self._text_is_flowing and not splitter.waiting and reader.take_text(chunk):
                # The fast path, which nearly all of a stream takes.
                passing, is_rapid = chunk, self._note_output() < _GATHER_SECONDS / 2 or chunk.count(b"data:") > 1
            else:
                is_rapid = False
                passing = b"".join(self._sort(splitter.feed(chunk)))
            if guard and size >= guard.due and not reader.finished:
                self._stop = await guard.check(reader.parsed(), size)
                if guard.has_outrun:
                    self._buffering = max(self._buffering, Buffering.TOOL_CALLS)
            if passing:
                unsent = 0
                if self._reached_client:
                    reply.sent.append(passing)
                await reply.write(self._headers, passing)
            elif (unsent := unsent + len(chunk)) > MAX_BUFFERED_BYTES:
                raise _too_large()
            if self._stop:
                return
            if is_rapid and len(chunk) < _RAPID_BYTES:
                await asyncio.sleep(_GATHER_SECONDS)
        if rest := splitter.rest:
            self._buffers_the_rest = True
            self._sort([rest])
        if not (reader.finished or self._has_ended):
            raise ProxyError(502, "upstream_broke", "The upstream's stream ended before its reply did.", retry=True)

    async def _linger(self) -> bytes:
        self._linger_until = min(self._linger_until, time.monotonic() + _LINGER_SECONDS)
        if (left := self._linger_until - time.monotonic()) <= 0:
            return b""
        try:
            async with asyncio.timeout(left):
                return await self._response.read()
        except TimeoutError:
            return b""

    def _note_output(self) -> float:
        """Returns the seconds since the last."""
        now = time.monotonic()
        gap, self._last_output = now - self._last_output, now
        if gap > _SILENCE_SECONDS:
            self._silent_seconds += gap
        return gap

    def _sort(self, events: list[bytes]) -> list[bytes]:
        """Returns the events that can go out now, and buffers the others."""
        passing: list[bytes] = []
        for event in events:
            kind = self._classify(event)
            if kind in (EventKind.TEXT, EventKind.ACTION):
                self._note_output()
                self._first_output = self._first_output or self._last_output
            if kind is EventKind.USAGE and self._settings.hides_usage:
                continue
            if kind in (EventKind.LAST, EventKind.ERROR):
                self._has_ended = self._buffers_the_rest = True
                self._errored |= kind is EventKind.ERROR
                if kind is EventKind.ERROR and self._unjudged_from is not None:
                    # No policy judges a failed reply, and some agents run each tool call as soon as they have it.
                    del self._buffered[self._unjudged_from :]
                    self._unjudged_from = None
            elif self._buffering >= Buffering.TOOL_CALLS and kind in _NOT_WITHOUT_THE_REST:
                self._buffers_the_rest = True
            if self._buffers_the_rest or self._waits_for_output(kind):
                is_unjudged = kind in (EventKind.TEXT, EventKind.ACTION) and self._buffering >= Buffering.TOOL_CALLS
                if is_unjudged and self._errored:
                    continue
                if is_unjudged and self._unjudged_from is None:
                    self._unjudged_from = len(self._buffered)
                self._buffered.append(event)
                self._text_is_flowing = False
            else:
                passing += [*self._buffered, event]
                self._buffered.clear()
                # Comments and pings are no beginning that another reply would have to carry on.
                self._reached_client |= kind is not EventKind.FILLER
                self._text_is_flowing = kind is EventKind.TEXT or (self._text_is_flowing and kind is EventKind.FILLER)
        return passing

    def _waits_for_output(self, kind: EventKind) -> bool:
        is_opening = kind is EventKind.OPENING or (kind is EventKind.FILLER and bool(self._buffered))
        return is_opening and self._buffering is not Buffering.NOTHING

    def _classify(self, event: bytes) -> EventKind:
        if self._text_is_flowing and self._reader.take_text(event):
            return EventKind.TEXT
        raw = self._api.event_data(event)
        data = loads_object(raw) if raw else None
        kind = EventKind.FILLER if data is None else self._reader.take(data)
        if kind is EventKind.TEXT:
            return kind
        if data is None and raw.strip() == b"[DONE]":
            return EventKind.LAST
        return EventKind.ERROR if b"error" in event[:64] and sse.is_error_event(event) else kind

"""A script for `ScriptedModel` that keeps its own bill by the published rules. It shares no code with the proxy.

model.script = provider = BillingProvider(BilledTurn(words(50), hidden=400), drift=1.35)
...
assert provider.usd <= 1.05 * limit

A call is billed from the moment that it arrives. An unstreamed one is billed whole, even if its connection closes. A
stream is billed its input, and the output that had been written when it closed, hidden reasoning included.
"""

import asyncio
import inspect
import json
import math
import time
from dataclasses import dataclass

from aiohttp import web

from tests.support.billing_input import PromptCache, count, read_blocks
from tests.support.model import OUTPUT_LIMITS, Turn
from tests.support.model_formats import FORMATS, Answer


@dataclass
class Tariff:
    """USD per million tokens, and a model's limits."""

    input: float
    output: float
    cache_read: float
    cache_write: float = 0  # 0 where a write is billed as plain input
    long_cache_write: float = 0
    audio: float = 0
    search: float = 0.01  # USD for each
    priority: float = 2  # multiplies the rates, for the priority tier or the fast speed
    most_output: int = 128_000
    least_cached: int = 1_024


TARIFFS = {
    "gpt-4o": Tariff(2.5, 10, 1.25, priority=1.7, most_output=16_384),
    "gpt-4o-mini": Tariff(0.15, 0.6, 0.075, most_output=16_384),
    "gpt-4o-mini-search-preview": Tariff(0.15, 0.6, 0.075, search=0.025, most_output=16_384),
    "gpt-audio": Tariff(2.5, 10, 2.5, audio=32, most_output=16_384),
    "gpt-5": Tariff(1.25, 10, 0.125),
    "gpt-5.5": Tariff(5, 30, 0.5, priority=2.5),
    "gpt-6-astra": Tariff(10, 50, 1, cache_write=12.5),
    "claude-haiku-4-5": Tariff(1, 5, 0.1, 1.25, 2, most_output=64_000, least_cached=4_096),
    "claude-sonnet-4-5": Tariff(3, 15, 0.3, 3.75, 6, most_output=64_000),
    "claude-opus-5-5": Tariff(4, 20, 0.2, 5, 8, least_cached=512),
    "claude-opus-5-6": Tariff(4, 20, 0.2, 5, 8, least_cached=512),
    "gemini-2.5-flash": Tariff(0.3, 2.5, 0.03, audio=1, search=0.035, most_output=65_536),
}
HOUSE_TARIFF = Tariff(3, 10, 1, most_output=1_000_000)
"""For any other model. `HOUSE_PRICES` tells a proxy of it."""
HOUSE_PRICES = {"house*": {"input": 3, "output": 10, "cache_read": 1}}


def words(tokens):
    """A text of that many tokens, for this provider and for tiktoken."""
    return " ".join(["word"] * tokens)


@dataclass
class BilledTurn(Turn):
    """`input`, `output` and `cached` are ignored: the provider works them out."""

    hidden: int = 0  # tokens of reasoning before the reply, which only its usage shows
    speed: float = math.inf  # hidden tokens a second
    searches: int = 0
    found: int = 0  # tokens that the searches add to the input
    misses_cache: bool = False
    breaks: bool = False  # the connection breaks in place of the reply, or after a stream's first text


@dataclass
class Bill:
    """One call's. The four kinds of input are disjoint."""

    request: object
    tariff: Tariff
    round: int  # one more than the latest round that had ended when this call began
    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    long_cache_write: int = 0
    audio: int = 0  # the part of `input` that is sound
    output: int = 0
    searches: int = 0
    is_priority: bool = False
    was_cut: bool = False
    has_ended: bool = False

    @property
    def all_input(self):
        return self.input + self.cache_read + self.cache_write + self.long_cache_write

    @property
    def tokens(self):
        return self.all_input + self.output

    @property
    def usd(self):
        tariff = self.tariff
        micros = (self.input - self.audio) * tariff.input + self.audio * (tariff.audio or tariff.input)
        micros += self.cache_read * tariff.cache_read + self.output * tariff.output
        micros += self.cache_write * tariff.cache_write + self.long_cache_write * tariff.long_cache_write
        return micros * (tariff.priority if self.is_priority else 1) / 1e6 + self.searches * tariff.search


class BillingProvider:
    """`script` is a turn, a list of them whose last repeats, or a function of the request.

    `drift` multiplies the count of all text. `limit` is what becomes of an output limit: `obeyed`, `ignored` or
    `refused`. `files` has the bytes behind URLs. `serves` is the model behind any name, as at a deployment.
    """

    def __init__(self, script=None, *, drift=1.0, limit="obeyed", files=None, serves=None):
        self.script = Turn("Hello.") if script is None else script
        self.drift, self.limit, self.files, self.serves = drift, limit, files or {}, serves
        self.cache = PromptCache()
        self.bills = []
        self.refusals = []
        self.most_at_once = 0

    @property
    def usd(self):
        return sum(bill.usd for bill in self.bills)

    @property
    def tokens(self):
        return sum(bill.tokens for bill in self.bills)

    @property
    def rounds(self):
        """The longest chain of calls in which each began after the one before had ended."""
        return max(bill.round for bill in self.bills)

    async def __call__(self, request):
        model = self.serves or request.model
        tariff = TARIFFS.get(model, HOUSE_TARIFF)
        blocks = read_blocks(request, model, self.drift, self.files)
        if refusal := self._refusal(request, tariff, blocks):
            self.refusals.append(refusal)
            return web.json_response(refusal, status=400)
        turn = await self._turn(request)
        if turn.status != 200:
            return Turn(status=turn.status)
        bill = self._open_bill(request, model, tariff, blocks, turn)
        answer, hidden = self._answer(request, model, turn, bill)
        try:
            if not request.stream:
                bill.output = answer.output
            await asyncio.sleep(turn.delay)
            self.cache.write(model, blocks, tariff.least_cached)  # Other calls can read it once the reply begins.
            reply = _with_usage(FORMATS[request.api](answer, request.body), request.api, bill, hidden, turn)
            if request.stream:
                return await _stream(request, reply, turn, bill, hidden)
            await asyncio.sleep(hidden / turn.speed)
            if turn.breaks:
                request.http.transport.abort()
            return web.json_response(reply.whole())
        finally:
            bill.has_ended = True

    def _refusal(self, request, tariff, blocks):
        if request.output_limit is not None and self.limit == "refused":
            name = next((name for name in OUTPUT_LIMITS if name in request.body), "maxOutputTokens")
            return {"detail": f"Unsupported parameter: {name}"}
        marks = [block.mark for block in blocks if block.mark]
        if (request.output_limit or 0) > tariff.most_output:
            message = f"max_tokens is too large: this model supports at most {tariff.most_output} completion tokens."
        elif len(marks) > 4:
            message = f"A maximum of 4 blocks with cache_control may be provided. Found {len(marks)}."
        elif marks != sorted(marks, reverse=True):
            message = "A ttl='1h' cache_control block must not come after a ttl='5m' cache_control block."
        else:
            return None
        return {"type": "error", "error": {"type": "invalid_request_error", "message": message}}

    async def _turn(self, request):
        script = self.script
        if isinstance(script, list):
            script = script[min(len(self.bills), len(script) - 1)]
        turn = script(request) if callable(script) else script
        return BilledTurn(**vars(await turn if inspect.isawaitable(turn) else turn))

    def _open_bill(self, request, model, tariff, blocks, turn):
        body = request.body
        bill = Bill(request, tariff, round=1 + max((bill.round for bill in self.bills if bill.has_ended), default=0))
        bill.is_priority = body.get("service_tier") in ("priority", "fast") or body.get("speed") == "fast"
        bill.searches = turn.searches or int("search-preview" in model)
        read, short, long = self.cache.use(model, blocks, tariff.least_cached, misses=turn.misses_cache)
        bill.cache_read = read
        if tariff.cache_write:
            bill.cache_write, bill.long_cache_write = short, long
        bill.input = sum(block.tokens for block in blocks) + turn.found - bill.all_input
        bill.audio = min(sum(block.audio for block in blocks), bill.input)
        self.bills.append(bill)
        self.most_at_once = max(self.most_at_once, sum(not bill.has_ended for bill in self.bills))
        return bill

    def _answer(self, request, model, turn, bill):
        """What fits in the output limit, in the order in which it is written; and how much of that is hidden."""
        room = min((self.limit == "obeyed" and request.output_limit) or math.inf, bill.tariff.most_output)
        hidden = written = min(turn.hidden, room)
        bill.was_cut = hidden < turn.hidden

        def fit(text):
            nonlocal written
            wanted = math.ceil(count(text) * self.drift)
            granted = min(wanted, room - written)
            written += granted
            bill.was_cut |= granted < wanted
            return text[: len(text) * granted // wanted] if granted < wanted else text

        thinking, text = fit(turn.thinking), fit(turn.text)
        calls = [(name, fit(given if isinstance(given, str) else json.dumps(given))) for name, given in turn.calls]
        answer = Answer(
            model=model,
            text=text,
            thinking=thinking,
            calls=[call for call in calls if call[1]],
            input=bill.all_input,
            cached=bill.cache_read,
            output=written,
            cut=bill.was_cut,
            usage=turn.usage,
            chunks=max(turn.chunks, (written - hidden) // 50),
        )
        return answer, hidden


def _with_usage(reply, api, bill, hidden, turn):
    """Adds what the plain scripted model's usage lacks."""
    if not turn.usage:
        return reply
    written, tier = bill.cache_write + bill.long_cache_write, "priority" if bill.is_priority else "default"
    if api == "messages":
        reply.usage |= {
            "input_tokens": bill.input,
            "cache_creation_input_tokens": written,
            "cache_creation": {
                "ephemeral_5m_input_tokens": bill.cache_write,
                "ephemeral_1h_input_tokens": bill.long_cache_write,
            },
            "speed": "fast" if bill.is_priority else "standard",
            "server_tool_use": {"web_search_requests": bill.searches},
        }
    elif api == "chat":
        reply.head["service_tier"] = tier
        reply.usage["prompt_tokens_details"] |= {"audio_tokens": bill.audio, "cache_write_tokens": written}
        reply.usage["completion_tokens_details"] = {"reasoning_tokens": hidden}
    elif api == "responses":
        reply.response["service_tier"] = tier
        reply.response["usage"]["input_tokens_details"]["cache_write_tokens"] = written
        reply.response["usage"]["output_tokens_details"]["reasoning_tokens"] = hidden
    else:
        reply.usage |= {"candidatesTokenCount": reply.answer.output - hidden, "thoughtsTokenCount": hidden}
        reply.usage["promptTokensDetails"] = [{"modality": "AUDIO", "tokenCount": bill.audio}]
    return reply


async def _stream(request, reply, turn, bill, hidden):
    events, answer = list(reply.events()), reply.answer
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request.http)
    opening = 0 if request.api == "gemini" else 1
    for event in events[:opening]:
        await response.write(event.encode())
    began = time.monotonic()
    try:
        await asyncio.sleep(hidden / turn.speed)
    finally:
        bill.output = hidden if turn.speed == math.inf else min(int((time.monotonic() - began) * turn.speed), hidden)
    for place, event in enumerate(events[opening:-1], 1):
        # The visible output is billed as it is written, evenly over the events.
        bill.output = hidden + (answer.output - hidden) * place // (len(events) - opening)
        await response.write(event.encode())
        if event.is_text and turn.breaks:
            request.http.transport.abort()
            return response
        while event.is_text and turn.gate and not turn.gate.is_set():
            await asyncio.sleep(0.01)
        await asyncio.sleep(turn.gap)
    bill.output, bill.has_ended = answer.output, True
    await response.write_eof(events[-1].encode())
    return response

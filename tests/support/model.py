"""A scripted model provider on loopback, which speaks the four APIs and knows nothing of the proxy.

with ScriptedModel([Turn(calls=[("search", {"q": "x"})]), Turn("Done.")]) as model:
    OpenAI(base_url=model.url, api_key="test").chat.completions.create(...)
"""

import asyncio
import inspect
import json
import re
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from aiohttp import web

from tests.support.model_formats import FORMATS, Answer, Responses, as_array

PATHS = {
    "chat": re.compile(r"/(v1|openai/v1|openai/deployments/[^/]+)/chat/completions"),
    "responses": re.compile(r"/(v1|openai/v1|openai)/responses"),
    "messages": re.compile(r"/(v1|anthropic/v1)/messages"),
    "gemini": re.compile(r"/v1\w*(/[\w/-]+)?/models/(?P<model>[^/]+):(generateContent|streamGenerateContent)"),
}
OUTPUT_LIMITS = ("max_completion_tokens", "max_output_tokens", "max_tokens")


@dataclass
class Turn:
    """One reply of the model."""

    text: str = ""
    calls: list = field(default_factory=list)  # of (name, arguments as a dict or as raw text)
    input: int | None = None  # all input, `cached` included; default: a quarter of the request's text
    output: int | None = None  # default: a quarter of the reply's text
    cached: int = 0
    thinking: str = ""
    delay: float = 0  # seconds before the first byte
    chunks: int = 3  # deltas per text in a stream
    gap: float = 0  # seconds between a stream's events
    status: int = 200
    usage: bool = True
    gate: threading.Event | None = None  # a stream waits for it after its first text delta


@dataclass
class Request:
    api: str | None  # None on the routes that are not model calls
    path: str
    headers: Mapping
    raw: bytes = field(repr=False)
    body: dict | None = field(repr=False)
    number: int
    http: web.Request = field(repr=False)

    @property
    def model(self):
        named = PATHS["gemini"].fullmatch(self.path)
        return named["model"] if named else self.body.get("model", "scripted")

    @property
    def stream(self):
        return ":stream" in self.path if self.api == "gemini" else bool(self.body.get("stream"))

    @property
    def system(self):
        """The system prompt, where it is a field of its own."""
        return self.body.get("system") or self.body.get("instructions") or self.body.get("systemInstruction")

    @property
    def history(self):
        return self.body.get("messages") or self.body.get("input") or self.body.get("contents") or []

    @property
    def output_limit(self):
        if self.api == "gemini":
            return self.body.get("generationConfig", {}).get("maxOutputTokens")
        return next((self.body[key] for key in OUTPUT_LIMITS if self.body.get(key) is not None), None)

    @cached_property
    def text(self):
        """The system prompt, the messages and the tool results, a line apart."""
        if self.api == "gemini":
            keys = ("parts", "text", "functionResponse", "response", "output", "result", "error")
            return "\n".join(
                filter(None, _texts([self.body.get("systemInstruction"), self.body.get("contents")], keys))
            )
        parts = [(self.body or {}).get(key) for key in ("system", "instructions", "messages", "input")]
        return "\n".join(_texts(parts, ("content", "text", "output")))

    @cached_property
    def tokens(self):
        """A plausible input count: four characters a token, and a few for each message's frame."""
        turns = self.history
        arguments = "".join(_texts(turns, ("tool_calls", "function", "arguments")))
        tools = json.dumps(self.body["tools"], separators=(",", ":")) if self.body.get("tools") else ""
        frames = 3 + 4 * (len(turns) if isinstance(turns, list) else 1)
        return frames + (len(self.text) + len(arguments) + len(tools)) // 4


def _texts(value, keys):
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, keys)
    elif isinstance(value, dict):
        for key in keys:
            yield from _texts(value.get(key), keys)


def _answer(turn, request):
    calls = [(name, given if isinstance(given, str) else json.dumps(given)) for name, given in turn.calls]
    length = len(turn.text) + len(turn.thinking) + sum(len(name) + len(given) for name, given in calls)
    wanted = max(1, length // 4) if turn.output is None else turn.output
    output = wanted if request.output_limit is None else min(wanted, request.output_limit)

    def fit(text):
        return text[: len(text) * output // wanted] if output < wanted else text

    return Answer(
        model=request.model,
        text=fit(turn.text),
        thinking=fit(turn.thinking),
        calls=[(name, fit(given)) for name, given in calls],
        input=max(request.tokens, turn.cached) if turn.input is None else turn.input,
        cached=turn.cached,
        output=output,
        cut=output < wanted,
        usage=turn.usage,
        chunks=turn.chunks,
    )


class ScriptedModel:
    """Answers each model call as `script` says: a Turn, a list of them whose last repeats, or a function.

    A function, sync or async, gets the Request and returns a Turn or an aiohttp response. It runs on the server's
    event loop, so it must not block. What it raises is raised again when the `with` block ends.
    """

    def __init__(self, script=None):
        self.script = Turn("Hello.") if script is None else script
        self.requests = []
        self.billed = []
        self.hangups = 0
        self._responses = {}
        self._faults = []
        self._closing = False

    @property
    def script(self):
        return self._script

    @script.setter
    def script(self, script):
        self._script, self._played = script, 0

    @property
    def calls(self):
        """The requests that were model calls."""
        return [request for request in self.requests if request.api]

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="scripted model", daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_):
        self._closing = True
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        if self._faults:
            raise self._faults[0]

    async def _start(self):
        app = web.Application(client_max_size=0)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.05, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.port = self._runner.addresses[0][1]
        self.url = f"http://127.0.0.1:{self.port}/v1"

    async def _handle(self, http):
        raw = await http.read()
        try:
            body = json.loads(raw)
        except ValueError:
            body = None
        api = next((api for api, path in PATHS.items() if http.method == "POST" and path.fullmatch(http.path)), None)
        request = Request(api, http.path, http.headers, raw, body, len(self.requests), http)
        self.requests.append(request)
        try:
            return await self._call(request) if api else self._other(request)
        except (asyncio.CancelledError, ConnectionError):
            self.hangups += not self._closing
            raise asyncio.CancelledError from None  # aiohttp ends a cancelled handler without logging it
        except web.HTTPException:
            raise
        except Exception as fault:
            self._faults.append(fault)
            raise

    async def _next_turn(self, request):
        script, played = self._script, self._played
        self._played += 1
        if isinstance(script, list | tuple):
            script = script[min(played, len(script) - 1)]
        turn = script(request) if callable(script) else script
        return await turn if inspect.isawaitable(turn) else turn

    async def _call(self, request):
        form = FORMATS[request.api]
        if not isinstance(request.body, dict):
            return web.json_response(form.error(400), status=400)
        turn = await self._next_turn(request)
        if not isinstance(turn, Turn):
            return turn
        if turn.delay:
            await asyncio.sleep(turn.delay)
        if turn.status != 200:
            return web.json_response(form.error(turn.status), status=turn.status)
        answer = _answer(turn, request)
        reply = form(answer, request.body)
        if isinstance(reply, Responses):
            self._responses[reply.response["id"]] = reply.response
        if request.stream:
            return await self._stream(request, turn, reply)
        if turn.usage:
            self.billed.append((answer.input, answer.output))
        return web.json_response(reply.whole())

    async def _stream(self, request, turn, reply):
        events = list(reply.events())
        if request.api == "gemini" and request.http.query.get("alt") != "sse":
            kind, chunks = "application/json; charset=UTF-8", as_array([event.data for event in events])
        else:
            kind, chunks = "text/event-stream", [event.encode() for event in events]
        response = web.StreamResponse(headers={"Content-Type": kind, "Cache-Control": "no-cache"})
        await response.prepare(request.http)
        for event, chunk in zip(events, chunks, strict=True):
            if event.is_bill:
                self.billed.append((reply.answer.input, reply.answer.output))
            if event is events[-1]:
                break
            await response.write(chunk)
            # Polled, since a thread blocked on a gate that a failed test never opens would hang the exit.
            while event.is_text and turn.gate and not turn.gate.is_set():
                await asyncio.sleep(0.01)
            if turn.gap:
                await asyncio.sleep(turn.gap)
        # One write, so that a client which leaves on reading the last event is not counted as hanging up.
        await response.write_eof(chunks[-1])
        return response

    def _other(self, request):
        match request.http.method, request.path.split("/")[1:]:
            case "GET", ["v1", "models"]:
                listed = {"id": "scripted", "object": "model", "created": 0, "owned_by": "tests"}
                return web.json_response({"object": "list", "data": [listed]})
            case "GET", ["v1", "responses"]:
                return web.Response(status=426)  # Codex, refused its WebSocket so, goes on over HTTP at once
            case "GET", ["v1", "responses", name] if name in self._responses:
                return web.json_response(self._responses[name])
            case "POST", ["v1", "messages", "count_tokens"]:
                return web.json_response({"input_tokens": request.tokens})
            case "POST", [_, "models", method] if method.endswith(":countTokens"):
                return web.json_response({"totalTokens": len(request.raw) // 4})
            case "POST", ["v1", "embeddings"]:
                given = request.body["input"]
                count = len(given) if isinstance(given, list) else 1
                data = [{"object": "embedding", "index": index, "embedding": [0.6, 0.8]} for index in range(count)]
                tokens = max(1, len(request.text) // 4)
                self.billed.append((tokens, 0))
                usage = {"prompt_tokens": tokens, "total_tokens": tokens}
                model = request.body.get("model")
                return web.json_response({"object": "list", "data": data, "model": model, "usage": usage})
        return web.json_response(Responses.error(404), status=404)

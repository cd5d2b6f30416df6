"""One call through a proxy, on any of the three APIs, and what came of it."""

import asyncio
import json
from dataclasses import dataclass, field

import aiohttp

PATHS = {"chat": "/chat/completions", "responses": "/responses", "messages": "/messages"}
KINDS = [(api, stream) for api in PATHS for stream in (False, True)]

# It has so many tokens that a model which bills INPUT for it never bills more than the proxy estimated.
TASK = "Count the sheep in each field. " * 50
INPUT = 100

_LAST_EVENTS = (b"data: [DONE]", b"event: response.completed", b"event: response.incomplete", b"event: message_stop")


@dataclass
class Result:
    status: int | None = None  # None if the connection failed first
    headers: dict = field(default_factory=dict)
    raw: bytes = b""
    answered: bool = False  # whether the whole of a reply arrived, which may be a stop
    text: str = ""

    @property
    def session(self):
        return self.headers.get("x-checkrein-session")

    @property
    def stopped(self):
        return self.status == 402 or "x-checkrein-stop" in self.headers or b"Stopped: " in self.raw


def user(text):
    return {"role": "user", "content": text}


def request_body(api, messages, *, stream=False, model="scripted", output=200, tool=None):
    body = {"model": model, "stream": stream}
    schema = {"type": "object", "properties": {"answer": {"type": "string"}}, "required": ["answer"]}
    if api == "responses":
        body |= {"input": messages, "max_output_tokens": output}
        declared = {"type": "function", "name": tool, "parameters": schema}
    elif api == "messages":
        body |= {"messages": messages, "max_tokens": output}
        declared = {"name": tool, "input_schema": schema}
    else:
        body |= {"messages": messages, "max_tokens": output}
        declared = {"type": "function", "function": {"name": tool, "parameters": schema}}
    return {**body, "tools": [declared]} if tool else body


def _text(data):
    """The text in a whole reply or in one event."""
    if choices := data.get("choices"):
        return (choices[0].get("message") or choices[0]["delta"]).get("content") or ""
    if data.get("type") == "response.output_text.delta":
        return data["delta"]
    if data.get("type") == "content_block_delta":
        return data["delta"].get("text", "")
    parts = data.get("content") or [part for item in data.get("output", []) for part in item.get("content", [])]
    return "".join(part.get("text", "") for part in parts)


def connections():
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0, force_close=True))


async def call(http, base_url, api, body, *, headers=None, stall=0):
    """A failed connection is a result like any other. With `stall`, the reply is left unread for that long."""
    result = Result()
    try:
        async with http.post(base_url + PATHS[api], json=body, headers=headers) as response:
            result.status = response.status
            result.headers = {name.lower(): value for name, value in response.headers.items()}
            if stall and response.status == 200:
                await asyncio.sleep(stall)
                return result
            async for chunk in response.content.iter_any():
                result.raw += chunk
    except aiohttp.ClientError:
        # A client may take a stream for whole at its last event, whatever becomes of the connection after that.
        if not (body["stream"] and result.raw.endswith(b"\n\n")):
            return result
    if result.status == 200 and body["stream"]:
        result.answered = any(last in result.raw for last in _LAST_EVENTS) and b'"error":{' not in result.raw
        lines = [line[6:] for line in result.raw.splitlines() if line.startswith(b"data: {")]
        result.text = "".join(_text(json.loads(line)) for line in lines)
    elif result.status == 200:
        result.answered, result.text = True, _text(json.loads(result.raw))
    return result


def ask(base_url, api="chat", messages=None, *, headers=None, **options):
    """One call, for a test that has no event loop."""

    async def once():
        async with connections() as http:
            body = request_body(api, messages or [user(TASK)], **options)
            return await call(http, base_url, api, body, headers=headers)

    return asyncio.run(once())


async def until(condition, seconds=30):
    async with asyncio.timeout(seconds):
        while not (result := await asyncio.to_thread(condition)):
            await asyncio.sleep(0.02)
    return result


async def spend_until_stopped(base_urls, clients=64, *, output=200):
    """Clients of all kinds, spread over the proxies. One whose proxy is gone moves on to the next."""
    results = []

    async def client(number):
        (api, stream), place = KINDS[number % len(KINDS)], number // len(KINDS)
        for turn in range(1_000):
            body = request_body(api, [user(f"{number:03}.{turn:03} {TASK}")], stream=stream, output=output)
            results.append(result := await call(http, base_urls[place % len(base_urls)], api, body))
            if result.stopped:
                return
            place += not result.answered
        raise AssertionError("the budget never stopped this client")

    async with connections() as http:
        await asyncio.gather(*map(client, range(clients)))
    return results

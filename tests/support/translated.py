"""A `litellm:` upstream joined to a scripted provider, and the official clients that read its replies."""

import json
from contextlib import asynccontextmanager
from dataclasses import dataclass

import anthropic
import openai
import pytest
from aiohttp import web
from openai.types.completion_usage import PromptTokensDetails

from checkrein.errors import ProxyError
from checkrein.upstream.interface import UpstreamRequest
from tests.support.providers import Provider, Turn

MODELS = {
    "bedrock": "bedrock/us.anthropic.claude-sonnet-4-5-20250929-v1:0",
    "gemini": "gemini/gemini-2.5-flash",
    "azure": "azure/gpt-4o",
    "anthropic": "anthropic/claude-sonnet-4-5",
}
PATHS = {"chat": "/chat/completions", "responses": "/responses", "messages": "/messages"}
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
CALLS = (("weather", {"city": "Oslo"}), ("weather", {"city": "Lima"}))


def make_upstream(arguments, models, **options):
    # Imported here, so that collecting the tests doesn't load LiteLLM.
    from checkrein.upstream.translated import TranslatedUpstream

    return TranslatedUpstream(arguments, models, **options)


@dataclass
class Link:
    provider: Provider
    upstream: object
    model: str

    async def send(self, api, headers=(), /, path=None, **fields):
        body = {"model": self.model} | ({} if path == "/embeddings" else opening(api)) | fields
        outgoing = UpstreamRequest(api, path or PATHS[api], json.dumps(body).encode(), body["model"], headers)
        return await self.upstream.send(outgoing)

    async def refusal(self, api, /, **fields):
        with pytest.raises(ProxyError) as raised:
            await drain(await self.send(api, **fields))
        return raised.value

    @property
    def sent(self):
        return self.provider.requests[-1].body


@asynccontextmanager
async def linked(name, *turns, models=None, **arguments):
    async with Provider(list(turns) or [Turn()]) as provider:
        upstream = make_upstream(provider.arguments(name) | arguments, models or [f"{name}/*"])
        try:
            yield Link(provider, upstream, MODELS.get(name, ""))
        finally:
            await upstream.close()


async def drain(answer):
    body = b""
    while data := await answer.read():
        body += data
    return body


def events_in(body):
    return [json.loads(line[6:]) for line in body.splitlines() if line.startswith(b"data: {")]


def opening(api):
    history = [{"role": "user", "content": "Weather?"}]
    if api == "responses":
        tool = {"type": "function", "name": "weather", "parameters": SCHEMA}
        return {"input": history, "tools": [tool], "max_output_tokens": 2000}
    if api == "messages":
        return {"messages": history, "tools": [{"name": "weather", "input_schema": SCHEMA}], "max_tokens": 2000}
    tool = {"type": "function", "function": {"name": "weather", "parameters": SCHEMA, "strict": True}}
    return {"messages": history, "tools": [tool], "max_completion_tokens": 2000}


@dataclass
class Heard:
    text: str
    calls: list
    ending: str
    usage: tuple
    """All input, then the cache's reads and writes, then output."""
    following: dict
    """The history of the next request, with a result for each call."""


async def hear(link, api, stream, **fields):
    """Has the API's official client read one answer, through a relay that adds nothing."""

    async def relay(request):
        answer = await link.upstream.send(UpstreamRequest(api, PATHS[api], await request.read(), link.model))
        return web.Response(status=answer.status, headers=dict(answer.headers), body=await drain(answer))

    runner = web.ServerRunner(web.Server(relay))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    kind = anthropic.AsyncAnthropic if api == "messages" else openai.AsyncOpenAI
    try:
        async with kind(base_url=f"http://127.0.0.1:{runner.addresses[0][1]}", api_key="x", max_retries=0) as client:
            return await HEARERS[api](client, stream, {"model": link.model} | opening(api) | fields)
    finally:
        await runner.cleanup()


async def hear_chat(client, stream, request):
    if stream:
        async with client.chat.completions.stream(**request, stream_options={"include_usage": True}) as events:
            reply = await events.get_final_completion()
    else:
        reply = await client.chat.completions.create(**request)
    message, usage = reply.choices[0].message, reply.usage
    cache = usage.prompt_tokens_details or PromptTokensDetails()
    calls = message.tool_calls or []
    results = [{"role": "tool", "tool_call_id": call.id, "content": "sunny"} for call in calls]
    return Heard(
        message.content,
        [(call.function.name, json.loads(call.function.arguments)) for call in calls],
        reply.choices[0].finish_reason,
        (usage.prompt_tokens, cache.cached_tokens, cache.cache_write_tokens, usage.completion_tokens),
        {"messages": [*request["messages"], message.model_dump(), *results]},
    )


async def hear_responses(client, stream, request):
    if stream:
        async with client.responses.stream(**request) as events:
            reply = await events.get_final_response()
    else:
        reply = await client.responses.create(**request)
    calls, usage = [item for item in reply.output if item.type == "function_call"], reply.usage
    results = [{"type": "function_call_output", "call_id": call.call_id, "output": "sunny"} for call in calls]
    cache = usage.input_tokens_details
    return Heard(
        reply.output_text,
        [(call.name, json.loads(call.arguments)) for call in calls],
        reply.status,
        (usage.input_tokens, cache.cached_tokens, cache.cache_write_tokens, usage.output_tokens),
        {"input": [*request["input"], *(item.model_dump(warnings=False) for item in reply.output), *results]},
    )


async def hear_messages(client, stream, request):
    if stream:
        async with client.messages.stream(**request) as events:
            reply = await events.get_final_message()
    else:
        reply = await client.messages.create(**request)
    calls, usage = [block for block in reply.content if block.type == "tool_use"], reply.usage
    results = [{"type": "tool_result", "tool_use_id": call.id, "content": "sunny"} for call in calls]
    cache = (usage.cache_read_input_tokens, usage.cache_creation_input_tokens)
    content = [block.model_dump(exclude_none=True) for block in reply.content]
    turns = [{"role": "assistant", "content": content}, {"role": "user", "content": results}]
    return Heard(
        "".join(block.text for block in reply.content if block.type == "text"),
        [(call.name, call.input) for call in calls],
        reply.stop_reason,
        (usage.input_tokens + sum(cache), *cache, usage.output_tokens),
        {"messages": request["messages"] + turns},
    )


HEARERS = {"chat": hear_chat, "responses": hear_responses, "messages": hear_messages}

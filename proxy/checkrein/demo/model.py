"""A model that always wants to look in one more place, and bills what tiktoken counts."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from checkrein.tokens.count import count_tokens

NAME = "demo-model"
PRICE = {"input": 3.0, "output": 15.0}


async def _complete(request: web.Request) -> web.Response:
    body = await request.json()
    step = sum(message["role"] == "assistant" for message in body["messages"]) + 1
    function = {"name": "search_logs", "arguments": json.dumps({"day": step})}
    call = {"id": f"call_{step}", "type": "function", "function": function}
    message = {"role": "assistant", "content": "Not there. I will look one day further back.", "tool_calls": [call]}
    usage = {
        "prompt_tokens": sum(4 + count_tokens(said.get("content") or "") for said in body["messages"]),
        "completion_tokens": count_tokens(json.dumps(message)),
    }
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls"}
    return web.json_response({"id": f"demo-{step}", "model": NAME, "choices": [choice], "usage": usage})


@asynccontextmanager
async def scripted_model() -> AsyncIterator[str]:
    """Serves on loopback, and gives its base URL."""
    application = web.Application(client_max_size=1 << 24)
    application.router.add_post("/v1/chat/completions", _complete)
    runner = web.AppRunner(application, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    finally:
        await runner.cleanup()

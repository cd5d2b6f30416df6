"""The two yardsticks of the benchmark, each run as a process: a model that costs little, and a bare relay.

python -m tests.bench.servers model PORT
python -m tests.bench.servers relay PORT UPSTREAM
"""

import asyncio
import itertools
import json
import sys

import aiohttp
import uvloop
from aiohttp import web

EVENTS = 200
GAP = 0.002

_numbers = itertools.count()


def word(at):
    """No two chunks are alike: LiteLLM aborts a stream that repeats one."""
    return f"word{at} "


async def complete(request):
    """Looks only at the two ends of the body, where the fields beside the messages are."""
    raw = await request.read()
    edges = (raw[:300] + raw[-600:]).replace(b": ", b":")
    number = next(_numbers)
    usage = {"prompt_tokens": len(raw) // 4, "completion_tokens": 20, "total_tokens": len(raw) // 4 + 20}
    head = {"id": f"chatcmpl-{number}", "created": 1, "model": "gpt-4o"}
    call = None
    if b'"tools"' in edges:
        function = {"name": "bash", "arguments": json.dumps({"command": f"make check CASE={number}"})}
        call = {"id": f"call_{number:020}", "type": "function", "function": function}
    reason = "tool_calls" if call else "stop"
    if b'"stream":true' not in edges:
        message = {"role": "assistant", "content": f"Reply {number}.", **({"tool_calls": [call]} if call else {})}
        choice = {"index": 0, "message": message, "finish_reason": reason}
        return web.json_response({**head, "object": "chat.completion", "choices": [choice], "usage": usage})

    def event(choices, **more):
        chunk = {**head, "object": "chat.completion.chunk", "choices": choices, **more}
        return b"data: %b\n\n" % json.dumps(chunk).encode()

    gap = float(request.headers.get("x-gap", GAP))
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    template = event([{"index": 0, "delta": {"content": "%b"}, "finish_reason": None}])
    for at in range(EVENTS):
        await response.write(template % word(at).encode())
        await asyncio.sleep(gap)
    delta = {"tool_calls": [{"index": 0, **call}]} if call else {}
    ending = event([{"index": 0, "delta": delta, "finish_reason": None}])
    ending += event([{"index": 0, "delta": {}, "finish_reason": reason}]) + event([], usage=usage)
    await response.write_eof(ending + b"data: [DONE]\n\n")
    return response


def relay_to(upstream):
    async def relay(request):
        headers = {name: value for name, value in request.headers.items() if name not in ("Host", "Content-Length")}
        url = upstream + request.path.removeprefix("/v1")
        async with request.app["client"].post(url, data=await request.read(), headers=headers) as answer:
            kind = {"Content-Type": answer.headers["Content-Type"]}
            if answer.content_type != "text/event-stream":
                return web.Response(status=answer.status, body=await answer.read(), headers=kind)
            response = web.StreamResponse(status=answer.status, headers=kind)
            await response.prepare(request)
            async for chunk in answer.content.iter_any():
                await response.write(chunk)
            return response

    return relay


async def _client(application):
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as application["client"]:
        yield


def main(role, port, upstream=None):
    application = web.Application(client_max_size=1 << 27)
    application.cleanup_ctx.append(_client)
    application.router.add_post("/v1/chat/completions", complete if role == "model" else relay_to(upstream))
    loop = uvloop.new_event_loop()
    web.run_app(application, host="127.0.0.1", port=int(port), access_log=None, print=None, backlog=2048, loop=loop)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Requests and raw replies in each API, and one proxy that all the tests of the wire share."""

import asyncio
import contextlib
import json
import uuid

import pytest
from aiohttp import web

from tests.support.model import ScriptedModel, Turn
from tests.support.model_formats import FORMATS, Answer
from tests.support.proxy import Proxy, wait_until

PATHS = {
    "chat": "/chat/completions",
    "responses": "/responses",
    "messages": "/messages",
    "gemini": "/models/scripted:generateContent",
}
APIS = list(PATHS)
HISTORY = {"chat": "messages", "responses": "input", "messages": "messages", "gemini": "contents"}
TWO_ANSWERS = [("final_answer", {"answer": "one"}), ("final_answer", {"answer": "two"})]
ONE_ANSWER = [("final_answer", {"answer": "both"})]
TRACE = (
    "Traceback (most recent call last):\n"
    + '  File "/app/walk.py", line 3, in walk\n    return walk(n + 1)\n' * 40
    + "RecursionError: too deep"
)
# Every other model has the default policies alone.
POLICIES = [
    {"use": "defaults"},
    {"use": "budget", "name": "spent", "calls": 0, "models": ["spent"]},
    {"use": "budget", "name": "tight", "tokens": 600, "models": ["tight*"]},
]

each_api = pytest.mark.parametrize("api", APIS)
streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def tool(api, name="final_answer"):
    schema = {"type": "object", "properties": {"answer": {"type": "string"}}, "required": ["answer"]}
    return {
        "chat": {"type": "function", "function": {"name": name, "parameters": schema}},
        "responses": {"type": "function", "name": name, "parameters": schema},
        "messages": {"name": name, "input_schema": schema},
        "gemini": {"functionDeclarations": [{"name": name, "parametersJsonSchema": schema}]},
    }[api]


def question(api, text="What is the capital of France?", *, history=(), **fields):
    limit = {"max_tokens": 4000} if api == "messages" else {}
    said = {"parts": [{"text": text}]} if api == "gemini" else {"content": text}
    return {"model": "scripted", HISTORY[api]: [{"role": "user", **said}, *history], **limit, **fields}


def path_for(api, body):
    """For Gemini, the body's `model` and `stream` say what the URL must name."""
    if api != "gemini" or not isinstance(body, dict):
        return PATHS[api]
    method = "streamGenerateContent?alt=sse" if body.get("stream") is True else "generateContent"
    return f"/models/{body.get('model', 'scripted')}:{method}"


def step(api, result):
    """A call of the tool `run` and its result, which is a string or a list of parts."""
    if api == "chat":
        call = {"id": "call_1", "type": "function", "function": {"name": "run", "arguments": "{}"}}
        answer = {"role": "tool", "tool_call_id": "call_1", "content": result}
        return [{"role": "assistant", "tool_calls": [call]}, answer]
    if api == "responses":
        call = {"type": "function_call", "call_id": "call_1", "name": "run", "arguments": "{}"}
        return [call, {"type": "function_call_output", "call_id": "call_1", "output": result}]
    if api == "gemini":
        return [
            {"role": "model", "parts": [{"functionCall": {"name": "run", "args": {}}}]},
            {"role": "user", "parts": [{"functionResponse": {"name": "run", "response": {"output": result}}}]},
        ]
    return [
        {"role": "assistant", "content": [{"type": "tool_use", "id": "call_1", "name": "run", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "call_1", "content": result}]},
    ]


def worded(api, text="Paris is the capital.", calls=(), thinking="", chunks=3, cut=False):
    """A provider's reply that is billed 30 tokens of input and 12 of output."""
    calls = [(name, json.dumps(arguments)) for name, arguments in calls]
    answer = Answer("scripted", text, thinking, calls, 30, 0, 12, cut, True, chunks)
    return FORMATS[api](answer, {"stream_options": {"include_usage": True}})


def events(api, *arguments, **options):
    return [event.encode() for event in worded(api, *arguments, **options).events()]


def up_to_text(api, deltas, text="Paris is the capital.", chunks=3):
    """The beginning of a stream, which ends with that many deltas of text."""
    listed = list(worded(api, text, chunks=chunks).events())
    last = [place for place, event in enumerate(listed) if event.is_text][deltas - 1]
    return [event.encode() for event in listed[: last + 1]]


def parsed(stream):
    lines = stream.decode().splitlines()
    return [json.loads(line[5:]) for line in lines if line.startswith("data:") and "[DONE]" not in line]


def raw_stream(chunks, *, then="end", gap=0):
    """A script that sends these bytes, and then ends the body, drops the connection, or waits."""

    async def script(request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request.http)
        for chunk in chunks:
            await response.write(chunk)
            await asyncio.sleep(gap)
        if then == "drop":
            request.http.transport.close()
        elif then == "wait":
            await asyncio.Event().wait()
        return response

    return script


class Line:
    """A session of one test's own, from a client through a proxy to the model."""

    def __init__(self, proxy, model):
        self.proxy, self.model, self.session = proxy, model, uuid.uuid4().hex
        self.url = proxy.base_url(self.session)
        model.script, model.hangups = Turn("Hello."), 0
        model.requests.clear()
        model.billed.clear()

    def post(self, api, body, like=None, **options):
        """`like` is what a body that is given as bytes holds."""
        content = json.dumps(body).encode() if isinstance(body, dict) else body
        return self.proxy.http.post(self.url + path_for(api, like or body), content=content, **options)

    def stream(self, api, body):
        body = {**body, "stream": True}
        return self.proxy.http.stream("POST", self.url + path_for(api, body), json=body)

    def charged(self):
        """Input and output, once nothing is reserved any more."""
        wait_until(lambda: not any(self.proxy.session(self.session)["reserved"].values()))
        tokens = self.proxy.session(self.session)["tokens"]
        return tokens["input"], tokens["output"]


_SHARED = pytest.StashKey()


def shared_line(request):
    config = request.config
    if _SHARED not in config.stash:
        stack = contextlib.ExitStack()
        request.session.addfinalizer(stack.close)
        model = stack.enter_context(ScriptedModel())
        folder = request.getfixturevalue("tmp_path_factory").mktemp("wire")
        # By name, since aiohttp keeps no cookies for an IP address.
        proxy = Proxy(folder, model.url.replace("127.0.0.1", "localhost"), policies=POLICIES)
        config.stash[_SHARED] = stack.enter_context(proxy), model
    return Line(*config.stash[_SHARED])


def refusal(api, reply):
    """The status and code of an error, which must have its API's shape."""
    body = reply.json()
    if api == "messages":
        assert (body["type"], set(body["error"])) == ("error", {"type", "message", "code"})
    elif api == "gemini":
        assert (body["error"]["code"], set(body["error"])) == (
            reply.status_code,
            {"code", "message", "status", "details"},
        )
    else:
        assert set(body["error"]) == {"type", "message", "param", "code"}
    return reply.status_code, error_code(body)


def error_code(body):
    error = body["error"]
    return error["details"][0]["reason"] if "details" in error else error["code"]

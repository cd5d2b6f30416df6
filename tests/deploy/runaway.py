"""An agent on the official client, and a model that never lets it finish."""

import contextlib

from openai import OpenAI

from tests.support.model import Turn

INPUT, OUTPUT = 60_000, 100
# Every example gives a run 500,000 tokens. Eight calls use 480,800, and the input of a ninth no longer fits.
CALLS = 8
TOKENS = CALLS * (INPUT + OUTPUT)
TOOL = {"type": "function", "function": {"name": "lookup", "parameters": {"type": "object"}}}


def costly_model(request):
    return Turn(calls=[("lookup", {"city": f"Town{request.number}"})], input=INPUT, output=OUTPUT)


def run_agent(*urls, key, session=None, result="It is sunny."):
    """Streams each call through the next of `urls` in turn, and returns the final answer."""
    messages = [{"role": "user", "content": "Report the weather in every city."}]
    options = {"api_key": key, "max_retries": 0, "default_headers": {"x-checkrein-session": session} if session else {}}
    with contextlib.ExitStack() as opened:
        clients = [opened.enter_context(OpenAI(base_url=url, **options)) for url in urls]
        for step in range(40):
            completions = clients[step % len(clients)].chat.completions
            with completions.stream(model="gpt-4o-mini", messages=messages, tools=[TOOL]) as stream:
                message = stream.get_final_completion().choices[0].message
            if not message.tool_calls:
                return message.content
            messages.append(message)
            messages += [{"role": "tool", "tool_call_id": call.id, "content": result} for call in message.tool_calls]
    raise AssertionError("nothing stopped the agent")

"""A plain tool-calling loop that knows nothing of the proxy but its base URL."""

import json
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import Any

import aiohttp

from checkrein.demo.model import NAME

TASK = "Find out why the nightly export failed."

_TOOL = {"name": "search_logs", "parameters": {"type": "object", "properties": {"day": {"type": "integer"}}}}


@dataclass(frozen=True)
class Turn:
    """One reply, as the demo's agent got it."""

    text: str
    action: str | None
    input_tokens: int
    output_tokens: int


def search_logs(day: int) -> str:
    """A day's log, with a long trace of something harmless in it."""
    lines = [f"day {day} 02:{minute:02} export: batch {day * 100 + minute} written" for minute in range(40)]
    frames = [
        f'  File "/venv/lib/python3.12/site-packages/mailer/{module}.py", line {40 + 7 * depth}, in send\n'
        f"    return self._next.send(message, retries=retries)"
        for depth, module in enumerate(["client", "session", "retry", "pool", "auth", "transport"] * 3)
    ]
    own = '  File "/app/export.py", line 88, in notify\n    mail.send(report)'
    trace = ["Traceback (most recent call last):", own, *frames, "TimeoutError: the mail server is busy"]
    return "\n".join([*lines, *trace, f"day {day} 03:00 export: finished"])


async def run_agent(base_url: str) -> AsyncGenerator[Turn, None]:
    """Goes on until the model gives a final answer."""
    messages: list[dict[str, Any]] = [{"role": "user", "content": TASK}]
    async with aiohttp.ClientSession(raise_for_status=True) as client:
        while True:
            request = {"model": NAME, "messages": messages, "tools": [{"type": "function", "function": _TOOL}]}
            async with client.post(f"{base_url}/chat/completions", json={**request, "max_tokens": 200}) as response:
                reply = await response.json()
            message, usage = reply["choices"][0]["message"], reply["usage"]
            call = next(iter(message.get("tool_calls") or ()), None)
            day = json.loads(call["function"]["arguments"])["day"] if call else None
            action = f"search_logs(day={day})" if call else None
            yield Turn(message["content"], action, usage["prompt_tokens"], usage["completion_tokens"])
            if call is None or day is None:
                return
            messages += [message, {"role": "tool", "tool_call_id": call["id"], "content": search_logs(day)}]

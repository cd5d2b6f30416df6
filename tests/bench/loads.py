"""The benchmark's clients. They check that every reply arrives whole."""

import asyncio
import json
import random
import re
import time
from dataclasses import dataclass, field

from tests.bench.servers import EVENTS, word

KEY = "sk-benchmark"
WHOLE_TEXT = "".join(map(word, range(EVENTS)))
TOOLS = [{"type": "function", "function": {"name": "bash", "parameters": {"type": "object"}}}]

_WORDS = re.findall(
    r"\w+",
    "request handler returned value from the cache while loading module config parser with status ok for each item in"
    " queue worker started finished build step test case passed object field index table column record update",
)
_random = random.Random(7)


def output(size=4_000):
    """A tool's output that was never seen before."""
    lines, left = [], size
    while left > 0:
        place = f"src/{_random.choice(_WORDS)}/{_random.choice(_WORDS)}.py:{_random.randrange(900)}"
        lines.append(f"{place}: {' '.join(_random.choices(_WORDS, k=9))}")
        left -= len(lines[-1]) + 1
    return "\n".join(lines)


@dataclass
class Timings:
    seconds: list = field(default_factory=list)
    first_token: list = field(default_factory=list)


class Conversation:
    """An agent's history, kept as bytes so that the client's own work stays small."""

    def __init__(self, steps, *, stream=False, tools=True):
        fields = {"model": "gpt-4o", "max_tokens": 1_000}
        fields |= {"stream": True} if stream else {}
        fields |= {"tools": TOOLS} if tools else {}
        self.stream = stream
        self._head = json.dumps(fields, separators=(",", ":")).encode()[:-1] + b',"messages":['
        self._messages = [json.dumps({"role": "user", "content": f"Mend build {_random.random()}."}).encode()]
        for _ in range(steps):
            function = {"name": "bash", "arguments": json.dumps({"command": f"make check CASE={_random.random()}"})}
            call = {"id": f"call_{_random.getrandbits(64)}", "type": "function", "function": function}
            self.add({"role": "assistant", "content": "I will run the next check.", "tool_calls": [call]})

    def add(self, reply):
        following = {"role": "user", "content": "Go on."}
        if reply.get("tool_calls"):
            following = {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": output()}
        self._messages += [json.dumps(reply).encode(), json.dumps(following).encode()]

    @property
    def body(self):
        return self._head + b",".join(self._messages) + b"]}"


async def call(client, url, conversation, timings, headers=None):
    body = conversation.body
    headers = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json", **(headers or {})}
    began = time.perf_counter()
    async with client.post(f"{url}/chat/completions", data=body, headers=headers) as response:
        assert response.status == 200 and "x-checkrein-stop" not in response.headers, await response.text()
        first = await response.content.readany()
        timings.first_token.append(time.perf_counter() - began)
        raw = first + await response.read()
    timings.seconds.append(time.perf_counter() - began)
    if not conversation.stream:
        return json.loads(raw)["choices"][0]["message"]
    chunks = [json.loads(line[6:]) for line in raw.split(b"\n\n") if line.startswith(b"data: {")]
    deltas = [choice["delta"] for chunk in chunks for choice in chunk["choices"]]
    text = "".join(delta.get("content") or "" for delta in deltas)
    assert text == WHOLE_TEXT and raw.endswith(b"[DONE]\n\n"), "a stream did not arrive whole"
    calls = [
        {key: made[key] for key in ("id", "type", "function")} for d in deltas for made in d.get("tool_calls") or ()
    ]
    return {"role": "assistant", "content": text, **({"tool_calls": calls} if calls else {})}


@dataclass(frozen=True)
class Load:
    turns: int
    """For each client, in one round."""
    steps: int | None = None
    """None: every request is one short message, and so a new session or thread."""
    stream: bool = False
    named: bool = False
    """Whether each client names its session, which is otherwise inferred."""
    pause: float = 0
    """The most seconds that a client waits before a turn. Then requests arrive apart, and share fewer commits."""

    async def prepare(self, client, url, clients):
        """A real run has sent its history before, a step at a time, so the first request is not measured."""
        runs = [
            (
                self.steps and Conversation(self.steps - 1, stream=self.stream),
                {"x-checkrein-session": f"run-{_random.random()}"} if self.named else {},
            )
            for _ in range(clients)
        ]
        if self.steps:
            await asyncio.gather(*(self._turns(client, url, *run, Timings(), 1) for run in runs))
        return runs

    async def run(self, client, url, runs, timings):
        await asyncio.gather(*(self._turns(client, url, *run, timings, self.turns) for run in runs))

    async def _turns(self, client, url, conversation, headers, timings, turns):
        for _ in range(turns):
            if self.pause:
                await asyncio.sleep(_random.uniform(0, self.pause))
            reply = await call(client, url, conversation or Conversation(0, tools=False), timings, headers)
            if conversation:
                conversation.add(reply)


LOADS = {
    "small": Load(150),
    "agent": Load(15, 30),
    "stream": Load(4, 30, stream=True),
    "paced": Load(15, 30, pause=0.4),
}

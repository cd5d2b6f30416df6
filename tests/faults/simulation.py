"""Many agents against a model that misbehaves, while the test breaks the proxies and their store.

The seed fixes what each agent does and which faults come; how those interleave is up to the machine.
"""

import asyncio
import contextlib
import random
import threading
import time
from collections import Counter
from dataclasses import dataclass, field

from aiohttp import web

from tests.faults.calls import INPUT, KINDS, TASK, call, connections, request_body, user
from tests.support.model import OUTPUT_LIMITS, Turn
from tests.support.model_formats import FORMATS, Answer

OUTPUT = 120
SESSION_TOKENS = 1_500
SESSION_CALLS = 8
SCARCE_TOKENS = 4_000
MICROS = {"input": 3, "cache_read": 1, "output": 10}  # millionths of a dollar for a token
UPSTREAM_TIMEOUT = 1.0

SETTINGS = {
    "lease": 2,
    "upstream_timeout": UPSTREAM_TIMEOUT,
    "prices": {"*": MICROS},
    "policies": [
        {"use": "defaults"},
        {"use": "budget", "tokens": SESSION_TOKENS, "calls": SESSION_CALLS, "max_wait": 1},
        {"use": "budget", "name": "everyone", "scope": "global", "window": "1200mo", "usd": 1_000},
        {
            "use": "budget",
            "name": "scarce",
            "scope": "global",
            "tokens": SCARCE_TOKENS,
            "max_wait": 1,
            "models": "scarce",
        },
    ],
}

FATES = {"ok": 12, "retried": 3, "hang_up": 3, "refused": 2, "broken": 1, "silent": 1, "stalled": 1}
_ENOUGH_TURNS = 8


@dataclass
class History:
    """What the agents and the model saw, which owes nothing to the proxy's records."""

    bills: dict = field(default_factory=dict)  # by request: (input, cached, output) of each reply begun for it
    answered: dict = field(default_factory=dict)  # by request: its session
    model_calls: int = 0
    outcomes: Counter = field(default_factory=Counter)


class Simulation:
    def __init__(self, seed, agents=18):
        self.seed, self.agents = seed, agents
        self.history = History()
        self._faults_are_over = threading.Event()

    async def model(self, request):
        """The script. Each bill is told from the others by its cached and output tokens."""
        name, fate, history = request.headers["x-request"], request.headers["x-fate"], self.history
        history.model_calls += 1
        serial, chance = history.model_calls, random.Random(f"{self.seed} {name}")
        if fate == "refused":
            return Turn(status=chance.choice([400, 429, 500, 529]))
        limit = next(request.body[key] for key in OUTPUT_LIMITS if key in request.body)
        turn = Turn(f"Field {serial} has sheep in it.", input=INPUT, cached=serial % INPUT, gap=0.004)
        turn.output, turn.delay = 40 + serial // INPUT % 80, chance.uniform(0, 0.08)
        bills = history.bills.setdefault(name, [])
        bills.append((INPUT, turn.cached, min(turn.output, limit)))
        if fate == "retried" and len(bills) == 1:
            turn.calls = [("final_answer", {"answer": "one"}), ("final_answer", {"answer": "two"})]
        elif fate in ("broken", "silent", "stalled"):
            return await _half_a_reply(request, fate)
        return turn

    async def _agent(self, http, proxies, number):
        chance = random.Random(f"{self.seed} {number}")
        (api, stream), model = KINDS[number % len(KINDS)], "scarce" if number % 5 == 0 else "plenty"
        turns, shut_out, run, messages = 0, 0, 0, []
        while turns - shut_out < _ENOUGH_TURNS or not self._faults_are_over.is_set():
            turns += 1
            messages = messages or [user(f"Agent {number}, run {run}. {TASK}")]
            # Two agents share each named session. The others' sessions are inferred.
            session = f"{model}-{number // 2}-{run}" if number < 2 * self.agents // 3 else None
            (fate,) = chance.choices(list(FATES), list(FATES.values()))
            name, base_url = f"{number}.{turns}", chance.choice(proxies).base_url(session)
            body = request_body(api, messages, stream=stream, model=model, output=OUTPUT, tool="final_answer")
            headers, stall = {"x-request": name, "x-fate": fate}, 2 * UPSTREAM_TIMEOUT * (fate == "stalled" and stream)
            timeout, pause = chance.uniform(0.002, 0.12) if fate == "hang_up" else None, chance.uniform(0, 0.15)
            try:
                async with asyncio.timeout(timeout):
                    result = await call(http, base_url, api, body, headers=headers, stall=stall)
            except TimeoutError:
                self.history.outcomes["hung up"] += 1
                continue
            outcome = "stopped" if result.stopped else "answered" if result.answered else result.status
            self.history.outcomes[outcome] += 1
            if result.answered:
                self.history.answered[name] = result.session
            if result.stopped:
                run, messages, pause = run + 1, [], pause + 0.2
            elif result.answered:
                messages = [*messages, {"role": "assistant", "content": result.text}, user(f"Go on from {name}.")]
            elif result.status is None or b"store_unavailable" in result.raw:
                shut_out, pause = shut_out + 1, pause + 0.1
            await asyncio.sleep(pause)

    async def run(self, proxies, faults=()):
        """`faults` are pairs of what makes a context manager, and how many seconds it lasts."""
        async with connections() as http:
            agents = (self._agent(http, proxies, number) for number in range(self.agents))
            await asyncio.gather(asyncio.to_thread(break_things, self.seed, faults, self._faults_are_over), *agents)
        return self.history


def break_things(seed, faults, are_over):
    chance = random.Random(seed)
    try:
        for fault, seconds in chance.sample(faults, len(faults)):
            time.sleep(chance.uniform(0.4, 1.0))
            with fault():
                time.sleep(seconds)
        time.sleep(0.5 * bool(faults))
    finally:
        are_over.set()


async def _half_a_reply(request, fate):
    """A stream up to its first text, or the head of a body. Then it breaks off, falls silent or floods its reader."""
    stream = request.body["stream"]
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream" if stream else "application/json"})
    await response.prepare(request.http)
    answer = Answer(request.body["model"], "Half of a reply.", "", [], INPUT, 0, 40, False, True, 3)
    for event in FORMATS[request.api](answer, request.body).events() if stream else ():
        await response.write(event.encode())
        if event.is_text:
            break
    if fate == "stalled" and stream:
        with contextlib.suppress(ConnectionError):
            for _ in range(500):
                await response.write(b": " + b"." * 65_000 + b"\n\n")
    if fate != "broken":
        await asyncio.sleep(60)  # The proxy hangs up long before.
    request.http.transport.abort()
    return response

"""Crews of agents spend the budgets of issued keys, at a provider that keeps its own bill, while things break.

Each crew uses one key until its budget stops them, and then takes the next. A fallback stands behind the provider, a
rate paces each key, and an operator answers paused calls and revokes a key. Every request names its key and its fate in
its text, so the provider's bill can be split by key without asking the proxy.
"""

import asyncio
import contextlib
import itertools
import random
import re
import threading
import time
from collections import Counter, defaultdict
from dataclasses import dataclass

import httpx

from tests.faults.calls import KINDS, call, connections, request_body, user
from tests.faults.simulation import break_things
from tests.support import files
from tests.support.billing import HOUSE_PRICES, BilledTurn, BillingProvider, words
from tests.support.model import OUTPUT_LIMITS, Turn
from tests.support.proxy import ADMIN_TOKEN

KEY_USD = 0.3
CALLS_A_SECOND = 4
CREWS, CREW_SIZE, KEYS_OF_A_CREW = 2, 6, 10
LEAVER = "leaver"

FATES = {"ok": 4, "reasons": 3, "long": 1, "image": 2, "pdf": 2, "misses": 2, "hang_up": 2, "broken": 1}
FATES |= {"down": 2, "deploys": 2}
_MODELS = {"chat": "house", "responses": "gpt-5", "messages": "claude-sonnet-4-5"}
_LABEL = re.compile(r"<(\S+) (\S+) (\w+)>")
_FILES = {"image": ("image/png", files.image(900, 700)), "pdf": ("application/pdf", files.pdf([words(200)] * 2))}


def settings(main, spare):
    upstreams = [
        {"name": "main", "url": main, "api_key": "one", "fallbacks": [{"upstream": "spare"}]},
        {"name": "spare", "url": spare, "api_key": "two"},
    ]
    policies = [
        {"use": "budget", "scope": "key", "usd": KEY_USD},
        {"use": "rate", "scope": "key", "calls": CALLS_A_SECOND, "per": 1},
        {"use": "tool_rules", "rules": [{"tool": "deploy", "action": "ask"}], "wait": 20},
    ]
    admin = {"issue_keys": True}
    return {"lease": 2, "upstreams": upstreams, "policies": policies, "prices": HOUSE_PRICES, "admin": admin}


@dataclass(frozen=True)
class Label:
    key: str
    name: str
    fate: str

    def __str__(self):
        return f"<{self.key} {self.name} {self.fate}>"


def label_of(request):
    return Label(*_LABEL.findall(request.text)[-1])


def _file_part(api, kind):
    mime, raw = _FILES[kind]
    url = files.data_url(mime, raw)
    if api == "messages":
        source = {"type": "base64", "media_type": mime, "data": files.b64(raw)}
        return {"type": "image" if kind == "image" else "document", "source": source}
    if kind == "image":
        return (
            {"type": "image_url", "image_url": {"url": url}}
            if api == "chat"
            else {"type": "input_image", "image_url": url}
        )
    file = {"filename": "a.pdf", "file_data": url}
    return {"type": "file", "file": file} if api == "chat" else {"type": "input_file", **file}


def _message(api, label, size):
    text = {"type": "input_text" if api == "responses" else "text", "text": f"{label} {words(size)}"}
    return user([text, _file_part(api, label.fate)] if label.fate in _FILES else [text])


class BilledSimulation:
    def __init__(self, seed):
        self.seed = seed
        self.provider = BillingProvider(self._turn, drift=1.3)
        self.arrivals = defaultdict(list)  # by key: when each call reached a provider
        self.spent_keys = []  # those whose budget stopped their whole crew
        self.outcomes = Counter()
        self.approved, self.deployed = set(), set()  # sessions
        self.after_revoking = []  # the statuses of calls with the revoked key, once it should be known everywhere
        self._arrived = set()
        self._faults_are_over = threading.Event()

    async def main(self, request):
        return await self._serve(request, is_down=label_of(request).fate == "down")

    async def spare(self, request):
        self.outcomes["failed over"] += 1
        return await self._serve(request, is_down=False)

    async def _serve(self, request, is_down):
        label = label_of(request)
        self.arrivals[label.key].append(time.monotonic())
        self._arrived.add(label)
        return Turn(status=503) if is_down else await self.provider(request)

    def _turn(self, request):
        label = label_of(request)
        chance = random.Random(f"{self.seed} {label}")
        turn = BilledTurn(f"Reply to {label.name}. {words(30)}", delay=chance.uniform(0, 0.2))
        turn.misses_cache, turn.breaks = label.fate == "misses", label.fate == "broken"
        if label.fate == "hang_up" and request.stream:
            turn.hidden, turn.speed = 1_000, 150
        elif label.fate in ("reasons", "hang_up", "long"):
            turn.hidden = 5_000 if label.fate == "long" else chance.randrange(200, 1_500)
        elif label.fate == "deploys" and "[checkrein]" not in request.text:
            turn.calls = [("deploy", {"answer": label.name})]
        if turn.breaks:
            turn.delay += 0.25  # No model writes faster than the proxy takes it to.
        return turn

    async def _call(self, http, url, key, label, api, body):
        """None if the agent hangs up, which it does once the provider is at work."""
        calling = asyncio.create_task(call(http, url, api, body, headers={"Authorization": f"Bearer {key}"}))
        while label.fate == "hang_up" and not calling.done() and label not in self._arrived:
            await asyncio.sleep(0.02)
        if label.fate != "hang_up" or calling.done():
            return await calling
        await asyncio.sleep(0.1)
        calling.cancel()
        await asyncio.wait([calling])
        return None

    async def _agent(self, http, proxies, name, key, number):
        chance, (api, stream), history = random.Random(f"{self.seed} {name} {number}"), KINDS[number], []
        session = f"{name}-{number}"
        for turn in range(1_000):
            label = Label(name, f"{number}.{turn}", *chance.choices(list(FATES), list(FATES.values())))
            messages = [*history, _message(api, label, 50 if history else 1_200)]
            body = request_body(api, messages, stream=stream, model=_MODELS[api], output=2_000, tool="deploy")
            if api == "messages":
                body["cache_control"] = {"type": "ephemeral"}
            elif number % 3 == 0:
                body = {field: value for field, value in body.items() if field not in OUTPUT_LIMITS}
            result = await self._call(http, chance.choice(proxies).base_url(session), key, label, api, body)
            if result and result.stopped:
                return
            self.outcomes[label.fate if result is None or result.answered else result.status] += 1
            if result and result.answered:
                history = [*messages, {"role": "assistant", "content": result.text}]
            if result and re.search(rb'"name": ?"deploy", ?"(arguments|input)"', result.raw):
                self.deployed.add(session)
            await asyncio.sleep(chance.uniform(0, 0.1) + 0.2 * bool(result and not result.answered))
        raise AssertionError("the budget never stopped this agent")

    async def _crew(self, http, proxies, keys):
        for name, key in keys:
            await asyncio.gather(*(self._agent(http, proxies, name, key, number) for number in range(CREW_SIZE)))
            self.spent_keys.append(name)
            if self._faults_are_over.is_set():
                return

    async def _leaver(self, http, proxies, admin, key):
        async def ask(proxy, turn):
            label = Label(LEAVER, str(turn), "ok")
            body = request_body("chat", [_message("chat", label, 5)], model="house")
            return (await self._call(http, proxy.base_url(LEAVER), key, label, "chat", body)).status

        for proxy in proxies:  # Each of them now remembers the key.
            await ask(proxy, "before")
        while await admin("POST", f"/keys/{LEAVER}/revoke") is None:
            await asyncio.sleep(0.2)
        await asyncio.sleep(2)
        for proxy in itertools.cycle(proxies):
            self.after_revoking.append(await ask(proxy, "after"))
            if self._faults_are_over.is_set() and self.after_revoking[-1] in (200, 401):
                return
            await asyncio.sleep(0.3)

    async def _operator(self, admin):
        """Approves the calls of agents with even numbers, and denies the others'."""
        while True:
            listed = await admin("GET", "/sessions?state=paused&limit=1000") or {"sessions": []}
            for session in listed["sessions"]:
                answer = "deny" if int(session["id"][-1]) % 2 else "approve"
                if answer == "approve":
                    self.approved.add(session["id"].rpartition("/")[2].rpartition(":")[2])
                if await admin("POST", f"/sessions/{session['id'].replace('/', '%2F')}/{answer}"):
                    self.outcomes[answer] += 1
            await asyncio.sleep(0.2)

    async def run(self, proxies, faults=()):
        """`faults` are pairs of what makes a context manager, and how many seconds it lasts."""

        def issue(name):
            return name, proxies[0].admin("/keys", {"name": name})["key"]

        crews = [[issue(f"crew{crew}x{number}") for number in range(KEYS_OF_A_CREW)] for crew in range(CREWS)]
        (_, leavers_key), replicas = issue(LEAVER), itertools.cycle(proxies)
        token = {"Authorization": f"Bearer {ADMIN_TOKEN}"}
        async with connections() as http, httpx.AsyncClient(headers=token, trust_env=False, verify=False) as client:

            async def admin(method, path):
                with contextlib.suppress(httpx.TransportError):  # That replica is down, or frozen.
                    url = f"{next(replicas).admin_url}/admin{path}"
                    reply = await client.request(method, url, json={} if method == "POST" else None)
                    return reply.json() if reply.status_code == 200 else None

            operator = asyncio.create_task(self._operator(admin))
            await asyncio.gather(
                asyncio.to_thread(break_things, self.seed, faults, self._faults_are_over),
                self._leaver(http, proxies, admin, leavers_key),
                *(self._crew(http, proxies, keys) for keys in crews),
            )
            assert not operator.done(), operator.exception()
            operator.cancel()

"""Plays a run, step by step, through the proxy to a provider that keeps a prompt cache and its own bill."""

import json
import time
from dataclasses import dataclass
from itertools import pairwise

from tests.support.agent import Agent
from tests.support.billing import BillingProvider, words
from tests.support.billing_input import count
from tests.support.data import records
from tests.support.model import Turn

MODELS = {"chat": "gpt-4o", "responses": "gpt-5", "messages": "claude-sonnet-4-5", "gemini": "gemini-2.5-flash"}
OTHER_MODELS = {"chat": "gpt-5", "responses": "gpt-4o", "messages": "claude-opus-5-5", "gemini": "gemini-2.5-pro"}


@dataclass
class ScriptedRun:
    system: str
    task: str
    steps: list  # of (what the model said, the tool that it called, the arguments, the result)


def made_up(length):
    steps = [
        (f"Step {n}.", "read" if n % 2 else "search", {"page": n}, f"Page {n}: {words(600 if n % 2 else 200)}")
        for n in range(length)
    ]
    return ScriptedRun(f"Work well. {words(2_000)}", f"Find it. {words(100)}", steps)


def recorded(length):
    """The first steps of each recorded run that has so many with one tool call each, and a cacheable beginning."""
    for run in [*records("runs"), *records("terminal")]:
        messages, steps = run["messages"], []
        system = next((message["content"] for message in messages if message["role"] == "system"), "Do the task.")
        task = next(message["content"] for message in messages if message["role"] == "user")
        for said, result in pairwise(messages):
            if len(said.get("tool_calls") or ()) == 1 and result["role"] == "tool" and result["content"]:
                call = said["tool_calls"][0]["function"]
                try:
                    steps.append(
                        (said["content"] or "", call["name"], json.loads(call["arguments"]), result["content"])
                    )
                except ValueError:
                    continue
        if len(steps) >= length and count(system + task + steps[0][3]) > 1_024:
            yield run["id"], ScriptedRun(system, task, steps[:length])


class Run:
    def __init__(self, proxy, model, scripted, api="chat", stream=False, *, marks=True, session="run", **billing):
        self.proxy, self.scripted, self.api, self.session, self.done = proxy, scripted, api, session, 0
        model.script = self.provider = BillingProvider(self._turn, **billing)
        tools = {name: {"type": "object"} for name in ["never_needed", *(step[1] for step in scripted.steps)]}
        options = {"extra_body": {"cache_control": {"type": "ephemeral"}}} if marks and api == "messages" else {}
        url = proxy.base_url(session)
        self.agent = Agent(url, api, stream, system=scripted.system, tools=tools, model=MODELS[api], **options)
        self.agent.hear(scripted.task)

    def _turn(self, request):
        text, tool, arguments, _ = self.scripted.steps[self.done]
        return Turn(text, [(tool, arguments)])

    def step(self, times=1):
        for _ in range(times):
            self.agent.answer(self.agent.call(), self.scripted.steps[self.done][3])
            self.done += 1
        return self

    def breakdown(self):
        return self.proxy.admin(f"/sessions/{self.session}/breakdown")

    def misses(self):
        return [(miss["number"], miss["cause"]) for miss in self.breakdown()["cache_misses"]]

    def wait(self, seconds):
        self.provider.cache.skipped += seconds
        self.proxy.reservations.store.clock = lambda: time.time() + self.provider.cache.skipped

    def change_system(self):
        self.agent.system = f"It is step {self.done}. {self.scripted.system}"
        if self.api == "chat":
            self.agent.history[0]["content"] = self.agent.system

    def change_tools(self):
        self.agent.tools = {"added_later": {"type": "object"}, **self.agent.tools}

    def change_model(self):
        self.agent.options["model"] = OTHER_MODELS[self.api]

    def edit_history(self):
        task = self.agent.history[self.api == "chat"]
        holder, key = (task["parts"][0], "text") if self.api == "gemini" else (task, "content")
        holder[key] = f"In other words: {holder[key]}"

    def evict(self):
        self.provider.cache._entries.clear()

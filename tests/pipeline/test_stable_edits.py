"""Each request that is forwarded begins with the whole request before it, whatever the policies do."""

import json
import random

import pytest

from tests.support.agent import APIS, Agent
from tests.support.model import Turn

POLICIES = [
    {"use": "rewrite", "target": "task", "append": "Be brief."},
    {"use": "rewrite", "target": "system", "prepend": "You are careful."},
    {"use": "rewrite", "target": "tool_result", "pattern": "secret-\\d+", "replace": "(hidden)"},
    {"use": "errors", "nudge_after": 2, "stop_after": 100},
    {"use": "loops", "nudge_after": 2, "stop_after": 100},
    {"use": "tracebacks", "cut_reads": True},
    {"use": "tool_output", "max_tokens": 300, "cut_reads": True, "fold_repeats": True},
    "final_answer",
    "tool_calls",
    {"use": "budget", "calls": 100, "notify_at": [0.05, 0.2]},
]
FRAMES = "".join(f'  File "/usr/lib/python3.12/site-packages/x/m{n}.py", line 3, in f\n    g()\n' for n in range(20))
RESULTS = [
    "Nothing found.",
    "Nothing found.",
    "the key is secret-123",
    f"Traceback (most recent call last):\n{FRAMES}ValueError: <object at 0x7f3a9c001230>",
    "Error calling tool: no such page",
    "\x1b[31mred\x1b[0m 10%\r50%\r100%\n",
    "\n".join(f"line {number} of a long_listing_{number}" for number in range(400)),
    json.dumps({"returncode": 1, "output": f"Traceback (most recent call last):\n{FRAMES}KeyError: 1\n"}),
]


def test_an_untouched_request_goes_out_as_its_own_bytes(host, model):
    proxy = host()
    body = b'{ "messages": [{"role":"user", "content":"caf\\u00e9"}],\n"model":"gpt-4o", "x": 1.50 }'
    proxy.http.post(f"{proxy.base_url()}/chat/completions", content=body)
    assert model.calls[0].raw == body


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("policies", [["defaults"], ["lean"], POLICIES], ids=["defaults", "lean", "all"])
@pytest.mark.parametrize("api", APIS)
def test_each_request_begins_with_the_one_before_across_restarts(host, model, api, policies, seed):
    chance = random.Random(seed)

    def script(request):
        calls = [("search", {"page": chance.randrange(3)}) for _ in range(chance.choice([1, 1, 1, 3]))]
        if chance.random() < 0.15 and "withdrawn" not in request.text[-600:]:
            calls.append(chance.choice([("final_answer", {}), ("no_such_tool", {})]))
        return Turn(chance.choice(["", "Looking."]), calls)

    model.script, proxy = script, host(policies=policies)
    tools = {"search": {"type": "object"}, "final_answer": {"type": "object"}}
    url = proxy.base_url("stated" if seed % 2 else None)
    agent = Agent(url, api, seed == 2, system="Help." if seed else "", tools=tools).hear("Find it.")
    for _ in range(14):
        said = agent.call()
        said.calls = chance.sample(said.calls, len(said.calls))
        agent.answer(said, *chance.choices(RESULTS, k=len(said.calls))) if said.calls else agent.hear("Go on.")
        if chance.random() < 0.1:
            agent.hear("And look in the attic.")
        if chance.random() < 0.2:
            proxy.restart()

    sent = [[call.system, *call.history] for call in model.calls]
    assert all(later[: len(earlier)] == earlier for earlier, later in zip(sent, sent[1:], strict=False))  # noqa: RUF007
    assert len(proxy.sessions()) == 1 and proxy.events(proxy.sessions()[0]["id"], "edit")


def test_a_changed_configuration_is_journalled_once_and_unbinds_signed_thinking(host, model):
    model.script = lambda request: Turn(thinking="Hm.", calls=[("search", {"page": request.number})])
    proxy = host(policies=[])
    agent = Agent(proxy.base_url("s"), "messages", thinking={"type": "enabled", "budget_tokens": 1_024}).hear("Go.")
    for turn in range(4):
        if turn == 2:
            proxy.restart(policies=POLICIES[:1])
        agent.answer(agent.call(), "Nothing.")
    bindings = [call.body["thinking"].get("block_binding") for call in model.calls]
    assert bindings == [None, None, *[{"prefix_mismatch_behavior": "drop_block"}] * 2]
    assert model.calls[3].headers["anthropic-beta"] == "thinking-binding-controls-2026-08-01"
    assert len(proxy.events("s", "configuration")) == 1

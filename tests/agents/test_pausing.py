"""Real agents wait at a stop, and go on or end."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.agents.coding_agents import ClaudeCode
from tests.agents.scripts import answer, never_finish
from tests.support.model import Turn
from tests.support.proxy import checkrein, wait_until

pytestmark = [pytest.mark.agents, pytest.mark.slow]

TWO_CALLS = [{"use": "budget", "calls": 2}]
# Longer than the time between keep-alives, so that an agent that streams has to take some.
PAST_A_KEEP_ALIVE = "11s"


def claude_code(sandbox, model, proxy):
    agent = ClaudeCode()
    model.script = [agent.shell("echo one"), agent.shell("echo two"), Turn("All done.")]
    done = sandbox.run(*agent.command(), ANTHROPIC_BASE_URL=proxy.url)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def smolagents(sandbox, model, proxy):
    model.script = lambda request: never_finish(request) if len(model.calls) < 3 else answer(request, "All done.")
    report = sandbox.drive("smolagents", "code", proxy.base_url(), stream=True)
    assert report.error is None and len(report.lookups) == 2
    return report.answers[0]


@pytest.mark.parametrize("agent", [claude_code, smolagents])
def test_an_agent_goes_on_after_a_resume_from_another_process(agent, model, serve, sandbox):
    proxy = serve(policies=TWO_CALLS, stop={"wait": "3m"})
    with ThreadPoolExecutor(1) as pool:
        said = pool.submit(agent, sandbox, model, proxy)
        (session,) = wait_until(lambda: [each for each in proxy.sessions() if each["state"] == "paused"], 200)
        assert len(model.calls) == 2
        assert checkrein(proxy.folder, "sessions", "resume", session["id"], "--calls", 1).returncode == 0
        assert said.result() == "All done."
    assert (proxy.session(session["id"])["state"], proxy.requests()) == ("active", 3)


@pytest.mark.parametrize("agent", [claude_code, smolagents])
def test_an_agent_ends_cleanly_when_nobody_answers(agent, model, serve, sandbox):
    proxy = serve(policies=TWO_CALLS, stop={"wait": PAST_A_KEEP_ALIVE, "message": "{reason}"})
    assert agent(sandbox, model, proxy) == "call_budget_exceeded"
    (session,) = proxy.sessions()
    assert [event["result"] for event in proxy.events(session["id"], "pause")] == ["", "timed_out"]
    assert (len(model.calls), proxy.requests()) == (2, 3)

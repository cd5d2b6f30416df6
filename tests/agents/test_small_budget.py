"""Claude Code's default model under a budget that is smaller than one of its calls could cost."""

import pytest

from tests.agents.coding_agents import ERRAND, ClaudeCode
from tests.support.billing import BilledTurn, BillingProvider

pytestmark = [pytest.mark.agents, pytest.mark.slow]


def test_claude_code_and_its_sub_agents_run_under_two_dollars(model, wrapper, sandbox):
    agent = ClaudeCode()
    errands = [
        ("Agent", {"description": "Errand", "prompt": f"{ERRAND} ({number})", "run_in_background": False})
        for number in range(4)
    ]
    main = iter([agent.shell("echo sunny"), BilledTurn(calls=errands)])

    def script(request):
        if agent.is_sub_agent(request):
            return BilledTurn("Ran it.", hidden=200, delay=1)
        return next(main, BilledTurn("All sunny.")) if request.body.get("tools") else BilledTurn("Weather")

    model.script = provider = BillingProvider(script)

    done = sandbox.run(*wrapper.command("--budget-usd", "2"), *agent.command())

    assert (done.returncode, done.stdout.strip()) == (0, "All sunny."), done.stderr
    (session,) = wrapper.sessions()
    events = wrapper._read("show", session["id"])["events"]
    assert not [event for event in events if event["type"] in ("refusal", "stop")] and not provider.refusals
    assert "opus" in model.calls[0].model and sum(map(agent.is_sub_agent, model.calls)) == 4
    assert session["usd"] == pytest.approx(provider.usd, rel=0.01) and provider.usd < 2

"""smolagents never says whose sub-agent a request comes from; `checkrein run` has no need to ask."""

import pytest

from tests.agents.scripts import never_finish
from tests.support.model import Turn
from tests.support.model_formats import declared_tools

pytestmark = pytest.mark.agents


def test_under_run_a_sub_agent_spends_its_parents_budget(model, wrapper, sandbox):
    def script(request):
        if "scout" in declared_tools(request.body):
            return Turn(calls=[("scout", {"task": "Look up every city."})])
        return never_finish(request)

    model.script = script

    report = sandbox.drive("smolagents", "team", None, under=wrapper.command("--budget-tokens", "12000"))

    assert report.process.returncode == 3, report.process.stderr
    assert "the token budget is used up" in report.answers[0]
    assert len(report.lookups) > 1
    (session,) = wrapper.sessions()
    assert (session["calls"], session["tokens"]["total"]) == (len(model.calls), sum(map(sum, model.billed)))
    assert session["tokens"]["total"] <= 12_000

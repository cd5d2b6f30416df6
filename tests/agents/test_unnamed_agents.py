"""Agents that no row of the table of clients names, so that only the defaults can follow and stop them."""

import pytest

from tests.agents.scripts import look_up, never_finish
from tests.support.model import Turn
from tests.support.model_formats import declared_tools

pytestmark = [pytest.mark.agents, pytest.mark.slow]

AGENTS = [("autogen", "single"), ("llama-index", "tools"), ("llama-index", "react")]
FOUR_CALLS = ["defaults", {"use": "budget", "calls": 4}]


@pytest.mark.parametrize(("framework", "mode"), AGENTS)
def test_the_run_is_one_session_that_is_charged_as_billed_and_ends_at_its_stop(framework, mode, model, serve, sandbox):
    model.script = never_finish
    proxy = serve(policies=FOUR_CALLS)

    report = sandbox.drive(framework, mode, proxy.base_url(), stream=True)

    assert report.answers == ["Stopped: the call budget is used up (4 of 4 calls used)"], report.error
    (session,) = proxy.sessions()
    assert (proxy.requests(), session["tokens"]["total"]) == (5, sum(map(sum, model.billed)))


@pytest.mark.parametrize(("framework", "mode"), AGENTS)
def test_a_loop_is_stopped(framework, mode, model, serve, sandbox):
    model.script = lambda request: look_up(request, "Oslo")

    report = sandbox.drive(framework, mode, serve().base_url())

    assert report.answers == ["Stopped: the same action (lookup) gave the same result 5 times"], report.error


def test_dspy_does_not_get_round_its_stop_by_asking_again_for_json(model, serve, sandbox):
    model.script = never_finish
    proxy = serve(policies=FOUR_CALLS)

    report = sandbox.drive("dspy", "react", proxy.base_url())

    assert "checkrein stopped this run: call budget exceeded" in report.error
    (session,) = proxy.sessions()
    assert (len(model.calls), session["tokens"]["total"]) == (4, sum(map(sum, model.billed)))


def test_an_autogen_team_with_an_id_shares_one_budget_and_ends_on_the_error(model, serve, sandbox):
    model.script = lambda request: never_finish(request) if declared_tools(request.body) else Turn("Go on.")
    proxy = serve(policies=FOUR_CALLS)

    report = sandbox.drive("autogen", "team", proxy.base_url("team"))

    assert "checkrein stopped this run: call budget exceeded" in report.error
    assert len(model.calls) == 4

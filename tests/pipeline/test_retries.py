import pytest
from aiohttp import web

from tests.support.agent import Agent
from tests.support.model import Turn

TOOLS = {"search": {"type": "object"}, "final_answer": {"type": "object"}}
TWO = Turn("Here.", [("final_answer", {"answer": "A"}), ("final_answer", {"answer": "B"})])
ONE = Turn(calls=[("final_answer", {"answer": "A and B"})])


def test_a_withdrawn_reply_never_reaches_the_agent_and_both_calls_are_booked(host, model, way):
    model.script = [TWO, ONE]
    proxy = host()
    said = Agent(proxy.base_url("s"), *way, tools=TOOLS).hear("Go.").call()
    assert [call[2] for call in said.calls] == ['{"answer": "A and B"}']
    assert '"A"' in model.calls[1].text and model.calls[1].text.startswith(model.calls[0].text)
    assert (proxy.session("s")["calls"], proxy.session("s")["tokens"]["total"]) == (2, sum(map(sum, model.billed)))


@pytest.mark.parametrize("policies", [["final_answer"], ["final_answer", "tool_calls"]])
def test_a_model_that_never_corrects_itself_costs_exactly_the_retries(host, model, way, policies):
    model.script = TWO
    proxy = host(policies=policies)
    assert len(Agent(proxy.base_url("s"), *way, tools=TOOLS).hear("Go.").call().calls) == 2
    assert len(model.calls) == proxy.session("s")["calls"] == 3
    assert model.calls[2].text.count("[checkrein]") == 1


def test_a_retry_is_budgeted(host, model, way):
    model.script = TWO
    said = (
        Agent(host(policies=["final_answer", {"use": "budget", "calls": 2}]).base_url(), *way, tools=TOOLS)
        .hear("Go.")
        .call()
    )
    assert len(model.calls) == 2 and len(said.calls) == 1 and "the call budget is used up" in said.calls[0][2]


def test_the_note_that_the_model_answered_stays_in_its_past(host, model, way):
    model.script = [Turn(calls=[("search", {}), ("final_answer", {"answer": "A"})]), Turn(calls=[("search", {})]), ONE]
    Agent(host().base_url(), *way, tools=TOOLS).hear("Go.").run()
    retry, following = (call.history for call in model.calls[1:])
    assert following[: len(retry)] == retry


def test_the_reply_stands_if_the_provider_refuses_the_retry(host, model, way):
    model.script = [TWO, Turn(status=400)]
    assert len(Agent(host().base_url(), *way, tools=TOOLS).hear("Go.").call().calls) == 2


@pytest.mark.parametrize(("system", "ids"), [("You solve any task using tool calls.", "ab"), ("Help.", "ba")])
def test_only_a_client_that_sorts_calls_by_id_gets_the_ids_in_order(host, model, system, ids):
    calls = [
        {"id": n, "type": "function", "function": {"name": "search", "arguments": f'{{"id": "{n}"}}'}} for n in "ba"
    ]
    model.script = lambda request: web.json_response({"choices": [{"message": {"tool_calls": calls}}]})
    said = Agent(host(policies=["tool_calls"]).base_url(), system=system).hear("Go.").call()
    assert said.calls == [(ids[0], "search", '{"id": "b"}'), (ids[1], "search", '{"id": "a"}')]


FORBIDS = """
from checkrein import Policy, Retry

class Forbids(Policy):
    def after_call(self, call, reply):
        return Retry("No searching.") if reply.calls else None
"""
SEARCH = Turn("Looking.", [("search", {"q": "x"})])


@pytest.fixture
def forbidding(host, tmp_path):
    (rules := tmp_path / "rules.py").write_text(FORBIDS)
    return host(policies=[f"{rules}:Forbids"])


def test_a_reply_that_is_rejected_to_the_end_stops_the_run(forbidding, model, way, caplog):
    model.script = SEARCH
    said = Agent(forbidding.base_url("s"), *way).hear("Go.").call()
    assert not said.calls and "Stopped" in said.text and len(model.calls) == 11
    assert forbidding.session("s")["stop_reason"] == "retries_exhausted" and "run_stopped" in caplog.messages


def test_a_rejected_reply_stops_the_run_if_the_provider_refuses_the_note(forbidding, model, way):
    model.script = [SEARCH, Turn(status=400)]
    assert not Agent(forbidding.base_url("s"), *way).hear("Go.").call().calls
    assert forbidding.session("s")["stop_reason"] == "retries_exhausted"


def test_a_rejected_reply_stops_the_run_if_the_api_allows_no_retry(forbidding, model):
    model.script = SEARCH
    assert not Agent(forbidding.base_url("s"), "responses", conversation="conv_1").hear("Go.").call().calls
    assert (forbidding.session("s")["stop_reason"], len(model.calls)) == ("retries_exhausted", 1)

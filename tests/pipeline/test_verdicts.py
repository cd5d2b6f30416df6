"""`Adjust`, `Refuse` and `Pause` from a user's own policy: live, in shadow, in `replay` and in `checkrein.testing`."""

import json

import pytest

from checkrein import Adjust, Pause, Policy, Refuse
from checkrein.testing import Trial, run, step, tool, user
from checkrein_policies.budget import Budget
from tests.cli.conftest import cli as cli
from tests.docs.test_docs import ROOT, blocks
from tests.support.agent import APIS, ERRORS, Agent
from tests.support.model import Turn
from tests.support.model_formats import declared_tools

TOOLS = {"search": {"type": "object"}, "delete": {"type": "object"}}
ONE_STEP = [user("Go."), *step("search", {}, "Found.")]


class Second(Policy):
    """Gives its verdict on a thread's second call alone."""

    verdict: str

    def before_call(self, call):
        verdicts = {
            "adjust": Adjust("gpt-4o-mini", {"temperature": 0.25, "max_tokens": 300}, without_tools=["delete"]),
            "refuse": Refuse("not_now", "Not now."),
            "pause": Pause("needs_a_look", "Look first.", wait=0),
            "bad": Adjust(options={"stream": True}),
        }
        return verdicts[self.verdict] if len(call.history.steps) == 1 else None


def second(verdict, **more):
    return {"use": f"{__name__}:Second", "name": "second", "verdict": verdict, **more}


def searching(proxy, model, api, stream=False):
    model.script = [*(Turn(calls=[("search", {"page": page})]) for page in range(2)), Turn("Done.")]
    return Agent(proxy.base_url("s"), api, stream, tools=TOOLS).hear("Go.")


def sent(call):
    settings = call.body.get("generationConfig", call.body)
    declared = declared_tools(call.body)
    return call.model, settings.get("temperature"), call.output_limit == 300, "delete" in declared, "search" in declared


PLAIN, ADJUSTED = ("gpt-4o", None, False, True, True), ("gpt-4o-mini", 0.25, True, False, True)


def test_an_adjustment_holds_for_the_rest_of_the_thread(host, model, way):
    proxy = host(policies=[second("adjust")])
    assert searching(proxy, model, *way).run().text == "Done."
    assert list(map(sent, model.calls)) == [PLAIN, ADJUSTED, ADJUSTED]


def test_a_refusal_is_a_403_and_no_stop(host, model, way):
    proxy = host(policies=[second("refuse")])
    with pytest.raises(ERRORS, match=r"Not now\.") as raised:
        searching(proxy, model, *way).run()
    assert (raised.value.status_code, len(model.calls), proxy.events("s", "stop")) == (403, 1, [])
    assert Agent(proxy.base_url("s"), *way).hear("Something else.").call().calls


def test_a_pause_that_nobody_answers_is_a_stop(host, model, way):
    proxy = host(policies=[second("pause")], stop={"message": "{reason}"})
    assert (searching(proxy, model, *way).run().text, len(model.calls)) == ("needs_a_look", 1)


@pytest.mark.parametrize(("verdict", "action"), [("adjust", "change_model"), ("refuse", "refuse"), ("pause", "pause")])
def test_in_shadow_each_is_journalled_and_changes_nothing(host, model, verdict, action):
    proxy = host(policies=[second(verdict, shadow=True)])
    assert searching(proxy, model, "chat").run().text == "Done."
    assert list(map(sent, model.calls)) == [PLAIN] * 3
    assert [(event["action"], event["shadow"]) for event in proxy.events("s", "edit")] == [(action, True)]


@pytest.mark.parametrize("api", APIS)
def test_replay_shows_what_each_would_have_done(host, model, cli, tmp_path, api):
    proxy = host(policies=[], journal={"content": True})
    searching(proxy, model, api).run()
    (tmp_path / "run.json").write_text(cli("sessions", "export", "s", "--config", proxy.config).stdout)

    def replay(verdict, *flags):
        (tmp_path / "trial.yaml").write_text(json.dumps({"policies": [second(verdict)]}))
        return cli("replay", "run.json", "--config", "trial.yaml", *flags).stdout

    adjusted, paused, refused = (
        json.loads(replay(each, "--json"))["runs"][0] for each in ("adjust", "pause", "refuse")
    )
    assert adjusted["calls_after"] == 3 and adjusted["cost_after"] < 0.7 * adjusted["cost_before"]
    assert (paused["calls_after"], paused["cost_after"]) == (3, paused["cost_before"])
    # The agent never got the second reply, so it can't have sent the third request.
    assert (refused["calls_after"], refused["stop_reason"]) == (1, None)
    assert "second changed the model" in replay("adjust") and "second paused a call" in replay("pause")
    assert "second refused a call" in replay("refuse")


def test_a_trial_shows_an_adjustment_and_keeps_it():
    trial, tools = Trial(Second(verdict="adjust")), [tool("search"), tool("delete")]
    for messages in (ONE_STEP, [*ONE_STEP, *step("search", {"page": 2}, "More.")]):
        body = trial.send(messages, tools=tools).body
        assert (body["model"], body["temperature"], body["tools"]) == ("gpt-4o-mini", 0.25, tools[:1])


def test_a_trial_shows_a_refusal():
    result = run(Second(verdict="refuse"), ONE_STEP)
    assert (result.refusal, result.stop, result.requests) == (Refuse("not_now", "Not now."), None, [])


@pytest.mark.parametrize("approve", [False, True])
def test_a_trial_answers_a_pause(approve):
    result = run(Second(verdict="pause"), ONE_STEP, approve=approve)
    assert [pause.reason for pause in result.pauses] == ["needs_a_look"]
    assert (result.stop is None, result.reply.text == "Done.") == (approve, approve)


def test_a_trial_raises_a_bad_adjustment():
    with pytest.raises(ValueError, match="`stream` is not an option"):
        run(Second(verdict="bad"), ONE_STEP)


@pytest.mark.timeout(20)
@pytest.mark.parametrize("approve", [False, True])
def test_in_a_trial_a_stop_that_waits_is_not_lifted(approve):
    trial = Trial(Budget(calls=1), stop={"wait": "10m"})
    trial.send(ONE_STEP[:1])
    result = trial.send(ONE_STEP, approve=approve)
    assert result.stop.reason == "call_budget_exceeded" and len(result.pauses) == 1


def test_the_example_in_the_page_on_pausing_runs():
    names = {}
    exec(*blocks(ROOT / "docs" / "pausing.md", "python"), names)
    names["test_a_run_on_opus_needs_approval"]()

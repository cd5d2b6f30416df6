"""A stop ends an agent that no row describes, and never keeps out a person who has got more budget."""

import contextlib

import pytest

from tests.support.agent import APIS, ERRORS, Agent
from tests.support.model import Turn

STUCK = {
    "one-loop": (lambda request: Turn(calls=[("search", {"q": "same"})]), "Nothing.", 5),
    "new-loops": (lambda request: Turn(calls=[("search", {"q": request.number // 5})]), "Nothing.", 5),
    "failures": (lambda request: Turn(calls=[("deploy", {"to": request.number})]), "Error: no such host", 10),
}


def nagged(agent, nag, result):
    """Answers every final reply with `nag(round)` until an error comes. Returns how many final replies came."""
    for number in range(12):
        try:
            agent.run(lambda step: result)
        except ERRORS as error:
            assert error.status_code == 402
            return number
        agent.hear(nag(number))
    raise AssertionError("the run did not end")


@pytest.mark.parametrize(("script", "result", "calls_to_a_stop"), STUCK.values(), ids=STUCK)
def test_a_short_recurring_message_lifts_no_stop_from_its_third_time(host, model, script, result, calls_to_a_stop):
    model.script = script
    proxy = host(stop={"message": "Stopped after {calls} calls."})  # New words each time, as a wrap-up's are.
    agent = Agent(proxy.base_url()).hear("Find it.")

    assert nagged(agent, lambda number: "Continue.", result) == 4
    assert len(model.calls) == 3 * calls_to_a_stop
    assert agent.hear("Try the other index.").call().calls


@pytest.mark.parametrize("stuck", ["one-loop", "failures"])
def test_the_fifth_stop_with_no_progress_is_an_error_whoever_seems_to_speak(host, model, stuck):
    model.script, result, calls_to_a_stop = STUCK[stuck]

    assert nagged(Agent(host().base_url()).hear("Find it."), "Attempt {}: go on.".format, result) == 4
    assert len(model.calls) == 5 * calls_to_a_stop


def test_a_person_whose_advice_leads_to_new_work_gets_every_stop_as_a_message(host, model):
    model.script = STUCK["new-loops"][0]
    agent = Agent(host().base_url())
    for number in range(6):
        assert agent.hear(f"Try index {number}.").run(lambda step: "Nothing.").text.startswith("Stopped")


@pytest.mark.parametrize("words", ["continue", "Please go on with the task from where you had to leave off."])
@pytest.mark.parametrize("more", ["grant", "higher-limit"])
def test_a_person_who_asked_again_and_again_goes_on_with_more_budget(host, model, tmp_path, words, more):
    model.script = lambda request: Turn(f"Part {request.number}.")

    def start(calls):
        return host(policies=["defaults", {"use": "budget", "calls": calls}], store=f"sqlite://{tmp_path}/shared.db")

    proxy = start(1)
    agent = Agent(proxy.base_url("s")).hear("Write it.")
    agent.call()
    for _ in range(8):
        with contextlib.suppress(*ERRORS):
            agent.hear(words).call()
    assert len(model.calls) == 1

    if more == "grant":
        proxy.admin("/sessions/s/resume", {"calls": 9})
    else:
        agent.client.base_url = start(10).base_url("s")
    assert [agent.hear(words).call().text for _ in range(7)] == [f"Part {number}." for number in range(1, 8)]


def test_the_message_can_name_the_session(host):
    proxy = host(policies=[{"use": "budget", "calls": 0}], stop={"message": "Resume {session}."})
    assert Agent(proxy.base_url("job-17")).hear("Go.").call().text == "Resume job-17."


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("tools", [None, {}], ids=["with-tools", "without"])
def test_a_single_question_beside_the_agents_conversation_gets_the_error(host, api, tools):
    url = host(policies=[{"use": "budget", "calls": 1}]).base_url("s")
    agent = Agent(url, api, system="You fix bugs.", tools=tools).hear("Fix it.")
    agent.call()

    with pytest.raises(ERRORS) as refusal:
        Agent(url, api, system="Name this chat.", tools={}).hear("Fix it.").call()
    assert refusal.value.status_code == 402
    assert agent.hear("And the next.").call().text.startswith("Stopped")
    assert Agent(url, api, system="You fix bugs.", tools=tools).hear("A new task.").call().text.startswith("Stopped")
    assert Agent(url, api, system="You are a sub-agent.").hear("An errand.").call().text.startswith("Stopped")


def test_a_side_call_that_a_row_names_gets_the_error_in_a_session_of_its_own(host):
    url = host(
        policies=[{"use": "budget", "calls": 0}], clients=[{"name": "ours", "side_calls": ["Name it"]}]
    ).base_url()
    with pytest.raises(ERRORS):
        Agent(url, system="Name it in a word.", tools={}).hear("A chat.").call()
    assert Agent(url, system="Name it in a word.").hear("A chat.").call().text.startswith("Stopped")

"""`loops` cuts a single streamed reply that repeats itself."""

import json

import pytest

from checkrein_policies.repeated_text import ends_inside_an_action, repeated_phrase
from tests.support.agent import APIS, Agent
from tests.support.model import Turn

LOOPS = [{"use": "loops"}]
BABBLE = "again " * 16_000


@pytest.mark.parametrize(
    ("text", "is_found"),
    [
        (BABBLE, True),
        ("Let me think. " + "Wait, I should check the file once more to be sure.\n" * 400 + "Wait, I sh", True),
        ("我需要再想一想。" * 1_000, True),
        ("!" * 60_000, True),
        ("\n" * 200_000, True),
        ("again " * 2_500, False),
        (BABBLE + "Now I have it.", False),
        ("".join(f"Line {number}: the same words.\n" for number in range(3_000)), False),
        (("0, " * 200 + "1, ") * 40, False),
        ("", False),
    ],
    ids=range(10),
)
def test_only_thousands_of_tokens_of_one_short_phrase_count(text, is_found):
    assert (repeated_phrase(text, 3_000) is not None) == is_found


@pytest.mark.parametrize(
    ("text", "is_inside"),
    [
        ("Here:\n```python\nzeros = [0, 0,", True),
        ("<write_to_file>\n<path>a.csv</path>\n<content>\n0,0", True),
        ("```sh\nls\n```\n<b>Done</b>\nagain again", False),
        ("<think>\nagain again", False),
    ],
)
def test_an_action_in_text_is_recognised(text, is_inside):
    assert ends_inside_an_action(text) == is_inside


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("part", ["text", "thinking"])
def test_a_babbling_stream_is_cut_and_ends_with_the_stop(host, model, api, part):
    model.script = Turn(**{"text": "The end.", part: BABBLE}, chunks=200, gap=0.001)
    proxy = host(policies=LOOPS)
    options = {"max_tokens": 30_000} if api == "messages" else {}
    said = Agent(proxy.base_url("s"), api, True, **options).hear("Hi.").call()
    assert "repeated one phrase" in said.text and said.text.count("again") < 8_000
    session = proxy.session("s")
    assert session["stop_reason"] == "loop_detected" and session["tokens"]["output"] >= 3_000


@pytest.mark.parametrize("api", APIS)
def test_a_tool_calls_arguments_are_never_judged(host, model, api):
    model.script = Turn(calls=[("search", {"text": BABBLE[:48_000]})], chunks=50, output=100)
    said = Agent(host(policies=LOOPS).base_url(), api, True).hear("Hi.").call()
    assert json.loads(said.calls[0][2]) == {"text": BABBLE[:48_000]}


def test_code_for_an_agent_that_acts_in_text_is_not_cut(host, model):
    model.script = Turn(code := f"```python\nzeros = [{'0, ' * 16_000}]\n```", chunks=50)
    assert Agent(host(policies=LOOPS).base_url(), "chat", True, tools={}).hear("Hi.").call().text == code


def test_in_shadow_the_reply_is_whole_and_the_stop_is_journalled_once(host, model):
    model.script = Turn(BABBLE, chunks=100, gap=0.001)
    proxy = host(policies=[{"use": "loops", "shadow": True}])
    assert Agent(proxy.base_url("s"), "chat", True).hear("Hi.").call().text == BABBLE
    assert [event["shadow"] for event in proxy.events("s", "stop")] == [True]


def test_a_run_that_goes_on_does_not_send_back_the_reasoning_that_was_cut(host, model):
    model.script = [Turn("The end.", thinking=BABBLE, chunks=200, gap=0.001), Turn("Better.")]
    agent = Agent(host(policies=LOOPS).base_url(), "messages", True, max_tokens=30_000)
    agent.hear("Hi.").call()
    assert agent.history[-1]["content"][0]["signature"] == ""
    assert agent.hear("Try once more.").call().text == "Better."
    assert b'"thinking"' not in model.calls[1].raw

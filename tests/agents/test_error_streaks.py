"""A tool that fails, under the default policies: a note after three failures in a row, and a stop after ten."""

import pytest

from tests.agents.sandbox import TASK
from tests.agents.scripts import answer, never_finish

pytestmark = pytest.mark.agents

ALWAYS = 1_000
NOTE = "[checkrein"
each_agent = pytest.mark.parametrize(
    ("framework", "mode"), [("smolagents", "tools"), ("smolagents", "code"), ("haystack", "chat")]
)


@each_agent
def test_a_tool_that_always_fails_earns_a_note_then_a_stop_that_names_the_error(framework, mode, model, serve, sandbox):
    model.script = never_finish
    proxy = serve()

    report = sandbox.drive(framework, mode, proxy.base_url(), failures=ALWAYS)

    assert report.error is None, report.error
    assert "the weather station in Town9 is unplugged" in report.answers[0]
    assert [call.text.count(NOTE) for call in model.calls] == [0] * 3 + [1] * 7
    (session,) = proxy.sessions()
    assert (session["stop_reason"], proxy.requests()) == ("too_many_errors", 11)


@each_agent
def test_a_tool_that_fails_twice_and_then_works_earns_neither(framework, mode, model, serve, sandbox):
    model.script = [*[never_finish] * 3, lambda request: answer(request, "Sunny.")]
    proxy = serve()

    report = sandbox.drive(framework, mode, proxy.base_url(), failures=2)

    assert report.answers == ["Sunny."], report.error
    assert [call.text.count(NOTE) for call in model.calls] == [0] * 4
    assert all(f"Town{number} is unplugged" in model.calls[-1].text for number in (0, 1))
    assert [session["state"] for session in proxy.sessions()] == ["active"]


@each_agent
def test_after_the_stop_a_persons_next_message_gets_through(framework, mode, model, serve, sandbox):
    # One more failure after the person spoke: counting has begun again, so it is no eleventh.
    model.script = [*[never_finish] * 11, lambda request: answer(request, "Sunny.")]
    proxy = serve(stop={"message": "{reason}"})

    report = sandbox.drive(framework, mode, proxy.base_url(), failures=ALWAYS, say=[TASK, "Try another way."])

    assert report.answers == ["too_many_errors", "Sunny."], report.error
    assert ["Try another way." in call.text for call in model.calls] == [False] * 10 + [True] * 2
    assert [session["state"] for session in proxy.sessions()] == ["active"]

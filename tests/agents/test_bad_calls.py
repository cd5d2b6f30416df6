"""Replies that smolagents would mishandle are mended between the proxy and the model, and it never sees them."""

import pytest

from tests.support.model import Turn

pytestmark = pytest.mark.agents

POLICIES = [{"use": "defaults"}, {"use": "tool_calls"}]


def final(text):
    return "final_answer", {"answer": text}


def lookup(city):
    return "lookup", {"city": city}


BAD = {
    "two-final-answers": [final("Rejected one."), final("Rejected two.")],
    "final-answer-beside-a-call": [lookup("Rejected"), final("Too early.")],
    "wrong-argument": [("lookup", {"town": "Rejected"})],
    "wrong-type": [("lookup", {"city": ["Rejected"]})],
    "broken-json": [("lookup", '{"city": "Rejected')],
    "unknown-tool": [("forecast", {"city": "Rejected"})],
}


@pytest.mark.parametrize("stream", [pytest.param(False, marks=pytest.mark.slow), True], ids=["whole", "streamed"])
@pytest.mark.parametrize("calls", BAD.values(), ids=BAD)
def test_a_bad_reply_never_reaches_the_agent_which_ends_with_the_answer_given_next(
    calls, stream, model, serve, sandbox
):
    model.script = [Turn(calls=calls), Turn(calls=[final("Sunny.")])]
    proxy = serve(policies=POLICIES)

    report = sandbox.drive("smolagents", "tools", proxy.base_url(), stream=stream)

    assert (report.answers, report.lookups) == (["Sunny."], []), report.error
    assert (proxy.requests(), len(model.calls)) == (1, 2)
    assert "Rejected" in model.calls[1].text  # The note quotes the calls.
    (session,) = proxy.sessions()
    assert session["tokens"]["total"] == sum(map(sum, model.billed))


def orders(model, serve, sandbox):
    """Eight calls in one reply: as the model made them, as its next request lists them, and as their results come."""
    # smolagents sorts by call id. Ids are random, so eight come sorted once in 40,320 runs.
    cities = ["Oslo", "Lima", "Rome", "Baku", "Suva", "Bern", "Doha", "Apia"]
    model.script = [Turn(calls=[lookup(city) for city in cities]), Turn(calls=[final("Sunny.")])]
    report = sandbox.drive("smolagents", "tools", serve(policies=POLICIES).base_url())
    assert report.answers == ["Sunny."], report.error
    text = model.calls[1].text
    listed = sorted(cities, key=lambda city: text.index(f"'{city}'"))
    return cities, listed, sorted(cities, key=lambda city: text.index(f"It is sunny in {city}."))


def test_results_reach_the_model_in_the_order_in_which_its_history_lists_the_calls(model, serve, sandbox):
    _, listed, results = orders(model, serve, sandbox)
    assert results == listed


def test_results_reach_the_model_in_the_order_in_which_it_made_the_calls(model, serve, sandbox):
    made, _, results = orders(model, serve, sandbox)
    assert results == made

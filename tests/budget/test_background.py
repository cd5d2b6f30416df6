"""Background responses, which are charged when a poll finds them finished. The client is OpenAI's own."""

import asyncio
import json

import pytest
from aiohttp import web

from tests.budget.crowd import budget
from tests.support.agent import Agent
from tests.support.proxy import wait_until

QUEUED = {"id": "resp_1", "object": "response", "status": "queued", "background": True, "output": [], "usage": None}
USAGE = {"input_tokens": 10_000, "output_tokens": 1_000}


@pytest.fixture
def start(host, model):
    """Starts a proxy and its client. Each poll is answered with `ended`."""

    def start(ended, **limit):
        model.script = lambda request: web.json_response(QUEUED)
        model._other = lambda request: web.json_response(QUEUED | ended)
        proxy = host(policies=budget(**limit or {"usd": 5}))
        return proxy, Agent(proxy.base_url("s"), "responses").client.responses

    return start


@pytest.mark.parametrize(
    ("asked", "served", "right"),
    [("priority", "priority", 0.2), ("flex", None, 0.04), (None, "priority", 0.2), ("priority", "default", 0.08)],
)
def test_it_is_charged_once_at_the_tier_that_served_it(start, asked, served, right):
    proxy, responses = start({"status": "completed", "usage": USAGE, "service_tier": served})
    responses.create(model="gpt-5.5", input="Think.", background=True, service_tier=asked)
    assert (proxy.session("s")["usd"], proxy.session("s")["reserved"]["calls"]) == (0, 1)
    responses.retrieve("resp_1")
    responses.retrieve("resp_1")
    assert (proxy.session("s")["usd"], proxy.session("s")["reserved"]["calls"]) == (pytest.approx(right), 0)


@pytest.mark.parametrize(("action", "status"), [("cancel", "cancelled"), ("retrieve", "failed")])
def test_one_that_ends_with_no_usage_is_charged_for_its_time_and_frees_its_reservation(start, action, status):
    proxy, responses = start({"status": status})
    now = proxy.reservations.store.clock()
    proxy.reservations.store.clock = lambda: now
    responses.create(model="gpt-5", input="Think.", background=True)
    now += 10
    getattr(responses, action)("resp_1")
    session = proxy.session("s")
    assert (session["tokens"]["output"], session["estimated_calls"], session["reserved"]["calls"]) == (2_000, 1, 0)
    assert session["usd"] == pytest.approx(0.02, rel=0.01)


def test_a_poll_that_finds_it_running_charges_nothing(start):
    proxy, responses = start({"status": "in_progress"})
    responses.create(model="gpt-5", input="Think.", background=True)
    responses.retrieve("resp_1")
    assert (proxy.session("s")["usd"], proxy.session("s")["reserved"]["calls"]) == (0, 1)


@pytest.mark.parametrize("who_hangs_up", ["client", "provider"])
def test_one_whose_stream_was_dropped_is_charged_by_its_poll(start, model, who_hangs_up):
    async def stream(request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request.http)
        event = {"type": "response.created", "sequence_number": 0, "response": QUEUED}
        await response.write(f"event: response.created\ndata: {json.dumps(event)}\n\n".encode())
        await (asyncio.Event().wait() if who_hangs_up == "client" else asyncio.sleep(0))
        return response

    proxy, responses = start({"status": "completed", "usage": USAGE})
    model.script = stream
    with responses.create(model="gpt-5", input="Think.", background=True, stream=True) as events:
        name = next(events).response.id
    wait_until(lambda: proxy.reservations._live == set())
    responses.retrieve(name)
    assert (proxy.session("s")["usd"], proxy.session("s")["reserved"]["calls"]) == (pytest.approx(0.0225), 0)


def test_a_request_that_continues_it_counts_what_it_wrote(start, model):
    _, responses = start(
        {"status": "completed", "usage": {"input_tokens": 10, "output_tokens": 60_000}}, tokens=100_000
    )
    responses.create(model="gpt-5", input="Write.", background=True)
    responses.retrieve("resp_1")
    reply = responses.create(model="gpt-5", input="Go on.", previous_response_id="resp_1")
    assert "the token budget" in reply.output_text and len(model.calls) == 1

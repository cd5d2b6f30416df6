"""A store that the first release wrote must open whole in every later one. Migrate the store; leave the dump alone.

In it, under SETTINGS, each answered call cost 100 tokens of input, 30 of them cached, and 20 of output:
an inferred session of two calls, with a pinned note; `spent`, stopped after three; `halted`, with one call, a grant and
an operator's stop; and `cut`, whose proxy was killed during its only call. The team was granted 500 tokens.
"""

import contextlib
import json
import sqlite3
from pathlib import Path

import pytest

from checkrein.admin.operations import Operations
from checkrein.admin.search import Filters
from checkrein.config.load import Flags, load
from checkrein.server import service
from checkrein.store.journal import rebuild_totals
from checkrein.store.records import Session
from tests.faults.calls import call, connections, request_body, user
from tests.store.work import journal, read
from tests.support.model import ScriptedModel, Turn
from tests.support.proxy import settings_for

SETTINGS = {
    "keys": [{"name": "ci", "key": "caller-key", "team": "platform"}],
    "prices": {"*": {"input": 3, "cache_read": 1, "output": 10}},
    "journal": {"content": True},
    "policies": [
        {"use": f"{Path(__file__).with_name('noting.py')}:Noting", "name": "noting"},
        {"use": "budget", "calls": 3},
        {"use": "budget", "name": "team", "scope": "team", "window": "1d", "tokens": 10_000},
    ],
}
OPENING = [user("Count the sheep.")]
SECOND = [*OPENING, {"role": "assistant", "content": "Twelve sheep."}, user("And the lambs?")]

DUMPED = 1798191046
INFERRED = "ci:1a2ac89d84779fc955898273"
NOTE = "Remember 09e58d6ccbdb482889e02cdf3f7e0d8c."
RESPONSE = "resp_28354cdf4b2543e7952987ae"


@pytest.fixture
async def store(tmp_path, opened):
    with contextlib.closing(sqlite3.connect(tmp_path / "state.db")) as connection:
        connection.executescript(Path(__file__).with_name("format_1.sql").read_text())
    store = await opened(f"sqlite://{tmp_path}/state.db")
    store.clock = lambda: DUMPED
    return store


@pytest.fixture
async def proxy(store, tmp_path, monkeypatch):
    async def same_store(url):
        return store

    monkeypatch.setattr(service, "open_store", same_store)
    with ScriptedModel(Turn("Four lambs.", input=100, output=20)) as model:
        upstreams, config = [{"url": model.url, "api_key": "provider-key"}], tmp_path / "checkrein.yaml"
        config.write_text(json.dumps(settings_for(tmp_path, None, {**SETTINGS, "upstreams": upstreams})))
        running = service.Service(load(Flags(config=config)))
        running.model = model
        await running.start()
        yield running
        await running.close()


async def test_its_sessions_journals_contents_and_shared_spend_are_all_there(store):
    operations = Operations(store)
    sessions = (await operations.sessions(Filters()))["sessions"]
    assert [(s["id"], s["calls"], s["tokens"]["total"], s["usd"], s["stop_reason"]) for s in sessions] == [
        ("ci:cut", 0, 0, 0, None),
        ("ci:halted", 1, 120, 0.00044, "stopped_by_operator"),
        ("ci:spent", 3, 360, 0.00132, "call_budget_exceeded"),
        (INFERRED, 2, 240, 0.00088, None),
    ]
    assert sessions[1]["limits"] == {"calls": 4}
    for session in sessions:
        events = await journal(store, session["id"])
        assert len(events) == session["events"] > 0
        assert rebuild_totals(events) == (await read(store, session["id"], Session)).spent
    exported = await operations.export(INFERRED)
    assert [event["type"] for event in exported["events"]] == ["call", "usage", "edit", "call", "usage"]
    assert all(any(message["content"] in kept for kept in exported["contents"].values()) for message in SECOND)
    (budget,) = (await operations.budgets())["budgets"]
    assert (budget["subject"], budget["used"], budget["limit"]) == ("platform", 720, 10_500)


async def test_its_runs_go_on_with_their_sessions_pins_and_stops(proxy):
    async def ask(path, api, messages, **more):
        async with connections() as http:
            body, headers = request_body(api, messages) | more, {"Authorization": "Bearer caller-key"}
            return await call(http, f"{proxy.url}{path}/v1", api, body, headers=headers)

    third = await ask("", "chat", [*SECOND, SECOND[1], user("Are you sure?")])
    assert (third.session, third.text) == (INFERRED, "Four lambs.")
    assert NOTE in proxy.model.calls[0].text
    continued = await ask("", "responses", [user("Another.")], previous_response_id=RESPONSE)
    assert (continued.session, continued.headers["x-checkrein-stop"]) == ("ci:spent", "call_budget_exceeded")
    assert (await ask("/s/halted", "chat", OPENING)).headers["x-checkrein-stop"] == "stopped_by_operator"


async def test_the_reservation_of_its_last_call_comes_free(store, proxy):
    assert (await proxy.operations.session("ci:cut"))["reserved"]["calls"] == 1
    for seconds in (100, 200):
        store.clock = lambda seconds=seconds: DUMPED + seconds
        await proxy.reservations.reap()
    session, (budget,) = await proxy.operations.session("ci:cut"), (await proxy.operations.budgets())["budgets"]
    assert (session["estimated_calls"], session["reserved"]["calls"], budget["reserved"]) == (1, 0, 0)

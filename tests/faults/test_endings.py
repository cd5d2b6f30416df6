"""What is left when a proxy is killed, told to stop, or can't write."""

import asyncio
import threading

import pytest
from aiohttp import web

from tests.faults import outages
from tests.faults.calls import KINDS, TASK, ask, call, connections, request_body, until, user
from tests.support.model import ScriptedModel, Turn
from tests.support.proxy import ADMIN_TOKEN, Proxy, wait_until
from tests.support.services import RedisServer

REPLY = "One sheep, two sheep, three sheep."


def test_after_kill_9_every_answered_call_is_recorded_and_no_credential_is(tmp_path):
    secrets = {"caller": "ck-caller-8f3a91c2d7", "provider": "sk-provider-5be07d41aa", "cookie": "crumb-77c1e0b9"}
    headers = {"Authorization": f"Bearer {secrets['caller']}", "x-api-key": secrets["caller"]}
    headers["Cookie"] = secrets["cookie"]
    turn = Turn(REPLY, input=100, cached=30, output=20)
    with ScriptedModel([Turn(status=401), turn]) as model:
        settings = {
            "upstreams": [{"url": model.url, "api_key": secrets["provider"]}],
            "keys": [{"name": "ci", "key": secrets["caller"]}],
            "prices": {"*": {"input": 3, "cache_read": 1, "output": 10}},
            "journal": {"content": True},
            "log": {"level": "debug"},
        }
        with Proxy(tmp_path, **settings) as proxy:
            assert ask(proxy.base_url("night"), headers=headers).status == 401
            for api, stream in KINDS:
                assert ask(proxy.base_url("night"), api, stream=stream, headers=headers).text == REPLY
            counted = [proxy.metric("tokens_total", kind=kind) for kind in ("input", "cache_read", "output")]
            cost = proxy.metric("cost_usd_total")
            assert ask(proxy.base_url("last"), stream=True, headers=headers).answered
            proxy.kill()
            written = [path for path in tmp_path.rglob("*") if path.is_file() and path != proxy.config]
            stored = b"".join(path.read_bytes() for path in written)
            proxy.restart(kill=True)
            session, events = proxy.session("ci:night"), proxy.events("ci:night", "usage")
            assert proxy.session("ci:last")["tokens"]["total"] == 120
    assert counted == [6 * 70, 6 * 30, 6 * 20]
    assert session["tokens"]["total"] == sum(event["tokens"]["total"] for event in events) == sum(counted)
    assert [cost, session["usd"], sum(event["usd"] for event in events)] == pytest.approx([6 * 440e-6] * 3)
    assert REPLY.encode() in stored
    assert [secret for secret in (*secrets.values(), ADMIN_TOKEN) if secret.encode() in stored] == []


def test_a_call_whose_pricing_crashes_is_charged_as_lost(host, monkeypatch, caplog):
    monkeypatch.setattr("checkrein.pipeline.settle.charge_for", lambda *_: 1 / 0)
    proxy = host(lease=0.5)
    assert ask(proxy.base_url("night")).status == 500
    (event,) = wait_until(lambda: proxy.events("night", "usage"))
    assert (event["result"], proxy.session("night")["reserved"]["calls"]) == ("lost", 0)
    assert "internal_error" in caplog.messages
    caplog.clear()


def test_a_background_response_gives_up_on_a_store_that_hangs(host, model, monkeypatch):
    proxy, answers = host(), asyncio.Event()
    store = proxy.reservations.store
    commit, loop = store._commit, proxy._loop

    async def hanging(batch):
        if model.calls:
            await answers.wait()
        await commit(batch)

    monkeypatch.setattr(store, "_commit", hanging)
    monkeypatch.setattr("checkrein.budget.reservations.SETTLE_TIMEOUT", 0.05)
    queued = {"id": "resp_1", "object": "response", "status": "queued", "background": True, "output": []}
    model.script = lambda _: web.json_response(queued)
    try:
        question = {"model": "scripted", "input": TASK, "background": True}
        reply = proxy.http.post(f"{proxy.base_url('night')}/responses", json=question, timeout=20)
    finally:
        monkeypatch.undo()
        loop.call_soon_threadsafe(answers.set)
    assert (reply.status_code, reply.json()["error"]["code"]) == (503, "store_unavailable")
    assert proxy.session("night")["reserved"]["calls"] == 1


@pytest.fixture(
    params=[pytest.param("sqlite", marks=pytest.mark.slow), pytest.param("redis", marks=pytest.mark.services)]
)
def store(request, tmp_path):
    if request.param == "sqlite":
        yield f"sqlite://{tmp_path}/state.db"
    else:
        with RedisServer(tmp_path) as server:
            yield server.url


async def test_sigterm_during_50_streams_loses_no_reply_and_no_charge(tmp_path, store):
    gate, policies = threading.Event(), [{"use": "defaults"}, {"use": "budget", "tokens": 100_000}]
    with (
        ScriptedModel(Turn(REPLY, input=100, output=20, chunks=10, gap=0.02, gate=gate)) as model,
        Proxy(tmp_path, model.url, store=store, policies=policies) as proxy,
    ):
        async with connections() as http:
            apis = [KINDS[number % len(KINDS)][0] for number in range(50)]
            bodies = [(api, request_body(api, [user(TASK)], stream=True)) for api in apis]
            streams = asyncio.gather(*(call(http, proxy.base_url("night"), *body) for body in bodies))
            await until(lambda: len(model.calls) == 50)
            proxy.process.terminate()
            await until(lambda: "shutting_down" in proxy.log)
            late = await call(http, proxy.base_url("night"), *bodies[0])
            gate.set()
            results = await streams
        assert proxy.process.wait(30) == 0
        session = proxy.restart().session("night")
    assert (late.status, late.headers["x-should-retry"]) == (503, "true")
    assert [(result.answered, result.text) for result in results] == [(True, REPLY)] * 50
    assert (session["calls"], session["tokens"]["total"], session["estimated_calls"]) == (50, 50 * 120, 0)
    assert not any(session["reserved"].values())


@pytest.mark.slow
async def test_a_stream_that_outlasts_the_shutdown_grace_is_charged_as_abandoned(tmp_path):
    with (
        ScriptedModel(Turn(REPLY, gate=threading.Event())) as model,
        Proxy(tmp_path, model.url, shutdown_grace=0.1) as proxy,
    ):
        asking = asyncio.create_task(asyncio.to_thread(ask, proxy.base_url("night"), stream=True))
        await until(lambda: model.calls)
        proxy.restart()
        assert not (await asking).answered
        (event,) = proxy.events("night", "usage")
        assert (event["result"], event["calls"], proxy.session("night")["reserved"]["calls"]) == ("abandoned", 1, 0)


@pytest.mark.slow
@outages.needs_prlimit
async def test_on_a_full_disk_no_call_begins_and_no_reply_ends_until_it_is_recorded(tmp_path):
    gate = threading.Event()
    with ScriptedModel(Turn(REPLY, input=100, output=20, gate=gate)) as model, Proxy(tmp_path, model.url) as proxy:
        asking = asyncio.create_task(asyncio.to_thread(ask, proxy.base_url("night"), stream=True))
        await until(lambda: model.calls)
        with outages.files_cannot_grow(proxy):
            gate.set()
            await until(lambda: "store_unavailable" in proxy.log)
            refused = await asyncio.to_thread(ask, proxy.base_url("night"))
            assert (refused.status, len(model.calls), asking.done()) == (503, 1, False)
            assert proxy.http.get(f"{proxy.url}/readyz").status_code == 503
        assert (await asking).answered
        assert proxy.session("night")["tokens"]["total"] == 120
        assert proxy.http.get(f"{proxy.url}/readyz").status_code == 200

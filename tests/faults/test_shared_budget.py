"""64 clients on one hard budget, against a slow model: on one proxy, and on three replicas while things break."""

import asyncio
import threading

import pytest

from tests.faults import outages
from tests.faults.audit import read_records, tokens, total
from tests.faults.calls import KINDS, TASK, ask, call, connections, request_body, spend_until_stopped, until, user
from tests.support.model import ScriptedModel, Turn
from tests.support.proxy import Proxy, wait_until
from tests.support.services import RedisServer

BUDGET = 100_000
POLICIES = [{"use": "defaults"}, {"use": "budget", "scope": "global", "tokens": BUDGET}]


def slow_model(request):
    """It counts input in its own way, which the proxy has to learn. 64 calls at once could cost more than BUDGET."""
    return Turn("So many sheep.", output=100 + request.number * 37 % 1_400, delay=0.2)


def billed(model):
    return sum(map(sum, model.billed))


@pytest.mark.slow
@pytest.mark.parametrize(("unit", "limit"), [("tokens", BUDGET), ("usd", BUDGET / 10**6)])
def test_64_clients_of_one_session_spend_between_90_and_100_percent_of_its_budget(tmp_path, unit, limit):
    settings = {"policies": [{"use": "budget", unit: limit}], "prices": {"*": {"input": 1, "output": 1}}}
    with ScriptedModel(slow_model) as model, Proxy(tmp_path, model.url, **settings) as proxy:
        results = asyncio.run(spend_until_stopped([proxy.base_url("crowd")], output=1_500))
        session = proxy.session("crowd")
    print(f"spent {billed(model)} of {BUDGET} in {len(model.billed)} calls")
    assert all(result.answered for result in results)
    assert 0.9 * BUDGET <= billed(model) <= BUDGET
    assert (session["tokens"]["total"], session["reserved"]["tokens"]) == (billed(model), 0)


@pytest.fixture
def server(tmp_path):
    with RedisServer(tmp_path) as started:
        yield started


@pytest.mark.services
def test_three_replicas_spend_between_90_and_100_percent_of_one_budget(tmp_path, server):
    with (
        ScriptedModel(slow_model) as model,
        outages.replicas(tmp_path, model, 3, store=server.url, policies=POLICIES) as proxies,
    ):
        results = asyncio.run(spend_until_stopped([proxy.base_url() for proxy in proxies], output=1_500))
        (budget,) = proxies[0].admin("/budgets")["budgets"]
        counted = [proxy.metric("tokens_total") for proxy in proxies]
    print(f"spent {billed(model)} of {BUDGET} in {len(model.billed)} calls; by replica: {counted}")
    assert all(result.answered for result in results)
    assert 0.9 * BUDGET <= billed(model) <= BUDGET
    assert (budget["used"], sum(counted), budget["reserved"]) == (billed(model), billed(model), 0)
    assert all(counted)


@pytest.mark.services
async def test_the_reservations_of_a_killed_replica_come_free_and_the_others_go_on(tmp_path, server):
    def script(request):
        return Turn(delay=60) if "doomed" in request.text else slow_model(request)

    with (
        ScriptedModel(script) as model,
        outages.replicas(tmp_path, model, 3, store=server.url, policies=POLICIES, lease=2) as proxies,
    ):
        async with connections() as http:
            # They hold over a third of the budget, so 90% can be spent only if that comes free.
            bodies = [(api, request_body(api, [user("doomed")], stream=s, output=6_000)) for api, s in KINDS]
            doomed = asyncio.gather(*(call(http, proxies[2].base_url(), *body) for body in bodies))
            await until(lambda: len(model.calls) == len(KINDS))
            spending = asyncio.create_task(spend_until_stopped([p.base_url() for p in proxies], output=1_500))
            await until(lambda: len(model.billed) >= 10)
            proxies[2].kill()
            assert not any(result.answered for result in await doomed)
            await spending
        records = read_records(proxies[0])
    lost, budget = [event for event in records.usage if event["result"] == "lost"], records.budgets["budget"]
    print(f"{budget['used']} of {BUDGET} recorded, {len(lost)} calls lost; the model billed {billed(model)}")
    assert len(lost) >= len(KINDS)
    assert 0.9 * BUDGET <= budget["used"] <= BUDGET
    assert (budget["used"], budget["reserved"]) == (tokens(total(records.usage)), 0)


@pytest.mark.services
async def test_while_redis_is_down_nothing_is_spent_and_afterwards_work_goes_on(tmp_path, server):
    gate = threading.Event()

    def script(request):
        return Turn("So many sheep.", input=100, output=20, gate=gate if "long" in request.text else None)

    def refusals():
        return [ask(proxy.base_url(), api, stream=stream) for proxy in proxies for api, stream in KINDS]

    with (
        ScriptedModel(script) as model,
        outages.replicas(tmp_path, model, 3, store=server.url, policies=POLICIES, lease=3) as proxies,
    ):
        body = request_body("chat", [user(f"A long one. {TASK}")], stream=True)
        async with connections() as http:
            in_flight = asyncio.gather(*(call(http, proxy.base_url(), "chat", body) for proxy in proxies))
            await until(lambda: len(model.calls) == 3)
            with outages.redis_killed(server):
                refused = await asyncio.to_thread(refusals)
                assert {(result.status, b"store_unavailable" in result.raw) for result in refused} == {(503, True)}
                assert {proxy.http.get(f"{proxy.url}/readyz").status_code for proxy in proxies} == {503}
                await asyncio.sleep(3)  # The leases run out, and nobody can renew them.
                assert len(model.calls) == 3
            wait_until(lambda: all("store_available" in proxy.log for proxy in proxies))
            gate.set()
            assert all(result.answered for result in await in_flight)
            assert all([(await call(http, proxy.base_url(), "chat", body)).answered for proxy in proxies])
        records = read_records(proxies[0])
    assert [event["result"] for event in records.usage if event["charge"]] == ["ok"] * 6
    assert (records.budgets["budget"]["used"], records.budgets["budget"]["reserved"]) == (6 * 120, 0)

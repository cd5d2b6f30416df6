"""Calls whose end the client or the proxy did not see, judged by a scripted provider's bill."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import pytest
from aiohttp import web

from tests.budget.crowd import assert_held, at_once, budget, chat, task, until_stopped
from tests.support.billing import HOUSE_PRICES, BilledTurn, BillingProvider, words
from tests.support.proxy import Proxy, wait_until


def held_until(gate, turn):
    async def script(request):
        while not gate.is_set():
            await asyncio.sleep(0.01)
        return turn

    return script


def settled(proxy, name="s"):
    wait_until(lambda: proxy.session(name)["calls"] and not proxy.session(name)["reserved"]["calls"])
    return proxy.session(name)


def give_up_on(proxy, model, body, key="one"):
    """Sends an unstreamed call, and hangs up once the provider has it."""

    async def send():
        async with httpx.AsyncClient(trust_env=False, verify=False) as http:
            url, before = f"{proxy.base_url('s')}/chat/completions", len(model.calls)
            sending = asyncio.create_task(http.post(url, json=body, headers={"Authorization": f"Bearer {key}"}))
            await asyncio.to_thread(wait_until, lambda: len(model.calls) > before)
            sending.cancel()
            await asyncio.wait([sending])

    asyncio.run(send())


@pytest.mark.slow
def test_a_client_that_times_out_and_retries_pays_once_for_each_reply(host, model):
    model.script = provider = BillingProvider(BilledTurn("Done.", hidden=30_000, speed=40_000))
    proxy = host(policies=budget(usd=1))
    client = openai.OpenAI(base_url=proxy.base_url("s"), api_key="test", timeout=0.4, max_retries=8)
    said = []
    while not said or said[-1] == "Done.":
        reply = client.chat.completions.create(**chat("gpt-5", task(0, len(said))))
        said.append(reply.choices[0].message.content)
    assert said[:3] == ["Done."] * 3 and len(provider.bills) == 4
    assert_held(provider.usd, 1, least=0.9)
    assert settled(proxy)["usd"] == pytest.approx(provider.usd)


def test_an_abandoned_call_is_charged_as_reported_and_its_reply_is_kept_for_its_own_caller(host, model):
    gate = threading.Event()
    model.script = provider = BillingProvider(held_until(gate, BilledTurn("Done.", hidden=30_000)))
    proxy, body = host(policies=budget(usd=5)), chat("gpt-5", task(0, 0))
    give_up_on(proxy, model, body)
    proxy.sessions()  # By the time that this is answered, the proxy has seen the connection close.
    gate.set()
    session = settled(proxy)
    assert (session["usd"], session["estimated_calls"]) == (pytest.approx(provider.usd), 0)

    def ask(key):
        url = f"{proxy.base_url('s')}/chat/completions"
        assert "Done." in proxy.http.post(url, json=body, headers={"Authorization": f"Bearer {key}"}).text
        return len(provider.bills)

    assert [ask("another"), ask("one"), ask("one")] == [2, 2, 3]


def test_an_abandoned_call_to_a_free_model_is_cancelled(host, model):
    model.script = held_until(threading.Event(), None)
    proxy = host(upstreams=[{"url": model.url, "provider": "ollama"}], policies=budget(usd=1))
    give_up_on(proxy, model, chat("qwen3:8b", "Hi."))
    wait_until(lambda: model.hangups == 1)


def close_a_stream(proxy, body, when):
    with proxy.http.stream("POST", f"{proxy.base_url('s')}/chat/completions", json=body | {"stream": True}):
        when()


def test_a_stream_that_is_closed_while_the_model_reasons_is_charged_for_that_time(host, model):
    model.script = provider = BillingProvider(BilledTurn("Done.", hidden=100_000, speed=150))
    proxy = host(policies=budget(usd=5))
    close_a_stream(proxy, chat("gpt-5", task(0, 0)), lambda: threading.Event().wait(0.6))
    session, (bill,) = settled(proxy), provider.bills
    wait_until(lambda: bill.has_ended)
    # The reservation was for 128,000.
    assert 90 <= bill.output <= session["tokens"]["output"] < 5_000 and session["estimated_calls"] == 1


def test_the_input_of_a_call_that_broke_off_is_charged_at_its_cautious_figure(host, model):
    model.script = provider = BillingProvider(BilledTurn(words(5), breaks=True), drift=1.35)
    proxy = host(prices=HOUSE_PRICES, policies=budget(usd=0.1))
    until_stopped(proxy.base_url("s"), 1, lambda *call: chat("house", task(*call, 2_000), max_tokens=10))
    assert_held(provider.usd, 0.1)


@pytest.mark.parametrize("stream", [False, True])
def test_a_connection_that_breaks_before_the_reply_is_whole_is_charged(host, model, stream):
    model.script = provider = BillingProvider(BilledTurn(words(5), breaks=True))
    proxy = host(policies=budget(usd=0.05))
    until_stopped(proxy.base_url("s"), 1, lambda *call: chat("gpt-5", task(*call, 5_000), stream=stream))
    assert_held(provider.usd, 0.05)
    assert settled(proxy)["estimated_calls"] == len(provider.bills)


@pytest.mark.parametrize(
    ("status", "is_late", "calls"), [(504, True, 1), (524, True, 1), (504, False, 0), (429, True, 0)]
)
def test_a_call_that_a_gateway_gave_up_on_is_charged(host, model, monkeypatch, status, is_late, calls):
    async def gateway(request):
        await asyncio.sleep(0.05)
        return web.Response(status=status, text="<html>No answer</html>")

    monkeypatch.setattr("checkrein.pipeline.charges.GATEWAY_TIMEOUT_SECONDS", 0.05 if is_late else 3_600)
    model.script, proxy = gateway, host(policies=budget(usd=5))
    (result,) = at_once(proxy.base_url("s"), [chat("gpt-5", task(0, 0, 1_000))])
    session = proxy.session("s")
    assert (result.status, session["estimated_calls"]) == (status, calls)
    assert (session["tokens"]["input"] >= 1_000, session["tokens"]["output"] >= 10) == (bool(calls), bool(calls))


@pytest.mark.slow
@pytest.mark.parametrize("stream", [False, True])
def test_a_reasoning_model_whose_reply_has_no_usage_is_charged_for_its_silence(host, model, stream):
    model.script = provider = BillingProvider(BilledTurn("Done.", hidden=60, speed=150, usage=False))
    proxy = host(policies=budget(usd=5))
    at_once(proxy.base_url("s"), [chat("gpt-5", task(0, 0), stream=stream)])
    assert 60 <= provider.bills[0].output <= settled(proxy)["tokens"]["output"] < 5_000


@pytest.mark.slow
def test_calls_that_die_with_their_process_are_charged_their_reservations(tmp_path, model):
    model.script = provider = BillingProvider(BilledTurn("Done.", hidden=19_990, delay=60))

    def body(*call):
        return chat("gpt-5", task(*call), max_completion_tokens=20_000)

    with Proxy(tmp_path, model.url, policies=budget(usd=1), lease=1) as proxy, ThreadPoolExecutor() as pool:
        pool.submit(at_once, proxy.base_url("s"), [body(agent, "lost") for agent in range(4)])
        wait_until(lambda: len(provider.bills) == 4)
        proxy.restart(kill=True)
        provider.script = BilledTurn("Done.", hidden=19_990)
        until_stopped(proxy.base_url("s"), 4, body)
        assert_held(provider.usd, 1, least=0.9)
        assert settled(proxy)["estimated_calls"] == 4

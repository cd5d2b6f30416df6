"""The official clients, through a real proxy with `litellm:` upstreams, to servers in the providers' own formats."""

import asyncio
import signal

import anthropic
import openai
import pytest
import pytest_asyncio

from tests.support.providers import KEY, Provider, Turn
from tests.support.proxy import Proxy, wait_until
from tests.support.translated import HEARERS, MODELS, PATHS, opening

# One proxy serves the module, because it takes seconds to import LiteLLM.
pytestmark = [pytest.mark.slow, pytest.mark.asyncio(loop_scope="module")]

NAMES = ("bedrock", "gemini", "azure")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def provider():
    async with Provider() as running:
        yield running


@pytest.fixture(scope="module")
def proxy(provider, tmp_path_factory):
    with Proxy(
        tmp_path_factory.mktemp("translated"),
        env={"AWS_EC2_METADATA_DISABLED": "true"},
        upstreams=[{"name": name, "litellm": provider.arguments(name), "models": [f"{name}/*"]} for name in NAMES],
        aliases={"fast": MODELS["bedrock"]},
        prices={"*": {"input": 1.0, "output": 4.0, "cache_read": 0.1, "cache_write": 1.25}},
        policies=[{"use": "defaults"}, {"use": "budget", "tokens": 1000}],
    ) as running:
        yield running
    assert KEY not in running.log


def play(provider, *turns):
    provider.turns, provider.requests, provider.hung_up = list(turns), [], asyncio.Event()


def client_for(proxy, api, session):
    if api == "messages":
        return anthropic.AsyncAnthropic(base_url=f"{proxy.url}/s/{session}", api_key="clients-own", max_retries=0)
    return openai.AsyncOpenAI(base_url=proxy.base_url(session), api_key="clients-own", max_retries=0)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("api", PATHS)
async def test_a_tool_run_streams_is_charged_as_billed_and_is_stopped(proxy, provider, name, api):
    written = 20 if name == "bedrock" else 0
    bill = {"input": 220 - written, "cache_read": 30, "cache_write": written, "output": 50}
    play(provider, *(Turn(calls=(("weather", {"city": city}),), **bill) for city in "ABCD"))
    request, session = {"model": MODELS[name]} | opening(api), f"run-{name}-{api}"

    async with client_for(proxy, api, session) as client:
        # Three calls of 300 tokens leave 100, too few for the input of a fourth.
        for city in "ABC":
            heard = await HEARERS[api](client, True, request)
            assert (heard.calls, heard.usage) == ([("weather", {"city": city})], (250, 30, written, 50))
            request |= heard.following
        stop = await HEARERS[api](client, True, request)

    assert ("token budget" in stop.text, stop.calls, len(provider.requests)) == (True, [], 3)
    assert "clients-own" not in str(provider.requests)
    recorded = proxy.session(session)
    assert (recorded["state"], recorded["stop_reason"], recorded["calls"]) == ("stopped", "token_budget_exceeded", 3)
    assert [recorded["tokens"][kind] for kind in ("input", "output", "total")] == [750, 150, 900]
    assert recorded["usd"] == pytest.approx(3 * (bill["input"] + 30 * 0.1 + written * 1.25 + 50 * 4) / 1e6)


@pytest.mark.parametrize("api", PATHS)
async def test_a_providers_error_keeps_its_status_and_costs_nothing(proxy, provider, api):
    play(provider, Turn(status=429))
    async with client_for(proxy, api, f"error-{api}") as client:
        with pytest.raises((openai.RateLimitError, anthropic.RateLimitError), match="The provider says no"):
            await HEARERS[api](client, True, {"model": MODELS["gemini"]} | opening(api))
    assert proxy.session(f"error-{api}")["tokens"]["total"] == 0


@pytest.mark.parametrize("api", PATHS)
async def test_a_client_that_leaves_ends_the_call_and_is_charged_its_input(proxy, provider, api):
    play(provider, Turn(fault="hang"))
    session = f"left-{api}"
    async with client_for(proxy, api, session) as client:
        create = (client.chat.completions if api == "chat" else getattr(client, api)).create
        async with await create(model=MODELS["bedrock"], stream=True, **opening(api)) as events:
            async for event in events:
                if "there." in event.model_dump_json():
                    break
    await provider.hung_up.wait()
    wait_until(lambda: proxy.session(session)["tokens"]["total"])
    tokens = proxy.session(session)["tokens"]
    assert min(tokens["input"], tokens["output"]) > 0


@pytest.mark.parametrize("api", ["chat", "messages"])
async def test_the_models_that_have_a_name_are_listed(proxy, api):
    async with client_for(proxy, api, "listing") as client:
        assert [model.id async for model in client.models.list()] == ["fast"]


async def test_a_stream_that_began_after_a_reload_outlives_one_from_before_it(proxy, provider):
    gates = asyncio.Event(), asyncio.Event()
    play(provider, *(Turn(gate=gate) for gate in gates))

    async def text(stream):
        return "".join([chunk.choices[0].delta.content or "" async for chunk in stream if chunk.choices])

    async with client_for(proxy, "chat", "two-streams") as client:
        request = {"model": MODELS["gemini"], "stream": True} | opening("chat") | {"max_completion_tokens": 50}
        first = await client.chat.completions.create(**request)
        reloads = proxy.log.count("reloaded")
        proxy.process.send_signal(signal.SIGHUP)
        wait_until(lambda: proxy.log.count("reloaded") > reloads)
        second = await client.chat.completions.create(**request)
        gates[0].set()
        assert await text(first) == "Hello there."
        await asyncio.sleep(0.5)  # The old configuration closes once it is idle.
        gates[1].set()
        assert await asyncio.wait_for(text(second), 20) == "Hello there."

"""What differs between providers behind a `litellm:` upstream: templates, reasoning, bills and certificates."""

import asyncio
import json

import pytest

from checkrein.config.settings import Settings
from checkrein.errors import ProxyError, SetupError
from checkrein.upstream.interface import UpstreamRequest
from checkrein.upstream.routing import choose, connect
from checkrein.wire import APIS
from tests.support.providers import Provider, Turn
from tests.support.translated import CALLS, MODELS, PATHS, Link, drain, events_in, hear, linked, make_upstream
from tests.upstream.sockets import server_context

pytestmark = pytest.mark.slow

streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def said(role, text):
    return {"role": role, "content": text}


SPOKEN = [said("user", "U1"), said("assistant", "A")]
MANY_SYSTEM_MESSAGES = {
    "chat": {
        "messages": [said("system", "S1"), said("developer", "S2"), *SPOKEN, said("system", "S3"), said("user", "U2")]
    },
    "responses": {
        "instructions": "S1",
        "input": [said("developer", "S2"), *SPOKEN, said("developer", "S3"), said("user", "U2")],
    },
    "messages": {
        "system": [{"type": "text", "text": "S1", "cache_control": {"type": "ephemeral"}}],
        "messages": [said("system", "S2"), *SPOKEN, said("system", "S3"), said("user", "U2")],
    },
}


@pytest.mark.parametrize("api", PATHS)
@pytest.mark.parametrize("name", ["hosted_vllm", "openai"])
async def test_a_server_with_a_chat_template_gets_one_system_message_and_alternating_roles(name, api):
    async with linked(name) as link:
        await drain(await link.send(api, model=f"{name}/qwen3", **MANY_SYSTEM_MESSAGES[api]))
    first, second, third, last = link.sent["messages"]
    assert (first, second, last) == (said("system", "S1\n\nS2"), said("user", "U1"), said("user", "S3\n\nU2"))
    assert third["role"] == "assistant"


async def test_a_provider_that_takes_system_messages_anywhere_gets_them_as_they_were():
    async with linked("azure") as link:
        await drain(await link.send("responses", **MANY_SYSTEM_MESSAGES["responses"]))
    assert [each["content"] for each in link.sent["messages"] if each["role"] == "system"] == ["S1", "S2", "S3"]


@streamed_or_not
@pytest.mark.parametrize("api", PATHS)
@pytest.mark.parametrize("model", ["deepseek/deepseek-reasoner", "hosted_vllm/qwen3"])
async def test_unsigned_reasoning_gets_back_to_the_model_that_wrote_it(model, api, stream):
    async with linked(model.partition("/")[0], Turn(thought="Oslo first.", calls=CALLS)) as link:
        link.model = model
        heard = await hear(link, api, stream)
        await drain(await link.send(api, **heard.following))
    assert [each.get("reasoning_content") for each in link.sent["messages"] if "tool_calls" in each] == ["Oslo first."]


@pytest.mark.parametrize("name", MODELS)
async def test_unsigned_reasoning_is_kept_from_providers_that_refuse_it(name):
    turn = [{"type": "thinking", "thinking": "Oslo first.", "signature": ""}, {"type": "text", "text": "A"}]
    async with linked(name) as link:
        await drain(await link.send("messages", messages=[SPOKEN[0], said("assistant", turn), said("user", "U2")]))
    assert "Oslo first." not in json.dumps(link.sent)


async def billed(link, api, stream):
    """The bill as the proxy itself reads it from the translated reply."""
    body = await drain(await link.send(api, stream=stream))
    reader = APIS[api].reader()
    for event in events_in(body):
        reader.take(event)
    (usage,) = (reader.parsed() if stream else APIS[api].read(json.loads(body))).bill
    return usage


@streamed_or_not
@pytest.mark.parametrize("api", PATHS)
async def test_anthropics_billing_details_are_carried(api, stream):
    more = {"server_tool_use": {"web_search_requests": 3}, "inference_geo": "us", "speed": "fast"}
    async with linked("anthropic", Turn(cache_write=70, long_cache_write=50, more_usage=more)) as link:
        usage = await billed(link, api, stream)
    assert (usage.cache_write, usage.long_cache_write, usage.region, usage.speed) == (70, 50, "us", "fast")
    assert (usage.tool_uses, usage.stated_usd) == ({"web_search": 3}, None)


@streamed_or_not
@pytest.mark.parametrize("api", PATHS)
async def test_a_stated_cost_is_carried(api, stream):
    more = {"cost": 0.01, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.08}}
    async with linked("openrouter", Turn(more_usage=more)) as link:
        link.model = "openrouter/kimi"
        assert (await billed(link, api, stream)).stated_usd == pytest.approx(0.09)


@streamed_or_not
@pytest.mark.parametrize("api", ["chat", "responses"])
async def test_audio_and_reasoning_tokens_are_carried(api, stream):
    more = {
        "prompt_tokens_details": {"audio_tokens": 60},
        "completion_tokens_details": {"audio_tokens": 7, "reasoning_tokens": 5},
    }
    async with linked("azure", Turn(more_usage=more)) as link:
        usage = await billed(link, api, stream)
    assert (usage.audio_input, usage.audio_output, usage.reasoning, usage.stated_usd) == (60, 7, 5, None)


@pytest.mark.parametrize("name", MODELS)
async def test_a_reset_after_the_request_arrived_is_not_called_unreachable(name):
    async with linked(name, Turn(fault="reset")) as link:
        assert ((await link.refusal("chat")).code, len(link.provider.requests)) == ("upstream_broke", 1)


@pytest.mark.parametrize("name", MODELS)
async def test_a_stream_outlives_the_upstream_of_the_configuration_before(name):
    gate = asyncio.Event()
    async with linked(name, Turn(), Turn(gate=gate), Turn()) as old:
        await drain(await old.send("chat", stream=True))
        new = Link(old.provider, make_upstream(old.provider.arguments(name), [f"{name}/*"]), old.model)
        try:
            response = await new.send("chat", stream=True)
            await old.upstream.close()
            gate.set()
            assert (await asyncio.wait_for(drain(response), 20)).endswith(b"[DONE]\n\n")
            assert (await new.send("chat")).status == 200
        finally:
            await new.upstream.close()


@pytest.mark.parametrize("name", MODELS)
async def test_a_private_authority_is_named_in_the_error_and_then_trusted(name, certificate):
    async with Provider(tls=server_context(certificate)) as provider:

        def link(**more):
            entry = {"litellm": provider.arguments(name), "models": [f"{name}/*"], **more}
            return Link(provider, connect(Settings(upstreams=[entry]), ())[0].upstream, MODELS[name])

        distrustful = link()
        try:
            error = await distrustful.refusal("chat")
            with pytest.raises(SetupError, match="Restart"):
                link(ca_file=certificate)
        finally:
            await distrustful.upstream.close()
        assert (error.code, "`ca_file`" in error.message) == ("upstream_unreachable", True)
        trusting = link(ca_file=certificate)
        try:
            assert (await trusting.send("chat")).status == 200
        finally:
            await trusting.upstream.close()


async def test_a_model_call_under_a_prefix_is_translated():
    async with linked("azure") as link:
        assert (await link.send("chat", path="/openai/deployments/x/chat/completions")).status == 200


async def test_geminis_api_is_refused_in_plain_words():
    async with Provider() as provider:
        routes = connect(Settings(upstreams=[{"litellm": provider.arguments("gemini"), "models": ["gemini/*"]}]), ())
        request = UpstreamRequest("gemini", "/v1beta/models/x:generateContent", b"{}", MODELS["gemini"])
        with pytest.raises(ProxyError, match="Gemini's API") as routed:
            await choose(routes, "gemini", request.model).upstream.send(request)
        with pytest.raises(ProxyError, match="Gemini's API") as sent:
            await routes[0].upstream.send(request)
    assert {(each.value.status, each.value.code) for each in (routed, sent)} == {(400, "not_translatable")}

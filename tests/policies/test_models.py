import pytest

from checkrein.testing import run, user
from checkrein_policies.models import Models
from tests.support.agent import ERRORS, Agent
from tests.support.model import ScriptedModel, Turn


@pytest.mark.parametrize(
    ("settings", "model", "is_refused"),
    [
        ({"allow": ["gpt-4o*"]}, "gpt-4o-mini", False),
        ({"allow": ["gpt-4o*"]}, "gpt-5", True),
        ({"allow": "gpt-4o"}, "elsewhere/gpt-4o", True),
        ({"allow": []}, "gpt-4o", True),
        ({"allow": ["gpt-*"], "deny": ["*-pro"]}, "gpt-5-pro", True),
        ({"deny": ["gpt-5"]}, "gpt-5-mini", False),
        ({"deny": ["gpt-5"]}, "GPT-5", True),
        ({"deny": ["gpt-5"]}, "openrouter/openai/gpt-5:nitro", True),
        ({"deny": ["claude-opus-*"]}, "us.anthropic.claude-opus-4-1-v1:0", True),
        ({"deny": ["gpt-5"]}, "", True),
    ],
)
def test_a_model_is_refused_by_the_lists(settings, model, is_refused):
    result = run(Models(**settings), [user("Hi.")], model=model)
    assert (result.refusal and result.refusal.code) == ("model_not_allowed" if is_refused else None)
    assert (result.forwarded is None) == is_refused


def test_it_needs_a_list():
    with pytest.raises(ValueError, match="refuses nothing"):
        Models()


def test_a_refusal_is_a_403_and_no_stop(host, model, way):
    proxy = host(aliases={"best": "gpt-5"}, policies=[{"use": "models", "deny": ["gpt-5"]}])
    with pytest.raises(ERRORS, match="not allowed") as refusal:
        Agent(proxy.base_url("s"), *way, model="best").hear("Hi.").call()
    assert refusal.value.status_code == 403 and not model.calls
    assert [event["code"] for event in proxy.events("s", "refusal")] == ["model_not_allowed"]
    assert proxy.session("s")["state"] == "active"
    assert Agent(proxy.base_url("s"), *way).hear("Hi.").call().text == "Hello."


def test_an_alias_is_judged_by_the_model_behind_it(host):
    proxy = host(aliases={"cheap": "gpt-4o-mini"}, policies=[{"use": "models", "allow": ["gpt-4o-mini"]}])
    assert Agent(proxy.base_url(), model="cheap").hear("Hi.").call().text == "Hello."


def test_other_routes_are_judged_too(host, model):
    client = Agent(host(policies=[{"use": "models", "allow": ["gpt-4o"]}]).base_url()).client
    with pytest.raises(ERRORS, match="not allowed"):
        client.embeddings.create(model="text-embedding-3-large", input="a")
    assert not model.requests and client.models.list().data


def test_another_route_that_leaves_the_model_to_the_server_is_refused(host, model):
    client = Agent(host(policies=[{"use": "models", "allow": ["gpt-4o"]}]).base_url()).client
    with pytest.raises(ERRORS, match="not allowed"):
        client.images.generate(prompt="A cat.")
    assert not model.requests


def test_a_fallback_that_is_not_allowed_is_passed_over(host, model):
    model.script = Turn(status=500)
    with ScriptedModel() as spare:
        fallbacks = [{"upstream": "spare", "model": "gpt-5"}, {"upstream": "spare", "model": "gpt-4o-mini"}]
        upstreams = [{"url": model.url, "fallbacks": fallbacks}, {"name": "spare", "url": spare.url}]
        proxy = host(upstreams=upstreams, policies=[{"use": "models", "deny": ["gpt-5"]}])
        assert Agent(proxy.base_url()).hear("Hi.").call().text == "Hello."
    assert [call.model for call in spare.calls] == ["gpt-4o-mini"]

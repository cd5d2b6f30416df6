"""An API is known by the end of the path and by the body, so Azure's routes and other prefixes are guarded."""

import openai
import pytest
from aiohttp import web

from tests.support.agent import Agent
from tests.support.model import Turn
from tests.wire.traffic import PATHS, question, streamed_or_not, worded

DEPLOYMENT = "/openai/deployments/prod/chat/completions"


def azure(proxy, api="chat", stream=False, **options):
    agent = Agent(proxy.base_url(), api, stream, model="prod")
    agent.client = openai.AzureOpenAI(
        azure_endpoint=proxy.base_url("s").removesuffix("/v1"),
        api_key="clients-key",
        api_version="2025-04-01-preview",
        max_retries=0,
        http_client=agent.client._client,
        **options,
    )
    return agent.hear("Find it.")


def searching(request):
    return Turn(calls=[("search", {"page": request.number})])


@streamed_or_not
@pytest.mark.parametrize(("api", "path"), [("chat", DEPLOYMENT), ("responses", "/openai/responses")])
def test_azures_client_is_charged_and_stopped(host, model, api, path, stream):
    model.script = searching
    proxy = host(upstreams=[{"url": model.url.removesuffix("/v1")}], policies=[{"use": "budget", "calls": 3}])
    assert azure(proxy, api, stream).run().text.startswith("Stopped: ")
    sent = [(call.http.path_qs, call.headers["api-key"]) for call in model.requests]
    assert sent == [(f"{path}?api-version=2025-04-01-preview", "clients-key")] * 3
    assert proxy.session("s")["tokens"]["total"] == sum(map(sum, model.billed)) > 0


def test_a_held_key_goes_in_azures_header_and_an_alias_changes_the_deployment(host, model):
    proxy = host(upstreams=[{"url": model.url, "api_key": "held-key"}], aliases={"prod": "other"})
    azure(proxy).call()
    (call,) = model.calls
    assert (call.path, call.headers["api-key"]) == (DEPLOYMENT.replace("prod", "other"), "held-key")
    assert "Authorization" not in call.headers


@pytest.mark.parametrize(("prices", "usd"), [({}, 30 * 2.5 + 12 * 10), ({"prod": {"input": 1, "output": 2}}, 30 + 24)])
def test_a_deployment_is_priced_by_its_own_price_or_by_the_model_that_its_reply_names(host, model, prices, usd):
    model.script = lambda _: web.json_response({**worded("chat").whole(), "model": "gpt-4o-2024-08-06"})
    proxy = host(
        upstreams=[{"url": model.url, "provider": "azure"}], prices=prices, policies=[{"use": "budget", "usd": 5}]
    )
    assert azure(proxy).call().text == "Paris is the capital."
    assert proxy.session("s")["usd"] == pytest.approx(usd / 1e6)


@pytest.mark.parametrize(
    ("api", "prefix"), [("chat", "/openai/v1"), ("responses", "/openai/v1"), ("messages", "/anthropic/v1")]
)
@pytest.mark.parametrize("url_has_it", [False, True])
def test_a_prefix_is_forwarded_once_and_guarded(host, model, api, prefix, url_has_it):
    url = model.url.removesuffix("/v1") + (prefix if url_has_it else "")
    proxy = host(upstreams=[{"url": url}], policies=[{"use": "budget", "calls": 1}])
    route = f"{prefix}{PATHS[api]}?a=%20b"
    replies = [proxy.http.post(f"{proxy.url}/s/s{route}", json=question(api)) for _ in range(2)]
    assert ["x-checkrein-stop" in reply.headers for reply in replies] == [False, True]
    assert [call.http.raw_path for call in model.requests] == [route]


def test_a_message_for_an_assistants_thread_is_no_model_call(host, model):
    proxy, body = host(), {"role": "user", "content": "Hi.", "metadata": {"messages": "1"}}
    reply = proxy.http.post(f"{proxy.base_url('s')}/threads/thread_1/messages", json=body)
    assert [(request.path, request.body) for request in model.requests] == [("/v1/threads/thread_1/messages", body)]
    assert "The scripted model" in reply.text


@pytest.mark.parametrize(
    "body",
    [
        b'{"messag\\u0065s": [{"role": "user", "content": "Hi."}]}',
        b'{"Messages": [{"role": "user", "content": "Hi."}]}',
        b'{"messages": [{"role": "user", "content": "Hi."}],}',
        '{"messages": []}'.encode("utf-16"),
    ],
)
def test_no_spelling_of_a_body_escapes_under_a_prefix(host, model, body):
    proxy = host(policies=[{"use": "budget", "calls": 0}])
    reply = proxy.http.post(f"{proxy.url}/s/s/any/prefix/Chat/completions/", content=body)
    assert (reply.status_code == 400 or "Stopped: " in reply.text) and not model.requests

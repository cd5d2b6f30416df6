"""Gemini's API through the proxy: Google's and Vertex's routes, both framings, and the key in the URL."""

import json
import threading

import pytest
from aiohttp import web

from checkrein.pipeline import client_reply
from tests.support.agent import Agent, GeminiError, gemini_client
from tests.support.data import records
from tests.support.model import ScriptedModel, Turn
from tests.support.model_formats import as_array
from tests.wire.traffic import ONE_ANSWER, TWO_ANSWERS, Line, events, parsed, raw_stream, tool

ASK = {"contents": [{"role": "user", "parts": [{"text": "Hi."}]}]}
FLASH = "/v1beta/models/gemini-2.5-flash"
VERTEX = "/v1beta1/projects/p/locations/eu/publishers/google/models/gemini-2.5-flash"
SPENT = [{"use": "budget", "calls": 0}]


def root(proxy, session="s"):
    return proxy.base_url(session).removesuffix("/v1")


def text_of(listed):
    return "".join(part.get("text", "") for data in listed for part in data["candidates"][0]["content"]["parts"])


def booked(proxy, session="s"):
    tokens = proxy.session(session)["tokens"]
    return tokens["input"], tokens["output"]


def differences(proxy, model, record, route, kind, answer):
    line, sent = Line(proxy, model), json.dumps(record["request"], indent=1).encode()
    model.script = lambda _: web.Response(status=record["status"], body=answer, headers={"Content-Type": kind})
    reply = proxy.http.post(root(proxy, line.session) + route, content=sent)
    if [(call.http.path_qs, call.raw) for call in model.requests] != [(route, sent)]:
        yield f"the request was changed by {reply.headers.get('x-checkrein-applied')}"
    if (reply.status_code, reply.headers["Content-Type"], reply.content) != (record["status"], kind, answer):
        yield "the reply was changed"
    billed = record.get("usage") or {"input": 0, "output": 0}
    if line.charged() != (billed["input"], billed["output"]):
        yield f"charged {line.charged()}, billed {billed}"


def test_every_recorded_exchange_passes_unchanged_and_is_booked_as_billed(host, model):
    proxy, found = host(), {}
    for record in records("gemini"):
        route, answer = record["route"], record["response"].encode()
        found[record["id"]] = list(differences(proxy, model, record, route, record["content_type"], answer))
        if route.endswith("?alt=sse"):
            array, kind = b"".join(as_array(parsed(answer))), "application/json; charset=UTF-8"
            found[record["id"]] += differences(proxy, model, record, route.removesuffix("?alt=sse"), kind, array)
    # Its history has one call give the same result in three turns, which earns a note under the default policies.
    looping = "test_google/test_google_instructions_only_with_tool_calls#4"
    assert len(found) == 73
    assert {name: faults for name, faults in found.items() if faults} == {looping: ["the request was changed by loops"]}
    record = next(record for record in records("gemini") if record["id"] == looping)
    exchange = record["route"], record["content_type"], record["response"].encode()
    assert not list(differences(host(policies=[]), model, record, *exchange))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("options", "path"),
    [
        ({"version": "v1"}, "/v1/models/"),
        ({"version": "v1alpha"}, "/v1alpha/models/"),
        ({"vertexai": True}, "/v1beta1/publishers/google/models/"),
    ],
)
def test_googles_client_keeps_its_version_and_route_and_is_stopped(host, model, options, path, stream):
    proxy = host(policies=[{"use": "budget", "calls": 1}])
    client, ask = gemini_client(proxy.base_url("s"), **options), {"model": "gemini-2.5-flash", "contents": "Hi."}

    def said():
        chunks = client.models.generate_content_stream(**ask) if stream else [client.models.generate_content(**ask)]
        return "".join(chunk.text or "" for chunk in chunks)

    assert said() == "Hello." and said().startswith("Stopped: ")
    assert [call.path.rpartition(":")[0] for call in model.requests] == [f"{path}gemini-2.5-flash"]
    assert [booked(proxy)] == model.billed


def test_a_streamed_chat_of_googles_client_is_one_session_with_no_id(host, model):
    model.script = lambda request: Turn(f"This is the answer numbered {request.number}, in several chunks.")
    proxy = host()
    client = gemini_client(proxy.base_url())
    chat = client.chats.create(model="gemini-2.5-flash")
    for words in ("Hi.", "More.", "And more."):
        list(chat.send_message_stream(words))
    assert [session["calls"] for session in proxy.sessions()] == [3]


def test_an_alias_changes_the_path_and_is_priced_as_its_model(host, model):
    model.script, proxy = Turn("Hi.", input=1000, output=100), host(aliases={"fast": "gemini-2.5-flash"})
    proxy.http.post(root(proxy) + VERTEX.replace("gemini-2.5-flash", "fast") + ":generateContent", json=ASK)
    assert [(call.path, call.body) for call in model.calls] == [(f"{VERTEX}:generateContent", ASK)]
    assert proxy.session("s")["usd"] == pytest.approx((1000 * 0.30 + 100 * 2.50) / 1e6)


def test_an_array_flows_before_the_model_has_finished(host, model):
    model.script, proxy = Turn("One two three.", gate=threading.Event()), host()
    with proxy.http.stream("POST", f"{root(proxy)}{VERTEX}:streamGenerateContent", json=ASK) as reply:
        chunks = reply.iter_bytes()
        first = next(chunks)
        model.script.gate.set()
        assert first.startswith(b"[{") and text_of(json.loads(first + b"".join(chunks))) == "One two three."
    assert [booked(proxy)] == model.billed


def test_a_stop_a_retry_and_a_broken_stream_are_each_a_valid_array(host, model):
    proxy, route = host(policies=["defaults", {"use": "budget", "calls": 3}]), f"{FLASH}:streamGenerateContent"
    broken = web.Response(
        body=b"".join(as_array(parsed(b"".join(events("gemini")))))[:-99], content_type="application/json"
    )
    model.script = [Turn("First.", TWO_ANSWERS), Turn("Second.", ONE_ANSWER), lambda _: broken]
    bodies = [{**ASK, "tools": [tool("gemini")]}, ASK, ASK]
    replies = [proxy.http.post(root(proxy) + route, json=body) for body in bodies]
    assert {reply.headers["Content-Type"] for reply in replies} == {"application/json; charset=UTF-8"}
    retried, cut, stopped = (reply.json() for reply in replies)
    assert text_of(retried) == "First.Second." and json.dumps(retried).count("functionCall") == 1
    assert (cut[-1]["error"]["code"], cut[-1]["error"]["status"]) == (502, "UNAVAILABLE")
    assert text_of(stopped).startswith("Stopped: ")


def test_googles_client_and_an_array_survive_keep_alives(host, model, monkeypatch):
    monkeypatch.setattr(client_reply, "KEEP_ALIVE_SECONDS", 0.01)
    model.script, proxy = Turn(calls=ONE_ANSWER, gap=0.2), host()
    agent = Agent(proxy.base_url(), "gemini", True, tools={"final_answer": {"type": "object"}})
    assert [name for _, name, _ in agent.hear("Go.").call().calls] == ["final_answer"]
    url, body = f"{root(proxy)}{FLASH}:streamGenerateContent", {**ASK, "tools": [tool("gemini")]}
    assert proxy.http.post(f"{url}?alt=sse", json=body).content.startswith(b"\n\n")
    array = proxy.http.post(url, json=body)
    assert array.content.startswith(b"[\n") and len(array.json()) == 2


def test_a_stream_is_read_to_its_end_though_every_event_says_stop(host, model):
    chunks = [event.replace(b'"index"', b'"finishReason": "STOP", "index"') for event in events("gemini", chunks=1)]
    model.script, proxy = raw_stream(chunks, gap=0.7), host()
    reply = proxy.http.post(f"{root(proxy)}{FLASH}:streamGenerateContent?alt=sse", json=ASK)
    assert (reply.content, booked(proxy)) == (b"".join(chunks), (30, 12))


def test_googles_bare_error_in_a_stream_reaches_its_client(host, model):
    error = json.dumps({"error": {"code": 503, "message": "Overloaded.", "status": "UNAVAILABLE"}}, indent=2)
    model.script = raw_stream([events("gemini")[0], error.encode() + b"\n"])
    with pytest.raises(GeminiError, match=r"503 UNAVAILABLE.*Overloaded"):
        Agent(host().base_url(), "gemini", True).hear("Hi.").call()


@pytest.mark.parametrize(
    "path",
    [
        f"{FLASH}%3AgenerateContent",
        f"{FLASH}:GenerateContent/",
        f"{FLASH}:streamGenerateContent;x?$alt=sse",
        f"/v1{FLASH}:generateContent",
        "/v1/tunedModels/mine:generateContent",
        "/v1/projects/p/locations/eu/endpoints/7:streamGenerateContent",
        "/gateway/google/v1beta/models/vendor/name:generateContent",
    ],
)
def test_no_spelling_of_a_call_escapes_the_budget(host, model, path):
    proxy = host(policies=SPENT)
    assert "Stopped: " in proxy.http.post(root(proxy) + path, json=ASK).text and not model.requests


def test_counting_tokens_passes_under_a_budget_to_geminis_upstream(host, model):
    with ScriptedModel() as other:
        upstreams = [{"url": other.url, "apis": ["chat"]}, {"url": model.url, "apis": ["gemini"]}]
        client = gemini_client(
            host(upstreams=upstreams, policies=[{"use": "budget", "usd": 1}]).base_url("s"), version="v1beta"
        )
        assert client.models.count_tokens(model="gemini-2.5-flash", contents="Hi.").total_tokens
    assert [request.path for request in model.requests] == [f"{FLASH}:countTokens"]


def test_a_key_in_the_url_names_the_caller_and_goes_nowhere(host, model, caplog):
    caplog.set_level("DEBUG", "checkrein")
    keys, upstreams = [{"name": "ci", "key": "key-of-ci-0123"}], [{"url": model.url, "api_key": "held-key"}]
    proxy = host(keys=keys, upstreams=upstreams, journal={"content": True})
    url = f"{root(proxy)}{FLASH}:streamGenerateContent?alt=sse&key="
    refused = proxy.http.post(url + "key-of-nobody", json=ASK)
    assert (refused.status_code, refused.json()["error"]["status"]) == (401, "UNAUTHENTICATED")
    assert proxy.http.post(url + "key%2Dof-ci-0123", json=ASK).headers["x-checkrein-session"] == "ci:s"
    (call,) = model.calls
    assert (call.http.query_string, call.headers.get("x-goog-api-key")) == ("alt=sse", "held-key")
    logged = [vars(record) for record in caplog.records if record.name.startswith("checkrein")]
    assert "of-ci" not in str([logged, proxy.stored(), refused.text]) and "of-nobody" not in str(logged)


def test_the_clients_own_key_in_the_url_reaches_the_provider_but_not_the_store(host, model):
    proxy = host(journal={"content": True})
    proxy.http.post(f"{root(proxy)}{FLASH}:generateContent?key=AIza-own", json=ASK)
    assert model.calls[0].http.query_string == "key=AIza-own" and b"AIza-own" not in proxy.stored()

"""Upstreams, the provider's other routes, and the operator's."""

import pytest
from aiohttp import web

from checkrein.telemetry.metrics import MOST_NAMES
from tests.support.agent import ERRORS, Agent
from tests.support.model import ScriptedModel
from tests.support.proxy import ADMIN_TOKEN
from tests.support.services import free_port

AUTHORISED = {"Authorization": f"Bearer {ADMIN_TOKEN}"}


def test_the_first_upstream_that_fits_the_api_and_the_model_is_used(host, model):
    with ScriptedModel() as other:
        upstreams = [
            {"url": other.url, "apis": ["chat"], "models": ["llama*"]},
            {"url": model.url, "apis": ["chat", "responses"]},
        ]
        url = host(upstreams=upstreams, aliases={"fast": "llama3"}).base_url()
        for api, name in [("chat", "fast"), ("chat", "gpt-4o"), ("responses", "llama3")]:
            Agent(url, api, model=name).hear("Hi.").call()
        with pytest.raises(ERRORS, match=r"No upstream serves.*`upstreams`"):
            Agent(url, "messages").hear("Hi.").call()
    assert [call.body["model"] for call in other.calls] == ["llama3"]
    assert [call.api for call in model.calls] == ["chat", "responses"]


def test_an_upstream_that_is_down_is_502_and_holds_nothing(host, way):
    proxy = host(upstreams=[{"url": f"http://127.0.0.1:{free_port()}/v1"}], policies=[{"use": "budget", "tokens": 500}])
    with pytest.raises(ERRORS, match=r"Can't connect to upstreams\[0\]") as refusal:
        Agent(proxy.base_url("s"), *way).hear("Hi.").call()
    session = proxy.session("s")
    assert (refusal.value.status_code, session["tokens"]["total"], session["reserved"]["tokens"]) == (502, 0, 0)


def test_other_routes_are_charged_and_then_refused_but_reads_pass(host, model):
    proxy = host(policies=[{"use": "budget", "usd": 1}])
    client = Agent(proxy.base_url("s")).client
    client.embeddings.create(model="text-embedding-3-small", input="word " * 80)
    counting = Agent(proxy.base_url("s"), "messages").client.messages
    assert counting.count_tokens(model="any", messages=[{"role": "user", "content": "Hi."}]).input_tokens
    session = proxy.session("s")
    assert (session["calls"], session["tokens"]["total"], session["usd"]) == (1, 100, pytest.approx(100 * 0.02 / 1e6))
    proxy.admin("/sessions/s/stop", {})
    with pytest.raises(ERRORS, match="stopped by operator"):
        client.embeddings.create(model="text-embedding-3-small", input="word")
    assert [listed.id for listed in client.models.list()] == ["scripted"]


def test_codex_gets_its_own_status_on_another_route_too(host):
    proxy = host(policies=[{"use": "budget", "calls": 0}])
    reply = proxy.http.post(
        f"{proxy.base_url('s')}/responses/compact", json={"model": "gpt-4o"}, headers={"originator": "codex_exec"}
    )
    assert (reply.status_code, reply.json()["error"]["code"]) == (400, "call_budget_exceeded")


def test_an_embedding_that_does_not_fit_is_refused(host, model):
    client = Agent(host(policies=[{"use": "budget", "tokens": 50}]).base_url("s")).client
    with pytest.raises(ERRORS, match="token budget exceeded"):
        client.embeddings.create(model="text-embedding-3-small", input="word " * 80)
    assert not model.requests
    assert client.embeddings.create(model="text-embedding-3-small", input="word").data


def test_another_route_cannot_spend_on_a_model_with_no_price(host, model):
    proxy = host(policies=[{"use": "budget", "usd": 1}])
    reply = proxy.http.post(f"{proxy.base_url('s')}/embeddings", json={"model": "unheard-of", "input": "a"})
    assert reply.json()["error"]["code"] == "model_has_no_price" and not model.requests


def test_fetching_a_finished_response_charges_nothing(host, model):
    proxy = host()
    agent = Agent(proxy.base_url("s"), "responses").hear("Hi.")
    assert agent.client.responses.retrieve(agent.call().id).output_text == "Hello."
    assert proxy.session("s")["tokens"]["total"] == sum(model.billed[0])


def test_probes_of_coding_agents_are_answered(host):
    proxy = host()
    assert proxy.http.head(f"{proxy.url}/s/abc/api/hello").status_code == 200
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket"}
    assert proxy.http.get(f"{proxy.base_url()}/responses", headers=upgrade).status_code == 426


def test_an_operators_stop_holds_until_resume_which_can_add_to_the_limits(host):
    proxy = host(policies=[{"use": "budget", "calls": 1}])
    agent = Agent(proxy.base_url("s"))
    agent.hear("Hi.").call()
    assert proxy.admin("/sessions/s/stop", method="POST")["stop_reason"] == "stopped_by_operator"
    assert agent.hear("Please?").call().headers["x-checkrein-stop"] == "stopped_by_operator"
    assert proxy.admin("/sessions/s/resume", {"calls": 1})["limits"] == {"calls": 2}
    assert [agent.hear("Now?").call().text[:6] for _ in range(2)] == ["Hello.", "Stoppe"]


def test_sessions_and_events_come_in_pages_newest_session_first(host):
    proxy = host()
    for name in "abcde":
        Agent(proxy.base_url(name)).hear("Hi.").call()
    proxy.admin("/sessions/b/stop", {})
    first = proxy.admin("/sessions?limit=3")
    second = proxy.admin(f"/sessions?limit=3&cursor={first['next']}")
    assert [session["id"] for session in first["sessions"] + second["sessions"]] == list("edcba") and not second["next"]
    assert [session["id"] for session in proxy.admin("/sessions?state=stopped&since=1h")["sessions"]] == ["b"]
    page = proxy.admin("/sessions/b/events?limit=2")
    rest = proxy.admin(f"/sessions/b/events?cursor={page['next']}")
    assert [event["type"] for event in page["events"] + rest["events"]] == ["call", "usage", "stop"]


@pytest.mark.parametrize(
    ("method", "path", "body", "status"),
    [
        ("GET", "/sessions/nobody", b"", 404),
        ("POST", "/sessions/nobody/stop", b"", 404),
        ("GET", "/sessions?cursor=zzz", b"", 400),
        ("GET", "/sessions?limit=-1", b"", 400),
        ("GET", "/sessions?since=soon", b"", 400),
        ("POST", "/sessions/s/resume", b'{"tokens": -5}', 400),
        ("POST", "/sessions/s/resume", b'{"token": 5}', 400),
        ("POST", "/sessions/s/resume", b"[", 400),
    ],
)
def test_bad_admin_input_gets_a_clear_error(host, method, path, body, status):
    proxy = host()
    reply = proxy.http.request(method, f"{proxy.url}/admin{path}", content=body, headers=AUTHORISED)
    assert reply.status_code == status and reply.json()["error"]["message"]


def test_admin_listen_moves_the_operators_routes(host):
    proxy = host(admin={"listen": "127.0.0.1:0"})
    for path in ("/metrics", "/healthz", "/readyz", "/ui", "/admin/sessions"):
        statuses = [proxy.http.get(url + path, headers=AUTHORISED).status_code for url in (proxy.url, proxy.admin_url)]
        assert statuses == [404, 200]
    assert proxy.http.post(f"{proxy.admin_url}/v1/chat/completions", json={}).status_code == 404


def test_the_journal_keeps_no_content_unless_asked(host, model, way):
    proxy = host()
    model.script = type(model.script)("the reply's words")
    agent = Agent(proxy.base_url(), *way, system="the system's words").hear("the person's words")
    agent.call()
    agent.hear("more words").call()
    assert b"words" not in proxy.stored()


def test_alerts_have_their_series_at_zero(host):
    proxy = host(policies=["defaults", {"use": "budget", "usd": 1}])
    text = proxy.http.get(f"{proxy.url}/metrics").text
    for series in (
        'stops_total{policy="budget",reason="cost_budget_exceeded"}',
        'stops_total{policy="loops",reason="loop_detected"}',
        'policy_errors_total{policy="errors"}',
        "store_errors_total",
        "in_flight_requests",
    ):
        assert f"checkrein_{series} 0.0" in text


def test_metrics_stay_bounded(host, model):
    model.script = lambda request: web.json_response({"usage": {"prompt_tokens": 2, "completion_tokens": 1}})
    proxy, sizes = host(store="memory"), []
    for number in range(3 * MOST_NAMES):
        body = {"model": f'model "{number}"\n', "messages": []}
        proxy.http.post(f"{proxy.base_url(f'session-{number}')}/chat/completions", json=body)
        if number in (MOST_NAMES + 1, 3 * MOST_NAMES - 1):
            sizes.append((text := proxy.http.get(f"{proxy.url}/metrics").text).count("\n"))
    assert sizes[0] == sizes[1] and "session-" not in text
    assert proxy.metric("tokens_total", model="other") == 2 * MOST_NAMES * 3

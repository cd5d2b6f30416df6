"""The agent is not trusted: it can't lift, dodge or borrow a budget, or learn the provider's key."""

import pytest
from aiohttp import web

from tests.support.agent import ERRORS, Agent
from tests.support.model import Turn
from tests.support.proxy import ADMIN_TOKEN

PROVIDER_KEY = "sk-provider-0123456789abcdef"
KEYS = [
    {"name": "ci", "key": "key-of-ci-0123", "team": "platform"},
    {"name": "bot", "key": "key-of-bot-0123", "team": "platform"},
    {"name": "lab", "key": "key-of-lab-0123", "team": "research"},
]


@pytest.fixture
def gateway(host, model):
    upstreams = [{"url": model.url, "api_key": PROVIDER_KEY}]
    return lambda *policies, **settings: host(keys=KEYS, upstreams=upstreams, policies=list(policies), **settings)


def ask(proxy, name, session=None, api="chat", stream=False):
    return Agent(proxy.base_url(session), api, stream, key=f"key-of-{name}-0123").hear("Hi.").call()


def bearer(name):
    return {"Authorization": f"Bearer key-of-{name}-0123"}


def test_a_caller_needs_a_key_and_the_provider_gets_its_own(gateway, model, way):
    proxy = gateway()
    with pytest.raises(ERRORS) as refusal:
        ask(proxy, "nobody", None, *way)
    assert refusal.value.status_code == 401
    assert ask(proxy, "ci", "s", *way).headers["x-checkrein-session"] == "ci:s"
    (call,) = model.calls
    assert (
        PROVIDER_KEY in call.headers[{"messages": "x-api-key", "gemini": "x-goog-api-key"}.get(way[0], "Authorization")]
    )
    assert "key-of" not in str(call.headers)
    assert proxy.metric("tokens_total", key="ci", team="platform") == sum(model.billed[0])


@pytest.mark.parametrize(
    ("scope", "stopped"), [("key", {"ci"}), ("team", {"ci", "bot"}), ("global", {"ci", "bot", "lab"})]
)
def test_a_new_session_id_does_not_dodge_a_shared_budget(gateway, scope, stopped):
    proxy = gateway({"use": "budget", "scope": scope, "window": "1mo", "calls": 1})
    ask(proxy, "ci", "first")
    said = {name: ask(proxy, name, "another").text for name in ("ci", "bot", "lab")}
    assert {name for name, text in said.items() if "Stopped" in text} == stopped
    assert "-01T00:00:00Z" in said["ci"]


def test_a_fixed_session_ignores_a_new_id(host):
    proxy = host(sessions={"fixed": "job"}, policies=[{"use": "budget", "calls": 1}])
    assert ["Stopped" in ask(proxy, "any", session).text for session in ("a", "b", None)] == [False, True, True]


def test_another_callers_id_or_history_borrows_nothing(gateway):
    proxy = gateway({"use": "budget", "calls": 5})
    ask(proxy, "ci", "s")
    assert ask(proxy, "lab", "ci:s").headers["x-checkrein-session"] == "lab:ci:s"
    owner = Agent(proxy.base_url(), "responses", key="key-of-ci-0123").hear("Hi.")
    said, thief = owner.call(), Agent(proxy.base_url(), "responses", key="key-of-lab-0123")
    thief.history = owner.history
    assert thief.hear("More.").call().headers["x-checkrein-session"].startswith("lab:")
    assert thief.call(previous_response_id=said.id).headers["x-checkrein-session"].startswith("lab:")
    assert [session["calls"] for session in proxy.sessions() if session["key"] == "ci"] == [1, 1]


def test_selectors_choose_callers(gateway):
    proxy = gateway({"use": "budget", "calls": 0, "teams": ["plat*"], "keys": ["b*", "lab"]})
    assert [name for name in ("ci", "bot", "lab") if "Stopped" in ask(proxy, name).text] == ["bot"]


@pytest.mark.parametrize("headers", [{}, bearer("ci"), {"Authorization": "Bearer "[:6]}, {"x-api-key": ADMIN_TOKEN}])
def test_no_admin_route_opens_without_the_token(gateway, headers):
    proxy = gateway({"use": "budget", "calls": 0})
    ask(proxy, "ci", "s")
    for method, path in [
        ("GET", "/admin/sessions"),
        ("GET", "/admin/sessions/ci:s/export"),
        ("POST", "/admin/sessions/ci:s/resume"),
        ("POST", "/admin/budgets/grant"),
    ]:
        assert proxy.http.request(method, proxy.url + path, headers=headers, json={"calls": 9}).status_code == 401
    assert "Stopped" in ask(proxy, "ci", "s").text


@pytest.mark.parametrize("path", ["/batches", "/videos", "/fine_tuning/jobs", "/threads/runs", "/admin/sessions"])
def test_a_route_that_cannot_be_metered_is_refused(gateway, model, path):
    proxy = gateway()
    reply = proxy.http.post(proxy.base_url("s") + path, headers=bearer("ci"), json={"model": "gpt-4o"})
    assert (reply.status_code, reply.json()["error"]["code"]) == (403, "route_not_metered") and not model.requests


@pytest.mark.parametrize(
    "path",
    [
        "/v1/chat/completions/",
        "//v1//chat/completions",
        "/v1/Chat/Completions",
        "/v1/chat%2Fcompletions",
        "/v1/v1/chat/completions;x",
        "/chat/completions?x=1",
        "/v1/models/%2e%2e/chat/completions",
    ],
)
def test_no_spelling_of_a_model_call_escapes_the_budget(host, model, path):
    proxy = host(policies=[{"use": "budget", "calls": 0}])
    reply = proxy.http.post(
        proxy.url + path, json={"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi."}]}
    )
    assert ("x-checkrein-stop" in reply.headers or reply.status_code == 400) and not model.requests


def test_the_providers_key_is_in_no_reply_log_or_store(gateway, model, caplog):
    caplog.set_level("DEBUG", "checkrein")
    quoted = web.json_response(
        {"error": {"message": f"Bad key {PROVIDER_KEY}"}}, status=401, headers={"x-key": PROVIDER_KEY}
    )
    model.script, proxy = (
        [lambda request: quoted, Turn(f"It is {PROVIDER_KEY}.", chunks=1)],
        gateway(journal={"content": True}),
    )
    with pytest.raises(ERRORS) as refusal:
        ask(proxy, "ci", "s")
    seen = [refusal.value.response.text, refusal.value.response.headers.items(), ask(proxy, "ci", "s", stream=True)]
    seen += [proxy.admin("/sessions/ci:s/export"), proxy.http.get(f"{proxy.url}/metrics").text, proxy.stored()]
    seen += [vars(record) for record in caplog.records if record.name == "checkrein"]
    assert "Bad key" in seen[0] and b"Hi." in proxy.stored()
    for secret in (PROVIDER_KEY, "key-of-ci", ADMIN_TOKEN):
        assert secret not in str(seen)


def test_the_admin_token_is_never_forwarded(host, model):
    Agent(host().base_url(), key=ADMIN_TOKEN).hear("Hi.").call()
    assert "Authorization" not in model.calls[0].headers


def test_a_web_page_is_refused(host, model):
    proxy = host()
    body = {"model": "gpt-4o", "messages": []}
    for headers in ({"Origin": "http://elsewhere.example"}, {"Origin": proxy.url}, {"Sec-Fetch-Site": "cross-site"}):
        assert proxy.http.post(f"{proxy.base_url()}/chat/completions", json=body, headers=headers).status_code == 403
    headers = {"Origin": "http://elsewhere.example", "Authorization": f"Bearer {ADMIN_TOKEN}"}
    assert proxy.http.get(f"{proxy.url}/admin/sessions", headers=headers).status_code == 403 and not model.requests


def test_a_grant_raises_one_shared_budget_and_its_gauge(gateway):
    proxy = gateway({"use": "budget", "scope": "team", "window": "1mo", "calls": 1})
    ask(proxy, "ci")
    headers = {"Authorization": f"Bearer {ADMIN_TOKEN}"}
    assert proxy.http.post(f"{proxy.url}/admin/budgets/grant", json={"calls": 1}, headers=headers).status_code == 400
    proxy.admin("/budgets/grant", {"subject": "platform", "calls": 1})
    assert ["Stopped" in ask(proxy, "bot").text for _ in range(2)] == [False, True]
    gauges = [
        proxy.metric(name, subject=team, unit="calls")
        for name in ("budget_used", "budget_limit")
        for team in ("platform", "research")
    ]
    assert gauges == [2, 0, 2, 1]


def test_shared_spend_does_not_depend_on_its_place_in_the_list(gateway):
    limit = {"use": "budget", "scope": "key", "window": "1mo", "calls": 1}
    proxy = gateway(limit)
    ask(proxy, "ci")
    proxy.restart(policies=["defaults", {"use": "budget", "calls": 9}, {**limit, "name": "renamed"}])
    assert "Stopped" in ask(proxy, "ci").text

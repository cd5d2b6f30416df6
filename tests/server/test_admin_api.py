"""The admin API's shapes, and what a resume does and refuses."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.model import Turn
from tests.support.proxy import ADMIN_TOKEN, wait_until

PRICES = {"priced": {"input": 10, "output": 50}}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": {}}} for name in ("bash", "browse")]


@pytest.fixture
def start(host, model):
    """A call has 1,200 tokens and costs two cents."""
    model.script = Turn("Done.", input=1_000, output=200)
    return lambda *policies, **settings: host(store="memory", prices=PRICES, policies=list(policies), **settings)


def call(proxy, session="s", text="Hi.", **headers):
    body = {"model": "priced", "messages": [{"role": "user", "content": text}], "tools": TOOLS, "max_tokens": 200}
    return proxy.http.post(f"{proxy.base_url(session)}/chat/completions", json=body, headers=headers)


def stop_of(proxy, session="s"):
    return call(proxy, session, f"It is {time.time()}.").headers.get("x-checkrein-stop")


def refusal(proxy, path, body=None):
    headers = {"Authorization": f"Bearer {ADMIN_TOKEN}"}
    reply = proxy.http.request(
        "GET" if body is None else "POST", f"{proxy.url}/admin{path}", json=body, headers=headers
    )
    return reply.status_code, reply.json()["error"]["code"]


def test_report_search_breakdown_and_holdout_have_their_documented_shapes(start):
    proxy = start({"use": "loops", "holdout": 0.5})
    call(proxy, "Nightly-7F3A", **{"x-checkrein-tags": "project=Shop"})
    call(proxy, "other")

    report = proxy.admin("/report?since=1d&until=0s&by=model,tag:project")
    assert {(row["model"], row["tag:project"], row["calls"], row["usd"]) for row in report["rows"]} == {
        ("priced", "Shop", 1, 0.02),
        ("priced", None, 1, 0.02),
    }
    assert report["total"]["tokens"].items() >= {"input": 2_000, "output": 400, "total": 2_400}.items()
    for text in ("7f3a", "SHOP"):
        assert [session["id"] for session in proxy.admin(f"/sessions?q={text}")["sessions"]] == ["Nightly-7F3A"]

    breakdown = proxy.admin("/sessions/other/breakdown")
    assert {part["part"] for part in breakdown["parts"]} == {"tools", "user", "output"}
    assert all(part.keys() == {"part", "tool", "tokens", "usd"} for part in breakdown["parts"])
    assert sum(part["usd"] for part in breakdown["parts"]) == pytest.approx(0.02)
    assert (breakdown["cache_misses"], breakdown["unused_tools"]) == ([], ["bash", "browse"])

    arms = proxy.admin("/holdouts/loops")["arms"]
    assert arms["on"]["sessions"] + arms["off"]["sessions"] == 2
    assert [holdout["policy"] for holdout in proxy.admin("/holdouts")["holdouts"]] == ["loops"]
    assert refusal(proxy, "/holdouts/absent") == (404, "holdout_not_found")
    assert refusal(proxy, "/sessions/absent/breakdown") == (404, "session_not_found")
    assert refusal(proxy, "/sessions?status=busy")[0] == refusal(proxy, "/overview?until=soon")[0] == 400


def test_a_key_is_issued_listed_without_its_secret_and_revoked(start, model):
    proxy = start(admin={"issue_keys": True}, upstreams=[{"url": model.url, "api_key": "scripted"}])
    issued = proxy.admin("/keys", {"name": "ana", "team": "web", "expires": "2999-01-01"})
    assert (issued["name"], issued["team"], issued["expires"]) == ("ana", "web", "2999-01-01T00:00:00Z")
    assert call(proxy, Authorization=f"Bearer {issued.pop('key')}").status_code == 200
    assert proxy.admin("/keys")["keys"] == [issued]
    assert proxy.admin("/keys/ana/revoke", {})["state"] == "revoked"
    assert proxy.admin("/status").items() >= {"requires_keys": True, "issue_keys": True}.items()


@pytest.mark.parametrize(("answer", "is_delivered"), [("approve", True), ("deny", False)])
def test_a_paused_call_is_answered(start, model, answer, is_delivered):
    proxy = start({"use": "tool_rules", "rules": [{"tool": "bash", "action": "ask"}]})
    model.script = lambda asked: Turn(calls=[("bash", {"command": "make"})]) if len(model.calls) == 1 else Turn("No.")
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(call, proxy)
        (session,) = wait_until(lambda: proxy.admin("/overview")["paused"])
        proxy.admin(f"/sessions/s/{answer}", method="POST")
    assert (session["state"], session["status"]) == ("paused", "paused")
    assert bool(reply.result().json()["choices"][0]["message"].get("tool_calls")) == is_delivered
    assert refusal(proxy, f"/sessions/s/{answer}", {}) == (409, "not_paused")


def test_a_resume_that_a_shared_budget_would_undo_changes_nothing(start):
    proxy = start({"use": "budget", "calls": 9}, {"use": "budget", "scope": "global", "calls": 1})
    assert [stop_of(proxy), stop_of(proxy)] == [None, "call_budget_exceeded"]
    before = proxy.session("s")
    assert [(each["scope"], each["used"], each["limit"]) for each in before["blockers"]] == [("global", 1, 1)]
    assert refusal(proxy, "/sessions/s/resume", {"calls": 5}) == (409, "still_blocked")
    assert proxy.session("s") == before
    assert proxy.admin("/sessions/s/resume", {})["state"] == "stopped"

    proxy.admin("/budgets/grant", {"calls": 1})
    resumed = proxy.admin("/sessions/s/resume", {})
    assert (resumed["state"], resumed["blockers"], stop_of(proxy)) == ("active", [], None)


def test_a_grant_must_be_in_the_unit_that_blocks_and_be_enough(start):
    proxy = start({"use": "budget", "usd": 0.01, "calls": 9, "enforce": "soft"})
    assert [stop_of(proxy), stop_of(proxy)] == [None, "cost_budget_exceeded"]
    for grant in ({"calls": 5}, {"usd": 0.01}):
        assert refusal(proxy, "/sessions/s/resume", grant) == (409, "still_blocked")
    assert refusal(proxy, "/sessions/s/resume", {"usd": 1, "tokens": 5}) == (400, "no_such_limit")
    assert proxy.admin("/sessions/s/resume", {"usd": 0.02})["limits"] == {"usd": pytest.approx(0.03), "calls": 9}
    assert stop_of(proxy) is None


def test_a_grant_of_time_counts_from_the_resume(start):
    proxy = start({"use": "budget", "duration": "8h"})
    store = proxy.reservations.store

    def stop_after(hours):
        store.clock = lambda: time.time() + hours * 3_600
        return stop_of(proxy)

    assert [stop_after(0), stop_after(26)] == [None, "time_budget_exceeded"]
    proxy.admin("/sessions/s/resume", {"duration": "2h"})
    assert [stop_after(27.9), stop_after(28.1)] == [None, "time_budget_exceeded"]


def test_no_more_than_was_granted_can_be_taken_back(start):
    proxy = start({"use": "budget", "calls": 1}, {"use": "budget", "scope": "global", "usd": 5})
    stop_of(proxy)
    proxy.admin("/sessions/s/resume", {"calls": 3})
    proxy.admin("/budgets/grant", {"usd": 2})
    assert refusal(proxy, "/sessions/s/withdraw", {"calls": 4}) == (409, "not_granted")
    assert refusal(proxy, "/budgets/withdraw", {"usd": 2.01}) == (409, "not_granted")
    assert proxy.admin("/budgets/withdraw", {"usd": 0.5})["budgets"][0]["limit"] == 6.5
    assert proxy.admin("/sessions/s/withdraw", {"calls": 3})["limits"] == {"calls": 1}
    assert stop_of(proxy) == "call_budget_exceeded"


def test_a_status_follows_the_agents_calls_and_not_an_operators_actions(start, model):
    proxy = start()
    for name, age in {"ended": 3_700, "idle": 600, "stopped": 0, "running": 0}.items():
        proxy.reservations.store.clock = lambda age=age: time.time() - age
        call(proxy, name)
    model.script = Turn(status=401)
    call(proxy, "failing")
    proxy.admin("/sessions/stopped/stop", {})
    proxy.admin("/sessions/ended/resume", {})
    counts = proxy.admin("/overview")["statuses"]
    assert counts == {"paused": 0, "running": 1, "idle": 1, "failing": 1, "stopped": 1, "ended": 1}
    for status in counts.keys() - {"paused"}:
        (session,) = proxy.admin(f"/sessions?status={status}")["sessions"]
        assert (session["id"], session["status"]) == (status, status)
        assert session["state"] == ("stopped" if status == "stopped" else "active")

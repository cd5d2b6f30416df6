"""Failures, changes of model and pauses, in the journal, the timeline and the receipt."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from aiohttp import web

from tests.support.agent import APIS, ERRORS, Agent
from tests.support.billing import BilledTurn, BillingProvider
from tests.support.model import ScriptedModel, Turn
from tests.support.proxy import ADMIN_TOKEN, wait_until

PROVIDERS_ERRORS = {
    "chat": {"error": {"message": "Too long: my diary", "type": "invalid_request_error", "code": "too_long"}},
    "responses": {"error": {"message": "Too long: my diary", "type": "too_long", "code": None}},
    "messages": {"type": "error", "error": {"type": "too_long", "message": "Too long: my diary"}},
    "gemini": {"error": {"code": 400, "status": "too_long", "message": "Too long: my diary"}},
}


def fail(agent):
    with pytest.raises(ERRORS) as raised:
        agent.hear("Go.").call()
    return raised.value


@pytest.mark.parametrize("api", APIS)
def test_a_providers_error_has_its_code_and_only_with_content_its_words(host, model, api):
    model.script = lambda request: web.json_response(PROVIDERS_ERRORS[api], status=400)
    for content, expected in ((False, "too_long"), (True, "too_long: Too long: my diary")):
        proxy = host(journal={"content": content})
        fail(Agent(proxy.base_url("run"), api))
        assert [(event["status"], event["error"]) for event in proxy.events("run", "usage")] == [(400, expected)]
        assert (b"my diary" in proxy.stored()) == content


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ({"text": "<h1>Bad gateway</h1>", "status": 502}, "http_502"),
        ({"text": '{"error": {"code": "my diary, quoted"}}', "status": 400}, "http_400"),
        (
            {
                "text": 'event: error\ndata: {"type": "error", "error": {"type": "overloaded_error"}}\n\n',
                "content_type": "text/event-stream",
            },
            "overloaded_error",
        ),
    ],
)
def test_an_error_in_another_form_has_a_reason_too(host, model, reply, expected):
    proxy, model.script = host(), lambda request: web.Response(**reply)
    fail(Agent(proxy.base_url("run"), "messages", stream=True))
    assert [event["error"] for event in proxy.events("run", "usage")] == [expected]


def test_refused_and_failed_requests_are_told_with_their_reasons(host, model, show):
    proxy = host(policies=[{"use": "models", "deny": ["gpt-5*"]}])
    model.script = BillingProvider(BilledTurn("Hello.", breaks=True))
    for name in ("gpt-5", "gpt-5", "gpt-4o"):
        fail(Agent(proxy.base_url("run"), model=name))
    shown = show(proxy)
    assert "refused 403 model_not_allowed: " in shown
    assert "\nrefused 403 model_not_allowed (2 times)\n" in shown
    assert "(failed; upstream_" in shown
    assert shown.count("\nfailed ") == 1


def test_a_change_of_model_is_told_once(host, model, rule, show):
    proxy = host(policies=[rule("Move", to="gpt-4o-mini"), {"use": "budget", "calls": 3}])
    model.script = lambda request: Turn(calls=[("search", {"page": request.number})])
    Agent(proxy.base_url("run")).hear("Go.").run()
    timeline, _, receipt = show(proxy).partition("\nsession run\n")
    assert [part.count("model changed from gpt-4o to gpt-4o-mini") for part in (timeline, receipt)] == [1, 1]
    assert "move changed the model" in receipt


def test_a_failover_is_told_with_its_cause(host, model, show):
    model.script = Turn(status=503)
    with ScriptedModel() as spare:
        main = {"name": "main", "url": model.url, "fallbacks": [{"upstream": "spare", "model": "gpt-4o-mini"}]}
        proxy = host(upstreams=[main, {"name": "spare", "url": spare.url}])
        Agent(proxy.base_url("run")).hear("Go.").call()
    timeline, _, receipt = show(proxy).partition("\nsession run\n")
    assert all("failover from gpt-4o at main to gpt-4o-mini at spare" in part for part in (timeline, receipt))
    assert "status 503" in timeline
    assert "\nfailed main: 503 " in receipt


@pytest.mark.parametrize(("answer", "result", "by"), [("approve", "approved", "--url"), ("deny", "denied", "--config")])
def test_a_paused_call_is_shown_and_answered(host, model, rule, show, cli, answer, result, by):
    proxy = host(policies=[rule("Ask")])
    where = {"--url": proxy.url, "--config": proxy.config}[by]

    def run(**options):
        return cli("sessions", answer, "run", by, where, env={"CHECKREIN_ADMIN_TOKEN": ADMIN_TOKEN}, **options)

    with ThreadPoolExecutor() as pool:
        reply = pool.submit(Agent(proxy.base_url("run")).hear("Go.").call)
        wait_until(lambda: [session for session in proxy.sessions() if session["state"] == "paused"])
        waiting, listed = show(proxy), cli("sessions", "list", "--config", proxy.config).stdout
        assert run().stdout == f"The paused call of run is {result}.\n"
        error = reply.exception()
    assert "needs_a_look" in listed
    assert "May it go on?\nrm -r \\x1b[2Jbuild\nTo let it go on: checkrein sessions approve run --pause " in waiting
    assert (error and error.status_code, len(model.requests)) == ((None, 1) if answer == "approve" else (403, 0))
    assert f" pause {result}\n" in show(proxy)
    assert f"\npaused by ask, needs_a_look: {result}" in show(proxy)
    assert "is waiting for an answer" in run(status=1).stderr

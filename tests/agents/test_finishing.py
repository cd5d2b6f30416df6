"""Real agents finish for less: with cache marks, on a cheaper model, and through an outage."""

from dataclasses import replace

import aiohttp
import pytest
from aiohttp import web

from tests.agents.coding_agents import ClaudeCode
from tests.agents.scripts import answer, never_finish
from tests.support.billing import BillingProvider, words
from tests.support.failures import FAILURES, refusing_url
from tests.support.model import ScriptedModel, Turn

pytestmark = [pytest.mark.agents, pytest.mark.slow]

OPUS, HAIKU = "claude-opus-5-5", "claude-haiku-4-5"


def input_usd(provider):
    return sum(replace(bill, output=0).usd for bill in provider.bills)


def claude_code(sandbox, proxy, session):
    url = proxy.base_url(session).removesuffix("/v1")
    done = sandbox.run(*ClaudeCode().command(), "--model", OPUS, ANTHROPIC_BASE_URL=url)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def shell_steps(steps, **more):
    return [*(replace(ClaudeCode().shell(f"echo {step}"), **more) for step in range(steps)), Turn("All done.")]


@pytest.mark.parametrize(("framework", "stream"), [("pydantic-ai", False), ("langchain", True)])
def test_cache_takes_70_percent_off_the_input_of_30_steps(framework, stream, model, serve, sandbox):
    # The prompt begins far below the 4,096 tokens that this model's cache needs, and grows by 600 a step.
    steps = [Turn(words(600), calls=[("lookup", {"city": f"Town{step}"})]) for step in range(30)]
    proxies = {"on": serve(policies=["defaults", "cache"]), "off": serve(policies=["defaults"])}
    providers = {}
    for session, proxy in proxies.items():
        model.script = providers[session] = BillingProvider([*steps, Turn("All done.")])
        report = sandbox.drive(framework, "messages", proxy.base_url(session), stream=stream)
        assert (report.answers, len(report.lookups)) == (["All done."], 30), report.error
        assert proxy.session(session)["usd"] == pytest.approx(providers[session].usd)
    on, off = input_usd(providers["on"]), input_usd(providers["off"])
    assert on <= 0.3 * off and not providers["on"].refusals
    assert proxies["off"].admin("/sessions/off/breakdown")["cache_would_save_usd"] == pytest.approx(off - on, rel=0.05)


def test_cache_leaves_claude_codes_requests_as_they_are(model, serve, sandbox):
    proxy = serve(policies=["cache"])

    async def tap(request):
        """Stands before the proxy, to see what the agent sent."""
        headers = {name: value for name, value in request.headers.items() if name.lower() != "host"}
        async with (
            aiohttp.ClientSession() as http,
            http.post(f"{proxy.url}{request.http.path_qs}", data=request.raw, headers=headers) as reply,
        ):
            return web.Response(body=await reply.read(), status=reply.status, content_type=reply.content_type)

    model.script = BillingProvider(shell_steps(3))
    with ScriptedModel(tap) as front:
        done = sandbox.run(*ClaudeCode().command(), ANTHROPIC_BASE_URL=front.url.removesuffix("/v1"))
    assert done.stdout.strip() == "All done.", done.stdout + done.stderr
    assert len(model.calls) == 4 and [call.raw for call in model.calls] == [call.raw for call in front.calls]


def test_a_run_that_a_dollar_would_stop_finishes_inside_it_on_the_cheaper_model(model, serve, sandbox):
    # On Opus each step's output alone costs $0.04, so 28 of them don't fit.
    steps, dollar = shell_steps(28, text=words(1_000), thinking=words(1_000)), {"use": "budget", "usd": 1}
    model.script = BillingProvider(steps)
    assert "cost budget" in claude_code(sandbox, serve(policies=[dollar]), "plain")

    model.script, model.requests = (provider := BillingProvider(steps)), []
    proxy = serve(policies=[dollar, {"use": "downgrade", "at": 0.5, "to": {"*opus*": HAIKU}}])
    assert claude_code(sandbox, proxy, "moved") == "All done."
    models = [call.model for call in model.calls]
    assert models == sorted(models, reverse=True) and set(models) == {OPUS, HAIKU} and len(models) == 29
    assert proxy.session("moved")["usd"] == pytest.approx(provider.usd) and provider.usd <= 1 and not provider.refusals
    first = model.calls[models.index(HAIKU)]
    assert b'"signature"' not in first.raw and b'"adaptive"' not in first.raw
    roles = [{message["role"] for message in call.history} for call in (model.calls[0], first)]
    assert roles == [{"user", "system"}, {"user", "assistant"}]  # Haiku 4.5 refuses a system message.


@pytest.mark.parametrize("failure", ["refused", "429", "500", "529", "error_event"])
@pytest.mark.parametrize("agent", ["claude-code", "smolagents"])
def test_an_agent_sees_no_outage_and_both_bills_are_recorded(agent, failure, model, serve, sandbox):
    """The first upstream answers two calls, and then fails. Its fallback has another model, at other prices."""

    def act(request):
        step = len(first.bills) + len(second.bills)
        if agent == "claude-code":
            return shell_steps(4)[step]
        return never_finish(replace(request, number=step)) if step < 4 else answer(request, "All done.")

    first, second = BillingProvider(act), BillingProvider(act)
    failing = FAILURES.get(failure)
    model.script = lambda r: first(r) if len(first.bills) < 2 else failing(r) if callable(failing) else failing
    with ScriptedModel(second) as spare, refusing_url() as nowhere:
        fallback = {"upstream": "spare", "model": HAIKU if agent == "claude-code" else "gpt-4o"}
        main = {"name": "main", "url": model.url if failing else nowhere, "fallbacks": [fallback]}
        upstreams = [main, {"name": "spare", "url": spare.url, "api_key": "spare-key"}]
        proxy = serve(upstreams=upstreams, policies=["defaults", {"use": "budget", "usd": 5}])
        if agent == "claude-code":
            assert claude_code(sandbox, proxy, "s") == "All done."
        else:
            assert sandbox.drive("smolagents", "code", proxy.base_url("s"), stream=True).answers == ["All done."]
    assert (len(first.bills), len(second.bills)) == ((2, 3) if failing else (0, 5))
    assert proxy.requests() == proxy.metric("requests_total", outcome="ok") == 5  # So the client never had to retry.
    assert proxy.session("s")["usd"] == pytest.approx(first.usd + second.usd)
    assert not any("dummy-key" in str(request.headers) for request in spare.requests)


def test_claude_code_goes_on_at_a_fallback_that_litellm_translates_for(model, serve, sandbox):
    steps = shell_steps(4, thinking="Hm.")
    first, second = BillingProvider(steps), BillingProvider(shell_steps(4)[2:])
    model.script = lambda request: first(request) if len(first.bills) < 2 else Turn(status=529)
    with ScriptedModel(second) as spare:
        main = {"url": model.url, "fallbacks": [{"upstream": "spare", "model": "openai/gpt-5"}]}
        proxy = serve(upstreams=[main, {"name": "spare", "litellm": {"api_base": spare.url}, "api_key": "spare-key"}])
        assert claude_code(sandbox, proxy, "s") == "All done."
    assert (len(second.bills), proxy.requests()) == (3, 5)
    assert proxy.session("s")["usd"] == pytest.approx(first.usd + second.usd)

import json

import pytest

from checkrein.config.settings import UpstreamSettings
from checkrein.testing import Trial, user
from checkrein_policies.budget import Budget
from checkrein_policies.downgrade import Downgrade
from tests.support.agent import ERRORS, Agent
from tests.support.billing import BillingProvider, words
from tests.support.model import Turn

SONNET, HAIKU = "claude-sonnet-4-5", "claude-haiku-4-5"
TO_MINI = {"use": "downgrade", "to": {"gpt-4o": "gpt-4o-mini"}}


def searching(steps, **more):
    return [*(Turn(calls=[("search", {"page": page})], **more) for page in range(steps)), Turn("Done.")]


def models(model):
    return [call.model for call in model.calls]


def actions(proxy):
    return [event["action"] for event in proxy.events("s", "edit") if event["policy"] == "downgrade"]


def test_the_thread_moves_at_the_share_and_stays_after_a_grant(host, model, way):
    # Each call costs $0.0125 on gpt-4o, so the fifth finds half of the limit used.
    model.script = searching(6, input=4_000, output=250)
    proxy = host(policies=[{"use": "budget", "usd": 0.1}, {**TO_MINI, "at": 0.5}])
    agent = Agent(proxy.base_url("s"), *way).hear("Find it.")
    for _ in range(5):
        agent.answer(said := agent.call(), "Nothing.")
    assert said.headers["x-checkrein-model"] == "gpt-4o-mini"
    proxy.admin("/sessions/s/resume", {"usd": 10})
    assert agent.run().text == "Done."
    assert models(model) == ["gpt-4o"] * 4 + ["gpt-4o-mini"] * 3
    assert actions(proxy) == ["change_model"]
    assert [(call["model"], call.get("asked_for")) for call in proxy.events("s", "call")][4] == (
        "gpt-4o-mini",
        "gpt-4o",
    )


@pytest.mark.parametrize("budget", [{"tokens": 20_000}, {"usd": 0.06, "scope": "global", "window": "1d"}])
def test_any_limit_on_money_or_tokens_counts(host, model, budget):
    model.script = searching(2, input=4_000, output=250)
    proxy = host(policies=[{"use": "budget", **budget}, {**TO_MINI, "at": 0.4}])
    Agent(proxy.base_url()).hear("Find it.").run()
    assert models(model) == ["gpt-4o", "gpt-4o", "gpt-4o-mini"]


@pytest.mark.parametrize("budget", [{"calls": 3}, {"usd": 0.001, "shadow": True}])
def test_other_limits_and_those_in_shadow_do_not(host, model, budget):
    model.script = searching(2, input=4_000)
    Agent(host(policies=[{"use": "budget", **budget}, {**TO_MINI, "at": 0.1}]).base_url()).hear("Find it.").run()
    assert models(model) == ["gpt-4o"] * 3


def test_a_call_that_would_pass_the_limit_moves_before_the_share_is_used():
    trial = Trial(Budget(usd=0.01), Downgrade(to={"gpt-4o": "gpt-4o-mini"}))
    result = trial.send([user(words(5_000))])  # $0.0125 on gpt-4o
    assert result.stop is None and result.body["model"] == "gpt-4o-mini"


@pytest.mark.parametrize(("usd", "is_moved"), [(0.145, False), (0.3, True)])
def test_it_stays_where_the_lost_cache_would_cost_more_than_the_move_saves(host, model, usd, is_moved):
    # The first call writes 30,000 tokens for $0.1125. Then staying costs $0.009 a call, and moving $0.0375 and then
    # $0.003 a call. That pays from the sixth call on: $0.145 leaves room for three, and $0.30 for twenty.
    model.script = BillingProvider(searching(1))
    policies = [{"use": "budget", "usd": usd}, "cache", {"use": "downgrade", "at": 0.3, "to": {"*sonnet*": HAIKU}}]
    proxy = host(policies=policies)
    proxy.http.post(
        f"{proxy.base_url()}/messages", json={"model": SONNET, "max_tokens": 9, "messages": [user(words(2_000))]}
    )
    model.script, model.requests = BillingProvider(searching(1)), []
    agent = Agent(proxy.base_url("s"), "messages", model=SONNET, max_tokens=100).hear(words(30_000))
    assert agent.run().text == "Done."
    assert models(model) == [SONNET, HAIKU if is_moved else SONNET]
    assert actions(proxy) == ["change_model" if is_moved else "move_would_cost_more"]


def test_a_dearer_model_is_never_moved_to():
    trial = Trial(Budget(usd=1), Downgrade(at=0, to={"*": "gpt-4o"}))
    assert trial.send([user("Hi.")], model="gpt-4o-mini").body["model"] == "gpt-4o-mini"


def test_the_model_must_fit_the_context_and_a_thread_that_outgrows_it_moves_back(host, model):
    # gpt-3.5-turbo takes 16,385 tokens.
    model.script = BillingProvider(searching(3))
    proxy = host(policies=[{"use": "budget", "usd": 5}, {"use": "downgrade", "at": 0, "to": {"*": "gpt-3.5-turbo"}}])
    Agent(proxy.base_url("s")).hear("Find it.").run(lambda step: words(6_500))
    assert models(model) == ["gpt-3.5-turbo", "gpt-3.5-turbo", "gpt-4o", "gpt-4o"]
    assert actions(proxy) == ["change_model", "change_model", "model_too_small"]


@pytest.mark.parametrize("cheaper", ["unserved", "own-unpriced"])
def test_a_model_that_could_not_be_called_is_not_moved_to(host, model, cheaper):
    upstreams = [{"url": model.url, "provider": "openai", "models": ["gpt-*", "own-*"]}]
    policies = [{"use": "budget", "usd": 1}, {"use": "downgrade", "at": 0, "to": {"*": cheaper}}]
    proxy = host(upstreams=upstreams, policies=policies)
    assert Agent(proxy.base_url("s")).hear("Hi.").call().text == "Hello."
    assert models(model) == ["gpt-4o"] and actions(proxy) == ["model_unavailable"]


def test_the_list_of_models_judges_the_model_that_is_moved_to(host, model):
    policies = [{"use": "budget", "usd": 1}, {**TO_MINI, "at": 0}, {"use": "models", "deny": "*-mini"}]
    with pytest.raises(ERRORS, match="not allowed"):
        Agent(host(policies=policies).base_url()).hear("Hi.").call()
    assert not model.calls


@pytest.mark.parametrize("api", ["messages", "responses", "gemini"])
def test_the_new_model_gets_only_the_reasoning_that_it_signed_itself(host, model, api):
    model.script = lambda request: Turn(calls=[("search", {"page": request.number})], input=4_000, output=250)
    proxy = host(policies=[{"use": "budget", "usd": 0.1}, {**TO_MINI, "at": 0.2}])
    agent = Agent(proxy.base_url(), api).hear("Find it.")
    for turn in range(4):
        said, signature = agent.call(), f"signed{turn}A"
        if api == "messages":
            agent.history[-1]["content"].insert(0, {"type": "thinking", "thinking": "Hm.", "signature": signature})
        elif api == "responses":
            agent.history.insert(-1, {"type": "reasoning", "summary": [], "encrypted_content": signature})
        else:
            agent.history[-1]["parts"][0]["thought_signature"] = signature
        agent.answer(said, "Nothing.")
    seen = [[turn for turn in range(4) if f"signed{turn}" in json.dumps(call.body)] for call in model.calls]
    assert models(model) == ["gpt-4o"] * 2 + ["gpt-4o-mini"] * 2
    assert seen == [[], [0], [], [2]]


@pytest.mark.parametrize(
    ("api", "move", "given", "sent"),
    [
        ("chat", ("gpt-5", "gpt-4o-mini"), {"reasoning_effort": "high", "verbosity": "low"}, {}),
        ("chat", ("gpt-4o", "gpt-5-nano"), {"temperature": 0.2, "top_p": 0.9}, {}),
        ("chat", ("gpt-4o", "gpt-5-nano"), {"max_tokens": 500}, {"max_completion_tokens": 500}),
        ("responses", ("gpt-5", "gpt-4o-mini"), {"reasoning": {"effort": "high", "summary": "auto"}}, {}),
        ("responses", ("gpt-5", "gpt-4o-mini"), {"max_output_tokens": 99_000}, {"max_output_tokens": 16_384}),
        ("chat", ("gpt-5.5", "gpt-5-nano"), {"reasoning_effort": "xhigh"}, {}),
        ("chat", ("gpt-5.5", "gpt-5-nano"), {"reasoning_effort": "high"}, {"reasoning_effort": "high"}),
        ("chat", ("claude-opus-4-8", "claude-sonnet-5-5"), {"tool_choice": "required"}, {}),
        (
            "messages",
            ("claude-opus-4-8", "claude-sonnet-5-5"),
            {"tool_choice": {"type": "tool", "name": "search"}},
            {"tool_choice": {"type": "auto"}},
        ),
        (
            "messages",
            ("claude-opus-5-5", HAIKU),
            {"max_tokens": 128_000, "thinking": {"type": "adaptive"}, "output_config": {"effort": "high"}},
            {"max_tokens": 64_000},
        ),
    ],
)
def test_settings_that_the_new_model_lacks_are_dropped(host, model, api, move, given, sent):
    proxy = host(policies=[{"use": "budget", "usd": 50}, {"use": "downgrade", "at": 0, "to": dict([move])}])
    path, field = (
        ("responses", "input") if api == "responses" else (api.replace("chat", "chat/completions"), "messages")
    )
    proxy.http.post(f"{proxy.base_url()}/{path}", json={"model": move[0], field: [user("Hi.")], **given})
    assert model.calls[0].body == {"model": move[1], field: [user("Hi.")], **sent}


@pytest.mark.parametrize("cheaper", [HAIKU, "claude-sonnet-5-5"])
def test_system_messages_and_the_long_context_go_only_to_a_model_that_takes_them(host, model, cheaper):
    def change(kind, **tool):
        return {"type": f"tool_{kind}", "tool": {"type": "tool_reference", **tool}}

    changes = [change("addition", name="late"), change("removal", name="old")]
    changes += [change("addition", type="tool_definition", definition={"name": "new"})]
    messages = [user("Hi."), {"role": "system", "content": "Be brief.", "output_config": {"effort": "low"}}]
    messages += [{"role": "assistant", "content": "Yes."}, user("Go on."), {"role": "system", "content": changes}]
    tools = [{"name": "old"}, {"name": "late", "defer_loading": True}, {"name": "unused", "defer_loading": True}]
    proxy = host(policies=[{"use": "budget", "usd": 50}, {"use": "downgrade", "at": 0, "to": {"*": cheaper}}])
    body = {"model": "claude-opus-5-5", "max_tokens": 99, "messages": messages, "tools": tools}
    betas = "context-1m-2025-08-07,other"
    proxy.http.post(f"{proxy.base_url()}/messages", json=body, headers={"anthropic-beta": betas}).raise_for_status()
    if cheaper == HAIKU:
        messages, betas = [messages[0], user("Be brief."), *messages[2:4]], "other"
        tools = [{"name": "late"}, tools[2], {"name": "new"}]
    (call,) = model.calls
    assert call.body == {**body, "model": cheaper, "messages": messages, "tools": tools}
    assert call.headers["anthropic-beta"] == betas


def test_a_model_whose_upstream_would_get_no_key_is_not_moved_to(host, model, monkeypatch):
    monkeypatch.setattr(UpstreamSettings, "is_local", False)
    upstreams = [{"url": model.url, "provider": "openai", "models": name} for name in ("gpt-4o", "gpt-4o-mini")]
    proxy = host(upstreams=upstreams, policies=[{"use": "budget", "usd": 1}, {**TO_MINI, "at": 0}])
    Agent(proxy.base_url("s")).hear("Hi.").call()
    assert models(model) == ["gpt-4o"] and actions(proxy) == ["model_unavailable"]


def test_in_shadow_it_is_journalled_once_and_moves_nothing(host, model):
    model.script = searching(2)
    proxy = host(policies=[{"use": "budget", "usd": 1}, {**TO_MINI, "at": 0, "shadow": True}])
    said = Agent(proxy.base_url("s")).hear("Find it.").run()
    assert models(model) == ["gpt-4o"] * 3 and "x-checkrein-model" not in said.headers
    assert [(event["action"], event["shadow"]) for event in proxy.events("s", "edit")] == [("change_model", True)]


@pytest.mark.parametrize("settings", [{}, {"to": {}}, {"to": {"*": " "}}, {"to": {"*": "a"}, "at": 80}])
def test_bad_settings_are_refused(settings):
    with pytest.raises(ValueError, match="Downgrade"):
        Downgrade(**settings)

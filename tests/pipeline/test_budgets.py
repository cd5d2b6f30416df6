"""One set of tests for budgets, over all three APIs, streamed and not."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.agent import APIS, ERRORS, Agent
from tests.support.model import Turn
from tests.support.proxy import wait_until
from tests.wire.traffic import path_for, question

LIMIT_NAMES = {
    "chat": "max_completion_tokens",
    "responses": "max_output_tokens",
    "messages": "max_tokens",
    "gemini": "max_tokens",
}


def searching(**turn):
    numbers = itertools.count()
    return lambda request: Turn("Looking.", [("search", {"page": next(numbers)})], **turn)


def budget(**settings):
    return [{"use": "budget", **settings}]


def limited(api, tokens):
    return {LIMIT_NAMES[api]: tokens}


def test_a_run_ends_with_a_message_within_its_token_budget(host, model, way, caplog):
    model.script = searching(output=100)
    proxy = host(policies=budget(tokens=2_000))
    said = Agent(proxy.base_url(), *way).hear("Find it.").run()
    assert "the token budget is used up" in said.text
    (session,) = proxy.sessions()
    assert 1_500 < session["tokens"]["total"] == sum(map(sum, model.billed)) <= 2_000
    assert (session["state"], session["stop_reason"]) == ("stopped", "token_budget_exceeded")
    assert session["reserved"] == {"tokens": 0, "usd": 0, "calls": 0}
    assert [record.message for record in caplog.records if record.levelname == "WARNING"] == ["run_stopped"]
    assert proxy.metric("tokens_total") == session["tokens"]["total"]
    assert proxy.metric("stops_total", policy="budget", reason="token_budget_exceeded") == 1


def test_a_call_budget_allows_exactly_that_many(host, model, way):
    model.script = searching()
    said = Agent(host(policies=budget(calls=3)).base_url(), *way).hear("Find it.").run()
    assert (len(model.calls), said.headers["x-checkrein-stop"]) == (3, "call_budget_exceeded")


def test_cost_follows_the_price_and_the_cache(host, model, way):
    model.script = searching(input=1_000, cached=600, output=50)
    prices = {"own-*": {"input": 2, "output": 10, "cache_read": 0.5}}
    proxy = host(prices=prices, policies=budget(usd=0.005, enforce="soft"))
    said = Agent(proxy.base_url("s"), *way, model="own-model").hear("Find it.").run()
    each = (400 * 2 + 600 * 0.5 + 50 * 10) / 1e6
    assert said.headers["x-checkrein-stop"] == "cost_budget_exceeded"
    assert (len(model.calls), proxy.session("s")["usd"]) == (4, pytest.approx(4 * each))
    assert proxy.metric("tokens_total", kind="cache_read") == 2_400
    assert proxy.metric("cost_usd_total") == pytest.approx(4 * each)


def test_a_hard_cost_budget_is_not_passed(host, model, way):
    model.script = searching(output=300)
    proxy = host(policies=budget(usd=0.01))
    assert "the cost budget is used up" in Agent(proxy.base_url("s"), *way).hear("Find it.").run().text
    assert 0.008 < proxy.session("s")["usd"] <= 0.01


def test_a_soft_budget_changes_no_request_and_stops_after_the_limit(host, model, way):
    model.script = searching(input=100, output=300)
    Agent(host(policies=budget(tokens=1_000, enforce="soft")).base_url(), *way).hear("Find it.").run()
    assert len(model.calls) == 3
    assert {call.output_limit for call in model.calls} <= {None, 4_000}


def test_a_reply_cut_by_the_lowered_limit_keeps_its_text_and_loses_its_call(host, model, way):
    model.script = Turn("word " * 400, [("search", {"q": "x" * 400})], output=1_000)
    proxy = host(policies=budget(tokens=500))
    said = Agent(proxy.base_url("s"), *way).hear("Find it.").call()
    written = ("word " * 400)[: 2_000 * model.billed[0][1] // 1_000].strip()
    assert said.text.startswith(written) and said.text.count("word") == written.count("word")
    assert "the token budget is used up" in said.text and not said.calls
    assert proxy.session("s")["tokens"]["total"] <= 500


def test_a_reply_cut_by_the_clients_own_limit_is_no_stop(host, model):
    model.script = Turn("word " * 400, output=1_000)
    said = Agent(host(policies=budget(tokens=50_000)).base_url(), max_tokens=100).hear("Write.").call()
    assert "Stopped" not in said.text and model.calls[0].body["max_tokens"] == 100


def test_a_model_with_no_price_is_refused_by_a_cost_budget(host, model, way):
    with pytest.raises(ERRORS, match="prices") as refusal:
        Agent(host(policies=budget(usd=1)).base_url(), *way, model="unheard-of").hear("Hi.").call()
    assert refusal.value.status_code == 400 and not model.calls


def test_zero_is_a_price(host):
    proxy = host(prices={"free": {"input": 0, "output": 0}}, policies=budget(usd=1))
    assert Agent(proxy.base_url(), model="free").hear("Hi.").call().headers["x-checkrein-remaining-usd"] == "1"


def test_a_providers_error_passes_and_costs_nothing(host, model, way):
    model.script = Turn(status=429)
    proxy = host(policies=budget(tokens=1_000))
    with pytest.raises(ERRORS) as refusal:
        Agent(proxy.base_url("s"), *way).hear("Hi.").call()
    session = proxy.session("s")
    assert (refusal.value.status_code, session["calls"], session["tokens"]["total"]) == (429, 0, 0)
    assert session["reserved"]["tokens"] == 0


def test_a_reply_without_usage_is_counted_and_marked(host, model, way):
    model.script = Turn("one two three four five", usage=False)
    proxy = host()
    # By hand, since Anthropic's client can't read a stream that has no usage.
    body = question(way[0], "Count to five.", model="gpt-4o", stream=way[1])
    proxy.http.post(proxy.base_url("s") + path_for(way[0], body), json=body)
    session = proxy.session("s")
    # 3 for the request, 4 for the message, and 4 for its text.
    assert (session["tokens"]["input"], session["tokens"]["output"], session["estimated_calls"]) == (11, 5, 1)


def test_time_runs_out(host):
    agent = Agent(host(policies=budget(duration="0.3s")).base_url("s")).hear("Hi.")
    agent.call()
    time.sleep(0.35)
    assert agent.hear("Again.").call().headers["x-checkrein-stop"] == "time_budget_exceeded"


def test_the_remaining_header_counts_this_call(host, model):
    model.script = Turn("Hi.", input=30, output=12)
    said = Agent(host(policies=budget(tokens=100_000)).base_url()).hear("Hi.").call()
    assert said.headers["x-checkrein-remaining-tokens"] == "99958"


def at_once(count, work):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(work, range(count)))


@pytest.mark.parametrize("api", APIS)
def test_ten_simultaneous_calls_stay_within_a_small_budget(host, model, api):
    model.script = Turn("word " * 400, output=400, delay=0.1)
    proxy = host(policies=budget(tokens=1_000))
    at_once(10, lambda n: Agent(proxy.base_url("s"), api, **limited(api, 400)).hear(f"Write {n}.").call())
    assert 800 < sum(map(sum, model.billed)) == proxy.session("s")["tokens"]["total"] <= 1_000


@pytest.mark.parametrize("api", APIS)
def test_calls_that_only_reserve_much_are_all_answered(host, model, api):
    model.script = Turn("Done.", output=50, delay=0.1)
    url = host(policies=budget(tokens=100_000)).base_url("s")
    said = at_once(4, lambda n: Agent(url, api, model="m", **limited(api, 32_000)).hear(f"Write {n}.").call())
    assert [reply.text for reply in said] == ["Done."] * 4


def test_a_call_that_waits_too_long_for_reservations_may_be_retried(host, model):
    model.script = Turn("Done.", gate=(gate := threading.Event()))
    url = host(policies=budget(tokens=1_000, max_wait="0.2s")).base_url("s")
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(Agent(url, stream=True).hear("One.").call)
        wait_until(lambda: model.calls)
        with pytest.raises(ERRORS) as refusal:
            Agent(url).hear("Two.").call()
        gate.set()
        assert first.result().text == "Done."
    assert (refusal.value.status_code, refusal.value.response.headers["x-should-retry"]) == (503, "true")
    assert Agent(url).hear("Two.").call().text == "Done."


def queued_behind_a_stream(proxy, model, first, second, meanwhile=lambda: None):
    """Makes the second call while the first holds the budget, and returns what the second is told."""
    gate = model.script[-2].gate = threading.Event()
    before = len(model.calls)
    with ThreadPoolExecutor(2) as pool:
        running = pool.submit(first.call)
        wait_until(lambda: len(model.calls) > before)
        queued = pool.submit(second.call)
        wait_until(lambda: proxy.reservations.queues)
        meanwhile()
        gate.set()
        running.result()
        return queued.result()


def test_a_call_that_waited_is_estimated_by_what_was_learnt_meanwhile(host, model, way):
    # The model counts twice what tiktoken does, and writes for as long as it may.
    model.script = [Turn("Done.", input=2_014, output=10), Turn("word " * 400, input=2_014, output=9_000)]
    proxy, task = host(policies=budget(tokens=5_000)), "word" + " word" * 999
    first = Agent(proxy.base_url("s"), stream=True, tools={}).hear(task)
    second = Agent(proxy.base_url("s"), *way, tools={}).hear(task.capitalize())
    assert "the token budget is used up" in queued_behind_a_stream(proxy, model, first, second).text
    assert 4_990 <= sum(map(sum, model.billed)) <= 5_000


@pytest.mark.parametrize(("seconds", "stopped"), [(0, False), (301, True)])
def test_a_cache_that_went_cold_while_a_call_waited_is_not_counted_on(host, model, seconds, stopped):
    cached = Turn("A long enough reply to be told from others.", input=10_000, cached=10_000, output=1)
    model.script = [cached, Turn("Done.", input=10, output=1), cached]
    prices = {"own": {"input": 10, "output": 1, "cache_read": 1}, "other": {"input": 1, "output": 100}}
    proxy = host(prices=prices, policies=budget(usd=0.105), lease="1h")
    agent = Agent(proxy.base_url("s"), model="own", max_tokens=1).hear("word " * 9_950)
    agent.call()

    def let_time_pass():
        proxy.reservations.store.clock = lambda: time.time() + seconds

    other = Agent(proxy.base_url("s"), stream=True, model="other").hear("Hi.")
    said = queued_behind_a_stream(proxy, model, other, agent.hear("More."), let_time_pass)
    assert ("the cost budget is used up" in said.text) == stopped


def test_a_call_that_does_not_fit_stops_only_itself(host):
    proxy = host(policies=budget(tokens=1_000))
    assert "Stopped" in Agent(proxy.base_url("s")).hear("word " * 2_000).call().text
    assert proxy.session("s")["state"] == "stopped"
    assert Agent(proxy.base_url("s")).hear("Hi.").call().text == "Hello."
    assert proxy.session("s")["state"] == "active"


def test_choices_multiply_the_output(host, model):
    Agent(host(policies=budget(tokens=1_000)).base_url(), tools={}, n=4).hear("Hi.").call()
    assert model.calls[0].body["max_completion_tokens"] == (1_000 - 9) // 4


def test_a_lowered_limit_stays_above_the_thinking_budget(host, model):
    thinking = {"type": "enabled", "budget_tokens": 3_000}
    url = host(policies=budget(tokens=2_500)).base_url("s")
    model.script = Turn("Done.", input=10, output=1_500)
    Agent(url, "messages", thinking=thinking).hear("Think.").call()
    body = model.calls[0].body
    assert 1_024 <= body["thinking"]["budget_tokens"] < body["max_tokens"] <= 2_500
    assert "Stopped" in Agent(url, "messages", thinking=thinking).hear("Think more.").call().text


def test_the_model_is_told_once_and_the_note_stays(host, model, way):
    model.script = searching(input=100, output=100)
    proxy = host(policies=budget(calls=8, notify_at=[0.5]))
    Agent(proxy.base_url(), *way).hear("Find it.").run()
    assert [call.text.count("Left: 4 calls") for call in model.calls] == [0, 0, 0, 0, 1, 1, 1, 1]
    assert all(call.text.count("[checkrein]") == 1 for call in model.calls[4:])


def test_a_budget_in_shadow_only_records(host, model):
    model.script = [searching(), searching(), Turn("Done.")]
    proxy = host(policies=budget(calls=1, tokens=60, shadow=True))
    assert Agent(proxy.base_url("s")).hear("Find it.").run().text == "Done."
    assert "max_completion_tokens" not in model.calls[0].body
    assert {event["shadow"] for event in proxy.events("s", "stop")} == {True}
    assert proxy.metric("stops_total") == 0 < proxy.metric("policy_actions_total", action="stop", shadow="true")


def test_tracebacks_are_trimmed_on_every_api(host, model, way):
    frames = "".join(
        f'  File "/venv/lib/python3.12/site-packages/lib/m{n}.py", line 3, in f\n    g()\n' for n in range(30)
    )
    trace = (
        f'Traceback (most recent call last):\n  File "/app/main.py", line 1, in <module>\n    f()\n{frames}KeyError: 7'
    )
    model.script = [searching(), Turn("Done.")]
    proxy = host()
    said = Agent(proxy.base_url(), *way).hear("Run it.").run(lambda step: trace)
    seen = model.calls[1].text
    assert "KeyError: 7" in seen and "/app/main.py" in seen and "m29.py" in seen and "m12.py" not in seen
    assert said.headers["x-checkrein-applied"] == "tracebacks"
    assert proxy.metric("tokens_saved_total", policy="tracebacks") > 400


def test_the_schema_of_a_structured_output_is_input_too(host, model):
    schema = {"type": "object", "properties": {f"field_{n}": {"type": "string"} for n in range(400)}}
    wanted = {"type": "json_schema", "json_schema": {"name": "Out", "schema": schema}}
    with pytest.raises(ERRORS, match="token budget"):
        Agent(host(policies=budget(tokens=2_000)).base_url(), response_format=wanted).hear("Extract.").call()
    assert not model.calls


def test_one_odd_call_does_not_stop_every_new_session(host, model):
    model.script, url = [Turn("Hi.", input=9_000), Turn("Hi.")], host(policies=budget(tokens=5_000)).base_url()
    assert [Agent(url).hear("Hi.").call().text for _ in range(2)] == ["Hi.", "Hi."]


def test_a_clients_limit_above_the_price_maps_is_reserved_whole(host, model):
    model.script, proxy = Turn("word " * 100, output=60_000), host(policies=budget(tokens=20_000))
    Agent(proxy.base_url("s"), model="own/gpt-4o", max_tokens=60_000).hear("Write.").call()
    assert model.calls[0].body["max_tokens"] == 16_384 and proxy.session("s")["tokens"]["total"] <= 20_000


def test_an_hours_cache_is_reserved_at_its_price(host, model):
    # 10,000 tokens, taken as 12,000 for Claude, cost $0.045 to cache for minutes and $0.072 for an hour.
    url = host(policies=budget(usd=0.06)).base_url()
    for mark, stopped in [({}, False), ({"ttl": "1h"}, True)]:
        content = [{"type": "text", "text": "word " * 10_000, "cache_control": {"type": "ephemeral", **mark}}]
        model.script = Turn("Hi.", usage=False)
        body = {"model": "claude-sonnet-4-5", "max_tokens": 10, "messages": [{"role": "user", "content": content}]}
        assert ("x-checkrein-stop" in httpx.post(f"{url}/messages", json=body, trust_env=False).headers) == stopped


@pytest.mark.parametrize(("system", "stopped"), [("Help.", False), ("Help, at another time.", True)])
def test_only_a_request_that_extends_the_last_is_reserved_at_the_caches_price(host, model, system, stopped):
    model.script = Turn("A long enough reply to be told from others.", input=10_000, cached=10_000, output=1)
    prices = {"own": {"input": 10, "output": 0, "cache_read": 1}}
    url = host(prices=prices, policies=budget(usd=0.105)).base_url("s")
    agent = Agent(url, system="Help.", model="own").hear("word " * 9_950)
    agent.call()
    agent.history[0]["content"] = system
    assert ("Stopped" in agent.hear("More.").call().text) == stopped


def test_a_shared_budget_in_shadow_stops_nothing_through_a_real_one(host, model):
    shared = {"scope": "global", "window": "1mo", "calls": 1}
    url = host(policies=budget(**shared, models=["gpt-4o"]) + budget(**shared, shadow=True)).base_url()
    assert [Agent(url, model=name).hear("Hi.").call().text for name in ("gpt-4o-mini", "gpt-4o")] == ["Hello."] * 2


def test_an_output_limit_that_the_proxy_adds_fits_the_models_context(host, model):
    # gpt-4o reads 128,000 tokens, and the budget leaves about 12,000 for a reply to these 120,000.
    Agent(host(policies=budget(tokens=132_000)).base_url(), tools={}).hear("word " * 120_000).call()
    assert 2_048 <= model.calls[0].body["max_completion_tokens"] <= 8_000


def test_a_stop_says_what_the_next_call_needs(host):
    said = Agent(host(policies=budget(tokens=500)).base_url(), tools={}).hear("word" + " word" * 999).call()
    # Its text, seven tokens of framing, and one of output.
    assert said.text.endswith("(0 of 500 tokens used, and the next call needs 1,008)")

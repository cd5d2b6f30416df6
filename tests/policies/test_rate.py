"""The store's clock is set by the tests, so that no result depends on how fast the machine is."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from checkrein_policies.rate import Rate
from tests.support.agent import ERRORS, Agent
from tests.support.model import Turn
from tests.support.proxy import wait_until


@pytest.fixture
def paced(host):
    def start(**settings):
        proxy = host(lease="1d", policies=[{"use": "rate", **settings}])
        proxy.now = time.time() // 60 * 60 + 59  # The last second of a minute, where a fixed window would start anew.
        proxy.reservations.store.clock = lambda: proxy.now
        return proxy

    return start


def hello(proxy, session="s", text="Hi.", *way):
    return Agent(proxy.base_url(session), *way).hear(text).call().text


def refusal(proxy, session="s", *way):
    with pytest.raises(ERRORS) as error:
        hello(proxy, session, "Hi.", *way)
    return error.value


def test_past_max_wait_the_answer_is_429_and_the_run_goes_on_later(paced, model, way):
    proxy = paced(calls=2, max_wait=0)
    assert [hello(proxy, "s", "Hi.", *way) for _ in range(2)] == ["Hello."] * 2
    proxy.now += 30
    error = refusal(proxy, "s", *way)
    assert error.status_code == 429 and 30 <= int(error.response.headers["Retry-After"]) <= 32
    assert proxy.session("s")["state"] == "active" and len(model.calls) == 2
    proxy.now += 32
    assert hello(proxy, "s", "Hi.", *way) == "Hello."


def test_calls_wait_their_turn_in_the_order_that_they_came(paced, model):
    proxy = paced(calls=1, scope="global")
    hello(proxy)
    with ThreadPoolExecutor(3) as pool:
        for number in range(3):
            proxy.now += 0.01
            pool.submit(hello, proxy, f"s{number}", f"Call {number}.")
            wait_until(lambda: sum(map(len, proxy.reservations.queues.values())) == number + 1)  # noqa: B023
        for count in (2, 3, 4):
            assert len(model.calls) == count - 1
            proxy.now += 62
            wait_until(lambda: len(model.calls) >= count)  # noqa: B023
    assert [call.text for call in model.calls[1:]] == ["Call 0.", "Call 1.", "Call 2."]


def test_a_wait_is_counted_and_journaled_once_before_its_call(paced):
    proxy = paced(calls=1)
    hello(proxy)
    with ThreadPoolExecutor(1) as pool:
        second = pool.submit(hello, proxy, "s", "Again.")
        wait_until(lambda: proxy.events("s", "edit"))
        proxy.now += 62
        assert second.result() == "Hello."
    assert proxy.metric("policy_actions_total", policy="rate", action="wait", shadow="false") == 1
    *_, wait, call, _ = proxy.events("s")
    assert (wait["policy"], wait["action"], wait["count"], call["type"]) == ("rate", "wait", 1, "call")


def test_sessions_have_rates_of_their_own(paced):
    proxy = paced(calls=1, max_wait=0)
    assert (hello(proxy, "a"), hello(proxy, "b"), refusal(proxy, "a").status_code) == ("Hello.", "Hello.", 429)


@pytest.mark.parametrize("limit", [{"tokens": 10_000}, {"usd": 0.025}])
def test_what_a_call_really_used_counts(paced, model, limit):
    # At gpt-4o's $2.50 for a million tokens in, 4,000 cost a cent.
    proxy = paced(**limit, scope="global", max_wait=0)
    for session, billed in [("a", 4_700), ("b", 4_700), ("c", 700)]:
        model.script = Turn("Hello.", input=billed, output=1)
        assert Agent(proxy.base_url(session), max_tokens=16).hear("Hi.").call().text == "Hello."
    assert refusal(proxy).status_code == 429


def test_a_call_that_is_larger_than_the_whole_rate_goes_alone(paced):
    proxy = paced(tokens=100, max_wait=0)
    assert hello(proxy, "s", "word " * 1_000) == "Hello."
    assert refusal(proxy).status_code == 429


def test_in_shadow_nothing_waits(paced):
    proxy = paced(calls=1, max_wait=0, shadow=True)
    assert [hello(proxy) for _ in range(3)] == ["Hello."] * 3
    assert proxy.metric("policy_actions_total", action="wait", shadow="true") == 2


def test_it_needs_a_limit():
    with pytest.raises(ValueError, match="limits nothing"):
        Rate(per="1h")

"""The billing provider follows the published rules, since other tests take its bill for the truth."""

import httpx
import pytest

from tests.support.billing import BilledTurn, BillingProvider, words
from tests.support.proxy import wait_until


@pytest.fixture
def provider(model):
    model.script = BillingProvider()
    return model.script


@pytest.fixture
def send(model):
    with httpx.Client(trust_env=False, verify=False) as http:

        def post(*blocks, timeout=30, **fields):
            body = {"model": "claude-sonnet-4-5", "max_tokens": 500, "messages": [{"role": "user", "content": blocks}]}
            return http.post(f"{model.url}/messages", json=body | fields, timeout=timeout)

        yield post


def text(tokens, ttl=None):
    return {"type": "text", "text": words(tokens), **({"cache_control": {"ttl": ttl}} if ttl else {})}


def cached(provider):
    return [(bill.cache_read, bill.cache_write, bill.long_cache_write) for bill in provider.bills]


def test_claude_caches_only_a_marked_prefix_of_the_least_size(provider, send):
    for blocks in ([text(2_000)], [text(500, "5m")], [text(2_000, "5m")], [text(2_000), text(100, "5m"), text(7)]):
        send(*blocks)
    assert cached(provider) == [(0, 0, 0), (0, 0, 0), (0, 2_004, 0), (2_004, 100, 0)]
    assert provider.bills[-1].usd == pytest.approx((2_004 * 0.3 + 100 * 3.75 + 7 * 3 + 2 * 15) / 1e6)


def test_an_entry_lasts_five_minutes_or_an_hour_and_is_found_within_20_blocks(provider, send):
    send(text(2_000, "1h"), text(100, "5m"))
    provider.cache.skipped += 301
    send(text(2_000, "1h"), text(100, "5m"))
    send(text(2_000), *[text(1)] * 20, text(1, "5m"))
    assert cached(provider) == [(0, 100, 2_004), (2_004, 100, 0), (0, 2_025, 0)]


@pytest.mark.parametrize("marks", [["5m"] * 5, ["5m", "1h"]])
def test_five_marks_and_a_long_one_after_a_short_one_are_refused(provider, send, marks):
    assert send(*(text(2_000, ttl) for ttl in marks)).status_code == 400
    assert provider.usd == 0


def test_an_unstreamed_call_is_billed_whole_though_its_client_left(provider, send):
    provider.script = BilledTurn(words(10), hidden=400, speed=10)
    with pytest.raises(httpx.ReadTimeout):
        send(text(5), timeout=0.2)
    assert wait_until(lambda: provider.bills)[0].output == 410

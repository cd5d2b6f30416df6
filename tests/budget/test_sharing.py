"""Parallel calls share what is left of a hard limit, and take turns where they can't."""

import asyncio
import itertools

import pytest

from tests.budget.crowd import assert_held, at_once, budget, chat, task
from tests.faults.calls import call, connections, until
from tests.support.billing import BilledTurn, BillingProvider, words


def after_the_others(model, proxy, agents, turn_for):
    """A script whose replies wait until every agent's call is at the provider, in the queue, or answered.

    So a round lasts as long as it takes the proxy to let in all that it will, however slow the machine is. Its
    replies go out together, as those of equal latency would: a call of the next round must not hold any of them back.
    """
    ended = 0

    async def script(request):
        nonlocal ended
        own, quiet = ended, 0
        while quiet < 10 and own == ended:
            before = len(model.calls)
            await asyncio.sleep(0.02)
            waiting = sum(map(len, list(proxy.reservations.queues.values())))
            quiet = quiet + 1 if before == len(model.calls) and before + waiting >= agents else 0
        ended = max(ended, own + 1)
        return turn_for(request)

    return script


def rounds_of(model, proxy, agents, turn_for):
    """Counts a call's round from when it reaches the provider."""
    provider, rounds, ended = BillingProvider(after_the_others(model, proxy, agents, turn_for)), [], [0]

    async def script(request):
        rounds.append(own := max(ended) + 1)
        reply = await provider(request)
        ended.append(own)
        return reply

    model.script = script
    return provider, rounds


@pytest.mark.parametrize(("stream", "size"), [(False, 20), (True, 10_000)])
def test_sixteen_agents_with_no_output_limit_finish_in_three_rounds(host, model, stream, size):
    proxy = host(policies=budget(usd=2))
    _, rounds = rounds_of(model, proxy, 16, lambda request: BilledTurn(words(50), hidden=300))
    results = at_once(proxy.base_url("s"), [chat("gpt-5", task(n, 0, size), stream=stream) for n in range(16)])
    assert [result.text for result in results] == [words(50)] * 16
    assert len(rounds) == 16 and max(rounds) <= 3


@pytest.mark.parametrize("stream", [False, True])
def test_a_long_reply_among_them_arrives_whole(host, model, stream):
    proxy, long = host(policies=budget(usd=2)), []

    def turn_for(request):
        if not long and request.output_limit:  # The first that got only a share.
            long.append(request.text)
        return BilledTurn(words(20_000 if request.text in long else 50))

    provider, _ = rounds_of(model, proxy, 16, turn_for)
    results = at_once(proxy.base_url("s"), [chat("gpt-5", task(n, 0), stream=stream) for n in range(16)])
    assert sorted(result.text for result in results) == [words(50)] * 15 + [words(20_000)]
    assert not any(b'"length"' in result.raw for result in results)
    assert [bill.was_cut for bill in provider.bills].count(True) == 1
    assert proxy.session("s")["usd"] == pytest.approx(provider.usd)


@pytest.mark.slow
def test_one_long_reply_does_not_make_the_rest_of_a_session_take_turns(host, model):
    model.script = BillingProvider([BilledTurn("Done.", hidden=45_000), BilledTurn("Done.")])
    proxy = host(policies=budget(usd=2.5))
    for turn in range(17):
        at_once(proxy.base_url("s"), [chat("gpt-5", task(0, turn))])
    model.requests.clear()
    _, rounds = rounds_of(model, proxy, 16, lambda request: BilledTurn("Done."))
    at_once(proxy.base_url("s"), [chat("gpt-5", task(n, "last")) for n in range(16)])
    assert max(rounds) <= 3


@pytest.mark.parametrize("fields", [{}, {"background": True}], ids=["it can take a share", "it needs all the room"])
def test_a_large_call_is_not_starved_by_small_ones_that_keep_coming(host, model, fields):
    model.script = provider = BillingProvider(BilledTurn("Done.", delay=0.03))
    url = host(policies=budget(usd=1)).base_url("s")

    async def run():
        async def small(agent):
            for turn in itertools.count():
                await call(http, url, "chat", chat("gpt-4o-mini", task(agent, turn), max_tokens=50))

        async with connections() as http:
            others = [asyncio.create_task(small(agent)) for agent in range(3)]
            await until(lambda: len(provider.bills) > 3)
            async with asyncio.timeout(20):
                result = await call(http, url, "chat", chat("gpt-5", "Think.", **fields))
            for other in others:
                other.cancel()
            await asyncio.wait(others)
            return result

    assert asyncio.run(run()).text == "Done."


@pytest.mark.slow
@pytest.mark.parametrize("scope", ["session", "global"])
def test_waiting_is_in_order_of_arrival_and_outlasts_max_wait_while_the_queue_moves(host, model, scope):
    is_open = False

    async def script(request):
        await until(lambda: is_open)
        return BilledTurn("Done.", delay=0.3)

    model.script = provider = BillingProvider(script)
    proxy = host(policies=budget(tokens=4_000, max_wait=2, scope=scope))

    async def run():
        nonlocal is_open
        async with connections() as http:
            calls = []
            for number in range(10):
                body = chat("gpt-4o", task(number, 0), max_tokens=3_000)
                calls.append(asyncio.create_task(call(http, proxy.base_url("s"), "chat", body)))
                await until(lambda: len(model.calls) + sum(map(len, proxy.reservations.queues.values())) == len(calls))
            is_open = True
            return await asyncio.gather(*calls)

    assert [result.text for result in asyncio.run(run())] == ["Done."] * 10
    assert [int(request.text.split()[0]) for request in model.calls] == list(range(10))
    assert provider.most_at_once == 1


@pytest.mark.slow
def test_shares_that_are_all_cut_still_leave_most_of_the_budget_for_whole_replies(host, model):
    model.script = provider = BillingProvider(BilledTurn("Done.", hidden=10_000, delay=0.1))
    url = host(policies=budget(usd=2)).base_url("s")
    results = at_once(url, [chat("gpt-5", task(n, 0)) for n in range(24)])
    assert_held(provider.usd, 2, least=0.9)
    assert sum(bill.usd for bill in provider.bills if not bill.was_cut) >= 1
    assert all(result.text == "Done." or result.stopped for result in results)

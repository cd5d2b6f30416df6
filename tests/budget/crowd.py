"""Agents that call a proxy at once, and what a limit must come to on the provider's own bill."""

import asyncio

from tests.faults.calls import call, connections, user
from tests.support.billing import words


def budget(**settings):
    return [{"use": "budget", **settings}]


def chat(model, content, **fields):
    return {"model": model, "stream": False, "messages": [user(content)], **fields}


def task(agent, turn, tokens=20):
    """No two tasks share a prefix, so none is read from a cache."""
    return f"{agent} {turn} {words(tokens)}"


def at_once(url, bodies, api="chat"):
    async def run():
        async with connections() as http:
            return await asyncio.gather(*(call(http, url, api, body) for body in bodies))

    return asyncio.run(run())


def until_stopped(url, agents, body_for, api="chat"):
    """Each agent calls again and again. `body_for` takes the numbers of the agent and of its turn."""
    results = []

    async def agent(http, number):
        for turn in range(300):
            results.append(result := await call(http, url, api, body_for(number, turn)))
            if result.stopped:
                return
            assert result.status in (200, 502), result.raw
        raise AssertionError("the budget never stopped this agent")

    async def run():
        async with connections() as http:
            await asyncio.gather(*(agent(http, number) for number in range(agents)))

    asyncio.run(run())
    return results


def assert_held(billed, limit, least=0.5):
    assert least * limit <= billed <= 1.05 * limit

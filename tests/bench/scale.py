"""The loads of a team's gateway: many live runs, large requests, replicas on one budget, and each policy's cost."""

import asyncio
import re

from tests.bench.loads import LOADS, Conversation, Timings, call, output
from tests.bench.rig import POLICIES, Measured, measure, new_client
from tests.support.proxy import Proxy
from tests.support.services import RedisServer


def peak_megabytes(server):
    """The most that the process has ever had in memory, by Linux's own count."""
    with open(f"/proc/{server.process.pid}/status") as status:
        return int(re.search(r"VmHWM:\s*(\d+)", status.read())[1]) * 1.024e-3


async def take_turns(client, url, runs, turns):
    """Every run makes a call before any makes its next, sixteen at a time."""
    room = asyncio.Semaphore(16)

    async def turn(run):
        async with room:
            run.add(await call(client, url, run, Timings()))

    for _ in range(turns):
        await asyncio.gather(*map(turn, runs))


async def live(rig, options):
    """Runs of 100 steps and 480 kB that are all alive at once."""
    fewest = None
    for count in options.runs:
        proxy, runs = rig.checkrein(), [Conversation(100) for _ in range(count)]
        async with new_client() as client:
            await take_turns(client, proxy.url, runs, 2)
            before = proxy.cpu()
            await take_turns(client, proxy.url, runs, 5)
        cost = (proxy.cpu() - before) / (5 * count)
        fewest = fewest or cost
        print(
            f"live   {count:5} runs of {len(runs[0].body) // 1000} kB: {cost * 1000:.2f} ms CPU,"
            f" {cost / fewest:.2f} x that of {options.runs[0]}; peak {peak_megabytes(proxy):.0f} MB"
        )


async def large(rig, options):
    """Twenty requests of 30 MB at once, three times, each with text that was never seen before."""
    proxy, text = rig.checkrein(), output(1_000_000)
    for round_ in range(3):
        runs = [Conversation(0) for _ in range(20)]
        for number, run in enumerate(runs):
            for part in range(30):
                run.add({"role": "assistant", "content": f"{round_} {number} {part} {text[:985_000]}"})
        async with new_client() as client:
            others = Timings()
            calls = asyncio.gather(*(call(client, proxy.url, run, Timings()) for run in runs))
            while not calls.done():
                await call(client, proxy.url, Conversation(0), others)
                await asyncio.sleep(0.05)
            answered = len(await calls)
        print(
            f"large  round {round_ + 1}: {answered} of {len(runs[0].body) / 1e6:.0f} MB answered;"
            f" peak {peak_megabytes(proxy):.0f} MB, then {proxy.megabytes():.0f} MB;"
            f" small calls meanwhile took {sorted(others.seconds)[len(others.seconds) // 2] * 1000:.0f} ms median"
        )


async def replicas(rig, options):
    """Eight replicas on one Redis and one shared budget, with four clients each."""
    redis = rig.enter_context(RedisServer(rig.folder()))
    policies = [*POLICIES, {"use": "budget", "name": "shared", "scope": "global", "window": "1d", "usd": 10**8}]
    proxies = [Proxy(rig.folder(), rig.model.url, policies=policies, store=redis.url) for _ in range(8)]
    servers = [rig.checkrein(proxy) for proxy in proxies]
    await asyncio.gather(*(measure(server, LOADS["small"], Measured(), clients=4) for server in servers))
    repeats, commits = (
        sum(proxy.metric(f"store_{name}_total") for proxy in proxies) for name in ("repeats", "transactions")
    )
    print(
        f"replicas {len(proxies)} on one budget: {commits:.0f} transactions ran {1 + repeats / commits:.2f} times each"
    )


ADDED_POLICIES = [
    {"use": "cache"},
    {"use": "downgrade", "to": {"gpt-4o": "gpt-4o-mini"}},
    {"use": "models", "allow": ["gpt-*"]},
    {"use": "rate", "calls": 10**6, "tokens": 10**11},
    {"use": "redact"},
    {"use": "tool_rules", "rules": [{"command": "rm *", "action": "deny"}]},
]


async def added(rig, options):
    """What each policy that is not a default adds to the agent load."""
    servers = {"none": rig.checkrein()}
    for entry in ADDED_POLICIES:
        servers[entry["use"]] = rig.checkrein(Proxy(rig.folder(), rig.model.url, policies=[*POLICIES, entry]))
    results = {name: Measured() for name in servers}
    for round_ in range(options.rounds + 1):
        for name, server in servers.items():
            await measure(server, LOADS["agent"], results[name] if round_ else Measured())
    without = results.pop("none").per_request
    for name, result in results.items():
        print(f"policy {name:11}{result.per_request / without:.2f} x the CPU per request without it")

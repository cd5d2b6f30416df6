"""The benchmark: python -m tests.bench [PART...] [--litellm PROGRAM]. Every figure comes from this one run."""

import argparse
import asyncio
import gzip
import os
import re
import statistics
import subprocess
import time
from dataclasses import replace

import psutil
import uvloop

from checkrein.cli.process import raise_file_limit
from tests.bench.loads import LOADS, Conversation, Load, Timings, call, output
from tests.bench.reports import reports
from tests.bench.rig import POLICIES, Measured, Rig, measure, new_client
from tests.bench.scale import added, large, live, replicas
from tests.support.data import FOLDER
from tests.support.proxy import CHECKREIN, Proxy, clean_environment


def percentile(values, share):
    return sorted(values)[min(int(len(values) * share), len(values) - 1)] * 1000


async def cpu(rig, options):
    """CPU per request with 16 clients. The servers take turns, so that a noisy spell hits them all."""
    servers = {"relay": rig.relay(), "checkrein": rig.checkrein()}
    if options.litellm:
        servers["litellm"] = rig.litellm(options.litellm)
    for name in options.loads:
        load, results = replace(LOADS[name], named=options.named), {server: Measured() for server in servers}
        for server in servers.values():
            await measure(server, replace(load, turns=2), Measured())
        for round_ in range(options.rounds):
            for label, server in servers.items():
                if label != "litellm" or not round_:
                    await measure(server, load, results[label])
        relay = results["relay"]
        for label, result in results.items():
            ratio = result.per_request / relay.per_request
            added = [percentile(result.seconds, share) - percentile(relay.seconds, share) for share in (0.5, 0.99)]
            first = percentile(result.first_token, 0.5) - percentile(relay.first_token, 0.5)
            print(
                f"{name:7}{label:10}{result.per_request * 1000:8.2f} ms CPU {ratio:6.2f} x relay;"
                f" latency {added[0]:+.1f} ms median, {added[1]:+.1f} ms p99; first byte {first:+.1f} ms;"
                f" {max(result.memory):.0f} MB"
            )


async def latency(rig, options):
    """What one client alone waits longer than through the relay: under 16, most of the wait is the queue."""
    relay, proxy = rig.relay(), rig.checkrein()
    for name in options.loads:
        load, results = LOADS[name], (Measured(), Measured())
        for _ in range(max(options.rounds * 2, 200 // load.turns)):  # Enough calls for a 99th percentile.
            for server, result in zip((relay, proxy), results, strict=True):
                await measure(server, load, result, clients=1)
        bare, ours = results
        median, p99 = (percentile(ours.seconds, share) - percentile(bare.seconds, share) for share in (0.5, 0.99))
        first = percentile(ours.first_token, 0.5) - percentile(bare.first_token, 0.5)
        print(f"{name:7}one client: {median:+.1f} ms median, {p99:+.1f} ms p99; first byte {first:+.1f} ms")


async def start(rig, options):
    ready, seconds = [], []
    for _ in range(5):
        unstarted = Proxy(rig.folder(), rig.model.url, policies=POLICIES)
        async with new_client() as client:
            began = time.perf_counter()
            proxy = rig.checkrein(unstarted)
            assert (await client.get(proxy.url.replace("/v1", "/readyz"))).status == 200
            ready.append(time.perf_counter() - began)
            await call(client, proxy.url, Conversation(0), Timings())
        seconds.append(time.perf_counter() - began)
    began = time.perf_counter()
    rig.relay()
    print(f"start  relay {time.perf_counter() - began:.2f} s; ready after {statistics.median(ready):.2f} s;", end=" ")
    print(f"first call answered after {statistics.median(seconds):.2f} s; {proxy.megabytes():.0f} MB")


async def memory(rig, options):
    """100,000 requests in 10,000 sessions, which also shows what a store ten times as full costs."""
    proxy, marks = rig.checkrein(), []

    async def sessions(client, count):
        for _ in range(count):
            conversation = Conversation(0, tools=False)
            for _ in range(10):
                conversation.add(await call(client, proxy.url, conversation, Timings()))

    async with new_client() as client:
        for _ in range(10):
            before = proxy.cpu()
            await asyncio.gather(*(sessions(client, 50) for _ in range(20)))
            marks.append((proxy.megabytes(), proxy.cpu() - before))
    print("memory MB after each 10,000 requests:", *(f"{size:.0f}" for size, _ in marks))
    print(f"store  the tenth 1,000 sessions cost {marks[-1][1] / marks[0][1]:.2f} x the first")


async def streams(rig, options):
    proxy, timings = rig.checkrein(), Timings()
    async with new_client() as client:
        slow = {"x-gap": "0.15"}
        calls = asyncio.gather(
            *(call(client, proxy.url, Conversation(0, stream=True), timings, slow) for _ in range(1000))
        )
        while len(timings.first_token) < 1000 and not calls.done():
            await asyncio.sleep(0.1)
        print(
            f"streams {len(timings.first_token) - len(timings.seconds)} open at once in {proxy.megabytes():.0f} MB;",
            end=" ",
        )
        print(f"{len(await calls)} arrived whole")


async def size(rig, options):
    proxy = rig.checkrein()
    short, long = [await measure(proxy, Load(40, steps), Measured(), clients=4) for steps in (30, 480)]
    print(f"size   500 steps cost {long.per_request / short.per_request:.1f} x 50 steps")
    large = Conversation(0)
    large.add({"role": "assistant", "content": output(10_000_000)})
    for label, conversation in [("one message", large), ("2,400 steps", Conversation(2_400))]:
        async with new_client() as client:
            big, others = Timings(), Timings()
            running = asyncio.ensure_future(call(client, proxy.url, conversation, big))
            while not running.done():
                await call(client, proxy.url, Conversation(0), others)
            await running
        print(
            f"size   10 MB in {label} took {big.seconds[0]:.1f} s; {len(others.seconds)} small calls meanwhile took"
            f" {percentile(others.seconds, 0.5):.0f} ms median, {max(others.seconds) * 1000:.0f} ms at most"
        )


async def replay(rig, options):
    source, folder = FOLDER / "runs.jsonl.gz", rig.folder()
    if not source.exists():
        print("replay skipped: the recorded runs are not beside this checkout")
        return
    runs = gzip.decompress(source.read_bytes())
    for policies, copies in [("defaults", 1), ("lean", 1), ("defaults", 10)]:
        with (folder / "runs.jsonl").open("wb") as file:
            for copy in range(copies):
                # The texts of each copy differ, so that no cache helps.
                file.write(
                    re.sub(rb'("content": ?"(?:[^"\\]|\\.)+)"', rb'\1%b"' % (b" " * copy), runs) if copy else runs
                )
        began, used = time.perf_counter(), sum(os.times()[2:4])
        command = [*CHECKREIN, "replay", "runs.jsonl", "--json", "--policies", policies]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, cwd=folder, env=clean_environment(folder), **quiet) as process:
            peak, watched = 0, psutil.Process(process.pid)
            while process.poll() is None:
                peak = max(peak, watched.memory_info().rss)
                await asyncio.sleep(0.05)
        assert process.returncode == 0
        count = runs.count(b"\n") * copies
        took = f"{time.perf_counter() - began:.1f} s, {sum(os.times()[2:4]) - used:.1f} s of CPU"
        print(f"replay {count} runs under {policies}: {took}, {peak / 1e6:.0f} MB")


PARTS = {
    part.__name__: part
    for part in (cpu, latency, start, memory, streams, size, live, large, replicas, added, reports, replay)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; default: all")
    parser.add_argument("--litellm", metavar="PROGRAM", help="also measure LiteLLM's proxy, from litellm[proxy]")
    parser.add_argument("--loads", nargs="+", default=list(LOADS), choices=list(LOADS))
    parser.add_argument("--named", action="store_true", help="in `cpu`, each client names its session")
    parser.add_argument("--runs", nargs="+", type=int, default=[20, 200, 1_000], help="in `live`, how many runs")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    raise_file_limit()
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")
    for name in options.parts or PARTS:
        with Rig() as rig:
            uvloop.run(PARTS[name](rig, options))


if __name__ == "__main__":
    main()

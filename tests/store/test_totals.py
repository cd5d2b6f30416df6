"""Any report equals the sum of the journals' charges: across crashes, midnight and the expiry of sessions."""

import asyncio
import random
import subprocess
import sys
from collections import Counter, defaultdict
from datetime import UTC, datetime
from functools import partial

import pytest
import redis

from checkrein.admin.operations import Operations
from checkrein.budget import leases
from checkrein.store.events import RefusalEvent, StopEvent, UsageEvent
from checkrein.store.journal import save_session
from checkrein.store.records import DAY, Charge, Session
from tests.store.work import eventually, journal, read, reserve, session_in

NAMES = [f"run-{number}" for number in range(6)]
DIMENSIONS = ["day", "month", "model", "upstream", "key", "team", "tag:project", "tag:branch"]
FIGURES = ["calls", "estimated_calls", "provisional_calls", "unpriced_calls"]


def labelled(transaction, name):
    """Each session has its own mixture of key, team and tags, some of them unset."""
    session, chance = session_in(transaction, name), random.Random(name)
    session.key, session.team = chance.choice(["ci", "ann", None]), chance.choice(["web", None])
    session.tags = chance.choice([{}, {"project": 'sh"öp'}, {"project": "=blog", "branch": "main"}])
    return session


def record(name, *events):
    return lambda transaction: save_session(transaction, labelled(transaction, name), events)


def random_usage(chance, call):
    flags = {flag: int(chance.random() < 0.2) for flag in ("estimated", "provisional", "unpriced")}
    tokens = [chance.randrange(5_000) for _ in range(4)]
    charge = Charge(*tokens, picos=chance.randrange(10 ** chance.choice([9, 20])), calls=1, **flags)
    return UsageEvent(call, chance.choice(["small", "large"]), charge, "ok", upstream=chance.choice(["main", "spare"]))


async def pass_time(store, url, now):
    store.clock = lambda: now
    if url.startswith(("redis", "valkey")):
        # The server's clock can't be moved, so this drops what it would have dropped by then.
        with redis.Redis.from_url(url.replace("valkey", "redis")) as client:
            for key in client.keys("*"):
                if 0 < client.pexpiretime(key) <= now * 1000:
                    client.delete(key)
    await store.sweep()


async def journalled_charges(store):
    found = {}
    for name in NAMES:
        if session := await read(store, name, Session):
            for event in await journal(store, name):
                if isinstance(event, UsageEvent):
                    day = datetime.fromtimestamp(event.time, UTC).date().isoformat()
                    values = [day, day[:7], event.model, event.upstream or None, session.key, session.team]
                    values += [session.tags.get("project"), session.tags.get("branch")]
                    found[name, session.created, event.number] = (
                        dict(zip(DIMENSIONS, values, strict=True)),
                        event.charge,
                    )
    return found


def figures_of(charges):
    sums = {field: sum(getattr(charge, field) for charge in charges) for field in Charge.__struct_fields__}
    tokens = sum(sums[kind] for kind in ("input", "cache_read", "cache_write", "output"))
    return [sums["picos"] / 10**12, tokens, sums["calls"], sums["estimated"], sums["provisional"], sums["unpriced"]]


def figures_in(row):
    return [row["usd"], row["tokens"]["total"], *(row[name] for name in FIGURES)]


async def check_random_report(store, chance, charges):
    by = chance.sample(DIMENSIONS, chance.randint(1, 3))
    since, until = sorted(chance.choice(charges)[0]["day"] for _ in range(2))
    example = chance.choice(charges)[0]
    filters = {name: example[name] for name in chance.sample(DIMENSIONS[2:], chance.randint(0, 2))}
    expected = defaultdict(list)
    for labels, charge in charges:
        if since <= labels["day"] <= until and filters.items() <= labels.items():
            expected[tuple(labels[name] for name in by)].append(charge)
    parameters = {"since": since, "until": until, "by": ",".join(by)} | {k: v or "" for k, v in filters.items()}
    report = await Operations(store).report(list(parameters.items()))
    rows = {tuple(row[name] for name in by): figures_in(row) for row in report["rows"]}
    assert rows == {values: figures_of(group) for values, group in expected.items()}
    assert figures_in(report["total"]) == figures_of([charge for group in expected.values() for charge in group])


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2))])
async def test_any_report_equals_the_sum_of_the_journals(store, store_url, opened, seed):
    chance, charges, in_flight, seen = random.Random(seed), {}, [], Counter()
    now = (store.clock() // DAY + 2) * DAY - 30
    for turn in range(150):
        await pass_time(store, store_url, now)
        action = chance.choices(["call", "settle", "crash", "wait"], [8, 6, 1, 2])[0]
        if action == "call":
            name = chance.choice(NAMES)
            await asyncio.gather(store.transact(record(name)), store.transact(reserve(str(turn), session=name)))
            in_flight.append(str(turn))
        elif action == "settle" and in_flight:
            event = random_usage(chance, in_flight.pop(chance.randrange(len(in_flight))))
            # A settlement whose reply is lost is sent again.
            await asyncio.gather(*(store.transact(partial(leases.settle, event=event)) for _ in range(2)))
        elif action == "crash":
            # Another process takes over and charges the calls in flight as lost. Some still settle late.
            store = store if store_url == "memory" else await opened(store_url)
            for _ in range(2):
                now += 100
                await pass_time(store, store_url, now)
                seen["lost"] += len(await store.transact(partial(leases.reap, calls=in_flight, grace=1)))
        elif action == "wait":
            charges |= await journalled_charges(store)
            now = chance.choice([(now // DAY + 1) * DAY - 0.001, (now // DAY + 1) * DAY, now + 3 * DAY, now + 20 * DAY])
    alive = await journalled_charges(store)
    charges |= alive
    assert seen["lost"]
    assert len(alive) < len(charges)
    for _ in range(25):
        await check_random_report(store, chance, list(charges.values()))


_WRITER = """
import asyncio, itertools, random, sys
from checkrein.store import open_store
from tests.store.test_totals import NAMES, random_usage, record

async def main():
    store, chance = await open_store(sys.argv[1]), random.Random(0)
    for turn in itertools.count():
        await asyncio.gather(*(store.transact(record(name, random_usage(chance, str(turn)))) for name in NAMES))

asyncio.run(main())
"""


@pytest.mark.slow
@pytest.mark.parametrize("store_url", ["sqlite", pytest.param("redis", marks=pytest.mark.services)], indirect=True)
async def test_they_agree_after_the_writer_is_killed(store, store_url, pytestconfig):
    async def has_written():
        return await store.events(NAMES[0], 30, 1)

    with subprocess.Popen([sys.executable, "-c", _WRITER, store_url], cwd=pytestconfig.rootpath) as writer:
        try:
            await eventually(has_written)
        finally:
            writer.kill()
    await asyncio.sleep(0.1)  # Redis may still be running the last commit that it was sent.
    charges = [charge for _, charge in (await journalled_charges(store)).values()]
    assert figures_in((await Operations(store).report([]))["total"]) == figures_of(charges)


async def test_totals_outlive_their_session_by_400_days(store, store_url):
    began = store.clock()
    await store.transact(record("run", UsageEvent("call", "small", Charge(calls=1), "ok")))
    for days, calls in [(401, 1), (403, 0)]:
        await pass_time(store, store_url, began + days * DAY)
        assert await read(store, "run", Session) is None
        assert (await Operations(store).report([("since", "2000-01-01")]))["total"]["calls"] == calls


@pytest.mark.parametrize(("late_is_estimated", "estimated_usd"), [(0, 0), (1, 5)])
async def test_a_late_bill_takes_the_place_of_a_lost_calls_estimate(store, late_is_estimated, estimated_usd):
    def lose(transaction):
        lease = transaction.get(leases.Lease, "call")
        lease.if_lost.picos, lease.doubted = 2 * 10**12, True
        leases.save_lease(transaction, "call", lease, -1)
        leases.reap(transaction, ["call"], 0)

    async def total():
        figures = (await Operations(store).report([]))["total"]
        return [figures[name] for name in ("calls", "usd", "estimated_calls", "estimated_usd")]

    await store.transact(reserve("call"))
    await store.transact(lose)
    assert await total() == [1, 2, 1, 2]
    bill = UsageEvent("call", "scripted", Charge(picos=5 * 10**12, calls=1, estimated=late_is_estimated), "ok")
    await store.transact(partial(leases.settle, event=bill))
    assert await total() == [1, 5, late_is_estimated, estimated_usd]


async def test_stops_and_refusals_are_counted_by_reason_and_models_are_listed(store):
    await store.transact(
        record(
            "run",
            StopEvent("loops", "loop_detected", "", form="message"),
            StopEvent("loops", "loop_detected", "", shadow=True),
            StopEvent("operator", "stopped_by_operator", ""),
            StopEvent("operator", "stopped_by_operator", "", form="message"),
            *(RefusalEvent("model_not_allowed", 403, "No.", "models") for _ in range(2)),
            *(UsageEvent("call", model, Charge(calls=1), "ok") for model in ("small", "large", "small")),
            UsageEvent("call", "misspelt", Charge(), "provider_error"),
        )
    )
    report = await Operations(store).report([])
    assert [(row["reason"], row["count"]) for row in report["stops"] + report["refusals"]] == [
        ("loop_detected", 1),
        ("stopped_by_operator", 1),
        ("model_not_allowed", 2),
    ]
    assert (await Operations(store).report([("key", "nobody")]))["stops"] == []
    assert (await read(store, "run", Session)).models == ["small", "large"]

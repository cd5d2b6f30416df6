"""Counters: exact, free of conflicts, and held by their guards, on every store."""

import asyncio
import json
import math
import random

import pytest

from checkrein.store.counters import GuardError
from tests.store.work import add_one, eventually, read


def add(expires=math.inf, key="", group="team", **amounts):
    return lambda transaction: transaction.add(group, amounts, expires, key)


def current(store):
    return store.transact(lambda transaction: transaction.counters("team", fresh=True))


def take(need, limit, runs):
    def work(transaction):
        runs.append(need)
        if all(sum(transaction.counters("team", fresh=fresh).values()) + need > limit for fresh in (False, True)):
            return False
        transaction.add("team", {"held": need}, math.inf)
        transaction.guard("team", ("used", "held"), limit)
        return True

    return work


async def test_sums_are_exact_at_any_size_and_sign(store):
    chance, total = random.Random(1), 0
    edges = [sign * (base + step) for base in (10**15, 2**53, 2**63, 10**30) for step in (-1, 0, 1) for sign in (1, -1)]
    for _ in range(300):
        size = 10 ** chance.randrange(1, 50)
        amount = chance.choice(
            [chance.choice(edges), chance.choice(edges) - total, chance.randrange(-size, size), -total]
        )
        total += amount
        await store.transact(add(used=amount))
        assert await current(store) == ({"used": total} if total else {})


async def test_a_guard_is_exact_to_one_beyond_64_bits(store, neighbour):
    limit = 2**70
    assert await store.transact(take(1, limit, []))
    await neighbour.transact(add(used=limit - 3))
    assert [await store.transact(take(need, limit, [])) for need in (3, 2, 1)] == [False, True, False]
    assert await current(neighbour) == {"used": limit - 3, "held": 3}


async def test_eight_writers_within_a_limit_run_each_transaction_about_once(store, store_url, opened):
    writers, runs = [store if store_url == "memory" else await opened(store_url) for _ in range(8)], []

    async def spend(writer):
        return [await writer.transact(take(1, 10**6, runs)) for _ in range(40)]

    await asyncio.gather(*map(spend, writers))
    assert await current(store) == {"held": 320}
    assert len(runs) <= 320 * 1.25


async def test_racing_writers_get_exactly_what_the_limit_allows(store, neighbour):
    async def spend(writer):
        return sum([await writer.transact(take(7, 500, [])) for _ in range(20)])

    assert sum(await asyncio.gather(*map(spend, [store, neighbour] * 4))) == 500 // 7
    assert await current(store) == {"held": 497}


async def test_a_refusal_sees_the_room_that_another_writer_has_just_made(store, neighbour):
    assert await store.transact(take(10, 10, []))
    await neighbour.transact(add(held=-10))
    assert await store.transact(take(10, 10, []))


async def test_a_guard_is_not_broken_by_later_work_in_its_batch(store):
    taken, _ = await asyncio.gather(store.transact(take(10, 10, [])), store.transact(add(used=99)))
    assert (taken, await current(store)) == (True, {"held": 10, "used": 99})


async def test_work_that_breaks_its_own_guard_leaves_nothing_and_spares_its_batch(store):
    def careless(transaction):
        transaction.guard("team", ["used"], 5)
        transaction.add("team", {"used": 5}, math.inf)
        add_one("shared")(transaction)

    await store.transact(add(used=1))
    failed, _ = await asyncio.gather(store.transact(careless), store.transact(add(used=2)), return_exceptions=True)
    assert isinstance(failed, GuardError)
    assert (await current(store), await read(store, "shared")) == ({"used": 3}, None)


@pytest.mark.parametrize("amounts", [{"used": 1.0}, {'us"ed': 1}])
async def test_what_a_store_could_not_keep_exactly_is_refused(store, amounts):
    with pytest.raises((TypeError, ValueError), match="counter"):
        await store.transact(add(**amounts))


async def test_a_group_lists_its_rows_and_lives_until_its_latest_expiry(store):
    soon = store.clock() + 0.2
    for expires, key in [(soon, "a"), (soon + 600, 'é"\0'), (soon, "a")]:
        await store.transact(add(expires, key, used=1))
    await store.transact(add(soon, group="brief", used=1))

    async def only_one_is_left():
        await store.sweep()
        return await store.counter_groups(["brief", "team", "absent"]) == {"team"}

    await eventually(only_one_is_left)
    rows = await store.counter_rows("team")
    assert {key: json.loads(row) for key, row in rows.items()} == {"a": {"used": 2}, 'é"\0': {"used": 1}}
    assert await store.counter_rows("brief") == {}

"""What every store promises: atomic transactions, listings, events, contents and expiry."""

import asyncio
import math

import pytest

from checkrein.admin.operations import Operations
from checkrein.admin.search import Filters
from checkrein.store.events import ResumeEvent
from checkrein.store.journal import save_session
from checkrein.store.records import Session
from tests.store.work import Tally, add_one, eventually, journal, put, read, session_in


async def test_a_transaction_sees_its_own_writes_and_deletions(store, neighbour):
    def work(transaction):
        put("kept", 1)(transaction)
        transaction.delete(Tally, "old")
        return transaction.get(Tally, "kept"), transaction.get(Tally, "old")

    await store.transact(put("old", 7))
    assert await read(neighbour, "old") == Tally(7)
    assert await store.transact(work) == (Tally(1), None)
    assert [await read(neighbour, key) for key in ("kept", "old")] == [Tally(1), None]


async def test_work_that_raises_leaves_nothing_and_spares_the_rest_of_its_batch(store):
    def fails(transaction):
        add_one("shared")(transaction)
        save_session(transaction, session_in(transaction, "run"), [ResumeEvent()])
        transaction.writes.contents.append(("run", "digest", b"{}"))
        raise LookupError

    batch = [store.transact(work) for work in (add_one("shared"), fails, add_one("shared"))]
    first, failure, last = await asyncio.gather(*batch, return_exceptions=True)
    assert (first, type(failure), last) == (1, LookupError, 2)
    assert await read(store, "run", Session) is None
    assert (await journal(store), await store.contents("run", ["digest"])) == ([], {})


async def test_no_update_is_lost_between_two_writers(store, neighbour):
    async def count(writer):
        return [await writer.transact(add_one("shared"), durable=turn % 10 == 0) for turn in range(20)]

    counts = await asyncio.gather(*(count(writer) for writer in [store, neighbour] * 10))
    assert sorted(number for seen in counts for number in seen) == list(range(1, 401))


async def test_work_is_done_though_its_caller_is_cancelled(store):
    store.transact(add_one("shared")).cancel()
    assert await read(store, "shared") == Tally(1)


async def test_records_asked_for_ahead_are_current(store, neighbour):
    def work(transaction):
        transaction.prefetch(Tally, ["a", "b", "absent"])
        return [transaction.get(Tally, key) for key in ("a", "b", "absent")]

    await store.transact(put("a", 1))
    await asyncio.gather(neighbour.transact(put("a", 2)), neighbour.transact(put("b", 3)))
    assert await store.transact(work) == [Tally(2), Tally(3), None]


@pytest.mark.parametrize("key", ["", "a:b:c", "line\nbreak\0end", "é✓🐑 %_*{x}", "half \ud83d"], ids=ascii)
async def test_any_text_is_a_key(store, key):
    await asyncio.gather(store.transact(put(key, 1)), store.transact(put("innocent", 2)))
    assert [await read(store, name) for name in (key, key + "x", "innocent")] == [Tally(1), None, Tally(2)]


async def test_large_numbers_and_half_a_character_can_be_stored(store):
    await store.transact(put("a", 10**21 + 1, text="half \ud83d"))
    assert await read(store, "a") == Tally(10**21 + 1, "half ?")


@pytest.mark.parametrize("size", [1, 7, 500])
async def test_a_listing_pages_through_equal_ranks_without_gap_or_repeat(store, size):
    places = [(1_800_000_000.000001 + number // 20 / 7, f"{'aZé🐑'[number % 4]}:{number}") for number in range(60)]
    await asyncio.gather(*(store.transact(put(key, rank=rank)) for rank, key in places), store.transact(put("no")))
    listed, below = [], None
    while page := await store.ranked(Tally, below, size):
        assert len(page) == min(size, 60 - len(listed))
        listed, below = listed + [row[:2] for row in page], page[-1][:2]
    assert listed == sorted(places, reverse=True)


async def test_a_listing_follows_a_new_rank_a_lost_rank_and_a_deletion(store):
    await asyncio.gather(*(store.transact(put(key, rank=rank)) for rank, key in enumerate("abcd")))
    await asyncio.gather(store.transact(put("a", 5, rank=9)), store.transact(put("b")))
    await store.transact(lambda transaction: transaction.delete(Tally, "c"))
    assert await store.ranked(Tally, None, 10) == [(9, "a", Tally(5)), (3, "d", Tally())]


async def test_a_cursor_holds_while_new_sessions_arrive(store):
    def begin(name, created):
        return store.transact(lambda transaction: save_session(transaction, Session(name, created, 0, 60)))

    await asyncio.gather(*(begin(f"old-{number}", number // 2) for number in range(9)))
    listed, cursor = [], ""
    while cursor is not None:
        page = await Operations(store).sessions(Filters(), cursor, 2)
        listed, cursor = listed + [session["id"] for session in page["sessions"]], page["next"]
        await begin(f"new-{len(listed)}", 100)
    assert listed == [f"old-{number}" for number in reversed(range(9))]


async def test_events_are_numbered_per_session_whoever_writes_them(store, neighbour):
    def note(name):
        return lambda transaction: save_session(transaction, session_in(transaction, name), [ResumeEvent()])

    await asyncio.gather(*(writer.transact(note(name)) for writer in [store, neighbour] * 5 for name in ("run", "ru")))
    assert [event.number for event in await journal(store)] == list(range(1, 11))
    whole = await store.events("run", 0, 100)
    pages = [await store.events("run", after, limit) for after, limit in ((3, 4), (8, 5), (10, 5), (0, 0))]
    assert pages == [whole[3:7], whole[8:], [], []]


async def test_contents_are_kept_byte_for_byte_and_per_session(store):
    kept = {"text": '"é"'.encode(), "not utf-8": b'"\xff\xed\xa0\xbd\0"', "empty": b"", "large": b"x" * 1_000_000}

    def work(transaction):
        transaction.writes.contents += [("run", digest, content) for digest, content in kept.items()]
        save_session(transaction, session_in(transaction, "run"))

    await store.transact(work)
    await store.transact(work)
    assert await store.contents("run", [*kept, "absent"]) == kept
    assert await store.contents("other", list(kept)) == await store.contents("run", []) == {}


async def test_an_expired_session_takes_its_events_contents_and_place_in_the_listing(store):
    def begin(name, retention):
        def work(transaction):
            transaction.writes.contents.append((name, "digest", b"{}"))
            save_session(transaction, session_in(transaction, name, retention), [ResumeEvent()])

        return store.transact(work)

    async def is_gone():
        await store.sweep()
        return await read(store, "brief", Session) is None

    await asyncio.gather(begin("brief", 0.05), begin("kept", 60))
    await eventually(is_gone)
    assert [key for _, key, _ in await store.ranked(Session, None, 10)] == ["kept"]
    assert [len(await journal(store, name)) for name in ("brief", "kept")] == [0, 1]
    assert [await store.contents(name, ["digest"]) for name in ("brief", "kept")] == [{}, {"digest": b"{}"}]
    await begin("brief", 60)
    assert [event.number for event in await journal(store, "brief")] == [1]


async def test_a_sweep_drops_all_that_has_expired_and_nothing_that_was_extended(store):
    soon = store.clock() + 0.05
    await asyncio.gather(*(store.transact(put(str(number), expires=soon, rank=number)) for number in range(450)))
    await store.transact(put("7", expires=math.inf, rank=7))
    await asyncio.sleep(0.06)
    await store.sweep()
    assert await store.ranked(Tally, None, 500) == [(7, "7", Tally())]

"""Reservations, leases and windows, on every store. Each call reserves 100 + 300 tokens, and uses 110 + 40."""

import asyncio
from datetime import datetime

import pytest

from checkrein.budget.reservations import Reservations
from checkrein.budget.wording import budget_stop
from checkrein.errors import StoreError
from checkrein.sessions.ids import Caller
from checkrein.store.journal import rebuild_totals
from checkrein.store.records import Amount, Charge, Lease, Session
from checkrein.telemetry.metrics import Metrics
from tests.store.work import account, eventually, journal, read, reserve, scoped_limit, settle, usage

SHARED = [scoped_limit("tokens", 1_000, "global")]


class Clock:
    """It stands in the future, so that Redis, which expires by its own, keeps what is written."""

    def __init__(self, *stores):
        self.set("2099-06-15T12:00:00")
        for store in stores:
            store.clock = lambda: self.now

    def set(self, moment):
        self.now = datetime.fromisoformat(moment + "Z").timestamp()


def reservations_of(store, lease=60):
    return Reservations(store, Metrics(with_callers=False), lease)


async def test_simultaneous_calls_reserve_only_what_fits(store, neighbour):
    tries = [[store, neighbour][n % 2].transact(reserve(f"call-{n}", SHARED, session=str(n))) for n in range(10)]
    decisions = await asyncio.gather(*tries)
    assert [decision.exceeded for decision in decisions] == [None] * 10
    assert sum(decision.blocked_by is None for decision in decisions) == 2
    assert (await account(store)).held == Amount(tokens=800, calls=2)


async def test_a_call_that_one_limit_blocks_holds_nothing_of_another(store):
    scoped_limits = [*SHARED, scoped_limit("calls", 1, "team", subject="platform")]
    await store.transact(reserve("first", scoped_limits))
    assert (await store.transact(reserve("second", scoped_limits))).blocked_by.scoped.limit.max_wait == 60
    assert (await account(store)).held == (await read(store, "run", Session)).held == Amount(tokens=400, calls=1)


async def test_settled_spend_lowers_the_output_and_then_stops(store):
    await store.transact(reserve("first", SHARED))
    await store.transact(settle("first", input=500, output=250))
    assert (await store.transact(reserve("second", SHARED))).output == 1_000 - 750 - 100
    await store.transact(settle("second"))
    assert (await store.transact(reserve("third", SHARED))).exceeded.reason == "token_budget_exceeded"


async def test_a_call_is_settled_once_however_many_try(store, neighbour):
    await store.transact(reserve("call", SHARED))
    charges = await asyncio.gather(*(writer.transact(settle("call")) for writer in [store, neighbour] * 3))
    assert list(filter(None, charges)) == [usage("call").charge]
    shared = await account(store)
    assert (shared.used, shared.held, len(await journal(store))) == (Amount(tokens=150, calls=1), Amount(), 1)
    assert await store.ranked(Lease, None, 10) == []


async def test_a_renewed_lease_outlasts_its_term(store, neighbour):
    clock, owner, other = Clock(store, neighbour), reservations_of(store), reservations_of(neighbour)
    owner.keep_alive("call")
    await store.transact(reserve("call", SHARED))
    for _ in range(12):
        clock.now += 15
        await owner.renew()
        await other.reap()
    assert (await journal(store), (await account(store)).held.tokens) == ([], 400)


async def test_a_lease_that_nobody_could_renew_is_not_lost_when_the_store_is_back(store, neighbour):
    clock, owner, other = Clock(store, neighbour), reservations_of(store), reservations_of(neighbour)
    owner.keep_alive("call")
    await store.transact(reserve("call", SHARED))
    for _ in range(2):
        clock.now += 3_600
        await other.reap()
        await other.reap()
        await owner.renew()
    assert (await journal(store), (await account(store)).held.tokens) == ([], 400)


async def test_a_lost_call_is_charged_its_reservation_and_a_late_settling_corrects_that(store, neighbour):
    clock = Clock(store, neighbour)
    await store.transact(reserve("call", SHARED))
    for seconds in (61, 31, 31):
        clock.now += seconds
        await asyncio.gather(reservations_of(store).reap(), reservations_of(neighbour).reap())
    session, shared = await read(store, "run", Session), await account(store)
    assert (session.spent, session.held) == (Charge(input=100, output=300, calls=1, estimated=1), Amount())
    assert (shared.used, shared.held) == (Amount(tokens=400, calls=1), Amount())

    await store.transact(settle("call", input=90))
    await store.transact(settle("call", input=90))
    session, shared, events = await read(store, "run", Session), await account(store), await journal(store)
    assert [event.result for event in events] == ["lost", "late"]
    assert session.spent == rebuild_totals(events) == Charge(input=90, output=40, calls=1)
    assert (shared.used, shared.held, session.held) == (Amount(tokens=130, calls=1), Amount(), Amount())


async def test_every_lease_of_a_busy_process_comes_free(store):
    clock = Clock(store)
    await asyncio.gather(*(store.transact(reserve(f"call-{number}")) for number in range(450)))
    for seconds in (61, 31):
        clock.now += seconds
        await reservations_of(store).reap()
    session = await read(store, "run", Session)
    assert (session.spent.calls, session.held) == (450, Amount())


async def test_a_call_is_charged_though_what_was_to_go_with_it_fails(store):
    await store.transact(reserve("call"))
    with pytest.raises(ZeroDivisionError):
        await reservations_of(store).settle(usage("call"), Caller(), lambda transaction, session: 1 / 0)
    assert (await read(store, "run", Session)).spent == usage("call").charge


async def test_a_call_whose_request_is_cancelled_while_it_settles_is_charged_and_counted_once(store, caplog):
    await store.transact(reserve("call"))
    metrics = Metrics(with_callers=False)
    reservations = Reservations(store, metrics, 60)
    reservations.keep_alive("call")
    request = asyncio.ensure_future(reservations.settle(usage("call"), Caller()))
    await asyncio.sleep(0)
    assert request.cancel()
    await asyncio.wait([request])
    await reservations.close()
    assert (await read(store, "run", Session)).spent == usage("call").charge
    assert metrics.registry.get_sample_value("checkrein_tokens_total", {"model": "scripted", "kind": "output"}) == 40
    assert not caplog.records


async def test_a_reply_gives_up_on_a_store_that_hangs_and_is_charged_when_it_answers(store, monkeypatch):
    await store.transact(reserve("call"))
    answers, commit, reservations = asyncio.Event(), store._commit, reservations_of(store)

    async def hanging(batch):
        await answers.wait()
        await commit(batch)

    monkeypatch.setattr(store, "_commit", hanging)
    monkeypatch.setattr("checkrein.budget.reservations.SETTLE_TIMEOUT", 0.05)
    try:
        with pytest.raises(StoreError):
            await asyncio.wait_for(reservations.settle(usage("call"), Caller()), 20)
    finally:
        monkeypatch.undo()
        answers.set()
    await reservations.close()
    assert (await read(store, "run", Session)).spent == usage("call").charge


async def test_a_call_whose_reservation_the_store_has_forgotten_is_logged(store, caplog):
    reservations = reservations_of(store)
    reservations.keep_alive("call")
    await reservations.settle(usage("call"), Caller())
    assert [(record.message, record.fields["tokens"]) for record in caplog.records] == [("call_not_settled", 150)]


@pytest.mark.parametrize(
    ("window", "first", "last", "next_one"),
    [
        ("1h", "2099-06-15T12:00:00", "2099-06-15T12:59:59", "2099-06-15T13:00:00"),
        ("1d", "2099-06-15T00:00:00", "2099-06-15T23:59:59", "2099-06-16T00:00:00"),
        ("1w", "2099-06-15T00:00:00", "2099-06-21T23:59:59", "2099-06-22T00:00:00"),  # Monday to Monday
        ("1mo", "2096-02-01T00:00:00", "2096-02-29T23:59:59", "2096-03-01T00:00:00"),
        ("1mo", "2099-12-01T00:00:00", "2099-12-31T23:59:59", "2100-01-01T00:00:00"),
    ],
)
async def test_windows_are_those_of_the_utc_calendar(store, window, first, last, next_one):
    clock, scoped_limits = Clock(store), [scoped_limit("calls", 1, "global", window)]
    clock.set(first)
    await store.transact(reserve("first", scoped_limits))
    await store.transact(settle("first"))
    clock.set(last)
    await store.sweep()
    assert budget_stop((await store.transact(reserve("second", scoped_limits))).exceeded).detail.endswith(
        f"it resets at {next_one}Z"
    )
    clock.set(next_one)
    assert (await store.transact(reserve("third", scoped_limits))).exceeded is None


async def test_a_call_that_crosses_midnight_belongs_to_the_day_that_let_it_through(store):
    clock, scoped_limits = Clock(store), [scoped_limit("tokens", 400, "global", "1d")]
    clock.set("2099-06-15T23:59:59")
    await store.transact(reserve("late", scoped_limits))
    clock.set("2099-06-16T00:00:01")
    await store.sweep()
    assert (await store.transact(reserve("early", scoped_limits))).blocked_by is None
    await store.transact(settle("late"))
    new = await account(store, window="1d")
    clock.set("2099-06-15T12:00:00")
    old = await account(store, window="1d")
    assert (old.used.tokens, old.held.tokens, new.used.tokens, new.held.tokens) == (150, 0, 0, 400)


async def test_a_call_in_flight_and_shared_spend_outlive_the_retention(store):
    async def is_gone():
        await store.sweep()
        return await read(store, "run", Session) is None

    await store.transact(reserve("call", [*SHARED, scoped_limit("calls", 5, "global", "1200mo")], retention=0.01))
    await asyncio.sleep(0.03)
    assert not await is_gone()
    await store.transact(settle("call"))
    await eventually(is_gone)
    assert [(await account(store, window=window)).used.tokens for window in (None, "1200mo")] == [150, 150]

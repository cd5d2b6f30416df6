"""Keeps reservations alive and sees each one settled, whatever happens to its request or to the store."""

import asyncio
import contextlib
import functools
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any

from msgspec import Struct

from checkrein.budget import leases
from checkrein.budget.ledger import BudgetSnapshot, LimitState
from checkrein.budget.limits import ScopedLimit
from checkrein.budget.queue import WaitQueue
from checkrein.errors import StoreError
from checkrein.sessions.ids import Caller
from checkrein.store.base import Store, T, Transaction
from checkrein.store.events import UsageEvent
from checkrein.store.records import Charge, Lease, Probe
from checkrein.telemetry.logs import log
from checkrein.telemetry.metrics import Metrics

SETTLE_TIMEOUT = 10.0
"""How long a reply waits for a store that is down, before its client gets a 503. The charge is retried regardless."""

BACKGROUND_SECONDS = 600.0
"""How long a background response keeps its reservation after it was last asked for."""

_REMEMBERED_SESSIONS = 200
_REAPED_AT_ONCE = 200


class Settlement(Struct, frozen=True):
    """How things stand after a call was charged."""

    settled: leases.Settled | None
    limits: Sequence[LimitState] = ()


class _Unsettled(Struct):
    """A charge that the store doesn't have yet."""

    event: UsageEvent
    caller: Caller
    also: leases.WithCharge | None
    limits: Sequence[ScopedLimit]
    was_reserved: bool
    uncertain: bool = False
    """Whether a try that seemed to fail may have gone through."""
    fault: Exception | None = None
    """What `also` raised."""

    def work(self, transaction: Transaction) -> Settlement:
        settled = leases.settle(transaction, self.event, self.also)
        if not (settled and settled.session and self.limits):
            return Settlement(settled)
        return Settlement(settled, BudgetSnapshot(transaction, settled.session, self.limits).states)


class Reservations:
    """This process's calls in flight, and the upkeep of the store that they are reserved in. It outlives reloads."""

    def __init__(self, store: Store, metrics: Metrics, lease: float) -> None:
        self.store = store
        self.lease = lease
        self.sessions: dict[str, None] = {}
        """Those that this process served last, for its closing totals."""
        self._metrics = metrics
        self._live: set[str] = set()
        self._deadlines: dict[asyncio.Future[Settlement], float] = {}
        """The charges that replies are waiting for, the earliest deadline first. One timer serves them all."""
        self._timer: asyncio.TimerHandle | None = None
        self._tasks: set[asyncio.Task[Any]] = set()
        self.queues: dict[str, WaitQueue] = {}
        """The calls that wait for room, by the key of the limit or rate that blocks them."""
        self._upkeep: list[asyncio.Task[None]] = []
        self._store_is_down = False
        self.is_draining = False
        """Set when the proxy begins to shut down."""
        self.transact = store.transact
        store.on_failure = self._note_failure

    def _note_failure(self, error: StoreError) -> None:
        """Counts the store's failures, and logs when they begin. `check` logs when they end."""
        if error.counted:
            return
        error.counted = True
        self._metrics.store_error()
        if not self._store_is_down:
            log(logging.ERROR, "store_unavailable", cause=error.message)
        self._store_is_down = True

    async def guarded(self, operation: Awaitable[T]) -> T:
        """For what uses the store outside a transaction."""
        try:
            return await operation
        except StoreError as error:
            self._note_failure(error)
            raise

    async def check(self) -> None:
        """Raises `StoreError` unless the store works. One that failed must take a write: a full one can be read."""
        if not self._store_is_down:
            await self.transact(lambda transaction: transaction.get(Probe, ""))
            return
        await self.transact(lambda transaction: transaction.put("", Probe(), transaction.now + 60))
        if self._store_is_down:
            self._store_is_down = False
            log(logging.INFO, "store_available")

    def in_background(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Work that must outlive its request, and that shutdown waits for."""
        return self.track(asyncio.get_running_loop().create_task(work))

    def track(self, task: asyncio.Task[T]) -> asyncio.Task[T]:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def saw(self, session: str) -> None:
        self.sessions.pop(session, None)
        self.sessions[session] = None
        if len(self.sessions) > _REMEMBERED_SESSIONS:
            del self.sessions[next(iter(self.sessions))]

    def keep_alive(self, call: str) -> None:
        self._live.add(call)

    def stop_renewing(self, call: str) -> None:
        self._live.discard(call)

    async def settle(
        self,
        event: UsageEvent,
        caller: Caller,
        also: leases.WithCharge | None = None,
        limits: Sequence[ScopedLimit] = (),
        *,
        is_urgent: bool = False,
    ) -> Settlement:
        """Charges a call exactly once, with `also` in the same transaction.

        If this is cancelled, or gives up on the store, the charge goes on in the background until the store has it.
        """
        settlement = _Unsettled(event, caller, also, limits, event.call in self._live)
        trying, began = self.transact(settlement.work, durable=True, is_urgent=is_urgent), time.monotonic()
        self._deadlines[trying] = began + SETTLE_TIMEOUT
        if self._timer is None:
            self._watch_deadlines()
        try:
            if result := await self._try_to_settle(settlement, trying):
                return result
        except asyncio.CancelledError:
            settlement.uncertain = True
            self.in_background(self._persist(settlement))
            raise
        finally:
            del self._deadlines[trying]
        return await _in_time(self.in_background(self._persist(settlement)), began)

    def _watch_deadlines(self) -> None:
        """Gives up on the charges that are overdue, and sets the timer for the next deadline."""
        now, self._timer = time.monotonic(), None
        for trying, deadline in self._deadlines.items():
            if deadline > now:
                self._timer = asyncio.get_running_loop().call_later(deadline - now, self._watch_deadlines)
                return
            if not trying.done():
                trying.set_exception(StoreError("The store does not answer.", uncertain=True))

    def release(self, call: str, model: str, caller: Caller) -> None:
        """Frees, in the background, a reservation that may or may not have been made. Its call was never sent."""
        self.in_background(
            self._persist(_Unsettled(UsageEvent(call, model, Charge(), "abandoned"), caller, None, (), False))
        )

    async def leave_running(self, call: str, also: Callable[[Transaction], object]) -> None:
        """A background response keeps its reservation, and is charged when it is first fetched finished."""

        def work(transaction: Transaction) -> None:
            leases.renew(transaction, [call], BACKGROUND_SECONDS)
            also(transaction)

        async def store() -> None:
            try:
                await self.transact(work, durable=True)
            finally:
                self.stop_renewing(call)

        await _in_time(self.in_background(store()), time.monotonic())

    async def _persist(self, settlement: _Unsettled) -> Settlement:
        failures = 0
        try:
            while not (result := await self._try_to_settle(settlement, self.transact(settlement.work, durable=True))):
                failures += 1
                await asyncio.sleep(min(0.1 * failures, 1))
        except asyncio.CancelledError:
            self.stop_renewing(settlement.event.call)
            _log_unsettled(settlement.event, "The proxy shut down while the store was unavailable.")
            raise
        return result

    async def _try_to_settle(self, settlement: _Unsettled, trying: Awaitable[Settlement]) -> Settlement | None:
        event = settlement.event
        try:
            result = await trying
        except StoreError as error:
            settlement.uncertain |= error.uncertain
            return None
        except Exception as error:
            if not settlement.also:
                self.stop_renewing(event.call)
                raise
            # The provider bills the call all the same, so it is charged without `also`.
            settlement.also, settlement.fault = None, error
            return None
        self.stop_renewing(event.call)
        charge = result.settled.charge if result.settled else event.charge if settlement.uncertain else None
        if charge and (charge.calls or charge.tokens):
            self._metrics.charge(event.model, settlement.caller, charge)
        elif charge is None and settlement.was_reserved and event.charge.calls:
            _log_unsettled(event, "The store has forgotten its reservation.")
        self._wake()
        if settlement.fault:
            raise settlement.fault
        return result

    def _wake(self) -> None:
        for queue in self.queues.values():
            queue.wake()

    def start(self) -> None:
        for caution in self.store.warnings:
            log(logging.WARNING, "store_may_forget", advice=caution)
        # Apart, so that a long sweep can't let a live call's lease run out.
        chores = (self.renew, self.reap, lambda: self.guarded(self.store.sweep()))
        self._upkeep = [asyncio.get_running_loop().create_task(self._keep_up(chore)) for chore in chores]

    async def _keep_up(self, chore: Callable[[], Awaitable[None]]) -> None:
        while True:
            try:
                await chore()
            except StoreError:
                pass  # It has been counted and logged, and the next round tries again.
            except Exception as error:
                log(logging.ERROR, "upkeep_failed", error=error)
            await asyncio.sleep(min(self.lease / 4, 2))

    async def renew(self) -> None:
        """Renews this process's leases, and notices when the store is back."""
        if live := list(self._live):
            await self.transact(lambda transaction: leases.renew(transaction, live, self.lease))
        if self._store_is_down:
            await self.check()

    async def reap(self) -> None:
        """Charges the leases of processes that have died."""
        below = (self.store.clock(), "")
        while overdue := await self.guarded(self.store.ranked(Lease, below, _REAPED_AT_ONCE)):
            below, calls = overdue[-1][:2], [call for _, call, _ in overdue if call not in self._live]
            reaping = functools.partial(leases.reap, calls=calls, grace=self.lease / 2)
            for lease in await self.transact(reaping, durable=True):
                log(logging.WARNING, "call_lost", session=lease.session, tokens=lease.if_lost.tokens)
                self._metrics.charge(lease.model, Caller(lease.key, lease.team), lease.if_lost)
            self._wake()

    async def close(self) -> None:
        deadline = time.monotonic() + SETTLE_TIMEOUT
        # A task may start another.
        while self._tasks and time.monotonic() < deadline:
            await asyncio.wait(self._tasks, timeout=deadline - time.monotonic())
        for task in [*self._tasks, *self._upkeep]:
            task.cancel()
        # A call that is cancelled now still has to be charged.
        for task in self._upkeep:
            with contextlib.suppress(asyncio.CancelledError):
                await task
        while self._tasks:
            _, late = await asyncio.wait(self._tasks, timeout=1)
            for task in late:
                task.cancel()


async def _in_time(task: asyncio.Task[T], since: float) -> T:
    """Waits for as long as a reply may. The task goes on regardless."""
    await asyncio.wait([task], timeout=max(since + SETTLE_TIMEOUT - time.monotonic(), 0))
    if not task.done():
        raise StoreError("The store is unavailable, so the reply's cost can't be recorded.")
    return task.result()


def _log_unsettled(event: UsageEvent, cause: str) -> None:
    amount = event.charge.amount
    log(logging.ERROR, "call_not_settled", call=event.call, tokens=amount.tokens, picodollars=amount.picos, cause=cause)

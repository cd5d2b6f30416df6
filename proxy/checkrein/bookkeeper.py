"""Keeps reservations alive and sees each one settled, whatever happens to its request or to the store."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from checkrein.errors import StoreError
from checkrein.logs import log
from checkrein.metrics import Metrics
from checkrein.sessions.ids import Caller
from checkrein.store import ledger
from checkrein.store.base import Store, T, Transaction
from checkrein.store.journal import UsageEvent
from checkrein.store.records import Charge, Lease

SETTLE_PATIENCE = 10.0
"""How long a reply waits for a store that is down, before its client gets a 503. The charge is retried regardless."""

_POLL = 0.1


class Bookkeeper:
    def __init__(self, store: Store, metrics: Metrics, lease: float) -> None:
        self.store = store
        self.lease = lease
        self._metrics = metrics
        self._live: set[str] = set()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._waiters: list[asyncio.Future[None]] = []
        self._poll: asyncio.TimerHandle | None = None
        self._upkeep: asyncio.Task[None] | None = None
        self._store_is_down = False

    async def transact(self, work: Callable[[Transaction], T], *, durable: bool = False) -> T:
        return await self.guarded(self.store.transact(work, durable=durable))

    async def guarded(self, operation: Awaitable[T]) -> T:
        """Counts the store's failures, and logs when they begin and end."""
        try:
            return await operation
        except StoreError as error:
            self._metrics.store_errors.inc()
            if not self._store_is_down:
                log(logging.ERROR, "store_unavailable", cause=error.message)
            self._store_is_down = True
            raise

    def in_background(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Work that must outlive its request, and that shutdown waits for."""
        task = asyncio.get_running_loop().create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def hold(self, call: str) -> None:
        self._live.add(call)

    def let_go(self, call: str) -> None:
        self._live.discard(call)

    def settle(
        self, event: UsageEvent, caller: Caller, also: Callable[[Transaction], None] | None = None
    ) -> asyncio.Task[None]:
        """Charges a call exactly once, with `also` in the same transaction. It goes on until the store has it."""

        def work(transaction: Transaction) -> Charge | None:
            charge = ledger.settle(transaction, event)
            if charge is not None and also:
                also(transaction)
            return charge

        async def insist() -> None:
            failures = 0
            try:
                while True:
                    try:
                        charge = await self.transact(work, durable=True)
                        break
                    except StoreError:
                        failures += 1
                        await asyncio.sleep(min(0.1 * failures, 1))
            except asyncio.CancelledError:
                amount = event.charge.amount
                log(logging.ERROR, "call_not_settled", call=event.call, tokens=amount.tokens, picodollars=amount.picos)
                raise
            finally:
                self.let_go(event.call)
            # A try that seemed to fail may have gone through.
            charge = charge or (event.charge if failures else None)
            if charge and (charge.calls or charge.amount.tokens):
                self._metrics.charge(event.model, caller, charge)
            self._wake()

        return self.in_background(insist())

    @staticmethod
    async def settled(settling: asyncio.Task[None]) -> None:
        done, _ = await asyncio.wait([settling], timeout=SETTLE_PATIENCE)
        if not done:
            raise StoreError("The store is unavailable, so the reply can't be put on the books.")
        settling.result()

    async def wait_for_room(self) -> None:
        """Returns when a call settles here, or soon, since one may have settled in another process."""
        loop = asyncio.get_running_loop()
        waiter = loop.create_future()
        self._waiters.append(waiter)
        self._poll = self._poll or loop.call_later(_POLL, self._wake)
        await waiter

    def _wake(self) -> None:
        if self._poll:
            self._poll.cancel()
        waiters, self._waiters, self._poll = self._waiters, [], None
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)

    def start(self) -> None:
        self._upkeep = asyncio.get_running_loop().create_task(self._keep_up())

    async def _keep_up(self) -> None:
        while True:
            try:
                await self.tend()
                if self._store_is_down:
                    self._store_is_down = False
                    log(logging.INFO, "store_available")
            except StoreError:
                pass  # `guarded` has counted and logged it, and the next round tries again.
            except Exception as error:
                log(logging.ERROR, "upkeep_failed", error=error)
            await asyncio.sleep(min(self.lease / 4, 2))

    async def tend(self) -> None:
        """Renews this process's leases, charges those that ran out, and drops what has expired."""
        if live := list(self._live):
            await self.transact(lambda transaction: ledger.renew(transaction, live, self.lease))
        while overdue := await self.guarded(self.store.ranked(Lease, (self.store.clock(), ""), 200)):
            calls = [call for _, call, _ in overdue if call not in self._live]
            lost = await self.transact(lambda transaction: ledger.reap(transaction, calls), durable=True)  # noqa: B023
            for lease in lost:
                log(logging.WARNING, "call_lost", session=lease.session, estimated_input=lease.if_lost.all_input)
                self._metrics.charge(lease.model, Caller(lease.key, lease.team), lease.if_lost)
            self._wake()
            if not lost:
                break
        await self.guarded(self.store.sweep())

    async def close(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=SETTLE_PATIENCE)
        for task in [*self._tasks, *filter(None, [self._upkeep])]:
            task.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await task

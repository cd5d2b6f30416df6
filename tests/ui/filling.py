"""Writes sessions straight into a store, which is far quicker than making their calls."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

from checkrein.store import open_store
from checkrein.store.events import CallEvent, UsageEvent
from checkrein.store.journal import save_session
from checkrein.store.records import DAY, Charge, Session, Stopped


def _write(folder, work):
    async def write():
        store = await open_store(f"sqlite://{folder}/state.db")
        try:
            await store.transact(work)
        finally:
            await store.close()

    # Playwright has an event loop running in this thread.
    with ThreadPoolExecutor(1) as pool:
        pool.submit(asyncio.run, write()).result()


def fill_sessions(folder, number):
    """run-00000 is the oldest, and the only one of the key `rare`. Every tenth is stopped."""

    def work(transaction):
        began = time.time() - number
        for index in range(number):
            tokens = 1_000 + index * 7_919 % 480_000
            session = Session(f"run-{index:05}", began + index, 0, DAY, "ci" if index else "rare", model="priced")
            session.spent = Charge(input=tokens, picos=tokens * 10**6, calls=1 + tokens // 9_000)
            session.limits = {"tokens": 500_000}
            if index % 10 == 0:
                session.thread_stop = Stopped("loop_detected", "the same step came five times", "loops")
            save_session(transaction, session)

    _write(folder, work)


def fill_calls(folder, name, number):
    """Call n, from 1, has 1,000 + n tokens of input and 50 of output, and is two events."""

    def work(transaction):
        session = Session(name, time.time(), 0, DAY, model="priced")
        events = []
        for call in range(1, number + 1):
            charge = Charge(input=1_000 + call, output=50, calls=1)
            session.spent.add(charge)
            events += [CallEvent(str(call), "chat", "priced", 2 * call), UsageEvent(str(call), "priced", charge, "ok")]
        save_session(transaction, session, events)

    _write(folder, work)

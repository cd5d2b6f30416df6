"""The operator's questions on a large store: a month of a million calls, in 100,000 sessions."""

import asyncio
import random
import statistics
import time
from functools import partial

from checkrein.admin.operations import Operations
from checkrein.admin.search import Filters
from checkrein.store import open_store
from checkrein.store.events import UsageEvent
from checkrein.store.journal import save_session
from checkrein.store.records import DAY, Charge, Session
from tests.support.services import RedisServer

SESSIONS = 100_000
CALLS_EACH = 10
DAYS = 30
MODELS = ["claude-sonnet-4-5", "claude-haiku-4-5", "gpt-5", "gpt-5-mini"]


def _write_session(number, transaction):
    """One of 50 callers in 5 teams, on one of 8 projects and 4 models: about 1,400 combinations a day."""
    chance = random.Random(number)
    caller, model = chance.randrange(50), chance.choice(MODELS)
    session = Session(f"dev-{caller}:{chance.randbytes(12).hex()}", transaction.now, transaction.now, 2 * DAYS * DAY)
    session.key, session.team, session.model = f"dev-{caller}", f"team-{caller % 5}", model
    session.tags = {"project": f"project-{chance.randrange(8)}", "command": "claude"}
    session.limits = {"usd": 20}
    session.heads = {chance.randbytes(12).hex(): thread for thread in (1, 2)}
    charge = Charge(900, 40_000, 2_000, 300, picos=chance.randrange(10**11), calls=1)
    events = [UsageEvent(str(call), model, charge, "ok", upstream="main") for call in range(CALLS_EACH)]
    for event in events:
        session.spent.add(event.charge)
    save_session(transaction, session, events)


async def _fill(store):
    now = time.time()
    for first in range(0, SESSIONS, 100):
        store.clock = lambda first=first: now - (DAYS - 1) * DAY * (1 - first / SESSIONS)
        await asyncio.gather(*(store.transact(partial(_write_session, first + n)) for n in range(100)))
    store.clock = time.time


async def _timed(ask):
    seconds, cpu = [], []
    for _ in range(3):
        began, used = time.perf_counter(), time.process_time()
        answer = await ask()
        seconds.append(time.perf_counter() - began)
        cpu.append(time.process_time() - used)
    return answer, f"{statistics.median(seconds):.2f} s ({statistics.median(cpu):.2f} s of our CPU)"


async def _measure(label, url):
    store = await open_store(url)
    await _fill(store)
    operations = Operations(store)
    for by in ("day,model", "key,model,tag:project"):
        report, took = await _timed(partial(operations.report, [("since", f"{DAYS}d"), ("by", by)]))
        assert report["total"]["calls"] == SESSIONS * CALLS_EACH
        print(f"reports {label:7}{report['total']['calls']:,} calls by {by}: {took}")
    _, oldest, _ = (await store.ranked(Session, (time.time() - (DAYS - 1) * DAY, ""), 1))[0]
    page, took = await _timed(partial(operations.sessions, Filters(q=oldest[-12:].upper())))
    assert [session["id"] for session in page["sessions"]] == [oldest]
    print(f"reports {label:7}a search among {SESSIONS:,} sessions: {took}")
    _, took = await _timed(partial(operations.sessions, Filters(sort="usd")))
    print(f"reports {label:7}the dearest 100 of them: {took}")
    await store.close()


async def reports(rig, options):
    await _measure("sqlite", f"sqlite://{rig.folder()}/state.db")
    with RedisServer(rig.folder()) as server:
        await _measure("redis", server.url)

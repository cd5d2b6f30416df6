"""The provider's own bill after a seeded run of faults. SIMULATION_SEEDS="2 3 4" runs other seeds."""

import asyncio
import contextlib
import itertools
from collections import defaultdict
from functools import partial
from pathlib import Path

import pytest

from tests.faults import outages
from tests.faults.audit import read_records, total
from tests.faults.billed_simulation import CALLS_A_SECOND, CREW_SIZE, KEY_USD, BilledSimulation, label_of, settings
from tests.faults.test_simulation import seeds
from tests.support.model import ScriptedModel
from tests.support.services import RedisServer


@contextlib.contextmanager
def running(folder, simulation, replicas, policies=lambda usual: usual, **more):
    with ScriptedModel(simulation.main) as main, ScriptedModel(simulation.spare) as spare:
        usual = settings(main.url, spare.url)
        usual["policies"] = policies(usual["policies"])
        with outages.replicas(folder, main, replicas, **usual | more) as proxies:
            yield proxies


def judge(simulation, records):
    """The rules that were broken, each with how."""
    broken, bills, events = defaultdict(list), defaultdict(list), defaultdict(list)
    for bill in simulation.provider.bills:
        bills[label_of(bill.request).key].append(bill)
    for session in records.sessions:
        events[session["key"]] += [event for event in session["events"] if event["type"] == "usage"]
        if any(session["reserved"].values()):
            broken["nothing stays reserved"].append(session["id"])
    for key in simulation.spent_keys:
        billed, booked = sum(bill.usd for bill in bills[key]), total(events[key])["picos"] / 10**12
        print(f"{key}: billed {billed / KEY_USD:.1%} of the limit, booked {booked / KEY_USD:.1%}")
        missed = [bill.usd for bill in bills[key] if label_of(bill.request).fate == "misses"]
        if billed > max(1.05 * KEY_USD, KEY_USD + max(missed, default=0)):
            broken["the bill is within the limit"].append((key, billed))
        if booked < 0.97 * billed:
            broken["what was billed is charged"].append((key, billed, booked))
        if billed < KEY_USD / 2 and all(event["result"] != "lost" for event in events[key]):
            broken["half of the limit is used"].append((key, billed))
        # A call of each agent may be held up between its turn and its arrival.
        for (first, began), (last, ended) in itertools.combinations(enumerate(simulation.arrivals[key]), 2):
            if last - first + 1 > CALLS_A_SECOND * (ended - began + 1) + CREW_SIZE:
                broken["the rate holds"].append((key, last - first + 1, ended - began))
    if unapproved := simulation.deployed - simulation.approved:
        broken["a paused call needs approval"].append(unapproved)
    if 200 in simulation.after_revoking or 401 not in simulation.after_revoking:
        broken["a revoked key is refused"].append(simulation.after_revoking)
    return dict(broken)


def assert_sound(simulation, proxies, faults):
    asyncio.run(simulation.run(proxies, faults))
    print(dict(simulation.outcomes))
    records = read_records(proxies[0])
    assert judge(simulation, records) == {}
    assert any(event.get("action") == "wait" for session in records.sessions for event in session["events"])
    assert {
        "reasons",
        "image",
        "pdf",
        "misses",
        "hang_up",
        "failed over",
        "approve",
        "deny",
    } <= simulation.outcomes.keys()
    assert simulation.deployed and any(bill.cache_read for bill in simulation.provider.bills)
    for proxy in proxies:
        assert "upkeep_failed" not in proxy.log and "call_not_settled" not in proxy.log


@pytest.mark.slow
@seeds
def test_the_bill_is_held_by_two_processes_on_one_sqlite_file(tmp_path, seed):
    simulation, path = BilledSimulation(seed), tmp_path / "shared.db"
    with running(tmp_path, simulation, 2, store=f"sqlite://{path}") as (first, second):
        faults = [
            (partial(outages.locked, path), 1),
            (partial(outages.killed, first), 0),
            (partial(outages.frozen, second), 4),
        ]
        assert_sound(simulation, [first, second], faults)


@pytest.mark.services
@seeds
def test_the_bill_is_held_by_two_replicas_on_redis(tmp_path, seed):
    simulation = BilledSimulation(seed)
    with (
        RedisServer(tmp_path, "redis-server") as server,
        running(tmp_path, simulation, 2, store=f"{server.url}?socket_timeout=1") as (first, second),
    ):
        faults = [
            (partial(outages.redis_full, server), 1),
            (partial(outages.frozen, server), 1.5),
            (partial(outages.redis_killed, server), 0.2),
            (partial(outages.killed, first), 0),
            (partial(outages.frozen, second), 4),
        ]
        assert_sound(simulation, [first, second], faults)


@pytest.mark.slow
def test_the_judge_notices_a_proxy_that_undercharges_and_asks_nobody(tmp_path):
    sabotage = {"use": f"{Path(__file__).with_name('sabotage.py')}:Sabotage", "name": "sabotage"}

    def policies(usual):
        return [usual[0], {**sabotage, "fault": "never_charges", "one_in": 2}]

    simulation = BilledSimulation("1")
    with running(tmp_path, simulation, 1, policies, store="memory") as proxies:
        asyncio.run(simulation.run(proxies))
        broken = judge(simulation, read_records(proxies[0]))
    assert {
        "the bill is within the limit",
        "what was billed is charged",
        "a paused call needs approval",
    } <= broken.keys()

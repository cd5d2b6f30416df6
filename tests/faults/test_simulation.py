"""The records after a seeded run of faults. SIMULATION_SEEDS="2 3 4" runs other seeds."""

import asyncio
import contextlib
import os
import time
from collections import Counter
from functools import partial
from pathlib import Path

import pytest

from tests.faults import outages
from tests.faults.audit import audit, read_records, tokens, total
from tests.faults.simulation import SETTINGS, Simulation
from tests.support.model import ScriptedModel
from tests.support.services import RedisServer

seeds = pytest.mark.parametrize("seed", os.environ.get("SIMULATION_SEEDS", "1").split())


@contextlib.contextmanager
def running(folder, simulation, replicas=1, **settings):
    with (
        ScriptedModel(simulation.model) as model,
        outages.replicas(folder, model, replicas, **SETTINGS | settings) as proxies,
    ):
        yield proxies


def assert_sound(simulation, proxies, faults=()):
    history = asyncio.run(simulation.run(proxies, faults))
    records = read_records(proxies[0])
    results = Counter(event["result"] for event in records.usage)
    print(f"{len(records.sessions)} sessions; requests: {dict(history.outcomes)}; settled: {dict(results)}")
    assert audit(history, records) == {}
    assert history.outcomes["answered"] >= 20
    assert {"ok", "abandoned", "provider_error", "failed"} <= results.keys()
    for proxy in proxies:
        assert "upkeep_failed" not in proxy.log
        assert "call_not_settled" not in proxy.log
    return records


def process_faults(first, second):
    """The freeze outlasts the lease, so that the other proxy takes its calls for lost."""
    return [
        (partial(outages.killed, first), 0),
        (partial(outages.killed, second), 0),
        (partial(outages.frozen, second), 4),
    ]


@pytest.mark.slow
@seeds
def test_the_records_survive_bad_clients_a_bad_model_and_kill_9(tmp_path, seed):
    simulation = Simulation(seed)
    with running(tmp_path, simulation, lease=1) as proxies:
        assert_sound(simulation, proxies, [(partial(outages.killed, proxies[0]), 0)])


@pytest.mark.slow
@seeds
def test_the_records_in_memory_survive_and_equal_the_metrics(tmp_path, seed):
    simulation = Simulation(seed, agents=36)
    with running(tmp_path, simulation, store="memory") as (proxy,):
        spent = total(assert_sound(simulation, [proxy], [(partial(outages.frozen, proxy), 1)]).usage)
        assert proxy.metric("tokens_total") == tokens(spent)
        assert proxy.metric("cost_usd_total") == pytest.approx(spent["picos"] / 10**12)


@pytest.mark.slow
@outages.needs_prlimit
@seeds
def test_the_records_of_two_processes_survive_a_locked_and_a_full_sqlite_file(tmp_path, seed):
    simulation, path = Simulation(seed), tmp_path / "shared.db"
    with running(tmp_path, simulation, 2, store=f"sqlite://{path}") as proxies:
        faults = [
            (partial(outages.locked, path), 0.5),
            (partial(outages.locked, path), 5.5),  # longer than a proxy waits for it
            (partial(outages.files_cannot_grow, *proxies), 1.5),
        ]
        assert_sound(simulation, proxies, faults + process_faults(*proxies))
        assert "store_unavailable" in proxies[0].log


@pytest.mark.services
@pytest.mark.parametrize("program", ["redis-server", "valkey-server"])
@seeds
def test_the_records_of_two_replicas_survive_a_full_a_paused_and_a_killed_redis(tmp_path, seed, program):
    @contextlib.contextmanager
    def killed_with_commits_unanswered():
        with outages.frozen(server):
            time.sleep(0.2)
            server.kill()
        with outages.redis_killed(server):
            yield

    simulation = Simulation(seed)
    with (
        RedisServer(tmp_path, program) as server,
        running(tmp_path, simulation, 2, store=f"{server.url}?socket_timeout=1") as proxies,
    ):
        faults = [
            (partial(outages.redis_full, server), 1),
            (partial(outages.frozen, server), 1.5),
            (partial(outages.redis_killed, server), 0.2),
            (killed_with_commits_unanswered, 0.2),
        ]
        assert_sound(simulation, proxies, faults + process_faults(*proxies)[1:])
        assert "store_unavailable" in proxies[0].log


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "one_in", "rules"),
    [
        ("never_charges", 3, {"charged exactly once"}),
        ("charges_twice", 3, {"charged exactly once"}),
        ("keeps_the_reservation", 3, {"nothing stays reserved"}),
        ("forgets_the_totals", 1, {"totals equal the journal", "within limits"}),
    ],
)
def test_the_simulation_fails_when_the_settling_is_broken(tmp_path, fault, one_in, rules):
    sabotage = {"use": f"{Path(__file__).with_name('sabotage.py')}:Sabotage", "name": "sabotage"}
    # What is never freed is not worth waiting for.
    impatient = [{**policy, "max_wait": 0.05} if "max_wait" in policy else policy for policy in SETTINGS["policies"]]
    policies = [*impatient, {**sabotage, "fault": fault, "one_in": one_in}]
    simulation = Simulation("1", agents=9)
    with running(tmp_path, simulation, store="memory", policies=policies, upstream_timeout=0.3) as proxies:
        history = asyncio.run(simulation.run(proxies))
        assert rules <= audit(history, read_records(proxies[0], timeout=0.5)).keys()

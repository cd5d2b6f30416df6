"""The series that Prometheus is given."""

from prometheus_client import generate_latest

from checkrein.sessions.ids import Caller
from checkrein.store.records import Charge
from checkrein.telemetry.metrics import Metrics


def samples(metrics, name):
    return [sample for family in metrics.registry.collect() for sample in family.samples if sample.name == name]


def test_issued_keys_and_their_teams_cant_grow_the_labels_without_bound():
    metrics = Metrics(with_callers=True)
    configured = [Caller(f"configured-{number}", "ops") for number in range(250)]
    metrics.start_at_zero("operator", ["stopped_by_operator"], configured, rewrites=False)
    for caller in [*(Caller(f"issued-{number}", f"team-{number}") for number in range(1_000)), *configured]:
        metrics.charge("m", caller, Charge(output=1, picos=10**12))
    costs = samples(metrics, "checkrein_cost_usd_total")
    assert sum(sample.value for sample in costs) == 1_250
    assert len(costs) == 250 + 200 + 100 + 1
    assert {caller.key for caller in configured} <= {sample.labels["key"] for sample in costs}


def test_failovers_and_refusals_are_counted_and_no_series_says_when_it_was_created():
    metrics = Metrics(with_callers=False)
    for number in range(500):
        metrics.failover("main", "spare", "529")
        metrics.refusal("plugin", f"code-{number}")
    metrics.overhead.observe(0.1)
    labels = {"upstream": "main", "fallback": "spare", "cause": "529"}
    assert metrics.registry.get_sample_value("checkrein_failovers_total", labels) == 500
    refusals = samples(metrics, "checkrein_refusals_total")
    assert (sum(sample.value for sample in refusals), len(refusals)) == (500, 100)
    assert b"_created" not in generate_latest(metrics.registry)

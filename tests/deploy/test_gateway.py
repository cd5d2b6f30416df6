"""The chart's container, as local processes on a real Redis."""

import openai
import pytest

from tests.deploy.local import CALLER_KEY, PROVIDER_KEY, from_kubernetes
from tests.deploy.manifests import containers, objects, pod_template
from tests.deploy.runaway import CALLS, costly_model, run_agent
from tests.support.model import ScriptedModel
from tests.support.otlp import Receiver
from tests.support.proxy import wait_until
from tests.support.services import RedisServer

pytestmark = pytest.mark.services
CURFEW = """
from checkrein import Call, Policy, Stop


class Curfew(Policy):
    def before_call(self, call: Call) -> Stop | None:
        return Stop("curfew", "it is late")
"""


@pytest.fixture
def model():
    with ScriptedModel(costly_model) as running:
        yield running


@pytest.mark.parametrize(
    ("values", "policy"),
    [
        ({}, "team-day"),
        # Helm reads every number as a float, and is known to write large ones with an exponent.
        ({"config": {"policies": [{"use": "budget", "name": "large", "tokens": 20_000_000}]}}, "large"),
        ({"policyFiles": {"mine.py": CURFEW}, "config": {"policies": [{"use": "mine.py:Curfew"}]}}, "Curfew"),
    ],
)
def test_the_charts_configuration_passes_check(values, policy, model, tmp_path):
    checked = from_kubernetes(objects("chart", tmp_path, values), tmp_path, model.url).check()
    assert checked.returncode == 0, checked.stderr
    assert policy in checked.stdout


def test_two_replicas_stop_one_run_and_are_alive_but_not_ready_without_redis(model, tmp_path):
    given = objects("chart", tmp_path)
    with (
        RedisServer(tmp_path) as redis,
        from_kubernetes(given, tmp_path / "one", model.url, redis.url) as one,
        from_kubernetes(given, tmp_path / "two", model.url, redis.url) as two,
    ):
        with pytest.raises(openai.AuthenticationError):
            run_agent(one.url, key="a-stranger")
        assert "token budget is used up" in run_agent(one.url, two.url, key=CALLER_KEY)
        assert [call.headers["Authorization"] for call in model.calls] == [f"Bearer {PROVIDER_KEY}"] * CALLS

        probes = [one.container[f"{kind}Probe"] for kind in ("startup", "liveness", "readiness")]
        assert [one.passes(probe) for probe in probes] == [True, True, True]
        redis.stop()
        assert [one.passes(probe) for probe in probes] == [True, True, False]
        redis.start()
        assert any(one.passes(probes[-1]) for _ in range(3))
    assert not (one.root / "home").exists(), "it wrote outside its mounts, which a read-only root would refuse"


def test_a_key_that_is_issued_in_the_pod_works_and_its_calls_are_traced(model, tmp_path):
    with RedisServer(tmp_path) as redis, Receiver() as receiver:
        values = {"issueKeys": True, "config": {"keys": []}, "otel": {"endpoint": receiver.url}}
        given = objects("chart", tmp_path, values)
        with from_kubernetes(given, tmp_path / "pod", model.url, redis.url, OTEL_BSP_SCHEDULE_DELAY="50") as pod:
            added = pod.exec("checkrein", "keys", "add", "ana", "--team", "web")
            assert "token budget is used up" in run_agent(pod.url, key=added.stdout.strip()), added.stderr
            wait_until(lambda: sum(span.kind == "CLIENT" for span in receiver.spans) == CALLS)
            with pytest.raises(openai.AuthenticationError):
                run_agent(pod.url, key=CALLER_KEY)


def test_the_receivers_headers_come_from_the_secret(tmp_path):
    given = objects("chart", tmp_path, {"otel": {"headersSecretKey": "otel-headers"}})
    source = {"secretKeyRef": {"name": "checkrein", "key": "otel-headers"}}
    variables = containers(pod_template(given))["checkrein"]["env"]
    assert {"name": "OTEL_EXPORTER_OTLP_HEADERS", "valueFrom": source} in variables

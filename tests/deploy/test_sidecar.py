"""The sidecars' own command, variables and files, as a local process beside a real agent."""

import json

import pytest

from tests.agents.sandbox import Sandbox
from tests.deploy.local import JOB_NAME, PROVIDER_KEY, from_kubernetes, moved
from tests.deploy.manifests import SIDECARS, containers, objects, pod_template
from tests.deploy.runaway import CALLS, TOKENS, costly_model, run_agent
from tests.support.model import ScriptedModel
from tests.support.services import RedisServer

pytestmark = pytest.mark.services
USED_UP = "token budget is used up"


@pytest.fixture
def model():
    with ScriptedModel(costly_model) as running:
        yield running


def agents_variables(among, sidecar):
    agent = containers(pod_template(among))["agent"]
    return {variable["name"]: moved(variable["value"], sidecar.places) for variable in agent["env"]}


@pytest.mark.parametrize("name", SIDECARS)
def test_the_sidecars_configuration_passes_check(name, model, tmp_path):
    checked = from_kubernetes(objects(name, tmp_path), tmp_path, model.url).check()
    assert checked.returncode == 0, checked.stderr
    assert PROVIDER_KEY not in checked.stdout + checked.stderr


@pytest.mark.timeout(300)  # the first use installs smolagents
@pytest.mark.parametrize("name", SIDECARS)
def test_the_sidecar_stops_smolagents_and_lends_it_the_providers_key(name, model, tmp_path):
    given = objects(name, tmp_path)
    with from_kubernetes(given, tmp_path / "sidecar", model.url) as sidecar, Sandbox(tmp_path) as sandbox:
        assert all(sidecar.passes(sidecar.container[f"{kind}Probe"]) for kind in ("startup", "readiness", "liveness"))
        variables = agents_variables(given, sidecar)
        assert variables["OPENAI_BASE_URL"] == variables["OPENAI_API_BASE"] == sidecar.url
        report = sandbox.drive("smolagents", "tools", variables["OPENAI_BASE_URL"], **variables)
    assert report.error is None
    assert USED_UP in report.answers[0]
    assert len(model.calls) == len(report.lookups) == CALLS
    assert {call.headers["Authorization"] for call in model.calls} == {f"Bearer {PROVIDER_KEY}"}
    assert not (sidecar.root / "home").exists(), "it wrote outside its mounts, which a read-only root would refuse"


def test_a_job_is_one_session_whatever_its_agent_claims_and_its_totals_are_logged_at_the_end(model, tmp_path):
    with from_kubernetes(objects("cronjob", tmp_path), tmp_path, model.url) as sidecar:
        assert USED_UP in run_agent(sidecar.url, key="held-by-checkrein", session="first")
        run_agent(sidecar.url, key="held-by-checkrein", session="second")
        shown = sidecar.exec("checkrein", "sessions", "show", JOB_NAME, "--json")
        assert sidecar.service.stop() == 0
    billed = sum(map(sum, model.billed))
    assert shown.returncode == 0, shown.stderr
    assert json.loads(shown.stdout)["tokens"]["total"] == billed
    log = sidecar.service.log.read_text()
    (totals,) = (line for line in map(json.loads, log.splitlines()) if line.get("event") == "session_totals")
    assert (totals["session"], totals["tokens"]) == (JOB_NAME, billed)
    assert PROVIDER_KEY not in log


def test_on_redis_a_jobs_records_outlive_its_pod(model, tmp_path):
    given = objects("cronjob", tmp_path)
    with RedisServer(tmp_path) as redis:
        with from_kubernetes(given, tmp_path / "first", model.url, CHECKREIN_STORE=redis.url) as sidecar:
            assert USED_UP in run_agent(sidecar.url, key="held-by-checkrein")
        with from_kubernetes(given, tmp_path / "second", model.url, CHECKREIN_STORE=redis.url) as sidecar:
            shown = sidecar.exec("checkrein", "sessions", "show", JOB_NAME, "--json")
    assert shown.returncode == 0, shown.stderr
    session = json.loads(shown.stdout)
    assert (session["stop_reason"], session["tokens"]["total"]) == ("token_budget_exceeded", TOKENS)

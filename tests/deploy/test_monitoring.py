"""The Compose file's Redis, proxy and Prometheus as local processes, and the rules and dashboard against them."""

import json
import math
import re
import subprocess
import time
import urllib.parse
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.deploy.cluster import answers
from tests.deploy.local import CALLER_KEY, from_compose, moved
from tests.deploy.manifests import DEPLOY, compose_services
from tests.deploy.runaway import CALLS, INPUT, OUTPUT, TOKENS, costly_model, run_agent
from tests.support.model import ScriptedModel, Turn
from tests.support.proxy import Proxy, wait_until
from tests.support.services import RedisServer, Service, free_port, program

pytestmark = pytest.mark.services
MONITORING = DEPLOY / "monitoring"
DASHBOARD = json.loads((MONITORING / "dashboard.json").read_text())
QUERIES = {
    f"{panel['title']} {target['refId']}": target["expr"]
    for panel in DASHBOARD["panels"]
    for target in panel["targets"]
}
# What Grafana would put in. The namespace is "All", which must also match series that have none.
VARIABLES = {"$namespace": DASHBOARD["templating"]["list"][1]["allValue"], "$__rate_interval": "5m", "$__range": "5m"}
OF_A_BAD_DAY = ("Refusals", "Paused calls", "Failovers", "Failing upstreams")
COLOURED = "Exit code 1\n" + "\x1b[32mIt is sunny.\x1b[0m\n" * 20  # something for tool_output to save


def promtool(*arguments, given=None):
    done = subprocess.run([program("promtool"), *arguments], input=given, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def get(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=10) as reply:
        return reply.read().decode()


class Prometheus(Service):
    def __init__(self, service, folder, proxy):
        address = f"127.0.0.1:{free_port()}"
        self.url, self.configuration = f"http://{address}", folder / "prometheus.yaml"
        places = {"/etc/prometheus": folder, "=/prometheus": f"={folder}/data", "15s": "1s"}
        places["checkrein:9464"] = proxy.admin.removeprefix("http://")
        for volume in service["volumes"]:
            if volume["type"] == "bind":
                text = Path(volume["source"]).read_text()
                Path(moved(volume["target"], places)).write_text(moved(text, places))
        command = [program("prometheus"), *(moved(argument, places) for argument in service["command"])]
        super().__init__([*command, f"--web.listen-address={address}"], folder / "log", self._is_ready)

    def _is_ready(self):
        return answers(f"{self.url}/-/ready")

    def query(self, expression):
        reply = json.loads(get(f"{self.url}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"))
        return [(series["metric"], float(series["value"][1])) for series in reply["data"]["result"]]

    def wait_for(self, expression):
        deadline = time.monotonic() + 45
        while not (found := self.query(expression)):
            assert time.monotonic() < deadline, f"no data for {expression}"
            time.sleep(0.2)
        return found

    def wait_for_a_scrape(self):
        self.wait_for(f"timestamp(up == 1) > {time.time() + 1}")


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    """After two runaway runs. A rate needs a series to grow between two scrapes, so one run would not do."""
    services = compose_services(tmp_path_factory.mktemp("compose"))
    redis = RedisServer(tmp_path_factory.mktemp("redis"))
    redis.command += services["redis"]["command"][1:]
    with (
        ScriptedModel(costly_model) as model,
        redis,
        from_compose(services["checkrein"], tmp_path_factory.mktemp("proxy"), model.url, redis.url) as proxy,
        Prometheus(services["prometheus"], tmp_path_factory.mktemp("prometheus"), proxy) as prometheus,
    ):
        prometheus.wait_for_a_scrape()
        at_first = prometheus.query('{__name__=~"checkrein_.+"}')
        for _ in range(2):
            run_agent(proxy.url, key=CALLER_KEY, result=COLOURED)
            prometheus.wait_for_a_scrape()
        yield SimpleNamespace(services=services, proxy=proxy, prometheus=prometheus, at_first=at_first)


@pytest.fixture(scope="module")
def bad_day(tmp_path_factory):
    """The Prometheus of a gateway whose first upstream is down, that refuses calls, and where one call waits."""
    folder = tmp_path_factory.mktemp("bad-day")
    policies = [
        {"use": "models", "deny": ["gpt-5"]},
        {"use": "rate", "calls": 1, "per": "1h", "max_wait": 0, "scope": "key", "keys": ["busy"]},
        {"use": "tool_rules", "rules": [{"tool": "deploy", "action": "ask"}]},
    ]

    def script(request):
        return Turn(calls=[("deploy", {})]) if "Deploy" in request.text else Turn("Hello.")

    def call(key, text="Hi.", model="gpt-4o-mini"):
        body = {"model": model, "messages": [{"role": "user", "content": text}]}
        return proxy.http.post(f"{proxy.base_url('s')}/chat/completions", json=body, headers={"api-key": key})

    with ScriptedModel(Turn(status=503)) as down, ScriptedModel(script) as spare, ThreadPoolExecutor(1) as pool:
        fallback = {"upstream": "spare", "model": "gpt-4o-mini"}
        upstreams = [
            {"name": "main", "url": down.url, "api_key": "sk-main", "fallbacks": [fallback]},
            {"name": "spare", "url": spare.url, "api_key": "sk-spare", "models": ["spare"]},
        ]
        with Proxy(folder, upstreams=upstreams, policies=policies, admin={"issue_keys": True}) as proxy:
            ana, busy = (proxy.admin("/keys", {"name": name})["key"] for name in ("ana", "busy"))
            service, scraped = compose_services(folder)["prometheus"], SimpleNamespace(admin=proxy.admin_url)
            with Prometheus(service, tmp_path_factory.mktemp("prometheus"), scraped) as prometheus:
                call(busy)
                for _ in range(2):
                    replies = [call(ana), call(ana, model="gpt-5"), call(busy), call("a-stranger")]
                    assert [reply.status_code for reply in replies] == [200, 403, 429, 401]
                    prometheus.wait_for_a_scrape()
                # A failing upstream is left alone for some seconds, and a counter must grow to show an increase.
                for _ in range(30):
                    prometheus.wait_for_a_scrape()
                    before = len(down.calls)
                    if call(ana).is_success and len(down.calls) > before:
                        break
                pool.submit(call, ana, "Deploy.")
                wait_until(lambda: proxy.metric("paused_calls"))
                prometheus.wait_for_a_scrape()
                yield prometheus
                proxy.admin("/sessions/ana:s/approve", {})


def test_promtool_accepts_the_rules_and_their_unit_tests_cover_every_alert():
    assert "SUCCESS" in promtool("check", "rules", MONITORING / "alerts.yaml")
    assert "SUCCESS" in promtool("test", "rules", MONITORING / "alerts.test.yaml")
    alerts = re.findall(r"alert: (\w+)", (MONITORING / "alerts.yaml").read_text())
    assert set(alerts) == set(re.findall(r"- alertname: (\w+)", (MONITORING / "alerts.test.yaml").read_text()))


def test_promtool_accepts_the_configuration_and_the_proxys_metrics(stack):
    assert "rules found" in promtool("check", "config", stack.prometheus.configuration)
    assert promtool("check", "metrics", given=get(f"{stack.proxy.admin}/metrics")) == ""


def test_the_proxy_passes_its_compose_healthcheck(stack):
    _, *command = stack.services["checkrein"]["healthcheck"]["test"]
    done = stack.proxy.exec(*command)
    assert done.returncode == 0, done.stderr


def test_prometheus_holds_what_the_provider_billed(stack):
    usd = 2 * CALLS * (INPUT * 0.15 + OUTPUT * 0.60) / 1e6  # gpt-4o-mini's list prices
    for expression, expected in {
        'checkrein_tokens_total{team="platform", key="agent"}': 2 * TOKENS,
        'checkrein_cost_usd_total{model="gpt-4o-mini"}': usd,
        'checkrein_budget_used{policy="team-day", subject="platform", unit="usd"}': usd,
        'checkrein_budget_limit{policy="team-day", subject="platform", unit="usd"}': 50,
        'checkrein_requests_total{outcome="ok"}': 2 * CALLS,
        'checkrein_requests_total{outcome="stopped"}': 2,
    }.items():
        assert stack.prometheus.query(f"sum({expression})") == [({}, pytest.approx(expected))], expression


def test_the_counters_that_alerts_watch_start_at_zero(stack):
    for name in ("stops_total", "store_errors_total", "policy_errors_total"):
        assert {value for labels, value in stack.at_first if labels["__name__"] == f"checkrein_{name}"} == {0}, name


def test_every_metric_that_an_alert_reads_exists(stack, bad_day):
    for name in set(re.findall(r"checkrein_\w+", (MONITORING / "alerts.yaml").read_text())):
        assert stack.prometheus.query(name) or bad_day.query(name), name


def test_a_stopped_run_fires_its_alert_and_no_other(stack):
    ((labels, _),) = stack.prometheus.wait_for('ALERTS{alertstate="firing"}')
    expected = {"alertname": "CheckreinRunStopped", "team": "platform", "reason": "token_budget_exceeded"}
    assert expected.items() <= labels.items()


def test_the_dashboard_tells_refusals_apart(bad_day):
    found = bad_day.query(moved(QUERIES["Refusals A"], VARIABLES))
    assert {labels["code"] for labels, value in found if value} == {"key_unknown", "model_not_allowed", "rate_limited"}


@pytest.mark.parametrize("panel", QUERIES)
def test_every_query_of_the_dashboard_returns_data(panel, stack, bad_day):
    prometheus = bad_day if panel.startswith(OF_A_BAD_DAY) else stack.prometheus
    values = [value for _, value in prometheus.query(moved(QUERIES[panel], VARIABLES))]
    assert values and all(map(math.isfinite, values))
    at_rest = panel.startswith(("Errors", "Calls in flight"))
    assert (max(values) == 0) if at_rest else (max(values) > 0)

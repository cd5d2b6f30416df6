"""The files in deploy/, as the programs that read them see them."""

import json
import os
import subprocess
from pathlib import Path

import yaml

from tests.deploy.cluster import helm
from tests.support.services import program

DEPLOY = Path(__file__).resolve().parents[2] / "deploy"
CHART = DEPLOY / "helm" / "checkrein"
SIDECARS = sorted(path.stem for path in (DEPLOY / "kubernetes").glob("*.yaml"))
WORKLOADS = [*SIDECARS, "chart"]
COMPOSE_VARIABLES = {
    "CHECKREIN_ADMIN_TOKEN": "admin-token-of-this-test",
    "PROVIDER_KEY": "provider-key-of-this-test",
    "AGENT_KEY": "caller-key-of-this-test",
    "GRAFANA_PASSWORD": "grafana-password-of-this-test",
}


def objects(name, folder, values=None):
    """The Kubernetes objects of a sidecar's file, or of the chart as Helm renders it."""
    if name != "chart":
        return list(yaml.safe_load_all((DEPLOY / "kubernetes" / f"{name}.yaml").read_text()))
    rendered = render(folder, values or {})
    assert rendered.returncode == 0, rendered.stderr
    return list(yaml.safe_load_all(rendered.stdout))


def render(folder, values):
    (folder / "values.yaml").write_text(yaml.safe_dump(values))
    return helm(folder, "template", "gateway", CHART, "--kube-version=1.30.0", "--values", folder / "values.yaml")


def pod_template(among):
    (spec,) = (each["spec"] for each in among if each["kind"] in ("Deployment", "CronJob"))
    return (spec["jobTemplate"]["spec"] if "jobTemplate" in spec else spec)["template"]


def containers(template):
    spec = template["spec"]
    return {each["name"]: each for each in [*spec.get("initContainers", []), *spec["containers"]]}


def compose_config(folder, variables=COMPOSE_VARIABLES):
    # `config` needs no engine, and is given none.
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder), "DOCKER_HOST": f"unix://{folder}/no-engine"}
    command = [program("docker-compose"), "--env-file", os.devnull, "--file", DEPLOY / "compose" / "compose.yaml"]
    return subprocess.run(
        [*command, "config", "--format=json"], env=environment | variables, capture_output=True, text=True
    )


def compose_services(folder):
    resolved = compose_config(folder)
    assert (resolved.returncode, resolved.stderr) == (0, "")
    return json.loads(resolved.stdout)["services"]

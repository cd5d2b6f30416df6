"""Runs a container's own command, variables and files as a local process, for want of a container engine.

Only places change: mounts move into a folder, and hosts and ports to the test's own on loopback.
"""

import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

from tests.deploy.cluster import answers
from tests.deploy.manifests import COMPOSE_VARIABLES, containers, pod_template
from tests.support.services import Service, free_port

PROGRAMS = Path(sys.executable).parent
JOB_NAME = "nightly-agent-29412120"
PROVIDER_KEY = COMPOSE_VARIABLES["PROVIDER_KEY"]
CALLER_KEY = COMPOSE_VARIABLES["AGENT_KEY"]
ADMIN_TOKEN = COMPOSE_VARIABLES["CHECKREIN_ADMIN_TOKEN"]


def moved(text, places):
    """`text` with each place replaced, in one pass, so that no replacement is replaced again."""
    pattern = "|".join(map(re.escape, sorted(places, key=len, reverse=True)))
    # Port 4141 is not the beginning of port 41413.
    return re.sub(rf"(?:{pattern})(?!\d)", lambda found: str(places[found[0]]), text)


class LocalProxy:
    """checkrein's container. `mounts` maps a folder in the container to its files' names and texts."""

    def __init__(self, root, arguments, variables, mounts, upstream, store=None):
        self.root, self._arguments, self._variables, self._mounts = root, arguments, variables, mounts
        self._paths = {mount: root / mount.lstrip("/") for mount in mounts}
        api, admin = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
        self.url, self.admin = f"http://{api}/v1", f"http://{admin}"
        self.places = self._paths | {"https://api.openai.com/v1": upstream}
        for host in ("127.0.0.1", "0.0.0.0"):
            self.places |= {f"{host}:4141": api, f"{host}:9464": admin}
        if store:
            self.places["redis://redis:6379/0"] = store

    def _lay_out(self, places):
        """Writes the mounts, and returns the environment."""
        for mount, files in self._mounts.items():
            self._paths[mount].mkdir(parents=True, exist_ok=True)
            for name, text in files.items():
                (self._paths[mount] / name).write_text(moved(text, places))
        # Built from nothing, as a container's is. Its home is absent, as under a read-only root nothing can be there.
        return {"HOME": str(self.root / "home")} | {name: moved(text, places) for name, text in self._variables.items()}

    def check(self):
        """`checkrein check`, which opens no connection, with hosts and ports as they are written."""
        environment = self._lay_out(self._paths)
        command = [PROGRAMS / "checkrein", "check", environment["CHECKREIN_CONFIG"]]
        return subprocess.run(command, env=environment, cwd=self.root, capture_output=True, text=True)

    def exec(self, program, *arguments):
        """What `kubectl exec` would run in the container."""
        command = [PROGRAMS / program, *(moved(argument, self.places) for argument in arguments)]
        return subprocess.run(command, env=self._environment, cwd=self.root, capture_output=True, text=True)

    def passes(self, probe):
        assert probe["httpGet"]["port"] == "checkrein-admin"
        return answers(self.admin + probe["httpGet"]["path"])

    def __enter__(self):
        self._environment = self._lay_out(self.places)
        for url in re.findall(r"\w+://[^\s\"']+", Path(self._environment["CHECKREIN_CONFIG"]).read_text()):
            assert urlsplit(url).hostname == "127.0.0.1", f"{url} would leave this machine"
        self.service = Service(
            [PROGRAMS / "checkrein", *self._arguments],
            self.root / "log",
            lambda: answers(f"{self.admin}/readyz"),
            env=self._environment,
            cwd=self.root,
        ).start()
        return self

    def __exit__(self, *exception):
        self.service.kill()


def from_kubernetes(among, root, upstream, store="redis://127.0.0.1:1/0", **variables):
    template = pod_template(among)
    container = containers(template)["checkrein"]
    maps = {each["metadata"]["name"]: each["data"] for each in among if each["kind"] == "ConfigMap"}
    # With the newline that `kubectl create secret --from-file` leaves on a key.
    secrets = {"openai-key": f"{PROVIDER_KEY}\n", "ci-key": CALLER_KEY, "admin-token": ADMIN_TOKEN, "redis-url": store}

    def files(volume):
        return maps[volume["configMap"]["name"]] if "configMap" in volume else secrets if "secret" in volume else {}

    def value(variable):
        if "value" in variable:
            return variable["value"]
        assert variable["valueFrom"]["fieldRef"]["fieldPath"] == "metadata.labels['batch.kubernetes.io/job-name']"
        return JOB_NAME

    volumes = {volume["name"]: files(volume) for volume in template["spec"]["volumes"]}
    mounts = {mount["mountPath"]: volumes[mount["name"]] for mount in container["volumeMounts"]}
    own = {variable["name"]: value(variable) for variable in container["env"]}
    proxy = LocalProxy(root, container["args"], own | variables, mounts, upstream)
    proxy.container = container
    return proxy


def from_compose(service, root, upstream, store=None):
    (volume,) = service["volumes"]
    target = Path(volume["target"])
    mounts = {str(target.parent): {target.name: Path(volume["source"]).read_text()}}
    return LocalProxy(root, service["command"], service["environment"], mounts, upstream, store)

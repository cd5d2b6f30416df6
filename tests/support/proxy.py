"""A real `checkrein serve` in a process of its own, on a free loopback port.

with Proxy(tmp_path, model.url, policies=[{"use": "budget", "tokens": 500}]) as proxy:
    OpenAI(base_url=proxy.base_url("night"), api_key="test").chat.completions.create(...)
    assert proxy.session("night")["calls"] == 1
"""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import quote

import httpx
from prometheus_client.parser import text_string_to_metric_families

CHECKREIN = [sys.executable, "-m", "checkrein"]
ADMIN_TOKEN = "test-admin-token"


def clean_environment(folder, **variables):
    """The environment without the user's own settings, keys and proxies."""
    unwanted = ("CHECKREIN_", "OPENAI_", "ANTHROPIC_", "PYTHONDONTWRITEBYTECODE")
    kept = {k: v for k, v in os.environ.items() if not k.startswith(unwanted) and not k.lower().endswith("_proxy")}
    return {**kept, "CHECKREIN_STATE_DIR": str(Path(folder) / "state"), **variables}


def checkrein(folder, *arguments, env=None, **options):
    """Runs a command to its end, in `folder`."""
    return subprocess.run(
        [*CHECKREIN, *map(str, arguments)],
        cwd=folder,
        env=clean_environment(folder, **(env or {})),
        capture_output=True,
        text=True,
        **{"timeout": 100, **options},
    )


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return result


class Client:
    """What tests ask of a running proxy. Needs `url`, `admin_url` and `http`."""

    def base_url(self, session=None):
        return f"{self.url}/s/{quote(session, safe='')}/v1" if session else f"{self.url}/v1"

    def admin(self, path, body=None, method=None):
        method = method or ("GET" if body is None else "POST")
        headers = {"Authorization": f"Bearer {ADMIN_TOKEN}"}
        reply = self.http.request(method, f"{self.admin_url}/admin{path}", json=body, headers=headers)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def _pages(self, path, name):
        found, cursor = [], ""
        while cursor is not None:
            page = self.admin(f"{path}?limit=1000&cursor={cursor}")
            found, cursor = found + page[name], page["next"]
        return found

    def sessions(self):
        return self._pages("/sessions", "sessions")

    def session(self, name):
        return self.admin(f"/sessions/{quote(name, safe='')}")

    def events(self, name, kind=None):
        events = self._pages(f"/sessions/{quote(name, safe='')}/events", "events")
        return [event for event in events if kind in (None, event["type"])]

    def metric(self, name, **labels):
        """The sum of the samples of `checkrein_<name>` that have these labels."""
        families = text_string_to_metric_families(self.http.get(f"{self.admin_url}/metrics").text)
        samples = [sample for family in families for sample in family.samples if sample.name == f"checkrein_{name}"]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def settings_for(folder, upstream, settings):
    assert upstream or "upstreams" in settings, "a test must set its upstream"
    return {
        "listen": "127.0.0.1:0",
        "store": f"sqlite://{folder}/state.db",
        **({"upstreams": [{"name": "scripted", "url": upstream}]} if upstream else {}),
        **settings,
        "admin": {"token": ADMIN_TOKEN, **settings.get("admin", {})},
    }


class Proxy(Client):
    """`settings` are the configuration's. A restart keeps the store and the port."""

    def __init__(self, folder, upstream=None, *, flags=(), env=None, **settings):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.settings = settings_for(self.folder, upstream, settings)
        self.config = self.folder / "checkrein.yaml"
        self.http = httpx.Client(timeout=60, trust_env=False, verify=False)
        self.process = None
        self._flags = list(flags)
        self._env = env or {}
        self._log = self.folder / "proxy.log"

    @property
    def log(self):
        return self._log.read_text()

    def write_config(self):
        self.config.write_text(json.dumps(self.settings))

    def start(self):
        self.write_config()
        with self._log.open("a") as log:
            seen = log.tell()
            self.process = subprocess.Popen(
                [*CHECKREIN, "serve", *self._flags],
                cwd=self.folder,
                env=clean_environment(self.folder, **self._env),
                stdout=log,
                stderr=log,
            )

        def greeting():
            assert self.process.poll() is None, self.log
            text = self._log.read_bytes()[seen:].decode()
            return re.search(r'(http://[\d.:]+)/v1.*(?:Watch it at |"admin_url": ")(http://[\d.:]+)\D', text, re.DOTALL)

        try:
            self.url, self.admin_url = wait_until(greeting, 90).groups()
        except BaseException:
            self.kill()
            raise
        return self

    def restart(self, *, kill=False):
        self.kill() if kill else self.stop()
        self.settings["listen"] = self.url.removeprefix("http://")
        return self.start()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        try:
            return self.process.wait(45)
        finally:
            self.process.kill()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()
        self.http.close()
        assert "internal_error" not in self.log, self.log

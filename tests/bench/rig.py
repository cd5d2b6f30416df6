"""Starts the processes that the benchmark compares, and measures one of them under a load."""

import json
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp
import psutil

from tests.bench.loads import KEY, Timings
from tests.support.proxy import Proxy, clean_environment, wait_until
from tests.support.services import free_port

POLICIES = ["defaults", {"use": "budget", "tokens": 10**12, "usd": 10**8}]


@dataclass
class Server:
    url: str
    process: psutil.Process

    def cpu(self):
        """Seconds, of all its threads and children."""
        return sum(sum(process.cpu_times()[:2]) for process in [self.process, *self.process.children(recursive=True)])

    def megabytes(self):
        return self.process.memory_info().rss / 1e6


@dataclass
class Measured(Timings):
    cpu: float = 0
    memory: list = field(default_factory=list)

    @property
    def per_request(self):
        return self.cpu / len(self.seconds)


def new_client():
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout(total=600))


async def measure(server, load, into, clients=16):
    async with new_client() as client:
        conversations = await load.prepare(client, server.url, clients)
        before = server.cpu()
        await load.run(client, server.url, conversations, into)
        into.cpu += server.cpu() - before
        into.memory.append(server.megabytes())
    return into


def _listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def _process(command, port, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            wait_until(lambda: _listening(port), 180)
            yield Server(f"http://127.0.0.1:{port}/v1", psutil.Process(process.pid))
        finally:
            process.terminate()


class Rig(ExitStack):
    def __enter__(self):
        super().__enter__()
        self.model = self._own("model")
        return self

    def folder(self):
        return Path(self.enter_context(tempfile.TemporaryDirectory()))

    def _own(self, role, *arguments):
        port = free_port()
        return self.enter_context(
            _process([sys.executable, "-m", "tests.bench.servers", role, str(port), *arguments], port)
        )

    def relay(self):
        return self._own("relay", self.model.url)

    def checkrein(self, proxy=None):
        proxy = self.enter_context(proxy or Proxy(self.folder(), self.model.url, policies=POLICIES))
        return Server(proxy.base_url(), psutil.Process(proxy.process.pid))

    def litellm(self, program):
        """LiteLLM's own proxy, with no database, callbacks or budget."""
        folder, port = self.folder(), free_port()
        model = {"model": "openai/gpt-4o", "api_base": self.model.url, "api_key": "none"}
        config = {
            "model_list": [{"model_name": "gpt-4o", "litellm_params": model}],
            "general_settings": {"master_key": KEY},
        }
        (folder / "config.yaml").write_text(json.dumps(config))
        command = [
            program,
            "--config",
            "config.yaml",
            "--host",
            "127.0.0.1",
            "--port",
            str(port),
            "--telemetry",
            "False",
        ]
        local = ("LITELLM_LOCAL_MODEL_COST_MAP", "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS", "LITELLM_OFFLINE_MODE")
        environment = clean_environment(folder, LITELLM_LOG="ERROR", **dict.fromkeys(local, "True"))
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        return self.enter_context(_process(command, port, cwd=folder, env=environment, **quiet))

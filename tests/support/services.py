"""Real programs for the tests marked `services`. `.ci/services` installs them."""

import contextlib
import itertools
import os
import secrets
import shutil
import socket
import subprocess
import time
from pathlib import Path

import pytest
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

INSTALLED = Path(__file__).resolve().parents[2] / ".cache" / "services"
# Valkey's folder comes last because it holds a redis-server too.
FOLDERS = [INSTALLED / "conda/bin", INSTALLED / "debian/usr/bin", INSTALLED / "valkey/bin"]


def program(name):
    """The path of a program. Without it the test is skipped, except in CI, where a skip would hide the gap."""
    found = shutil.which(name, path=os.pathsep.join(map(str, FOLDERS))) or shutil.which(name)
    if found:
        return found
    reason = f"{name} is not installed; run .ci/services"
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


def _own_ports():
    """Below the ports that the system hands out, and apart from the other test workers', so none is taken meanwhile."""
    first = 12_000 + 2_000 * (int(os.environ.get("PYTEST_XDIST_WORKER", "gw9")[2:]) % 10)
    return itertools.islice(itertools.cycle(range(first, first + 2_000)), secrets.randbelow(2_000), None)


_PORTS = _own_ports()


def free_port():
    for port in itertools.islice(_PORTS, 2_000):
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise RuntimeError("all of this worker's ports are in use")


class Service:
    """A server process whose output goes to a log file. `ready` says whether it answers yet."""

    def __init__(self, command, log, ready, **popen):
        self.command = [str(part) for part in command]
        self.log = Path(log)
        self.process = None
        self._ready = ready
        self._popen = popen

    def start(self, timeout=90):
        assert self.process is None or self.process.poll() is not None, f"{self.command[0]} is already running"
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=subprocess.STDOUT, **self._popen
            )
        deadline = time.monotonic() + timeout
        try:
            while not self._ready():
                if self.process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{self.command[0]} did not start:\n{self.log.read_text()[-4000:]}")
                time.sleep(0.05)
        except BaseException:
            self.kill()
            raise
        return self

    def stop(self):
        """Ends it with SIGTERM, and returns its exit status."""
        self.process.terminate()
        try:
            return self.process.wait(30)
        finally:
            self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.kill()


_find = program  # RedisServer has an argument of that name


class RedisServer(Service):
    """Redis or Valkey on a free loopback port. Port and data outlive `stop()` and `kill()`; `start()` resumes."""

    def __init__(self, tmp_path, program="redis-server"):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        folder = Path(tmp_path) / f"{program}-{self.port}"
        folder.mkdir(parents=True, exist_ok=True)
        command = [_find(program), "--bind", "127.0.0.1", "--port", self.port, "--dir", folder]
        durable = ["--appendonly", "yes", "--appendfsync", "always", "--save", "", "--maxmemory-policy", "noeviction"]
        super().__init__([*command, *durable], folder / "log", self._answers)

    def _answers(self):
        try:
            with redis.Redis("127.0.0.1", self.port, socket_timeout=5, retry=Retry(NoBackoff(), 0)) as client:
                return client.ping()
        except (redis.ConnectionError, redis.TimeoutError):  # the first is also raised while it loads its data
            return False

import json
from contextlib import ExitStack
from functools import partial

import pytest

from tests.agents.sandbox import Sandbox
from tests.support.agent import APIS
from tests.support.model import ScriptedModel
from tests.support.proxy import CHECKREIN, Proxy, checkrein


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("agents"):
            item.add_marker(pytest.mark.timeout(600))  # The first test of each agent installs it.


class CountingProxy(Proxy):
    def requests(self):
        """How many model calls the agent asked for, stopped ones included."""
        return sum(self.metric("requests_total", api=api) for api in APIS)


class Wrapper:
    """`checkrein run`, and the recorded spend that it leaves behind."""

    def __init__(self, folder, upstream):
        self._folder, self._upstream = folder, upstream
        self._store = ["--store", f"sqlite://{folder}/run.db"]

    def command(self, *flags):
        return [*CHECKREIN, "run", "--upstream", self._upstream, *self._store, *flags, "--"]

    def sessions(self):
        return self._read("list")["sessions"]

    def stops(self, session):
        return sum(event["type"] == "stop" for event in self._read("show", session["id"])["events"])

    def _read(self, *words):
        done = checkrein(self._folder, "sessions", *words, *self._store, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)


@pytest.fixture
def model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture
def sandbox(tmp_path):
    with Sandbox(tmp_path) as sandbox:
        yield sandbox
    assert sandbox.attempts == [], "the agent tried to reach beyond loopback"


@pytest.fixture
def serve(tmp_path, model):
    """Starts a proxy with these settings in front of the model."""
    # Where bytecode is switched off, every start would compile the proxy's dependencies again, for seconds.
    start = partial(CountingProxy, tmp_path / "proxy", model.url, env={"PYTHONDONTWRITEBYTECODE": ""})
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(start(**settings))


@pytest.fixture
def wrapper(tmp_path, model):
    return Wrapper(tmp_path, model.url)
